/* A graph that cannot run gets one clear error, and the server keeps serving. These are graphs
 * that varden.h refuses to build, so they go out as raw requests. */
#include "common/graph/attr.h"
#include "common/graph/graph_def.h"
#include "common/graph/marks.h"
#include "common/hash.h"
#include "common/rpc/patience.h"
#include "common/wire/unpack.h"
#include "master/master.h"
#include "proto/tensorflow/master.pb-c.h"
#include "proto/tensorflow/worker.pb-c.h"
#include "tests/support/cluster.h"
#include "tests/support/graph_text.h"

typedef struct {
    test_cluster *cluster;
    vd_rpc *rpc;
    vd_callee worker;
    vd_graph *graph;
    int64_t timeout_ms; /* For a step. */
    uint64_t draws;
    vd_error err;
} fixture;

static vd_code ask(fixture *f, const char *path, const void *request,
                   const ProtobufCMessageDescriptor *type, void *response)
{
    vd_patience patience = {.deadline = vd_now() + 120 * VD_SECOND};
    return vd_ask(&f->worker, path, request, &patience, f->graph->arena, type, response, &f->err);
}

/* Fetches the node in a new session. */
static vd_code run(fixture *f, const vd_node *node)
{
    Tensorflow__CreateSessionRequest create = TENSORFLOW__CREATE_SESSION_REQUEST__INIT;
    Tensorflow__CreateSessionResponse *created;
    create.graph_def = vd_graph_export(f->graph, 0, f->graph->arena);
    VD_TRY(ask(f, VD_MASTER_METHOD("CreateSession"), &create,
               &tensorflow__create_session_response__descriptor, &created));

    Tensorflow__RunStepRequest step = TENSORFLOW__RUN_STEP_REQUEST__INIT;
    Tensorflow__RunStepResponse *stepped;
    step.session_handle = created->session_handle;
    Tensorflow__RunOptions options = TENSORFLOW__RUN_OPTIONS__INIT;
    options.timeout_in_ms = f->timeout_ms;
    step.options = &options;
    step.n_fetch = 1;
    step.fetch = (char **)&node->name;
    vd_code rc = ask(f, VD_MASTER_METHOD("RunStep"), &step,
                     &tensorflow__run_step_response__descriptor, &stepped);
    if (rc == VD_OK)
        assert_int_equal(stepped->n_tensor, 1);

    Tensorflow__CloseSessionRequest farewell = TENSORFLOW__CLOSE_SESSION_REQUEST__INIT;
    farewell.session_handle = created->session_handle;
    VD_TRY(ask(f, VD_MASTER_METHOD("CloseSession"), &farewell, NULL, NULL));
    return rc;
}

/* A float op on the ps, so that its error has to cross tasks. */
static vd_node *add(fixture *f, const char *name, const char *op, vd_node *x, vd_node *y)
{
    vd_node *node = vd_graph_add(f->graph, name, op);
    node->device = "/job:ps/task:0";
    vd_node_set_type(f->graph, node, x ? "T" : "dtype", VD_F32);
    if (x)
        vd_node_add_input(f->graph, node, x, 0);
    if (y)
        vd_node_add_input(f->graph, node, y, 0);
    return node;
}

static vd_node *zeros(fixture *f, int64_t count)
{
    vd_node *node = add(f, "zeros", "Const", NULL, NULL);
    vd_tensor *value;
    assert_ok(vd_tensor_new(NULL, VD_F32, VD_SHAPE(count), &value, &f->err), &f->err);
    vd_elements_zero(VD_F32, value->data, count);
    assert_ok(vd_node_set_tensor(f->graph, node, "value", value, &f->err), &f->err);
    vd_unref(value);
    return node;
}

static void assert_still_serving(fixture *f)
{
    vd_graph_truncate(f->graph, 0);
    assert_ok(run(f, add(f, "sum", "AddV2", zeros(f, 2), zeros(f, 2))), &f->err);
}

static void unknown_ops_are_all_named(void **state)
{
    fixture *f = *state;
    vd_node *last = add(f, "last", "Frobnicate", add(f, "first", "Quux", zeros(f, 2), NULL), NULL);
    assert_error(run(f, last), &f->err, VD_NOT_FOUND, "'Frobnicate' (node 'last')");
    assert_contains(f->err.message, "'Quux' (node 'first')");
    assert_still_serving(f);
}

static void a_cycle_is_named(void **state)
{
    fixture *f = *state;
    vd_node *egg = add(f, "egg", "AddV2", zeros(f, 2), NULL),
            *hen = add(f, "hen", "Neg", egg, NULL);
    vd_node_add_input(f->graph, egg, hen, 0);
    assert_error(run(f, hen), &f->err, VD_INVALID_ARGUMENT, "cycle");
    assert_contains(f->err.message, "egg");
    assert_contains(f->err.message, "hen");
    assert_still_serving(f);
}

