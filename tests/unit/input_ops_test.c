/* Record files, and the ops that turn their records into features. */
#include "common/formats/records.h"
#include "tests/support/folder.h"
#include "tests/support/kernel_bench.h"

/* The records of a file, each followed by a bar, and the code that ended them. */
static vd_code read_all(const vd_record_format *format, const char *path, char *joined)
{
    vd_error err;
    vd_records *records;
    vd_string record = {0};
    vd_code rc;
    VD_TRY(vd_records_open(format, path, &records, &err));
    while ((rc = vd_records_next(records, &record, &(int64_t){0}, &err)) == VD_OK)
        joined = stpcpy(stpcpy(joined, record.data), "|");
    free(record.data);
    vd_records_close(records);
    return rc;
}

static void files_are_cut_into_records(void **state)
{
    static const char content[] = "ab\r\n\ncdef";
    static const struct {
        vd_record_format format;
        const char *records;
    } cases[] = {
        {{VD_TEXT_LINES}, "ab||cdef|"},
        {{VD_TEXT_LINES, .header = 2}, "cdef|"},
        {{VD_FIXED_RECORDS, .header = 5, .size = 2, .hop = 1, .footer = 1}, "cd|de|"},
        {{VD_FIXED_RECORDS, true, .size = 2, .hop = 5}, "ab|cd|"},
        {{VD_FIXED_RECORDS, .size = 1, .hop = INT64_MAX}, "a|"},
        {{VD_WHOLE_FILE}, "ab\r\n\ncdef|"},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        const char *name = cases[i].format.is_gzipped ? "data.gz" : "data";
        const char *path = test_folder_write(*state, name, content, strlen(content));
        char joined[64] = "";
        assert_int_equal(read_all(&cases[i].format, path, joined), VD_OUT_OF_RANGE);
        assert_string_equal(joined, cases[i].records);
    }
}

static void a_tf_record_with_a_bad_checksum_is_data_loss(void **state)
{
    const char *path = test_folder_write(*state, "data", "twelve bytes", 12);
    assert_int_equal(read_all(&(vd_record_format){VD_TF_RECORDS}, path, (char[1]){0}),
                     VD_DATA_LOSS);
}

/* The values are those in the documentation of tf.strings.to_hash_bucket_fast. */
static void words_fall_into_the_buckets_of_tensorflow(void **state)
{
    kernel_bench *b = *state;
    vd_string line = {"Hello TensorFlow  2.x", 21};
    assert_ok(bench_run(b, bench_node(b, "StringSplit"),
                        bench_tensor(b, VD_STRING, VD_SHAPE(1), &line),
                        bench_tensor(b, VD_STRING, VD_SCALAR, &(vd_string){" ", 1})),
              &b->err);
    vd_node *hash = bench_node(b, "StringToHashBucketFast");
    vd_node_set_int(b->graph, hash, "num_buckets", 3);
    assert_ok(bench_run(b, hash, b->out[1]), &b->err);
    assert_int_equal(b->out[0]->count, 3);
    assert_memory_equal(b->out[0]->data, ((int64_t[]){0, 2, 2}), 3 * sizeof(int64_t));
}

static void a_sparse_entry_outside_its_shape_is_refused(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *one = bench_tensor(b, VD_F32, VD_SHAPE(1), (float[]){1});
    assert_int_equal(bench_run(b, bench_node(b, "SparseTensorDenseAdd"),
                               bench_tensor(b, VD_I64, VD_SHAPE(1, 1), (int64_t[]){1}), one,
                               bench_tensor(b, VD_I64, VD_SHAPE(1), (int64_t[]){1}), one),
                     VD_INVALID_ARGUMENT);
    assert_non_null(strstr(b->err.message, "out of bounds"));
}

static void inversion_pivots_and_refuses_a_singular_matrix(void **state)
{
    kernel_bench *b = *state;
    vd_node *inverse = bench_node(b, "MatrixInverse");
    assert_ok(bench_run(b, inverse, bench_tensor(b, VD_F32, VD_SHAPE(2, 2), (float[]){0, 2, 4, 8})),
              &b->err);
    const float *got = b->out[0]->data;
    assert_true(got[0] == -1 && got[1] == 0.25f && got[2] == 0.5f && got[3] == 0);
    assert_int_equal(
        bench_run(b, inverse, bench_tensor(b, VD_F32, VD_SHAPE(2, 2), (float[]){1, 2, 2, 4})),
        VD_INVALID_ARGUMENT);
}

#define folder_test(test)                                                                          \
    cmocka_unit_test_setup_teardown(test, test_folder_set_up, test_folder_tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(files_are_cut_into_records),
        folder_test(a_tf_record_with_a_bad_checksum_is_data_loss),
        bench_test(words_fall_into_the_buckets_of_tensorflow),
        bench_test(a_sparse_entry_outside_its_shape_is_refused),
        bench_test(inversion_pivots_and_refuses_a_singular_matrix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
