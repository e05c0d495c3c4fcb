/* Tasks that freeze, move, come twice and finish. The cluster's spare job only reserves ports. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api/server.h"
#include "common/wire/cluster_def.h"
#include "master/orphans.h"
#include "master/waiting.h"
#include "proto/tensorflow/master.pb-c.h"
#include "proto/varden/v1.pb-c.h"
#include "tests/support/client.h"
#include "tests/support/cluster.h"

#define PS "/job:ps/replica:0/task:0"
#define WORKER "/job:worker/replica:0/task:0"
#define HASTY "--peer-timeout=1"

typedef struct {
    test_cluster *cluster;
    test_process extra, command;
    varden_server *servers[2];
    vd_orphans *orphans;
    client *c;
    vd_arena *arena;
    vd_error err;
} fixture;

static int set_up(void **state)
{
    fixture *f = *state = VD_NEW(fixture);
    f->cluster = test_cluster_new("master=1,ps=1,worker=2,spare=2");
    f->c = client_new(test_cluster_target(f->cluster, "worker", 0));
    f->arena = vd_arena_new();
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    client_free(f->c);
    for (size_t i = 0; i < VD_COUNT(f->servers); i++)
        varden_server_free(f->servers[i]);
    if (f->orphans)
        vd_orphans_free(f->orphans);
    test_process_end(&f->extra);
    test_process_end(&f->command);
    test_cluster_free(f->cluster);
    vd_unref(f->arena);
    free(f);
    return 0;
}

static test_process *start(fixture *f, const char *job, const char *flag)
{
    test_cluster_start(f->cluster, job, 0, WORDS(HASTY, flag));
    return test_cluster_process(f->cluster, job, 0);
}

/* A second process for task 0 of `job`. Returns its address. */
static const char *start_elsewhere(fixture *f, const char *job)
{
    const char *address = test_cluster_address(f->cluster, "spare", 0);
    test_process_start(&f->extra, test_cluster_config(f->cluster, job, 0),
                       WORDS("server", HASTY, "--advertise", address));
    test_process_await(&f->extra, TEST_STDERR, "listening on");
    return address;
}

static varden_server *start_here(fixture *f, int worker)
{
    varden_server_options *options = varden_server_options_new();
    varden_server_options_set_cluster(options, test_cluster_config(f->cluster, "worker", worker));
    varden_server_options_set_exit_when_done(options, true);
    f->servers[worker] = varden_server_start(options, f->c->status);
    varden_server_options_free(options);
    assert_non_null(f->servers[worker]);
    return f->servers[worker];
}

static void freeze(test_process *process)
{
    test_process_signal(process, SIGSTOP);
    assert_int_equal(waitpid(process->pid, NULL, WUNTRACED), process->pid);
}

/* Sends the ps `count` ones, in a new session. */
static varden_output *sum_on_ps(client *c, int64_t count)
{
    client_clear(c);
    varden_output *inputs[] = {varden_constant(c->g, VARDEN_INT64, VARDEN_INTS(1), &count),
                               FLOAT(c->g, 1)};
    varden_output *ones = varden_call(c->g, "Fill", 2, inputs);
    varden_push_device(c->g, PS);
    varden_output *sum = varden_sum(c->g, ones, VARDEN_INTS(0));
    varden_pop(c->g);
    return sum;
}

static void assert_ps_serves(client *c)
{
    assert_values(c, sum_on_ps(c, 3), 3);
}

/* Until `job` has a place for task 0 of `subject` at `address`, as its Describe tells. */
static void await_address(fixture *f, const char *job, const char *subject, const char *address)
{
    vd_rpc *rpc = vd_rpc_new();
    const char *at = test_cluster_address(f->cluster, job, 0);
    vd_callee callee = {vd_channel_new(rpc, at), job, at};
    vd_patience patience = {.deadline = vd_now() + 60 * VD_SECOND};
    vd_code rc = VD_OK;
    for (bool agrees = false; rc == VD_OK && !agrees && vd_now() < patience.deadline;
         usleep(20000)) {
        Varden__V1__DescribeResponse *description;
        vd_cluster *cluster;
        rc = vd_ask(&callee, VD_TASK_METHOD("Describe"),
                    &(Varden__V1__DescribeRequest)VARDEN__V1__DESCRIBE_REQUEST__INIT, &patience,
                    f->arena, &varden__v1__describe_response__descriptor, &description, &f->err);
        if (rc == VD_OK &&
            (rc = vd_cluster_from_def(f->arena, description->cluster, &cluster, &f->err)) == VD_OK)
            agrees = !strcmp(cluster->members.items[vd_cluster_job(cluster, subject, NULL)].address,
                             address);
    }
    vd_unref(callee.channel);
    vd_rpc_free(rpc);
    assert_ok(rc, &f->err);
    assert_true(vd_now() < patience.deadline);
}

