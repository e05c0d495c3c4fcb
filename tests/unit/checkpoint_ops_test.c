#include <string.h>
#include <unistd.h>

#include "tests/support/folder.h"
#include "tests/support/kernel_bench.h"
#include "tests/support/samples.h"

static vd_tensor *texts(kernel_bench *b, const vd_shape *shape, const char *text)
{
    return bench_tensor(b, VD_STRING, shape, &(vd_string){(char *)text, strlen(text)});
}

static vd_code save(kernel_bench *b, const char *prefix, const char *slice, vd_tensor *value)
{
    vd_node *node = bench_node(b, "SaveV2");
    vd_node_set_types(b->graph, node, "dtypes", &value->dtype, 1);
    return bench_run(b, node, texts(b, VD_SCALAR, prefix), texts(b, VD_SHAPE(1), "v"),
                     texts(b, VD_SHAPE(1), slice), value);
}

static vd_code restore(kernel_bench *b, const char *prefix, const char *name, const char *slice,
                       vd_dtype dtype)
{
    vd_node *node = bench_node(b, "RestoreV2");
    vd_node_set_types(b->graph, node, "dtypes", &dtype, 1);
    return bench_run(b, node, texts(b, VD_SCALAR, prefix), texts(b, VD_SHAPE(1), name),
                     texts(b, VD_SHAPE(1), slice));
}

static void a_sharded_save_is_merged_and_cut_anew(void **state)
{
    kernel_bench *b = *state;
    test_folder *folder = test_folder_new();
    const char *prefix = test_folder_file(folder, "m");
    vd_string parts[2];
    for (int32_t i = 0; i < 2; i++) {
        assert_ok(bench_run(b, bench_node(b, "ShardedFilename"),
                            texts(b, VD_SCALAR, test_folder_file(folder, "temp/part")),
                            bench_tensor(b, VD_I32, VD_SCALAR, &i),
                            bench_tensor(b, VD_I32, VD_SCALAR, &(int32_t){2})),
                  &b->err);
        parts[i] = *(vd_string *)b->out[0]->data;
        parts[i].data = vd_arena_strdup(folder->arena, parts[i].data);
        assert_ok(save(b, parts[i].data, i ? "2 4 -:2,2" : "2 4 -:0,2",
                       bench_tensor(b, VD_I32, VD_SHAPE(2, 2),
                                    (int32_t[]){2 * i, 2 * i + 1, 2 * i + 4, 2 * i + 5})),
                  &b->err);
    }
    assert_contains(parts[1].data, "/temp/part-00001-of-00002");
    assert_ok(bench_run(b, bench_node(b, "MergeV2Checkpoints"),
                        bench_tensor(b, VD_STRING, VD_SHAPE(2), parts),
                        texts(b, VD_SCALAR, prefix)),
              &b->err);
    assert_int_equal(access(test_folder_file(folder, "temp"), F_OK), -1);
    assert_ok(restore(b, prefix, "v", "2 4 -:1,2", VD_I32), &b->err);
    assert_true(
        same_tensor(b->out[0], bench_tensor(b, VD_I32, VD_SHAPE(2, 2), (int32_t[]){1, 2, 5, 6})));

    assert_error(restore(b, prefix, "w", "", VD_I32), &b->err, VD_NOT_FOUND,
                 "Key w not found in checkpoint");
    assert_error(restore(b, prefix, "v", "", VD_F32), &b->err, VD_INVALID_ARGUMENT,
                 "expected dtype float does not equal original dtype int32");
    assert_error(restore(b, prefix, "v", "2 5 -:-", VD_I32), &b->err, VD_INVALID_ARGUMENT,
                 "does not match the shape stored");
    assert_error(restore(b, parts[0].data, "v", "", VD_I32), &b->err, VD_NOT_FOUND, "temp/part");
    test_folder_free(folder);
}

static void a_url_is_not_taken_for_a_folder(void **state)
{
    kernel_bench *b = *state;
    assert_error(restore(b, "store://bucket/m", "v", "", VD_I32), &b->err, VD_UNIMPLEMENTED,
                 "scheme 'store'");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(a_sharded_save_is_merged_and_cut_anew),
        bench_test(a_url_is_not_taken_for_a_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
