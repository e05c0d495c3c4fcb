/* The command line: how a server learns who it is, how it ends, and what each mistake says. */
#include <netinet/in.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/training.h"

#define TWO_JOBS "{\"ps\": [\"127.0.0.1:1\"], \"worker\": [\"127.0.0.1:2\", \"127.0.0.1:3\"]}"

static void assert_refused(test_process *process, const char *config, const char *const *words,
                           int status, const char *text)
{
    test_process_start(process, config, words);
    test_process_expect(process, status);
    assert_string_equal(test_process_output(process, TEST_STDOUT), "");
    const char *log = test_process_output(process, TEST_STDERR);
    assert_contains(log, text);
    assert_string_equal(strchr(log, '\n'), "\n");
}

static const char *write_text(test_training *f, const char *text)
{
    return test_folder_write(f->data, "cluster.json", text, strlen(text));
}

static void a_mistyped_command_line_gets_one_line(void **state)
{
    test_process *process = &((test_training *)*state)->process;
    const struct {
        const char *const *words;
        const char *text;
    } cases[] = {
        {WORDS("trian"), "did you mean varden train?"},
        {WORDS("sta"), "did you mean varden status?"},
        {WORDS("--verison"), "did you mean varden --version?"},
        {WORDS("server", "--snapshot", "1"), "did you mean --snapshot-seconds?"},
        {WORDS("train", "--stpes=3"), "did you mean --steps?"},
        {WORDS("server", "--cpu_devices", "2"), "did you mean --cpu-devices?"},
        {WORDS("server", "--zzzzzz"), "unknown flag '--zzzzzz' (see"},
        {WORDS("server", "-x"), "unknown flag '-x' (see"},
        {WORDS("server", "--job"), "--job needs a value"},
        {WORDS("server", "extra"), "unexpected argument 'extra'"},
        {WORDS("train", "--json=yes"), "takes none"},
        {WORDS("train", "--ps", "0"), "--ps takes a whole number from 1 to 256, not '0'"},
        {WORDS("train", "--steps", "12x"), "not '12x'"},
        {WORDS("train", "--steps=99999999999999999999"), "--steps takes a whole number"},
        {WORDS("train", "--rate", "nan"), "--rate takes a number"},
        {WORDS("train", "--mode", "syn"), "--mode takes sync|async|stale=N, not 'syn'"},
        {WORDS("train", "--mode=stale=-1"), "--mode takes a whole number"},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++)
        assert_refused(process, NULL, cases[i].words, 2, cases[i].text);
}

static void help_and_version_go_to_standard_output(void **state)
{
    test_process *process = &((test_training *)*state)->process;
    const struct {
        const char *const *words;
        const char *text;
    } cases[] = {
        {WORDS("--version"), "varden " VD_VERSION "\n"},
        {WORDS("--help"), "\n  server "},
        {WORDS("help", "server"), "; also --job_name\n"},
        {WORDS("train", "-h"), "(default sync)\n"},
        {WORDS("train", "--help"), "Example:\n  varden train --model mlp"},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        test_process_start(process, NULL, cases[i].words);
        test_process_expect(process, 0);
        assert_contains(test_process_output(process, TEST_STDOUT), cases[i].text);
    }
}

static void a_wrong_cluster_gets_one_line(void **state)
{
    test_training *f = *state;
    const char *broken = write_text(f, "{\n\"ps\": [\"127.0.0.1:1\"\n}");
    const struct {
        const char *config, *const *words, *text;
    } cases[] = {
        {NULL, WORDS("server", "--cluster", broken),
         "cluster.json: not valid UTF-8 JSON at line 3"},
        {NULL, WORDS("server", "--cluster", test_folder_file(f->data, "absent")),
         "absent: No such"},
        {NULL, WORDS("server", "--cluster", f->data->path), "Is a directory"},
        {"{\"cluster\": {\"ps\": 1}}", WORDS("server"), "TF_CONFIG: job 'ps' must be a list"},
        {TWO_JOBS, WORDS("server", "--job=pss"), "no job 'pss'; its jobs are ps, worker"},
        {TWO_JOBS, WORDS("server", "--job=worker", "--task=2"), "job 'worker' has no task 2"},
        {TWO_JOBS, WORDS("server"), "say with --job and --task"},
        {NULL, WORDS("server", "--job=ps"), "there is no cluster"},
        {NULL, WORDS("server", "--ps_hosts=127.0.0.1"), "--ps_hosts: the address '127.0.0.1'"},
        {NULL, WORDS("server", "--ps_hosts=127.0.0.1:1", "--cluster", broken), "not both"},
        {NULL, WORDS("server", "--seed=-1"), "--seed takes 'random' or"},
        {NULL, WORDS("server", "--listen=nonsense"), "nonsense"},
        {TWO_JOBS, WORDS("server", "--job=ps", "--coordinator=/job:chief/task:0"), "chief"},
        {NULL, WORDS("train", "--worker_hosts=127.0.0.1:1"), "the jobs ps and worker"},
        {NULL, WORDS("train", "--ps=1", "--job=ps"), "either start a cluster here"},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++)
        assert_refused(&f->process, cases[i].config, cases[i].words, 1, cases[i].text);
}