static void a_frozen_task_is_named_and_serves_again_on_waking(void **state)
{
    fixture *f = *state;
    test_process *ps = start(f, "ps", NULL), *worker = start(f, "worker", NULL);
    varden_session_options_set_peer_timeout(f->c->options, 1000);
    /* More than the sockets hold, so that a write is stuck. */
    varden_output *sum = sum_on_ps(f->c, 2000000);
    assert_values(f->c, sum, 2000000);
    freeze(ps);
    assert_status(f->c, client_try(f->c, sum, NULL, NULL), VARDEN_UNAVAILABLE, PS);
    assert_message(f->c, test_cluster_address(f->cluster, "ps", 0));
    test_process_signal(ps, SIGCONT);
    assert_values(f->c, sum, 2000000);

    freeze(worker);
    assert_status(f->c, client_try(f->c, sum, NULL, NULL), VARDEN_UNAVAILABLE,
                  test_cluster_address(f->cluster, "worker", 0));
    test_process_signal(worker, SIGCONT);
    assert_values(f->c, varden_scalar(f->c->g, VARDEN_FLOAT32, 2), 2);
}

static void a_moved_ps_is_found_even_by_a_new_coordinator(void **state)
{
    fixture *f = *state;
    start(f, "master", NULL);
    start(f, "worker", NULL);
    const char *address = start_elsewhere(f, "ps");
    assert_ps_serves(f->c);
    await_address(f, "worker", "ps", address);

    client_clear(f->c);
    test_cluster_kill(f->cluster, "master", 0);
    test_cluster_kill(f->cluster, "worker", 0);
    start(f, "worker", NULL);
    start(f, "master", NULL);
    assert_ps_serves(f->c);

    test_process_signal(&f->extra, SIGTERM);
    test_process_expect(&f->extra, 0);
    start(f, "ps", NULL);
    await_address(f, "worker", "ps", test_cluster_address(f->cluster, "ps", 0));
    assert_ps_serves(f->c);
}

static void a_ps_moves_by_its_own_cluster_file(void **state)
{
    fixture *f = *state;
    start(f, "master", NULL);
    start(f, "worker", NULL);
    await_address(f, "worker", "ps", start_elsewhere(f, "ps")); /* So the master has met a ps. */
    test_process_end(&f->extra);
    const char *address = test_cluster_address(f->cluster, "spare", 1);
    const char *config =
        vd_arena_format(f->arena, "{\"master\": [\"%s\"], \"ps\": [\"%s\"], \"worker\": [\"%s\"]}",
                        test_cluster_address(f->cluster, "master", 0), address,
                        test_cluster_address(f->cluster, "worker", 0));
    test_process_start(&f->extra, config, WORDS("server", HASTY, "--job=ps"));
    await_address(f, "worker", "ps", address);
    assert_ps_serves(f->c);
    test_cluster_kill(f->cluster, "master", 0);
    test_cluster_kill(f->cluster, "worker", 0);
    start(f, "master", NULL);
    start(f, "worker", NULL);
    await_address(f, "worker", "ps", address);
}

static void a_moved_coordinator_is_found(void **state)
{
    fixture *f = *state;
    start(f, "ps", NULL);
    await_address(f, "ps", "master", start_elsewhere(f, "master"));
}

static void a_second_claim_to_a_live_name_is_refused(void **state)
{
    fixture *f = *state;
    test_cluster_start(f->cluster, "master", 0, NULL);
    start(f, "ps", NULL);
    start(f, "worker", NULL);
    start_elsewhere(f, "ps");
    test_process_expect(&f->extra, 1);
    assert_contains(test_process_output(&f->extra, TEST_STDERR), "Two processes claim to be " PS);
    assert_ps_serves(f->c);
}

