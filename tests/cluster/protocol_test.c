/* Speaks TensorFlow's protocol to real tasks, saying things that the C API never would. */
#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>

#include "common/graph/attr.h"
#include "common/graph/graph_def.h"
#include "common/wire/tensor_proto.h"
#include "master/coordinator.h"
#include "proto/tensorflow/master.pb-c.h"
#include "proto/tensorflow/worker.pb-c.h"
#include "tests/support/cluster.h"
#include "tests/support/graph_text.h"

#define PS "/job:ps/task:0"
#define WORKER "/job:worker/task:0"

typedef struct {
    test_cluster *cluster;
    vd_rpc *rpc;
    vd_callee master;
    vd_graph *graph;
    vd_patience patience;
    Tensorflow__RunStepRequest step;
    float fetched;
    vd_error err;
} fixture;

static int set_up(void **state)
{
    fixture *f = *state = VD_NEW(fixture);
    f->cluster = test_cluster_new("ps=1,worker=1");
    test_cluster_start_all(f->cluster, NULL);
    f->rpc = vd_rpc_new();
    const char *address = test_cluster_address(f->cluster, "worker", 0);
    f->master = (vd_callee){vd_channel_new(f->rpc, address), "the master", address};
    f->graph = vd_graph_new();
    f->patience.deadline = vd_deadline_in(120000);
    tensorflow__run_step_request__init(&f->step);
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    vd_unref(f->master.channel);
    vd_rpc_free(f->rpc);
    vd_graph_free(f->graph);
    test_cluster_free(f->cluster);
    free(f);
    return 0;
}

static vd_node *operation(fixture *f, const char *name, const char *op, const char *device,
                          vd_node *x, vd_node *y)
{
    vd_node *node = vd_graph_add(f->graph, name, op);
    node->device = device;
    vd_node_set_type(f->graph, node, "T", VD_F32);
    if (x)
        vd_node_add_input(f->graph, node, x, 0);
    if (y)
        vd_node_add_input(f->graph, node, y, 0);
    return node;
}

static vd_node *twos(fixture *f, const vd_shape *shape)
{
    vd_node *node = operation(f, "twos", "Const", PS, NULL, NULL);
    vd_tensor *value;
    assert_ok(vd_tensor_new(NULL, VD_F32, shape, &value, &f->err), &f->err);
    vd_elements_fill(VD_F32, value->data, &(float){2}, value->count);
    vd_node_set_type(f->graph, node, "dtype", VD_F32);
    assert_ok(vd_node_set_tensor(f->graph, node, "value", value, &f->err), &f->err);
    vd_unref(value);
    return node;
}

/* "four" is computed on the ps, and fetched through the worker. */
static void add_four(fixture *f)
{
    vd_node *two = twos(f, VD_SCALAR);
    operation(f, "four", "Mul", PS, two, two);
}

static void open_session(fixture *f)
{
    Tensorflow__CreateSessionRequest request = TENSORFLOW__CREATE_SESSION_REQUEST__INIT;
    request.graph_def = vd_graph_export(f->graph, 0, f->graph->arena);
    Tensorflow__CreateSessionResponse *response;
    assert_ok(vd_ask(&f->master, VD_MASTER_METHOD("CreateSession"), &request, &f->patience,
                     f->graph->arena, &tensorflow__create_session_response__descriptor, &response,
                     &f->err),
              &f->err);
    f->step.session_handle = response->session_handle;
}

static vd_code fetch(fixture *f, const char *name)
{
    Tensorflow__RunStepRequest request = f->step;
    request.n_fetch = 1;
    request.fetch = (char **)&name;
    Tensorflow__RunStepResponse *response;
    VD_TRY(vd_ask(&f->master, VD_MASTER_METHOD("RunStep"), &request, &f->patience, f->graph->arena,
                  &tensorflow__run_step_response__descriptor, &response, &f->err));
    vd_tensor *value;
    assert_int_equal(response->n_tensor, 1);
    assert_ok(vd_tensor_from_proto(NULL, response->tensor[0]->tensor, &value, &f->err), &f->err);
    f->fetched = *(float *)value->data;
    vd_unref(value);
    return VD_OK;
}

static void assert_serves(fixture *f)
{
    assert_ok(fetch(f, "four"), &f->err);
    assert_near(f->fetched, 4, 0);
}