/* Whether something listens at 127.0.0.`host`, on the port of `address`. */
static bool accepts(int host, const char *address)
{
    struct sockaddr_in where = {.sin_family = AF_INET,
                                .sin_port = htons(strtol(strrchr(address, ':') + 1, NULL, 10)),
                                .sin_addr = {htonl(INADDR_LOOPBACK - 1 + host)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    bool connected = !connect(fd, (struct sockaddr *)&where, sizeof where);
    close(fd);
    return connected;
}

static void a_taken_port_is_one_error_and_its_owner_serves_on(void **state)
{
    test_training *f = *state;
    f->cluster = test_cluster_new("ps=1");
    test_cluster_start_all(f->cluster, NULL);
    const char *address = test_cluster_address(f->cluster, "ps", 0);
    assert_refused(&f->process, test_cluster_config(f->cluster, "ps", 0), WORDS("server"), 1,
                   vd_arena_format(f->data->arena, "Cannot listen on %s", address));
    assert_true(accepts(1, address));
}

static void each_way_of_naming_the_task_works(void **state)
{
    test_training *f = *state;
    vd_arena *arena = f->data->arena;
    f->cluster = test_cluster_new("ps=1,worker=2");
    const char *ps = test_cluster_address(f->cluster, "ps", 0);
    const char *first = test_cluster_address(f->cluster, "worker", 0);
    const char *second = test_cluster_address(f->cluster, "worker", 1);
    const char *as_ps = test_cluster_config(f->cluster, "ps", 0);
    const char *file =
        write_text(f, vd_arena_format(arena, "{\"worker\": {\"1\": \"%s\"}}", second));
    const struct {
        const char *config, *const *words, *name, *address;
    } cases[] = {
        {as_ps, WORDS("server"), "ps/replica:0/task:0", ps},
        {as_ps, WORDS("server", "--job=worker", "--task=1"), "worker/replica:0/task:1", second},
        {as_ps, WORDS("server", "--listen", first), "ps/replica:0/task:0", first},
        {as_ps, WORDS("server", "--cluster", file, "--job", "worker", "--task", "1"),
         "worker/replica:0/task:1", second},
        {NULL,
         WORDS("server", "--ps_hosts", ps, "--job_name=worker", "--task_index=1", "--worker_hosts",
               vd_arena_format(arena, "%s, %s", first, second)),
         "worker/replica:0/task:1", second},
        {"", WORDS("server", "--listen", ps), "localhost/replica:0/task:0", ps},
        {as_ps, WORDS("train"), "ps/replica:0/task:0", ps},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        test_process_start(&f->process, cases[i].config, cases[i].words);
        test_process_await(&f->process, TEST_STDERR, "\n");
        assert_true(accepts(1, cases[i].address));
        assert_false(accepts(2, cases[i].address));
        test_process_signal(&f->process, i % 2 ? SIGINT : SIGTERM);
        test_process_expect(&f->process, 0);
        assert_string_equal(test_process_output(&f->process, TEST_STDERR),
                            vd_arena_format(arena,
                                            "varden /job:%s: listening on grpc://%s with seed 0\n",
                                            cases[i].name, cases[i].address));
    }
}

static void with_no_cluster_it_takes_a_free_loopback_port(void **state)
{
    test_process *process = &((test_training *)*state)->process;
    test_process_start(process, NULL, WORDS("server"));
    test_process_await(process, TEST_STDERR, "\n");
    const char *log = test_process_output(process, TEST_STDERR);
    assert_contains(log, "/job:localhost/replica:0/task:0: listening on grpc://127.0.0.1:");
    assert_true(accepts(1, log));
    test_process_signal(process, SIGTERM);
    test_process_expect(process, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRAINING_TEST(a_mistyped_command_line_gets_one_line),
        TRAINING_TEST(help_and_version_go_to_standard_output),
        TRAINING_TEST(a_wrong_cluster_gets_one_line),
        TRAINING_TEST(a_taken_port_is_one_error_and_its_owner_serves_on),
        TRAINING_TEST(each_way_of_naming_the_task_works),
        TRAINING_TEST(with_no_cluster_it_takes_a_free_loopback_port),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
