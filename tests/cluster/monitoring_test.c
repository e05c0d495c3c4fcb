/* `varden status`, `varden vars` and the metrics page, on clusters of real processes. */
#include <jansson.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/rpc/address.h"
#include "tests/support/client.h"
#include "tests/support/pull_push.h"
#include "tests/support/training.h"

#define ODD_NAME "a\"b\\c\nd\033[2J\xff"
#define PATIENT "--timeout=120"

/* Its standard output. */
static const char *run(test_folder *folder, int status, const char *const *words)
{
    test_process process = {0};
    test_process_start(&process, NULL, words);
    test_process_expect(&process, status);
    const char *text = vd_arena_strdup(folder->arena, test_process_output(&process, TEST_STDOUT));
    test_process_end(&process);
    return text;
}

/* The value at a path like "tasks/0/health" of a JSON text, as JSON. A text has no quotes. */
static const char *at(test_folder *folder, const char *text, const char *path)
{
    json_t *root = json_loads(text, JSON_DISABLE_EOF_CHECK, NULL), *value = root;
    for (char *rest = vd_arena_strdup(folder->arena, path), *key; (key = strsep(&rest, "/"));)
        value = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
                                     : json_object_get(value, key);
    char *dump = value ? json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT) : NULL;
    const char *found = json_is_string(value) ? json_string_value(value) : dump ? dump : "absent";
    found = vd_arena_strdup(folder->arena, found);
    free(dump);
    json_decref(root);
    return found;
}

static double number_at(test_folder *folder, const char *text, const char *path)
{
    return strtod(at(folder, text, path), NULL);
}

/* The whole answer to a request to the address that `process` has logged. */
static const char *http(test_folder *folder, test_process *process, const char *request)
{
    test_process_await(process, TEST_STDERR, "/metrics\n");
    const char *address = strstr(test_process_output(process, TEST_STDERR), "http://") + 7;
    struct addrinfo *where;
    vd_error err;
    assert_ok(
        vd_look_up(vd_arena_strndup(folder->arena, address, strcspn(address, "/")), &where, &err),
        &err);
    int fd = socket(where->ai_family, SOCK_STREAM, 0);
    bool is_sent = !connect(fd, where->ai_addr, where->ai_addrlen) &&
                   dprintf(fd, "%s HTTP/1.0\r\n\r\n", request) > 0;
    freeaddrinfo(where);
    enum { MOST = 1 << 18 };
    char *page = vd_arena_alloc(folder->arena, MOST + 1, 1);
    is_sent = is_sent && recv(fd, page, MOST, MSG_WAITALL) > 0;
    close(fd);
    assert_true(is_sent);
    return page;
}

static void freeze(test_process *process)
{
    test_process_signal(process, SIGSTOP);
    assert_int_equal(waitpid(process->pid, NULL, WUNTRACED), process->pid);
}

static void dead_and_frozen_tasks_hide_no_other(void **state)
{
    pull_push *f = *state;
    const char *target = test_cluster_address(f->cluster, "ps", 0);
    const char *text = run(f->folder, 0, WORDS("status", target, "--interval=.01", PATIENT));
    assert_contains(text, "\nps:2  127.0.0.1:");

    test_process watch = {0};
    test_process_start(&watch, NULL,
                       WORDS("status", test_cluster_target(f->cluster, "ps", 1), "--watch",
                             "--interval=.05", PATIENT));
    test_process_await(&watch, TEST_STDOUT, " ok ");
    test_cluster_kill(f->cluster, "ps", 1);
    test_process_await(&watch, TEST_STDOUT, "Trouble   ps:1 is down");
    test_process_end(&watch);
    assert_contains(run(f->folder, 1, WORDS("vars", target)), "Not listed: ps:1: ");

    freeze(test_cluster_process(f->cluster, "ps", 2));
    text = run(f->folder, 1, WORDS("status", target, "--json", "--timeout=1.5"));
    test_process_signal(test_cluster_process(f->cluster, "ps", 2), SIGCONT);
    assert_string_equal(at(f->folder, text, "healthy"), "false");
    assert_string_equal(at(f->folder, text, "tasks/0/health"), "ok");
    assert_string_equal(at(f->folder, text, "tasks/1/health"), "down");
    assert_string_equal(at(f->folder, text, "tasks/2/health"), "silent");
}

