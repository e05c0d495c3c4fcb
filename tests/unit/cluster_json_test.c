#include <string.h>

#include "common/cluster_json.h"
#include "tests/support/test.h"

/* "JOB TASK: member=address ...". */
static void assert_reads_as(const char *text, const char *wanted)
{
    vd_cluster_config config;
    vd_error err, summary;
    assert_ok(vd_cluster_parse_json(text, strlen(text), &config, &err), &err);
    vd_error_set(&summary, VD_OK, "%s %d:", config.job, config.task);
    for (size_t i = 0; i < config.cluster->members.count; i++) {
        const vd_member *member = &config.cluster->members.items[i];
        vd_error_append(&summary, " %s%d=%s", member->name.job, member->name.task, member->address);
    }
    vd_unref(config.cluster);
    assert_string_equal(summary.message, wanted);
}

static void every_form_is_read(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{\"worker\": [\"b:2\", \"[::1]:3\"], \"ps\": [\"a:1\"]}",
         " -1: ps0=a:1 worker0=b:2 worker1=[::1]:3"},
        {"{\"worker\": {\"7\": \"b:2\", \"2\": \"c:3\"}, \"ps\": []}",
         " -1: worker2=c:3 worker7=b:2"},
        {"\xef\xbb\xbf{\r\n\"ps\": [\"a:1\"]\r\n}\r\n", " -1: ps0=a:1"},
        {"{\"cluster\": {\"ps\": [\"a:1\"]}, \"task\": {\"type\": \"ps\", \"index\": 0}}",
         "ps 0: ps0=a:1"},
        {"{\"environment\": \"cloud\", \"job\": {\"args\": []}, \"cluster\": {\"ps\": [\"a:1\"]},"
         " \"task\": {\"type\": \"evaluator\", \"index\": \"12\", \"trial\": \"x\"}}",
         "evaluator 12: ps0=a:1"},
        {"{\"cluster\": {\"ps\": [\"a:1\"]}, \"task\": null}", " -1: ps0=a:1"},
        {"{\"task\": {\"type\": \"ps\", \"index\": 1.0}}", "ps 1:"},
        {"{\"cluster\": [\"a:1\"], \"task\": [\"b:2\"]}", " -1: cluster0=a:1 task0=b:2"},
        {"{}", " -1:"},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++)
        assert_reads_as(cases[i][0], cases[i][1]);
}

static void a_mistake_is_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "line 1"},
        {"{\"ps\": [\"a:1\"],\n\n \"worker\": [\"b:2\",]}", "line 3"},
        {"{\"ps\": [\"a:1\"],\n \"ps\": [\"b:2\"]}", "duplicate"},
        {"[\"a:1\"]", "a cluster is an object"},
        {"{\"ps\": \"a:1\"}", "job 'ps' must be a list"},
        {"{\"ps\": [\"a:1\", 2222]}", "task 1 of job 'ps'"},
        {"{\"ps\": [\"\"]}", "task 0 of job 'ps'"},
        {"{\"ps\": [\"a\"]}", "'a' of task 0 of job 'ps' is not HOST:PORT"},
        {"{\"ps\": {\"first\": \"a:1\"}}", "key 'first' in job 'ps'"},
        {"{\"ps\": {\"4294967296\": \"a:1\"}}", "key '4294967296'"},
        {"{\"ps\": {\"1\": \"a:1\", \"01\": \"b:2\"}}", "lists task 1 twice"},
        {"{\"my job\": [\"a:1\"]}", "'my job' is not a job name"},
        {"{\"cluster\": 3}", "\"cluster\" must be an object"},
        {"{\"cluster\": {}, \"task\": \"ps\"}", "\"task\" must be an object"},
        {"{\"cluster\": {}, \"task\": {\"type\": 1}}", "\"type\" in \"task\""},
        {"{\"cluster\": {}, \"task\": {\"index\": -1}}", "\"index\" in \"task\""},
        {"{\"cluster\": {}, \"task\": {\"index\": 0.5}}", "\"index\" in \"task\""},
        {"{\"cluster\": {}, \"task\": {\"index\": \"one\"}}", "\"index\" in \"task\""},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        vd_cluster_config config = {0};
        vd_error err;
        assert_error(vd_cluster_parse_json(cases[i][0], strlen(cases[i][0]), &config, &err), &err,
                     VD_INVALID_ARGUMENT, cases[i][1]);
        assert_null(config.cluster);
    }
}

static void what_is_written_reads_back(void **state)
{
    (void)state;
    vd_cluster *cluster = vd_cluster_new();
    vd_error err;
    assert_ok(vd_cluster_add(cluster, "worker", 5, "b:2", &err), &err);
    assert_ok(vd_cluster_add(cluster, "ps", 0, "a:1", &err), &err);
    char *text = vd_cluster_format_json(cluster, 1);
    assert_reads_as(text, "worker 5: ps0=a:1 worker5=b:2");
    free(text);
    vd_unref(cluster);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_is_read),
        cmocka_unit_test(a_mistake_is_named),
        cmocka_unit_test(what_is_written_reads_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