static void a_shape_mismatch_gives_the_node_and_both_shapes(void **state)
{
    fixture *f = *state;
    vd_node *sum = add(f, "mismatch", "AddV2", zeros(f, 2), zeros(f, 3));
    assert_error(run(f, sum), &f->err, VD_INVALID_ARGUMENT, "[2] vs. [3]");
    assert_contains(f->err.message, "mismatch");
    assert_still_serving(f);
}

static void a_message_nested_too_deep_is_refused(void **state)
{
    fixture *f = *state;
    vd_arena *arena = f->graph->arena;
    Tensorflow__AttrValue *value = NULL;
    for (int depth = 0; depth < VD_MAX_MESSAGE_DEPTH; depth++) {
        Tensorflow__NameAttrList *func =
            vd_message_new(arena, &tensorflow__name_attr_list__descriptor);
        func->n_attr = 1;
        func->attr = vd_messages_new(arena, &tensorflow__name_attr_list__attr_entry__descriptor, 1);
        func->attr[0]->value = value;
        value = vd_message_new(arena, &tensorflow__attr_value__descriptor);
        value->value_case = TENSORFLOW__ATTR_VALUE__VALUE_FUNC;
        value->func = func;
    }
    vd_node *node = zeros(f, 1);
    vd_node_set(f->graph, node, "_deep", value);
    assert_error(run(f, node), &f->err, VD_INVALID_ARGUMENT, "nested more than 100");
    assert_still_serving(f);
}

/* A loop in a loop, a branch, both kinds of variable, and a transfer within the task. */
static const char intricate[] =
    "zero Const value=#0\n two Const value=#2\n"
    "v VariableV2 shape=()\n init Assign v two\n read Identity v\n"
    "h VarHandleOp shape=()\n set AssignVariableOp h read\n get ReadVariableOp h\n"
    "start Enter zero frame_name=outer\n"
    "limit Enter get frame_name=outer is_constant=true\n"
    "inside RefEnter v frame_name=outer is_constant=true\n"
    "i Merge start next N=2\n less Less i limit\n more LoopCond less\n fork Switch i more\n"
    "body Identity fork:1\n one Const ^body value=#1\n bump AssignAdd inside one ^body\n"
    "down Enter body frame_name=inner\n by Enter one frame_name=inner is_constant=true\n"
    "plus AddV2 down by\n up Exit plus\n next NextIteration up ^bump\n end Exit fork\n"
    "small Less zero end\n branch Switch end small\n left Neg branch\n right Square branch:1\n"
    "always ControlTrigger ^left\n join Merge left right ^always N=2\n"
    "out _Send join %1$s\n in _Recv tensor_type=float %1$s\n"
    "last AddV2 in join ^init ^set ^out";

static size_t draw(fixture *f, size_t bound)
{
    f->draws++;
    return vd_hash(&f->draws, sizeof f->draws, 1) % bound;
}

#define ONE_OF(f, ...)                                                                             \
    ((const char *[]){__VA_ARGS__}[draw(f, VD_COUNT(((const char *[]){__VA_ARGS__})))])

static void mutate(fixture *f)
{
    vd_graph *g = f->graph;
    vd_node *node = g->nodes.items[draw(f, g->nodes.count)];
    vd_node *other = g->nodes.items[draw(f, g->nodes.count)];
    const char *mark = ONE_OF(f, VD_MARK_TARGET, VD_MARK_PUSHED, VD_MARK_INITIALIZER,
                              VD_MARK_FOLLOWS, VD_MARK_UNKNOWN_PORTS, "is_constant");
    int64_t number = (int64_t)draw(f, 4) - 1;
    switch (draw(f, 8)) {
    case 0:
    case 1:
        if (node->inputs.count)
            node->inputs.items[draw(f, node->inputs.count)] = (vd_output){other, number == 2};
        break;
    case 2:
        vd_node_add_control(g, node, other);
        break;
    case 3:
        node->op = node->inputs.count == 2
                       ? ONE_OF(f, "Merge", "RefMerge", "Switch", "RefSwitch", "Assign", "AddV2")
                       : ONE_OF(f, "Enter", "RefEnter", "Exit", "RefExit", "NextIteration",
                                "RefNextIteration", "Identity", "RefIdentity", "NoOp");
        vd_node_set_int(g, node, "N", 2);
        vd_node_set_text(g, node, "frame_name", number ? "outer" : "inner");
        break;
    case 4:
        node->device = ONE_OF(f, "/job:ps/task:0", "/job:worker/task:0");
        break;
    case 5:
        vd_node_set_bool(g, node, mark, number != 0);
        break;
    case 6:
        vd_node_set_int(g, node, ONE_OF(f, VD_MARK_SLOT, VD_MARK_OPENS_GATE, "parallel_iterations"),
                        number);
        break;
    default:
        vd_node_set_ints(g, node, VD_MARK_AWAITS_GATES, (int64_t[]){number, number, 1}, 3);
    }
}

