/* Table parts for tests. Any trouble fails the test. */
#ifndef VD_TESTS_SUPPORT_TABLE_BENCH_H
#define VD_TESTS_SUPPORT_TABLE_BENCH_H

#include "common/arena.h"
#include "ps/tables/table_image.h"
#include "tests/support/test.h"

/* cmocka fixtures; the state is an arena. */
int table_set_up(void **state);
int table_tear_down(void **state);
#define table_test(test) cmocka_unit_test_setup_teardown(test, table_set_up, table_tear_down)

/* Named "t/part_0", and owned by the arena. Not initialized if `spec` is NULL. */
vd_table *table_new(vd_arena *arena, vd_buffers *buffers, const vd_table_spec *spec);

/* `gradient` has `width` floats for each id. */
vd_code table_try(vd_table *table, const vd_table_update *update, const int64_t *ids, int64_t count,
                  int64_t width, const float *gradient, vd_error *err);

bool table_has_digest(vd_table *table, vd_digest digest);
vd_digest table_digest(vd_table *table);

/* An image's bytes. */
typedef struct {
    char *data[VD_TABLE_COLUMNS];
    size_t size[VD_TABLE_COLUMNS];
} table_columns;

/* These two work in pieces of random sizes. */
table_columns table_read(vd_arena *arena, const vd_table_image *image, uint64_t *seed);
vd_code table_load(vd_table *table, const table_columns *columns, uint64_t *seed, vd_error *err);

#endif
