/* `varden train` in the parts that TF_CONFIG gives it, and through a stand-in for ssh. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/support/training.h"

#define RECIPE "--steps=6", "--batch=4", "--replicas=2"

static const char *const *train_words(test_training *f, const char *flag)
{
    const char *const words[] = {"train", "--json", "--data", f->data->path, RECIPE, flag, NULL};
    return vd_arena_copy(f->data->arena, words, sizeof words);
}

static test_process *play(test_training *f, const char *job, const char *flag)
{
    return test_cluster_spawn(f->cluster, job, 0, train_words(f, flag));
}

static test_result on_loopback(test_training *f)
{
    test_process_start(&f->process, "{}", train_words(f, NULL)); /* That names no cluster. */
    return test_await_result(&f->process);
}

static void a_chief_ends_with_the_workers_and_an_evaluator_scores_from_outside(void **state)
{
    test_training *f = *state;
    f->cluster = test_cluster_new("chief=1,ps=1,worker=1");
    const char *config = vd_arena_format(
        f->data->arena,
        "{\"cluster\": {\"chief\": [\"%s\"], \"ps\": {\"0\": \"%s\"}, \"worker\": [\"%s\"]}, "
        "\"task\": {\"type\": \"evaluator\", \"index\": \"0\"}, \"environment\": \"cloud\"}",
        test_cluster_address(f->cluster, "chief", 0), test_cluster_address(f->cluster, "ps", 0),
        test_cluster_address(f->cluster, "worker", 0));
    test_process_start(&f->process, config, train_words(f, NULL));
    test_process *chief = play(f, "chief", NULL);
    test_cluster_start(f->cluster, "ps", 0, NULL);
    test_result result = test_await_result(play(f, "worker", NULL));
    test_process_expect(chief, 0);
    test_process_expect(&f->process, 0);
    const char *last = strstr(test_process_output(&f->process, TEST_STDOUT), "{\"steps\": 6, ");
    assert_contains(last, "test_accuracy");
    assert_near(strtod(strchr(strstr(last, "test_accuracy"), ' '), NULL), result.test_accuracy,
                1e-6);

    test_process_start(&f->process, config, WORDS("server"));
    test_process_await(&f->process, TEST_STDERR, "listening on grpc://127.0.0.1");
}

static void without_workers_the_chief_trains(void **state)
{
    test_training *f = *state;
    f->cluster = test_cluster_new("chief=1,ps=1");
    test_process *ps = play(f, "ps", "--exit-when-done");
    test_result result = test_await_result(play(f, "chief", NULL));
    test_process_expect(ps, 0);
    test_result wanted = on_loopback(f);
    assert_string_equal(result.final_digest, wanted.final_digest);
}

static void without_a_chief_the_first_worker_outlasts_the_others(void **state)
{
    test_training *f = *state;
    f->cluster = test_cluster_new("ps=1,worker=2");
    test_cluster_start(f->cluster, "ps", 0, NULL);
    test_cluster_start(f->cluster, "worker", 1, NULL);
    test_process *first = play(f, "worker", NULL);
    test_process_await(first, TEST_STDOUT, "final_digest");
    test_process_start(&f->process, NULL,
                       WORDS("probe", test_cluster_target(f->cluster, "worker", 0)));
    test_process_expect(&f->process, 0);
    test_cluster_stop(f->cluster, "worker", 1);
    test_process_expect(first, 0);
}

static void a_probe_tells_whether_a_task_serves(void **state)
{
    test_training *f = *state;
    f->cluster = test_cluster_new("ps=1");
    const char *const *probe = WORDS("probe", test_cluster_address(f->cluster, "ps", 0));
    test_process_start(&f->process, NULL, probe);
    test_process_expect(&f->process, 1);
    test_cluster_start_all(f->cluster, NULL);
    test_process_start(&f->process, NULL, probe);
    test_process_expect(&f->process, 0);
}

static const char *write_text(test_training *f, const char *name, const char *text)
{
    return test_folder_write(f->data, name, text, strlen(text));
}

/* Like sshd, the stand-in gives the last word to a shell. tests/hosts/ssh.sh uses the real thing.
 */
static const char *set_up_hosts(test_training *f)
{
    const char *ssh = write_text(f, "ssh",
                                 "#!/bin/sh\nfor last; do :; done\ncd \"${0%/*}\" && PATH=/bin "
                                 "XDG_STATE_HOME=$PWD SSH_CONNECTION='- - 127.0.0.1 -' "
                                 "exec sh -c \"$last\"\n");
    assert_int_equal(chmod(ssh, 0700), 0);
    setenv("VARDEN_SSH", vd_arena_format(f->data->arena, "'%s'", ssh), 1);
    return write_text(f, "hosts",
                      vd_arena_format(f->data->arena,
                                      "a ps dir='$(false) x' varden='%s'\n"
                                      "b worker dir=~/b varden='%s'\n",
                                      getenv("VARDEN"), getenv("VARDEN")));
}

static void a_list_of_hosts_trains_as_one_machine_does(void **state)
{
    test_training *f = *state;
    test_process *launcher = test_launch(f, WORDS(RECIPE, "--hosts", set_up_hosts(f)));
    test_result result = test_await_result(launcher);
    assert_contains(test_process_output(launcher, TEST_STDERR), "a: [master-0] ");
    assert_int_equal(stat(test_folder_file(f->data, "$(false) x"), &(struct stat){0}), 0);
    test_result wanted = on_loopback(f);
    assert_string_equal(result.final_digest, wanted.final_digest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRAINING_TEST(a_chief_ends_with_the_workers_and_an_evaluator_scores_from_outside),
        TRAINING_TEST(without_workers_the_chief_trains),
        TRAINING_TEST(without_a_chief_the_first_worker_outlasts_the_others),
        TRAINING_TEST(a_probe_tells_whether_a_task_serves),
        TRAINING_TEST(a_list_of_hosts_trains_as_one_machine_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
