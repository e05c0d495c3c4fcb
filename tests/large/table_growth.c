/* Fills a table of 16 floats a row under Adagrad while another thread pulls from it, and checks the
 * process's peak memory and the longest pull.
 *
 *     table_growth [ROWS [SHARDS [evict]]]
 *
 * With `evict` the table has an age limit, and at the end all of its rows expire in one step. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/layout.h"
#include "common/memory.h"
#include "ps/tables/table.h"

enum { WIDTH = 16, BATCH = 4096, PAYLOAD = 8 + 2 * 4 * WIDTH, MAX_AGE = 1 << 30 };
static const double most_memory = 1.25, longest_pull_ms = 50;

typedef struct {
    int shards;
    vd_table *parts[VD_TABLE_MAX_SHARDS];
    atomic_bool stop;
    int64_t pulls;
    vd_time longest, total;
} table;

static void require(vd_code rc, const vd_error *err)
{
    if (rc != VD_OK) {
        fprintf(stderr, "%s\n", err->message);
        _exit(2);
    }
}

/* The next ids of a part, from a regular series. */
static void next_ids(const table *t, int part, int64_t *cursor, int64_t *ids, int64_t count)
{
    for (int64_t i = 0; i < count; i += vd_shard_of_id(ids[i], t->shards) == part)
        ids[i] = (*cursor)++ << 16;
}

/* One pull is BATCH ids, shared out over all parts. */
static void *pull(void *context)
{
    table *t = context;
    int64_t each = BATCH / t->shards, ids[BATCH], cursor = 0;
    float *rows = vd_alloc(BATCH, WIDTH * sizeof(float));
    for (vd_error err; !t->stop; t->pulls++) {
        for (int k = 0; k < t->shards; k++)
            next_ids(t, k, &cursor, ids + k * each, each);
        vd_time start = vd_now();
        for (int k = 0; k < t->shards; k++)
            require(vd_table_lookup(t->parts[k], ids + k * each, each, WIDTH, rows, &err), &err);
        vd_time took = vd_now() - start;
        t->longest = VD_MAX(t->longest, took);
        t->total += took;
        cursor %= 1 << 20;
        usleep(500);
    }
    free(rows);
    return NULL;
}

static vd_time push(table *t, int part, int64_t *cursor, int64_t count, int64_t step)
{
    vd_error err;
    vd_tensor *ids, *gradient;
    require(vd_tensor_new(NULL, VD_I64, VD_SHAPE(count), &ids, &err), &err);
    require(vd_tensor_new(NULL, VD_F32, VD_SHAPE(count, WIDTH), &gradient, &err), &err);
    next_ids(t, part, cursor, ids->data, count);
    vd_elements_fill(VD_F32, gradient->data, &(float){0.5f}, gradient->count);
    vd_table_update update = {&vd_rule_adagrad, {{0.1}}, 0.1, step};
    vd_time start = vd_now();
    require(vd_table_apply(t->parts[part], &update, ids, gradient, &err), &err);
    vd_time took = vd_now() - start;
    vd_unref(ids);
    vd_unref(gradient);
    return took;
}

static int64_t stored_rows(const table *t)
{
    int64_t rows = 0;
    for (int k = 0; k < t->shards; k++)
        rows += vd_table_status_of(t->parts[k]).rows;
    return rows;
}

int main(int argc, char **argv)
{
    int64_t rows = argc > 1 ? strtoll(argv[1], NULL, 10) : 20000000;
    table t = {argc > 2 ? (int)strtol(argv[2], NULL, 10) : VD_DEFAULT_TABLE_SHARDS};
    bool evicts = argc > 3 && strcmp(argv[3], "evict") == 0;
    if (rows < 1 || t.shards < 1 || t.shards > VD_TABLE_MAX_SHARDS || argc > 3 + evicts) {
        fprintf(stderr, "usage: %s [ROWS [SHARDS [evict]]]\n", argv[0]);
        return 2;
    }
    if (rows > sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / PAYLOAD * 2 / 3) {
        printf("skipped: this machine has too little memory for %" PRId64 " rows\n", rows);
        return 0;
    }
    vd_error err;
    for (int k = 0; k < t.shards; k++) {
        vd_table_spec spec = {WIDTH,     t.shards, k,    1,
                              VD_NORMAL, 0,        0.1f, .max_age = evicts * MAX_AGE};
        t.parts[k] = vd_table_new(NULL, "ps", "table");
        require(vd_table_initialize(t.parts[k], &spec, &err), &err);
    }
    pthread_t puller;
    if (pthread_create(&puller, NULL, pull, &t) != 0)
        return 2;
    int64_t cursors[VD_TABLE_MAX_SHARDS] = {0};
    vd_time pushing = 0;
    for (int64_t done = 0, n = 0; done < rows; done += BATCH, n++) {
        int part = (int)(n % t.shards);
        pushing += push(&t, part, &cursors[part], VD_MIN(BATCH, rows - done), -1);
    }
    bool is_right = stored_rows(&t) == rows;
    for (int k = 0; evicts && k < t.shards; k++)
        push(&t, k, &cursors[k], 0, (int64_t)2 * MAX_AGE);
    is_right = is_right && stored_rows(&t) == (evicts ? 0 : rows);
    t.stop = true;
    pthread_join(puller, NULL);

    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    double peak = 1024.0 * (double)usage.ru_maxrss, ratio = peak / PAYLOAD / (double)rows;
    double longest = (double)t.longest / VD_MILLISECOND;
    printf("%" PRId64 " rows in %d parts, %.0f ns for each new row\n", rows, t.shards,
           (double)pushing / (double)rows);
    printf("peak memory %.0f MB, %.3f times the payload (at most %.2f)\n", peak / 1e6, ratio,
           most_memory);
    printf("%" PRId64 " pulls of %d ids: mean %.2f ms, longest %.1f ms (at most %.0f)\n", t.pulls,
           BATCH, (double)t.total / VD_MILLISECOND / (double)t.pulls, longest, longest_pull_ms);
    if (!is_right)
        printf("the table holds the wrong number of rows\n");
    for (int k = 0; k < t.shards; k++)
        vd_unref(t.parts[k]);
    return is_right && ratio <= most_memory && longest <= longest_pull_ms ? 0 : 1;
}
