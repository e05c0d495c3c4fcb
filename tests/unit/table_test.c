#include <math.h>
#include <pthread.h>
#include <string.h>

#include "common/layout.h"
#include "common/quota.h"
#include "ps/tables/table_ids.h"
#include "ps/tables/table_index.h"
#include "tests/support/samples.h"
#include "tests/support/table_bench.h"

static const vd_table_spec ones = {.width = 1, .shards = 1, .offset = 1};
static const vd_table_update add = {&vd_rule_add, .step = -1};

/* For parts of width 1. */
static void push(vd_table *table, const vd_table_update *update, int64_t id, float gradient)
{
    vd_error err;
    assert_ok(table_try(table, update, &id, 1, 1, &gradient, &err), &err);
}

static float pull(vd_table *table, int64_t id)
{
    vd_error err;
    float value;
    assert_ok(vd_table_lookup(table, &id, 1, 1, &value, &err), &err);
    return value;
}

/* Adds 1 to every element of the ids [first, first + count). */
static vd_code add_to_range(vd_arena *arena, vd_table *table, int64_t first, int64_t count,
                            vd_error *err)
{
    int64_t width = vd_table_status_of(table).spec.width;
    int64_t *ids = vd_arena_alloc(arena, count, sizeof *ids);
    float *gradient = vd_arena_alloc(arena, count * width, sizeof *gradient);
    for (int64_t i = 0; i < count * width; i++) {
        ids[i / width] = first + i / width;
        gradient[i] = 1;
    }
    return table_try(table, &add, ids, count, width, gradient, err);
}

static void each_rule_gives_its_textbook_values(void **state)
{
    const struct {
        vd_table_update update;
        double after_two; /* Gradients of 3 and then 4, from 1. */
    } cases[] = {
        {{&vd_rule_sgd, {{0.5}}, 0, -1}, -2.5},
        {{&vd_rule_momentum, {{0.5, 0.5}}, 0, -1}, 1 - 1.5 - 2.75},
        {{&vd_rule_adagrad, {{0.5}}, 7, -1}, 1 - 1.5 / 4 - 2 / sqrt(32)},
        {{&vd_rule_adam, {{0, 0, 0.5, 0.5, 0.75, 0}}, 0, -1},
         0.5 - 0.5 * (2.75 / 0.75) / sqrt(5.6875 / 0.4375)},
        /* The first step leaves z = 3 - 2 (4 - sqrt 7), within l1 of zero, and so a weight of 0. */
        {{&vd_rule_ftrl, {{0.5, 1, 0, -0.5}}, 7, -1}, (2 - 2 * sqrt(7)) / (2 * sqrt(32))},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        vd_table *table = table_new(*state, NULL, &ones);
        push(table, &cases[i].update, -9, 3);
        push(table, &cases[i].update, -9, 4);
        assert_near(pull(table, -9), cases[i].after_two, 1e-6);
        assert_true(pull(table, 9) == 1);
        assert_int_equal(vd_table_status_of(table).rows, 1);
    }
}

static void a_conflict_shows_both_sides(void **state)
{
    vd_error err;
    vd_table *table = table_new(*state, NULL, NULL);
    vd_table_spec other = ones;
    assert_ok(vd_table_declare(table, &ones, &vd_rule_adagrad, &err), &err);
    other.key = 5;
    other.admit_after = 1;
    push(table, &(vd_table_update){&vd_rule_adagrad_v2, {{1}}, 0, -1}, 0, 2);
    assert_ok(vd_table_declare(table, &other, &vd_rule_adagrad_v2, &err), &err);
    assert_true(pull(table, 0) == 0);

    assert_error(vd_table_declare(table, &ones, &vd_rule_adam, &err), &err, VD_FAILED_PRECONDITION,
                 "'t/part_0': Its optimizer is adagrad, and cannot become adam");
    assert_error(add_to_range(*state, table, 0, 1, &err), &err, VD_FAILED_PRECONDITION,
                 "is adagrad, and cannot become add");
    other.max_age = 7;
    assert_error(vd_table_check_declaration(table, &other, NULL, &err), &err,
                 VD_FAILED_PRECONDITION, "max_age 0");
    assert_contains(err.message, "max_age 7");
}