static void wholes_are_listed_with_their_parts(void **state)
{
    pull_push *f = *state;
    varden_client *on = pull_push_client(f, NULL);
    declare_on(f, on, floats_named(f, "big", 2, (int64_t[]){1201, 1000}));
    declare_on(f, on, floats_named(f, ODD_NAME, 1, (int64_t[]){3}));
    varden_parameter *table = declare_on(f, on, table_named(f, "rows", 4));
    push_floats(f, on, table, 5, (int64_t[]){1, 2, 3, 4, 5}, noise(f, 20, 1));

    const char *target = test_cluster_target(f->cluster, "ps", 1);
    const char *list = run(f->folder, 0, WORDS("vars", target, "--json"));
    static const char *const expected[][2] = {
        {"variables/0/name", "a\"b\\c\nd\033[2J\xef\xbf\xbd"
                             "ff"},
        {"variables/0/shape", "[3]"},
        {"variables/1/name", "big"},
        {"variables/1/shape", "[1201,1000]"},
        {"variables/1/bytes", "4804000"},
        {"variables/1/initialized", "true"},
        {"variables/1/parts/0/shape", "[101,1000]"},
        {"variables/1/parts/10/name", "big/part_10"},
        {"variables/2/kind", "table"},
        {"variables/2/shape", "[5,4]"},
        {"variables/2/parts/23/name", "rows/part_23"},
        {"variables/3", "absent"},
    };
    for (size_t i = 0; i < VD_COUNT(expected); i++)
        assert_string_equal(at(f->folder, list, expected[i][0]), expected[i][1]);
    const char *checked = run(f->folder, 0, WORDS("check", target, PATIENT));
    assert_contains(checked, at(f->folder, list, "variables/1/parts/10/digest"));
    assert_null(strchr(checked, '\033'));

    push_floats(f, on, table, 1, (int64_t[]){1}, noise(f, 4, 2));
    const char *text = run(f->folder, 0, WORDS("vars", target));
    assert_contains(text, "\na\"b\\\\c\\x0ad\\x1b[2J\\xff  float");
    assert_contains(text, "ps:0 (6 parts), ps:1 (6 parts)\n");
    assert_contains(text, at(f->folder, list, "variables/1/digest"));
    assert_null(strstr(text, at(f->folder, list, "variables/2/digest")));

    test_cluster_stop(f->cluster, "ps", 0);
    list = run(f->folder, 1, WORDS("vars", target, "--json"));
    assert_contains(list, "\"name\": \"big\", \"shape\": [1201, 1000], \"owner\": null, "
                          "\"initialized\": false, \"digest\": null");
}

static void metrics_count_bytes_and_keep_names_as_text(void **state)
{
    pull_push *f = *state;
    test_cluster_stop(f->cluster, "ps", 0);
    test_cluster_start(f->cluster, "ps", 0, WORDS("--seed=1", "--metrics=127.0.0.1:0"));
    test_process *ps = test_cluster_process(f->cluster, "ps", 0);
    varden_client *on = pull_push_client(f, NULL);
    varden_parameter *odd = declare_on(f, on, floats_named(f, ODD_NAME, 1, (int64_t[]){25000}));
    for (int i = 0; i < 3; i++)
        pull_floats(f, on, odd, 0, NULL);
    push_floats(f, on, odd, 0, NULL, noise(f, 25000, 1));

    assert_contains(http(f->folder, ps, "GET /metrics"),
                    "\nvarden_variable_bytes{task=\"/job:ps/replica:0/task:0\",container=\"ps\","
                    "name=\"a\\\"b\\\\c\\nd\033[2J\xef\xbf\xbd"
                    "ff\",kind=\"resource\"} 100000\n");
    assert_contains(http(f->folder, ps, "GET /"), " 404 ");
    assert_contains(http(f->folder, ps, "POST /metrics"), " 405 ");
    const char *text = run(f->folder, 0,
                           WORDS("status", test_cluster_target(f->cluster, "ps", 0), "--json",
                                 "--interval=.01", PATIENT));
    assert_string_equal(at(f->folder, text, "tasks/0/held_bytes"), "100000");
    assert_in_range(number_at(f->folder, text, "tasks/0/moved_bytes/pull_push/sent"), 300000,
                    302000);
    assert_in_range(number_at(f->folder, text, "tasks/0/moved_bytes/pull_push/received"), 100000,
                    102000);
}

static void metrics_refuse_an_address_that_is_open_or_taken(void **state)
{
    pull_push *f = *state;
    const char *const cases[][2] = {
        {"0.0.0.0:0", "Add --insecure"},
        {"9100", "host:port"},
        {test_cluster_address(f->cluster, "ps", 0), "in use"},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        test_process server = {0};
        test_process_start(&server, NULL, WORDS("server", "--metrics", cases[i][0]));
        test_process_expect(&server, 1);
        assert_contains(test_process_output(&server, TEST_STDERR), cases[i][1]);
        test_process_end(&server);
    }
}

