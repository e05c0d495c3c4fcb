/* The CPU time that one snapshot costs a ps that goes on training: writing it, and copying each
 * variable that is updated while the image holds it. Then the time to load it.
 *
 *     build/tests/snapshot_cost [MEGABYTES]
 *
 * It writes to a folder in /tmp. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "ps/storage/snapshots.h"
#include "tests/support/stores.h"

enum { PARTS = 12, ROUNDS = 5 };

static double milliseconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void report(const char *what, double *cpu, double *wall)
{
    double cpu_now = milliseconds(CLOCK_PROCESS_CPUTIME_ID),
           wall_now = milliseconds(CLOCK_MONOTONIC);
    if (what)
        printf("%s: %.0f ms of CPU in %.0f ms.  ", what, cpu_now - *cpu, wall_now - *wall);
    *cpu = cpu_now;
    *wall = wall_now;
}

int main(int count, char **words)
{
    int64_t bytes = (count > 1 ? strtoll(words[1], NULL, 10) : 100) * 1000000;
    test_folder *folder = test_folder_new();
    vd_buffers *buffers = vd_buffers_new();
    vd_store *store = empty_store(folder->arena);
    vd_error err;
    vd_var *vars[PARTS];
    for (int k = 0; k < PARTS; k++) {
        vd_tensor *value;
        assert_ok(vd_tensor_new(buffers, VD_U8, VD_SHAPE(bytes / PARTS), &value, &err), &err);
        memset(value->data, k, vd_tensor_bytes(value));
        vars[k] = set_variable(store, vd_arena_format(folder->arena, "v%d", k), value);
        vd_unref(value);
    }
    vd_snapshots *snapshots;
    assert_ok(vd_snapshots_open(folder->path, &(vd_snapshot_owner){"ps", 0, 1}, &snapshots, &err),
              &err);
    for (uint64_t id = 1; id <= ROUNDS; id++) {
        double cpu = 0, wall = 0;
        report(NULL, &cpu, &wall);
        vd_image *image = vd_image_take(store);
        for (int k = 0; k < PARTS; k++)
            assert_ok(vd_tensor_unshare(buffers, &vars[k]->value, &err), &err);
        report("Copy", &cpu, &wall);
        assert_ok(vd_snapshots_write(snapshots, &(vd_snapshot){id}, image, &err), &err);
        vd_unref(image);
        assert_ok(vd_snapshots_mark_whole(snapshots, id, &err), &err);
        report("Write and prune", &cpu, &wall);
        assert_ok(vd_snapshots_load(snapshots, id, buffers, &image, &err), &err);
        vd_unref(image);
        report("Load", &cpu, &wall);
        putchar('\n');
        /* Ten seconds on, a task has given its spare buffers back. */
        vd_buffers_trim(buffers);
        vd_buffers_trim(buffers);
    }
    vd_snapshots_close(snapshots);
    test_folder_free(folder);
    vd_unref(buffers);
    return 0;
}