static void bad_updates_change_nothing(void **state)
{
    vd_error err;
    const float zeros[3] = {0};
    vd_table *table = table_new(*state, NULL, NULL);
    assert_error(table_try(table, &add, NULL, 0, 1, NULL, &err), &err, VD_FAILED_PRECONDITION,
                 "uninitialized value t/part_0");
    assert_error(vd_table_lookup(table, (int64_t[]){0}, 1, 1, (float[1]){0}, &err), &err,
                 VD_FAILED_PRECONDITION, "uninitialized value t/part_0");
    assert_null(vd_table_freeze(table));
    assert_ok(vd_table_initialize(table, &ones, &err), &err);
    const int64_t ids[] = {4, 5, 4};
    assert_error(table_try(table, &add, ids, 3, 1, zeros, &err), &err, VD_INVALID_ARGUMENT,
                 "Id 4 is in one update twice");
    assert_error(table_try(table, &add, ids, 1, 2, zeros, &err), &err, VD_INVALID_ARGUMENT,
                 "[1,1], not float [1,2]");
    const struct {
        vd_table_update update;
        const char *text;
    } cases[] = {{{&vd_rule_rmsprop}, "optimizer must be"},
                 {{&vd_rule_ftrl, {{-1}}}, "lr is not a positive"},
                 {{&vd_rule_add, .step = INT64_MAX}, "out of range"}};
    for (size_t i = 0; i < VD_COUNT(cases); i++)
        assert_error(table_try(table, &cases[i].update, ids, 1, 1, zeros, &err), &err,
                     VD_INVALID_ARGUMENT, cases[i].text);
    vd_table_status status = vd_table_status_of(table);
    assert_true(!status.rule && !status.steps && !status.rows && !status.bytes);

    vd_table_spec spec = {.width = 1, .shards = 2, .part = !vd_shard_of_id(4, 2)};
    assert_error(table_try(table_new(*state, NULL, &spec), &add, ids, 1, 1, zeros, &err), &err,
                 VD_INVALID_ARGUMENT, "Id 4 does not belong to part");
    spec.capacity = 1;
    assert_error(vd_table_initialize(table, &spec, &err), &err, VD_INVALID_ARGUMENT,
                 "capacity, 1, must be at least its 2 shards");
}

static void a_full_task_refuses_an_update_whole(void **state)
{
    vd_error err;
    vd_buffers *buffers = vd_buffers_new();
    vd_arena_keep(*state, buffers);
    vd_unref(buffers);
    vd_quota_set_limit(buffers, 1 << 20);
    vd_table *table = table_new(*state, buffers, &(vd_table_spec){64, 1, .max_age = 100});
    assert_ok(add_to_range(*state, table, 0, 2500, &err), &err);
    vd_digest before = table_digest(table);
    size_t held = vd_quota_held(buffers);
    assert_in_range(vd_table_status_of(table).bytes, 2500 * 256, held);

    assert_error(add_to_range(*state, table, 2000, 3000, &err), &err, VD_RESOURCE_EXHAUSTED,
                 "t/part_0");
    assert_true(table_has_digest(table, before));
    assert_in_range(vd_quota_held(buffers), held, held + VD_LARGE_BUFFER);

    vd_table_image *image = vd_table_freeze(table); /* There is no room to copy all of it. */
    vd_code rc = add_to_range(*state, table, 0, 2500, &err);
    vd_unref(image);
    assert_int_equal(rc, VD_RESOURCE_EXHAUSTED);
    assert_true(table_has_digest(table, before));
    assert_ok(add_to_range(*state, table, 0, 2600, &err), &err);
    vd_table_clear(table);
    assert_in_range(vd_quota_held(buffers), 0, VD_LARGE_BUFFER);
}