static void a_replaced_task_that_wakes_cannot_write(void **state)
{
    fixture *f = *state;
    test_process *master = start(f, "master", NULL), *old = start(f, "worker", NULL);
    start(f, "ps", NULL);
    varden_output *sum = sum_on_ps(f->c, 3);
    assert_values(f->c, sum, 3);
    /* While it answers, it keeps its name. */
    start_elsewhere(f, "worker");
    test_process_expect(&f->extra, 1);

    freeze(old);
    await_address(f, "ps", "worker", start_elsewhere(f, "worker"));
    /* Only the ps is left to stop it. */
    freeze(master);
    test_process_signal(old, SIGCONT);
    for (int attempt = 0; attempt < 3; attempt++)
        assert_int_not_equal(client_try(f->c, sum, NULL, NULL), VARDEN_OK);
    assert_int_not_equal(client_try(f->c, sum_on_ps(f->c, 3), NULL, NULL), VARDEN_OK);
    assert_message(f->c, "another process has taken its name");
    client_clear(f->c);

    test_process_signal(master, SIGCONT);
    test_process_expect(old, 1);
    assert_contains(test_process_output(old, TEST_STDERR), "This process is no longer " WORKER);
}

static void servers_exit_once_every_worker_has_finished(void **state)
{
    fixture *f = *state;
    test_process *master = start(f, "master", "--exit-when-done");
    start(f, "ps", "--exit-when-done");
    varden_server_finish_work(start_here(f, 0));
    assert_ps_serves(f->c);

    /* It forgets the first worker, and learns of the end from the master. */
    test_cluster_kill(f->cluster, "ps", 0);
    test_process *ps = start(f, "ps", "--exit-when-done");
    varden_server_finish_work(start_here(f, 1));
    test_process_expect(master, 0);
    test_process_expect(ps, 0);
}

static void stop_ends_the_tasks_that_heed_it(void **state)
{
    fixture *f = *state;
    start(f, "master", NULL);
    const char *const *stop = WORDS("stop", test_cluster_address(f->cluster, "master", 0));
    test_process_start(&f->command, NULL, stop);
    test_process_expect(&f->command, 1);
    assert_contains(test_process_output(&f->command, TEST_STDERR), "--exit-when-done");

    test_process *ps = start(f, "ps", "--exit-when-done");
    test_process_start(&f->command, NULL, stop);
    test_process_expect(&f->command, 0);
    assert_contains(test_process_output(&f->command, TEST_STDOUT), "STAYS        /job:master");
    assert_contains(test_process_output(&f->command, TEST_STDOUT), "UNREACHABLE  " WORKER);
    test_process_expect(ps, 0);

    varden_server *server = start_here(f, 1);
    client *c = f->c;
    assert_status(c, varden_server_wait(server, 1, c->status), VARDEN_DEADLINE_EXCEEDED, "job");
    assert_succeeds(c,
                    varden_end_job(test_cluster_target(f->cluster, "master", 0), NULL, c->status));
    assert_succeeds(c, varden_server_wait(server, 0, c->status));
}

typedef struct {
    client *c;
    varden_output *fetch;
    varden_op *target;
    varden_code outcome;
    pthread_t thread;
} background_step;

static void *run_step(void *argument)
{
    background_step *step = argument;
    varden_tensor *result = NULL;
    varden_status *status = varden_status_new();
    step->outcome = varden_session_run(step->c->session, 0, NULL, NULL, 1, &step->fetch, &result,
                                       step->target != NULL, &step->target, status);
    varden_tensor_free(result);
    varden_status_free(status);
    return NULL;
}

static bool comes_to_wait_for(fixture *f, const char *text)
{
    for (vd_time end = vd_now() + 60 * VD_SECOND; vd_now() < end; usleep(20000)) {
        vd_wait_list waits = vd_task_waits(f->servers[0]->task, f->arena);
        for (size_t i = 0; i < waits.count; i++)
            if (strstr(waits.items[i].what, text))
                return true;
    }
    return false;
}