static void a_server_in_a_program_takes_the_same_option(void **state)
{
    client *c = *state;
    varden_server_options *options = varden_server_options_new();
    varden_server_options_set_metrics(options, "127.0.0.1:0");
    varden_server *served = varden_server_start(options, NULL);
    varden_server_options_set_metrics(options, "no port");
    varden_server *refused = varden_server_start(options, c->status);
    varden_server_options_free(options);
    varden_server_free(served);
    assert_true(served && !refused);
    assert_message(c, "no port");
}

static void the_replica_that_lags_is_the_slowest(void **state)
{
    pull_push *f = *state;
    varden_client *replicas[2];
    varden_client_options_set_staleness(f->options, 5);
    for (int r = 1; r >= 0; r--) {
        varden_client_options_set_mode(f->options, VARDEN_STALE, r, 2);
        replicas[r] = pull_push_client(f, NULL);
    }
    for (int step = 0; step < 3; step++)
        assert_int_equal(varden_client_end_step(replicas[0], NULL), VARDEN_OK);
    const char *target = test_cluster_target(f->cluster, "ps", 0);
    assert_contains(run(f->folder, 0, WORDS("status", target, "--interval=.01", PATIENT)),
                    "\nSlowest   replica 1: ");
}

static void a_run_shows_its_progress_and_who_waits(void **state)
{
    test_training *f = *state;
    f->cluster = test_cluster_new("master=1,ps=1,worker=1");
    const char *const *flags =
        WORDS("--state-dir", test_folder_file(f->data, "state"), "--snapshot-steps=5");
    test_cluster_start(f->cluster, "ps", 0, flags);
    test_cluster_start(f->cluster, "master", 0, flags);
    test_process *worker = test_start_worker(f, 0, WORDS("--steps=1000000000", "--batch=4"));
    test_process_await(test_cluster_process(f->cluster, "master", 0), TEST_STDERR, "snapshot 2 ");
    const char *target = test_cluster_target(f->cluster, "master", 0);
    const char *text = run(f->data, 0, WORDS("status", target, "--json", "--interval=.1", PATIENT));
    assert_true(number_at(f->data, text, "step") >= 5);
    assert_true(number_at(f->data, text, "snapshot_step") >= 5);
    assert_true(number_at(f->data, text, "tasks/2/moved_bytes/link/sent") > 1000);
    assert_string_equal(at(f->data, text, "slowest/task"), "/job:worker/replica:0/task:0");

    freeze(test_cluster_process(f->cluster, "ps", 0));
    test_process_start(&f->process, NULL,
                       WORDS("status", target, "--watch", "--interval=.1", "--timeout=.2"));
    test_process_await(&f->process, TEST_STDOUT, "Waiting   worker:0, ");
    assert_contains(strstr(test_process_output(&f->process, TEST_STDOUT), "Waiting   worker:0, "),
                    "/job:ps/replica:0/task:0");
    test_process_signal(test_cluster_process(f->cluster, "ps", 0), SIGCONT);
    test_process_end(worker);
}

static void a_launcher_has_one_page_for_all_tasks(void **state)
{
    test_training *f = *state;
    test_process *launcher =
        test_launch(f, WORDS("--steps=1000000000", "--batch=4", "--metrics=127.0.0.1:0", "--ps=1"));
    test_process_await(launcher, TEST_STDERR, "loss");
    const char *page = http(f->data, launcher, "GET /metrics");
    assert_contains(page, "\nvarden_up{task=\"/job:master/replica:0/task:0\"} 1\n");
    assert_contains(page, "\nvarden_up{task=\"/job:worker/replica:0/task:1\"} ");
    assert_contains(page, "\nvarden_global_step{task=\"/job:ps/replica:0/task:0\"} ");
    test_process_signal(launcher, SIGTERM);
    test_process_expect(launcher, 128 + SIGTERM);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        pull_push_test(dead_and_frozen_tasks_hide_no_other, "ps=3"),
        pull_push_test(wholes_are_listed_with_their_parts, "ps=2"),
        pull_push_test(metrics_count_bytes_and_keep_names_as_text, "ps=1"),
        pull_push_test(metrics_refuse_an_address_that_is_open_or_taken, "ps=1"),
        client_test(a_server_in_a_program_takes_the_same_option),
        pull_push_test(the_replica_that_lags_is_the_slowest, "ps=1"),
        TRAINING_TEST(a_run_shows_its_progress_and_who_waits),
        TRAINING_TEST(a_launcher_has_one_page_for_all_tasks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