static void endless_new_ids_take_bounded_memory(void **state)
{
    vd_error err;
    const vd_table_spec specs[] = {{4, 1, .admit_after = 2, .max_pending = 2000},
                                   {4, 1, .capacity = 2000},
                                   {4, 1, .max_age = 2}};
    for (size_t i = 0; i < VD_COUNT(specs); i++) {
        vd_table *table = table_new(*state, NULL, &specs[i]);
        for (int64_t n = 0; n < 50; n++)
            assert_ok(add_to_range(*state, table, n * 1000, 1000, &err), &err);
        vd_table_status status = vd_table_status_of(table);
        assert_int_equal(status.rows + status.pending, 2000);
        assert_in_range(status.bytes, 1, 2000 * 128);
    }
}

/* Counts the entries that searches pass over, which is what would make a table quadratic. */
static void regular_ids_do_not_crowd_the_index(void **state)
{
    enum { COUNT = 20000 };
    vd_error err;
    vd_table_memory *memory = vd_table_memory_new(NULL);
    vd_arena_keep(*state, memory);
    vd_unref(memory);
    for (int shift = 0; shift <= 48; shift += 8) {
        vd_index index = {0};
        uint32_t extra[VD_INDEX_SEGMENTS] = {0};
        for (int64_t i = 0; i < COUNT; i++)
            extra[vd_index_segment_of(vd_salted_hash(i << shift, 1))]++;
        assert_ok(vd_index_reserve(&index, memory, extra, &err), &err);
        int64_t passed = 0;
        for (int64_t i = 0; i < COUNT; i++) {
            vd_index_probe probe = vd_index_start(&index, vd_salted_hash(i << shift, 1));
            for (; probe.segment->entries[probe.at].row != VD_NO_ROW; passed++)
                probe.at = vd_index_after(probe.segment, probe.at);
            vd_index_add(&index, vd_salted_hash(i << shift, 1), (uint32_t)i);
        }
        vd_index_clear(&index, memory);
        assert_in_range(passed, 0, 2 * COUNT);
    }
}

enum { WATCHED = 64, WATCHED_WIDTH = 16 };

typedef struct {
    vd_table *table;
    atomic_bool stop;
    int64_t faults;
} watcher;

/* Each row's elements are equal, and never go down. */
static void *watch(void *context)
{
    watcher *w = context;
    int64_t ids[WATCHED];
    float rows[WATCHED][WATCHED_WIDTH], latest[WATCHED] = {0};
    for (int i = 0; i < WATCHED; i++)
        ids[i] = (int64_t)i * 97;
    for (vd_error err; !w->stop;) {
        w->faults += vd_table_lookup(w->table, ids, WATCHED, WATCHED_WIDTH, *rows, &err) != VD_OK;
        for (int i = 0; i < WATCHED; i++) {
            w->faults += rows[i][0] < latest[i] || rows[i][0] != rows[i][WATCHED_WIDTH - 1];
            latest[i] = rows[i][0];
        }
    }
    return NULL;
}

static void look_ups_see_whole_rows_while_a_part_grows(void **state)
{
    watcher w = {table_new(*state, NULL, &(vd_table_spec){WATCHED_WIDTH, 1, .max_age = 5})};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, watch, &w), 0);
    vd_error err;
    vd_code rc = VD_OK;
    for (int64_t n = 1; rc == VD_OK && n <= 12; n++) {
        vd_table_image *image = n % 2 ? vd_table_freeze(w.table) : NULL;
        rc = add_to_range(*state, w.table, 0, n * 600, &err);
        vd_unref(image);
    }
    w.stop = true;
    pthread_join(thread, NULL);
    assert_ok(rc, &err);
    assert_int_equal(w.faults, 0);
}