/* As a master would, with none of our master's checks in the way. */
static vd_code run_as_partition(fixture *f)
{
    Tensorflow__RegisterGraphRequest graph = TENSORFLOW__REGISTER_GRAPH_REQUEST__INIT;
    Tensorflow__RegisterGraphResponse *registered;
    graph.graph_def = vd_graph_export(f->graph, 0, f->graph->arena);
    VD_TRY(ask(f, VD_WORKER_METHOD("RegisterGraph"), &graph,
               &tensorflow__register_graph_response__descriptor, &registered));
    Tensorflow__RunGraphRequest step = TENSORFLOW__RUN_GRAPH_REQUEST__INIT;
    step.graph_handle = registered->graph_handle;
    step.step_id = (int64_t)++f->draws;
    vd_patience patience = {.deadline = vd_deadline_in(f->timeout_ms)};
    return vd_ask(&f->worker, VD_WORKER_METHOD("RunGraph"), &step, &patience, NULL, NULL, NULL,
                  &f->err);
}

static const vd_node *build_intricate(fixture *f)
{
    vd_graph_truncate(f->graph, 0);
    graph_add_text(f->graph, intricate,
                   "tensor_name=t send_device_incarnation=1 send_device=/job:worker/task:0 "
                   "recv_device=/job:worker/task:0");
    return vd_graph_find(f->graph, "last");
}

/* A mutant may fail, or never end, which the timeout is for. It may not take a task with it. */
static void no_mutant_of_a_graph_harms_a_task(void **state)
{
    fixture *f = *state;
    assert_ok(run(f, build_intricate(f)), &f->err);
    assert_ok(run_as_partition(f), &f->err);
    f->timeout_ms = 20;
    for (int round = 0; round < 400; round++) {
        const vd_node *last = build_intricate(f);
        for (int k = 0; k <= round % 4; k++)
            mutate(f);
        if (run(f, last) == VD_UNAVAILABLE || run_as_partition(f) == VD_UNAVAILABLE)
            fail_msg("mutant %d: %s", round, f->err.message);
    }
    f->timeout_ms = 0;
    assert_still_serving(f);
}

static void an_intricate_graph_runs_wherever_its_nodes_are(void **state)
{
    fixture *f = *state;
    for (int round = 0; round < 30; round++) {
        const vd_node *last = build_intricate(f);
        for (size_t n = 0; n < f->graph->nodes.count; n++) {
            vd_node *node = f->graph->nodes.items[n];
            node->device = node->op[0] == '_' || draw(f, 2) ? "/job:worker/task:0" : "/job:ps";
        }
        assert_ok(run(f, last), &f->err);
    }
}

static void many_loops_run_side_by_side(void **state)
{
    fixture *f = *state;
    vd_graph_truncate(f->graph, 0);
    graph_add_text(f->graph, "one Const value=#1\n all Identity one");
    vd_node *all = vd_graph_find(f->graph, "all");
    for (int i = 0; i < 5000; i++) {
        graph_add_text(f->graph, "in%1$d Enter one frame_name=f%1$d\n out%1$d Exit in%1$d", i);
        vd_node_add_control(f->graph, all, f->graph->nodes.items[f->graph->nodes.count - 1]);
    }
    assert_ok(run(f, all), &f->err);
}

static int set_up(void **state)
{
    fixture *f = *state = VD_NEW(fixture);
    f->cluster = test_cluster_new("ps=1,worker=1");
    test_cluster_start_all(f->cluster, NULL);
    const char *address = test_cluster_address(f->cluster, "worker", 0);
    f->rpc = vd_rpc_new();
    f->worker = (vd_callee){vd_channel_new(f->rpc, address), "the worker", address};
    f->graph = vd_graph_new();
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    vd_graph_free(f->graph);
    vd_unref(f->worker.channel);
    vd_rpc_free(f->rpc);
    test_cluster_free(f->cluster);
    free(f);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unknown_ops_are_all_named),
        cmocka_unit_test(a_cycle_is_named),
        cmocka_unit_test(a_shape_mismatch_gives_the_node_and_both_shapes),
        cmocka_unit_test(a_message_nested_too_deep_is_refused),
        cmocka_unit_test(an_intricate_graph_runs_wherever_its_nodes_are),
        cmocka_unit_test(many_loops_run_side_by_side),
        cmocka_unit_test(no_mutant_of_a_graph_harms_a_task),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