static void a_repeated_request_does_not_run_again(void **state)
{
    fixture *f = *state;
    add_four(f);
    open_session(f);
    f->step.request_id = 77;
    assert_serves(f);
    assert_error(fetch(f, "four"), &f->err, VD_ABORTED, "same RunStep request was received twice");
    f->step.request_id = 78;
    assert_serves(f);
}

static void a_key_for_another_incarnation_is_aborted(void **state)
{
    fixture *f = *state;
    Tensorflow__RecvTensorRequest request = TENSORFLOW__RECV_TENSOR_REQUEST__INIT;
    request.rendezvous_key = WORKER ";0000000000000001;" PS ";edge;0:0";
    assert_error(vd_ask(&f->master, VD_WORKER_METHOD("RecvTensor"), &request, &f->patience, NULL,
                        NULL, NULL, &f->err),
                 &f->err, VD_ABORTED, "expects a different device incarnation: 1 vs.");
}

static void giving_up_on_one_value_cancels_its_step(void **state)
{
    fixture *f = *state;
    Tensorflow__GetStatusResponse *status;
    assert_ok(vd_ask(&f->master, VD_WORKER_METHOD("GetStatus"),
                     &(Tensorflow__GetStatusRequest)TENSORFLOW__GET_STATUS_REQUEST__INIT,
                     &f->patience, f->graph->arena, &tensorflow__get_status_response__descriptor,
                     &status, &f->err),
              &f->err);
    Tensorflow__RecvTensorRequest request = TENSORFLOW__RECV_TENSOR_REQUEST__INIT;
    request.rendezvous_key = vd_arena_format(f->graph->arena, WORKER ";%016" PRIx64 ";" PS ";e;0:0",
                                             status->device_attributes[0]->incarnation);
    /* A call that is cancelled early enough never reaches the task, so there may be several. */
    vd_code rc = VD_DEADLINE_EXCEEDED;
    while (rc == VD_DEADLINE_EXCEEDED && vd_now() < f->patience.deadline) {
        vd_patience brief = vd_patience_within(f->patience, 200);
        rc = vd_ask(&f->master, VD_WORKER_METHOD("RecvTensor"), &request, &brief, NULL, NULL, NULL,
                    &f->err);
    }
    assert_error(rc, &f->err, VD_CANCELLED, "A peer gave up");
}

static void a_lost_task_is_unavailable_and_a_restarted_one_aborts(void **state)
{
    fixture *f = *state;
    add_four(f);
    open_session(f);
    assert_serves(f);
    test_cluster_kill(f->cluster, "ps", 0);
    assert_error(fetch(f, "four"), &f->err, VD_UNAVAILABLE,
                 test_cluster_address(f->cluster, "ps", 0));

    test_cluster_start(f->cluster, "ps", 0, NULL);
    char *old = f->step.session_handle;
    open_session(f);
    assert_serves(f);
    f->step.session_handle = old;
    assert_error(fetch(f, "four"), &f->err, VD_ABORTED, "restarted");
}

static void a_timeout_names_the_task_that_was_waited_for(void **state)
{
    fixture *f = *state;
    add_four(f);
    open_session(f);
    assert_serves(f);
    test_process *ps = test_cluster_process(f->cluster, "ps", 0);
    Tensorflow__RunOptions options = TENSORFLOW__RUN_OPTIONS__INIT;
    options.timeout_in_ms = 500;
    f->step.options = &options;
    test_process_signal(ps, SIGSTOP);
    assert_int_equal(waitpid(ps->pid, NULL, WUNTRACED), ps->pid);
    vd_code rc = fetch(f, "four");
    test_process_signal(ps, SIGCONT);
    assert_error(rc, &f->err, VD_DEADLINE_EXCEEDED, "No answer from /job:ps/replica:0/task:0");
    f->step.options = NULL;
    assert_serves(f);

    test_cluster_stop(f->cluster, "ps", 0);
    open_session(f);
    f->step.options = &options;
    assert_error(fetch(f, "four"), &f->err, VD_DEADLINE_EXCEEDED, "/job:ps/replica:0/task:0");
    assert_contains(f->err.message, "to start");
}

typedef struct {
    vd_latch answered;
    vd_error status;
} background_call;

static void note_answer(void *context, const vd_error *status, vd_reader response)
{
    (void)response;
    background_call *call = context;
    call->status = *status;
    vd_latch_open(&call->answered);
}