/* A part of width 1 under Adagrad, with the rows -5 and 8, that has seen the id 3 once. */
static table_columns version_1(vd_arena *arena)
{
    const int64_t state[] = {1, 1, 1, 0, 77, 0, 0x3F800000, 2, 100, 4, 0, 4, 6, 2, 1};
    const int64_t ids[] = {-5, 8}, steps[] = {3, 6}, pending[] = {3, 1, 6};
    const float values[] = {0.5f, 2}, slots[] = {1, 7};
    const void *data[] = {state, ids, values, slots, steps, pending, pending + 1, pending + 2};
    table_columns columns = {.size = {sizeof state, 16, 8, 8, 16, 8, 8, 8}};
    for (int k = 0; k < VD_TABLE_COLUMNS; k++)
        columns.data[k] = vd_arena_copy(arena, data[k], columns.size[k]);
    return columns;
}

static void version_1_of_the_image_still_loads(void **state)
{
    vd_error err;
    vd_table *table = table_new(*state, NULL, NULL);
    table_columns columns = version_1(*state);
    assert_ok(table_load(table, &columns, &(uint64_t){1}, &err), &err);
    assert_true(pull(table, -5) == 0.5f && pull(table, 8) == 2 && pull(table, 3) == 1);
    const vd_table_update adagrad = {&vd_rule_adagrad, {{1}}, 0, -1};
    push(table, &adagrad, 8, 3);
    push(table, &adagrad, 3, 3);
    assert_true(pull(table, -5) == 1 && pull(table, 8) == 1.25f && pull(table, 3) == 0);
}

static void a_damaged_image_is_refused(void **state)
{
    const struct {
        vd_table_column column;
        int at;
        int64_t value;
        const char *text;
    } cases[] = {{VD_TABLE_STATE, 0, 2, "format version 2"},
                 {VD_TABLE_STATE, 1, 0, "width"},
                 {VD_TABLE_STATE, 2, 64, "does not belong"},
                 {VD_TABLE_STATE, 11, 99, "optimizer"},
                 {VD_TABLE_STATE, 13, INT32_MAX, "too short"},
                 {VD_TABLE_STATE, 13, 1, "too long"},
                 {VD_TABLE_IDS, 0, 8, "an id twice"},
                 {VD_TABLE_PENDING_IDS, 0, 8, "an id twice"},
                 {VD_TABLE_STEPS, 1, 7, "step"},
                 {VD_TABLE_PENDING_COUNTS, 0, INT64_MAX, "count"}};
    vd_error err;
    uint64_t seed = 1;
    vd_table *table = table_new(*state, NULL, NULL);
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        table_columns columns = version_1(*state);
        ((int64_t *)columns.data[cases[i].column])[cases[i].at] = cases[i].value;
        assert_error(table_load(table, &columns, &seed, &err), &err, VD_DATA_LOSS, cases[i].text);
    }
    assert_false(vd_table_status_of(table).is_initialized);

    for (int n = 0; n < 3000; n++) { /* Whatever loads can be used. */
        table_columns columns = version_1(*state);
        int k = n % 2 ? VD_TABLE_STATE : (int)sample_below(&seed, VD_TABLE_COLUMNS);
        size_t at = sample_below(&seed, columns.size[k]);
        columns.data[k][at] = (char)sample_below(&seed, 256);
        vd_code rc = table_load(table, &columns, &seed, &err);
        assert_true(rc == VD_OK || rc == VD_DATA_LOSS);
        vd_table_status status = vd_table_status_of(table);
        if (rc == VD_OK && status.spec.shards == 1 && status.rule == &vd_rule_adagrad)
            push(table, &(vd_table_update){&vd_rule_adagrad, {{1}}, 1, -1}, 3, 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        table_test(each_rule_gives_its_textbook_values),
        table_test(a_conflict_shows_both_sides),
        table_test(bad_updates_change_nothing),
        table_test(a_full_task_refuses_an_update_whole),
        table_test(endless_new_ids_take_bounded_memory),
        table_test(regular_ids_do_not_crowd_the_index),
        table_test(look_ups_see_whole_rows_while_a_part_grows),
        table_test(version_1_of_the_image_still_loads),
        table_test(a_damaged_image_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
