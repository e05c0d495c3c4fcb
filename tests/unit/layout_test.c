/* Stored state and other languages' clients rely on how variables and tables are cut. */
#include "common/layout.h"
#include "tests/support/test.h"

static void the_layout_is_fixed(void **state)
{
    (void)state;
    assert_int_equal(vd_part_count(VD_F32, VD_SHAPE(1024, 1024)), 1);
    assert_int_equal(vd_part_count(VD_F32, VD_SHAPE(1025, 1024)), 12);
    assert_int_equal(vd_part_count(VD_F32, VD_SHAPE(5, 1 << 20)), 5);
    assert_int_equal(vd_part_count(VD_F32, VD_SHAPE(12 << 20, 64)), 48);
    assert_int_equal(vd_part_count(VD_F32, VD_SHAPE((12 << 20) + 1, 64)), 60);
    assert_int_equal(vd_part_count(VD_F64, VD_SHAPE(1LL << 55)), VD_MAX_PARTS);
    assert_int_equal(vd_part_count(VD_STRING, VD_SHAPE(1 << 24)), 1);
    assert_int_equal(vd_part_count(VD_F32, VD_SHAPE(-1, 1 << 24)), 1);
    for (int64_t rows = 12; rows < 50; rows++) {
        assert_int_equal(vd_part_first_row(rows, 12, 12), rows);
        for (int64_t row = 0; row < rows; row++) {
            int part = vd_part_of_row(rows, 12, row);
            int64_t first = vd_part_first_row(rows, 12, part);
            assert_in_range(row, first,
                            first + vd_part_shape(VD_SHAPE(rows), 12, part).dims[0] - 1);
        }
    }
    /* The CRC-32 of these digits is 0xcbf43926, and SplitMix64 first gives 0xe220a839... */
    assert_int_equal(vd_part_task("123456789", 5, 1000), (0xcbf43926 + 5) % 1000);
    assert_int_equal(vd_shard_of_id((int64_t)0x9e3779b97f4a7c15, 1 << 16), 0xe220);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_layout_is_fixed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
