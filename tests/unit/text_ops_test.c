/* The string, diagnostic and summary ops. */
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "common/wire/unpack.h"
#include "proto/tensorflow/summary.pb-c.h"
#include "tests/support/kernel_bench.h"

static vd_tensor *text(kernel_bench *b, const char *value)
{
    return bench_tensor(b, VD_STRING, VD_SCALAR, &(vd_string){(char *)value, strlen(value)});
}

static vd_code match(kernel_bench *b, const char *pattern, const char *string)
{
    return bench_run(b, bench_node(b, "RegexFullMatch"), text(b, string), text(b, pattern));
}

static void patterns_match_whole_strings(void **state)
{
    static const struct {
        const char *pattern, *matching, *other;
    } cases[] = {
        {"^s3://.*", "s3://bucket/é", "/tmp/s3://x"},
        {"a|ab", "ab", "abc"},
        {"\\d{2,3}[^\\w]", "123€", "1234"},
        {"(?i)[]a-c^-]+$", "B]^-", "d"},
        {".", "é", "\n"},
        {"", "", "a"},
    };
    kernel_bench *b = *state;
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        assert_ok(match(b, cases[i].pattern, cases[i].matching), &b->err);
        assert_true(*(const bool *)b->out[0]->data);
        assert_ok(match(b, cases[i].pattern, cases[i].other), &b->err);
        assert_false(*(const bool *)b->out[0]->data);
    }
}

static void patterns_that_would_blow_up_are_refused(void **state)
{
    kernel_bench *b = *state;
    assert_error(match(b, "((a{99}){99}){99}", "a"), &b->err, VD_UNIMPLEMENTED, "so many atoms");
    assert_error(match(b, "((a*)*)*", "a"), &b->err, VD_UNIMPLEMENTED, "may be empty");
    assert_error(match(b, "(a)\\1", "aa"), &b->err, VD_INVALID_ARGUMENT, "invalid escape");
    char flood[20000] = {0};
    memset(flood, '(', sizeof flood - 1);
    assert_error(match(b, flood, "a"), &b->err, VD_UNIMPLEMENTED, "nested");
    assert_error(match(b, ".*", flood), &b->err, VD_UNIMPLEMENTED, "over 16384 bytes");
    flood[2000] = '\0';
    assert_error(match(b, ".*a.{990}", flood), &b->err, VD_UNIMPLEMENTED, "a string of over");
}

static void a_failed_assertion_shows_its_data(void **state)
{
    kernel_bench *b = *state;
    vd_node *node = bench_node(b, "Assert");
    vd_node_set_types(b->graph, node, "T", (vd_dtype[]){VD_STRING, VD_F32}, 2);
    vd_tensor *data = bench_tensor(b, VD_F32, VD_SHAPE(4), (float[]){0.1f, 2, 3, 4});
    vd_tensor *condition = bench_tensor(b, VD_BOOL, VD_SCALAR, NULL);
    assert_error(bench_run(b, node, condition, text(b, "x ="), data), &b->err, VD_INVALID_ARGUMENT,
                 "assertion failed: [x =] [0.1 2 3...]");
}

static void printing_appends_lines_to_a_file(void **state)
{
    kernel_bench *b = *state;
    char stream[] = "file:///tmp/varden-print-XXXXXX", *path = stream + strlen("file://");
    int file = mkstemp(path);
    vd_node *node = bench_node(b, "PrintV2");
    vd_node_set_text(b->graph, node, "output_stream", stream);
    vd_code first = bench_run(b, node, text(b, "one")), second = bench_run(b, node, text(b, "two"));
    char printed[16] = {0};
    ssize_t size = read(file, printed, sizeof printed - 1);
    close(file);
    unlink(path);
    assert_ok(first, &b->err);
    assert_ok(second, &b->err);
    assert_int_equal(size, 8);
    assert_string_equal(printed, "one\ntwo\n");
}

static void a_histogram_keeps_only_the_buckets_around_its_values(void **state)
{
    kernel_bench *b = *state;
    vd_node *node = bench_node(b, "HistogramSummary");
    vd_tensor *values = bench_tensor(b, VD_F32, VD_SHAPE(3), (float[]){-1, 2, 2});
    assert_ok(bench_run(b, node, text(b, "w"), values), &b->err);
    const vd_string *bytes = b->out[0]->data;
    Tensorflow__Summary *summary;
    assert_ok(vd_unpack(b->graph->arena, &tensorflow__summary__descriptor, bytes->data, bytes->size,
                        &summary, &b->err),
              &b->err);
    const Tensorflow__HistogramProto *h = summary->value[0]->histo;
    assert_int_equal(h->n_bucket, 5);
    assert_memory_equal(h->bucket, ((double[]){0, 1, 0, 2, 0}), 5 * sizeof(double));
    assert_true(h->bucket_limit[2] <= 2 && h->bucket_limit[3] > 2);
    assert_near(h->sum_squares, 9, 0);

    ((float *)values->data)[1] = NAN;
    assert_error(bench_run(b, node, text(b, "w"), values), &b->err, VD_INVALID_ARGUMENT,
                 "Nan in summary histogram");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(patterns_match_whole_strings),
        bench_test(patterns_that_would_blow_up_are_refused),
        bench_test(a_failed_assertion_shows_its_data),
        bench_test(printing_appends_lines_to_a_file),
        bench_test(a_histogram_keeps_only_the_buckets_around_its_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