static background_call *start_step(fixture *f, const char *name)
{
    Tensorflow__RunStepRequest request = f->step;
    request.n_fetch = 1;
    request.fetch = (char **)&name;
    vd_rope rope = {0};
    vd_rope_append_message(&rope, &request);
    background_call *call = vd_arena_alloc(f->graph->arena, 1, sizeof *call);
    call->answered = VD_CLOSED_LATCH;
    assert_ok(vd_channel_start(f->master.channel, VD_MASTER_METHOD("RunStep"), &rope, NULL,
                               note_answer, call, NULL, &f->err),
              &f->err);
    return call;
}

static vd_code outcome(fixture *f, background_call *call)
{
    assert_ok(vd_await(&call->answered, &f->patience, "the step", &f->err), &f->err);
    return call->status.code;
}

/* One step is blocked on the ps, one loops between the tasks for ever, and a partial run lacks its
 * feed. The first two say that they have begun by putting a token in a queue. */
static void stop_in_mid_step(fixture *f, const char *job)
{
    graph_add_text(f->graph,
                   "one Const value=#1\n x Placeholder\n y Neg x @" PS "\n"
                   "tokens FIFOQueueV2 %1$s @" PS "\n never FIFOQueueV2 %1$s @" PS "\n"
                   "begun QueueEnqueueV2 tokens one Tcomponents=[float]\n"
                   "token QueueDequeueV2 tokens %1$s\n stuck QueueDequeueV2 never ^begun %1$s\n"
                   "start Enter one ^begun frame_name=f\n i Merge start next N=2\n"
                   "same Equal i i @" PS "\n more LoopCond same\n fork Switch i more\n"
                   "next NextIteration fork:1\n endless Exit fork",
                   "component_types=[float]");
    open_session(f);
    background_call *stuck = start_step(f, "stuck"), *endless = start_step(f, "endless");
    Tensorflow__PartialRunSetupRequest setup = TENSORFLOW__PARTIAL_RUN_SETUP_REQUEST__INIT;
    Tensorflow__PartialRunSetupResponse *partial;
    setup.session_handle = f->step.session_handle;
    setup.n_feed = 1;
    setup.feed = (char *[]){"x"};
    setup.n_fetch = 2;
    setup.fetch = (char *[]){"one", "y"};
    assert_ok(vd_ask(&f->master, VD_MASTER_METHOD("PartialRunSetup"), &setup, &f->patience,
                     f->graph->arena, &tensorflow__partial_run_setup_response__descriptor, &partial,
                     &f->err),
              &f->err);
    assert_ok(fetch(f, "token"), &f->err);
    assert_ok(fetch(f, "token"), &f->err);
    f->step.partial_run_handle = partial->partial_run_handle;
    assert_ok(fetch(f, "one"), &f->err);

    test_cluster_stop(f->cluster, job, 0);
    assert_int_equal(outcome(f, stuck), VD_UNAVAILABLE);
    assert_int_equal(outcome(f, endless), VD_UNAVAILABLE);
}

static void a_master_stops_cleanly_in_mid_step(void **state)
{
    stop_in_mid_step(*state, "worker");
}

static void a_ps_stops_cleanly_in_mid_step(void **state)
{
    stop_in_mid_step(*state, "ps");
}

static void closing_a_session_ends_its_wait_for_a_task_to_start(void **state)
{
    fixture *f = *state;
    test_cluster_stop(f->cluster, "ps", 0);
    add_four(f);
    open_session(f);

    /* Of two equal requests the later is refused, which shows that the other is under way. */
    f->step.request_id = 1;
    background_call *calls[] = {start_step(f, "four"), start_step(f, "four")};
    int refused = 0;
    while (!vd_latch_wait(&calls[refused]->answered, vd_deadline_in(10)))
        refused = !refused;
    assert_contains(calls[refused]->status.message, "twice");

    Tensorflow__CloseSessionRequest close = TENSORFLOW__CLOSE_SESSION_REQUEST__INIT;
    close.session_handle = f->step.session_handle;
    assert_ok(vd_ask(&f->master, VD_MASTER_METHOD("CloseSession"), &close, &f->patience, NULL, NULL,
                     NULL, &f->err),
              &f->err);
    assert_int_equal(outcome(f, calls[!refused]), VD_CANCELLED);
}

