/* A graph that cannot run gets one clear error, and the server keeps serving. These are graphs
 * that varden.h refuses to build, so they go out as raw requests. */
#include "common/graph/attr.h"
#include "common/graph/graph_def.h"
#include "common/rpc/patience.h"
#include "common/wire/unpack.h"
#include "master/master.h"
#include "proto/tensorflow/master.pb-c.h"
#include "tests/support/cluster.h"

typedef struct {
    test_cluster *cluster;
    vd_rpc *rpc;
    vd_callee worker;
    vd_graph *graph;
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
    step.n_fetch = 1;
    step.fetch = (char **)&node->name;
    VD_TRY(ask(f, VD_MASTER_METHOD("RunStep"), &step, &tensorflow__run_step_response__descriptor,
               &stepped));
    assert_int_equal(stepped->n_tensor, 1);
    return VD_OK;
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
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
