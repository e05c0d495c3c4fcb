/* The lookup table ops. */
#include "tests/support/kernel_bench.h"

#define KEYS(a, c) bench_tensor(b, VD_I64, VD_SHAPE(2), (int64_t[]){a, c})
#define WORDS(a, c) bench_tensor(b, VD_STRING, VD_SHAPE(2), (vd_string[]){{a, 1}, {c, 1}})

static vd_tensor *table(kernel_bench *b, const char *op)
{
    vd_node *node = bench_node(b, op);
    vd_node_set_type(b->graph, node, "key_dtype", VD_I64);
    vd_node_set_type(b->graph, node, "value_dtype", VD_STRING);
    assert_ok(bench_run_with(b, node, NULL, 0), &b->err);
    return b->out[0];
}

static vd_code find(kernel_bench *b, vd_tensor *handle, vd_tensor *keys)
{
    return bench_run(b, bench_node(b, "LookupTableFindV2"), handle, keys, WORDS("?", "!"));
}

static void assert_found(kernel_bench *b, vd_tensor *handle, vd_tensor *keys, const char *first,
                         const char *second)
{
    assert_ok(find(b, handle, keys), &b->err);
    assert_string_equal(vd_string_text(b->out[0]->data), first);
    assert_string_equal(vd_string_text((vd_string *)b->out[0]->data + 1), second);
}

static void a_fixed_table_is_filled_once_and_whole(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *handle = table(b, "HashTableV2");
    vd_node *import = bench_node(b, "LookupTableImportV2");
    assert_error(bench_run(b, import, handle, KEYS(1, 1), WORDS("a", "b")), &b->err,
                 VD_FAILED_PRECONDITION, "different value for same key");
    assert_error(find(b, handle, KEYS(1, 2)), &b->err, VD_FAILED_PRECONDITION, "not initialized");
    assert_ok(bench_run(b, import, handle, KEYS(1, 2), WORDS("a", "b")), &b->err);
    assert_ok(bench_run(b, import, handle, KEYS(1, 2), WORDS("c", "d")), &b->err);
    assert_error(bench_run(b, import, handle, KEYS(1, 1), WORDS("a", "a")), &b->err,
                 VD_FAILED_PRECONDITION, "different data");
    assert_found(b, handle, KEYS(2, 3), "b", "!");
}

static void a_mutable_table_replaces_and_removes(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *handle = table(b, "MutableHashTableV2");
    vd_node *insert = bench_node(b, "LookupTableInsertV2");
    assert_ok(bench_run(b, insert, handle, KEYS(1, 2), WORDS("a", "b")), &b->err);
    assert_ok(bench_run(b, insert, handle, KEYS(2, 2), WORDS("c", "d")), &b->err);
    assert_ok(bench_run(b, bench_node(b, "LookupTableRemoveV2"), handle, KEYS(1, 9)), &b->err);
    assert_found(b, handle, KEYS(1, 2), "?", "d");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(a_fixed_table_is_filled_once_and_whole),
        bench_test(a_mutable_table_replaces_and_removes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