static void a_task_lists_its_waits(void **state)
{
    fixture *f = *state;
    client *c = f->c;
    start_here(f, 0);
    background_step steps[] = {{c, sum_on_ps(c, 3)}, {c}};
    varden_op_builder *b = varden_build(c->g, "FIFOQueueV2", "tokens");
    varden_attr_types(b, "component_types", VARDEN_ARRAY(varden_dtype, VARDEN_INT32));
    varden_output *queue = varden_op_output(varden_build_finish(b), 0);
    b = varden_build(c->g, "QueueDequeueV2", "take");
    varden_build_input(b, queue);
    varden_attr_types(b, "component_types", VARDEN_ARRAY(varden_dtype, VARDEN_INT32));
    varden_output *taken = varden_op_output(varden_build_finish(b), 0);
    varden_output *late =
        varden_variable_from(c->g, "late", varden_reshape(c->g, taken, 0, NULL), 0);
    steps[1].fetch = varden_identity(c->g, "read", late);
    steps[1].target = varden_variable_initializer(c->g, late);
    client_session(c);
    for (size_t i = 0; i < VD_COUNT(steps); i++)
        assert_int_equal(pthread_create(&steps[i].thread, NULL, run_step, &steps[i]), 0);
    bool names_ps =
        comes_to_wait_for(f, vd_arena_format(f->arena, PS " at %s to start",
                                             test_cluster_address(f->cluster, "ps", 0)));
    bool names_variable = comes_to_wait_for(f, "variable 'late' to be initialized");
    bool names_queue = comes_to_wait_for(f, "queue 'tokens'");

    start(f, "ps", NULL);
    pthread_join(steps[0].thread, NULL);
    assert_succeeds(c, varden_end_job(c->target, NULL, c->status));
    pthread_join(steps[1].thread, NULL);
    assert_true(names_ps && names_queue && names_variable);
    assert_int_equal(steps[0].outcome, VARDEN_OK);
    assert_int_equal(steps[1].outcome, VARDEN_CANCELLED);
}

/* Has time fly for the orphans of the server here, until it holds that many sessions. */
static void tidy_down_to(fixture *f, size_t wanted, vd_time *now)
{
    vd_worker *worker = f->servers[0]->task->worker;
    size_t count = SIZE_MAX;
    for (int round = 0; round < 5000 && count > wanted; round++, usleep(10000)) {
        vd_orphans_tidy(f->orphans, *now += 5 * VD_SECOND);
        pthread_mutex_lock(&worker->mutex);
        count = vd_map_count(&worker->sessions) - 1; /* One is always there. */
        pthread_mutex_unlock(&worker->mutex);
    }
    assert_int_equal(count, wanted);
}

static void what_the_vanished_left_is_released(void **state)
{
    fixture *f = *state;
    f->orphans = vd_orphans_new(start_here(f, 0)->task->master);
    start(f, "ps", NULL);
    client *c = f->c;
    c->target = test_cluster_target(f->cluster, "ps", 0);
    varden_push_device(c->g, WORKER);
    varden_output *two = varden_sum(c->g, FLOATS(c->g, 1, 1), VARDEN_INTS(0));
    varden_pop(c->g);
    assert_values(c, two, 2);

    vd_rpc *rpc = vd_rpc_new();
    const char *at = test_cluster_address(f->cluster, "worker", 0);
    vd_callee callee = {vd_channel_new(rpc, at), "the master", at};
    Tensorflow__CreateSessionRequest request = TENSORFLOW__CREATE_SESSION_REQUEST__INIT;
    request.graph_def = &(Tensorflow__GraphDef)TENSORFLOW__GRAPH_DEF__INIT;
    vd_code rc = vd_ask(&callee, VD_MASTER_METHOD("CreateSession"), &request,
                        &(vd_patience){.deadline = VD_NEVER}, NULL, NULL, NULL, &f->err);
    vd_unref(callee.channel);
    vd_rpc_free(rpc);
    assert_ok(rc, &f->err);

    vd_time now = vd_now();
    tidy_down_to(f, 1, &now);
    assert_values(c, two, 2);
    test_cluster_kill(f->cluster, "ps", 0);
    tidy_down_to(f, 0, &now);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_frozen_task_is_named_and_serves_again_on_waking),
        TEST(a_moved_ps_is_found_even_by_a_new_coordinator),
        TEST(a_moved_coordinator_is_found),
        TEST(a_ps_moves_by_its_own_cluster_file),
        TEST(a_second_claim_to_a_live_name_is_refused),
        TEST(a_replaced_task_that_wakes_cannot_write),
        TEST(servers_exit_once_every_worker_has_finished),
        TEST(stop_ends_the_tasks_that_heed_it),
        TEST(a_task_lists_its_waits),
        TEST(what_the_vanished_left_is_released),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