static void tasks_with_different_seeds_refuse_each_other(void **state)
{
    fixture *f = *state;
    test_cluster_stop(f->cluster, "ps", 0);
    test_cluster_start(f->cluster, "ps", 0, WORDS("--seed", "5"));
    add_four(f);
    open_session(f);
    assert_error(fetch(f, "four"), &f->err, VD_FAILED_PRECONDITION, "seed");
}

static void an_initializer_that_nobody_waits_for_makes_way_for_the_next(void **state)
{
    fixture *f = *state;
    graph_add_text(f->graph, "no Const value=#0\n queue FIFOQueueV2 component_types=[float]\n"
                             "stuck QueueDequeueV2 queue component_types=[float]");
    Varden__V1__InitializeRequest request = VARDEN__V1__INITIALIZE_REQUEST__INIT;
    request.graph_def = vd_graph_export(f->graph, 0, f->graph->arena);
    request.home = WORKER;
    request.n_is_initialized = request.n_initializers = 1;
    request.is_initialized = (char *[]){"no"};
    request.initializers = (char *[]){"stuck"};
    vd_patience brief = vd_patience_within(f->patience, 300);
    assert_error(vd_ask(&f->master, VD_COORDINATOR_METHOD("Initialize"), &request, &brief, NULL,
                        NULL, NULL, &f->err),
                 &f->err, VD_DEADLINE_EXCEEDED, "the master");
    request.initializers = request.is_initialized;
    assert_ok(vd_ask(&f->master, VD_COORDINATOR_METHOD("Initialize"), &request, &f->patience, NULL,
                     NULL, NULL, &f->err),
              &f->err);
}

static void only_abandoned_sessions_make_way_for_new_ones(void **state)
{
    fixture *f = *state;
    add_four(f);
    open_session(f);
    char *oldest = f->step.session_handle;
    vd_channel *staying = f->master.channel;
    f->master.channel = vd_channel_new(f->rpc, f->master.address);
    open_session(f);
    char *abandoned = f->step.session_handle;
    for (int i = 2; i < VD_MAX_SESSIONS; i++)
        open_session(f);
    Tensorflow__CreateSessionRequest request = TENSORFLOW__CREATE_SESSION_REQUEST__INIT;
    const char *path = VD_MASTER_METHOD("CreateSession");
    vd_code rc = vd_ask(&f->master, path, &request, &f->patience, NULL, NULL, NULL, &f->err);
    assert_error(rc, &f->err, VD_RESOURCE_EXHAUSTED, "has 256 sessions open");
    assert_serves(f);

    vd_unref(f->master.channel);
    f->master.channel = staying;
    while (rc == VD_RESOURCE_EXHAUSTED) /* Until the master has seen the connection close. */
        rc = vd_ask(&f->master, path, &request, &f->patience, NULL, NULL, NULL, &f->err);
    assert_ok(rc, &f->err);
    f->step.session_handle = abandoned;
    assert_error(fetch(f, "four"), &f->err, VD_ABORTED, "is not found");
    f->step.session_handle = oldest;
    assert_serves(f);
}

static void a_deep_graph_needs_no_deep_stack(void **state)
{
    fixture *f = *state;
    vd_node *node = twos(f, VD_SCALAR);
    for (int i = 0; i < 50001; i++)
        node = operation(f, "link", "Neg", i % 10000 < 5000 ? PS : WORKER, node, NULL);
    open_session(f);
    assert_ok(fetch(f, node->name), &f->err);
    assert_near(f->fetched, -2, 0);
}

#define with_cluster(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        with_cluster(a_repeated_request_does_not_run_again),
        with_cluster(a_key_for_another_incarnation_is_aborted),
        with_cluster(giving_up_on_one_value_cancels_its_step),
        with_cluster(a_lost_task_is_unavailable_and_a_restarted_one_aborts),
        with_cluster(a_timeout_names_the_task_that_was_waited_for),
        with_cluster(a_master_stops_cleanly_in_mid_step),
        with_cluster(a_ps_stops_cleanly_in_mid_step),
        with_cluster(closing_a_session_ends_its_wait_for_a_task_to_start),
        with_cluster(tasks_with_different_seeds_refuse_each_other),
        with_cluster(an_initializer_that_nobody_waits_for_makes_way_for_the_next),
        with_cluster(only_abandoned_sessions_make_way_for_new_ones),
        with_cluster(a_deep_graph_needs_no_deep_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
