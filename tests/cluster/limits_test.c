/* A request past a limit is refused, and the task goes on with all that it had. */
#include "api/server.h"
#include "common/graph/graph_def.h"
#include "common/machine.h"
#include "common/quota.h"
#include "common/rpc/runtime.h"
#include "proto/tensorflow/worker.pb-c.h"
#include "tests/support/client_cluster.h"
#include "tests/support/client_ops.h"
#include "tests/support/tally.h"

enum { MIB = 1 << 20, LIMIT = 8 * MIB };

typedef struct {
    varden_server *server;
    client *c;
    varden_output *kept;
} fixture;

static int start(void **state, uint64_t limit)
{
    fixture *f = *state = VD_NEW(fixture);
    varden_server_options *options = varden_server_options_new();
    varden_server_options_set_memory_limit(options, limit);
    f->server = varden_server_start(options, NULL);
    varden_server_options_free(options);
    assert_non_null(f->server);
    f->c = client_new(varden_server_target(f->server));
    f->kept = variable_on(f->c->g, "", "kept", FLOATS(f->c->g, 1, 2), 0);
    client_run(f->c, varden_variable_initializer(f->c->g, f->kept));
    return 0;
}

static int start_limited(void **state)
{
    return start(state, LIMIT);
}

static int start_unlimited(void **state)
{
    return start(state, 0);
}

static int tear_down(void **state)
{
    fixture *f = *state;
    client_free(f->c);
    vd_buffers *buffers = vd_ref(f->server->task->worker->env.buffers);
    varden_server_free(f->server);
    assert_int_equal(vd_quota_held(buffers), 0);
    vd_unref(buffers);
    free(f);
    return 0;
}

static varden_output *filled(varden_graph *g, int64_t count, varden_output *value)
{
    varden_output *shape = varden_constant(g, VARDEN_INT64, VARDEN_INTS(1), &count);
    return varden_call(g, "Fill", VARDEN_OUTPUTS(shape, value));
}

static varden_output *floats(varden_graph *g, int64_t bytes)
{
    return filled(g, bytes / 4, FLOAT(g, 1));
}

static const char *long_text(client *c, size_t length)
{
    return memset(vd_arena_alloc(c->arena, length + 1, 1), 'x', length);
}

static void assert_too_large(fixture *f, varden_output *value)
{
    assert_status(f->c, client_try(f->c, value, NULL, NULL), VARDEN_RESOURCE_EXHAUSTED,
                  "memory limit of");
    assert_values(f->c, f->kept, 1, 2);
}

static void one_tensor_cannot_pass_the_limit(void **state)
{
    fixture *f = *state;
    assert_too_large(f, floats(f->c->g, 2L * LIMIT));
    /* Buffers that are only kept for reuse make way. */
    for (int64_t mib = 4; mib < 8; mib++)
        client_fetch(f->c, floats(f->c->g, mib * MIB));
}

static void more_than_the_machine_has_is_refused_with_no_flag(void **state)
{
    fixture *f = *state;
    assert_too_large(f, floats(f->c->g, (int64_t)vd_machine_memory() / 100 * 95));
    assert_too_large(f, filled(f->c->g, (int64_t)vd_machine_memory() / MIB + 1,
                               text_constant(f->c->g, long_text(f->c, MIB))));
}

static void the_characters_of_strings_count(void **state)
{
    fixture *f = *state;
    varden_graph *g = f->c->g;
    const char *words[1000] = {long_text(f->c, 100000)};
    for (size_t i = 1; i < VD_COUNT(words); i++)
        words[i] = "";
    varden_output *one = text_constant(g, words[0]);
    client_fetch(f->c, filled(g, 50, one));
    assert_too_large(f, filled(g, 100, one));
    varden_output *all = varden_constant(g, VARDEN_STRING, VARDEN_INTS(1000), (const void *)words);
    varden_output *zeros = filled(g, 1000, varden_scalar(g, VARDEN_INT32, 0));
    assert_too_large(f, varden_call(g, "Gather", VARDEN_OUTPUTS(all, zeros)));
    varden_output *doubled = one;
    for (int i = 0; i < 8; i++)
        doubled = varden_call(g, "Add", VARDEN_OUTPUTS(doubled, doubled));
    assert_too_large(f, doubled);
}

static void a_full_queue_keeps_its_elements_and_can_be_emptied(void **state)
{
    enum { ELEMENT = 60000 };
    fixture *f = *state;
    client *c = f->c;
    varden_output *queue = new_queue(c->g, VARDEN_FLOAT32);
    varden_op *add = enqueue(c->g, queue, floats(c->g, ELEMENT));
    int added = 0;
    varden_code code;
    while ((code = client_try(c, NULL, add, NULL)) == VARDEN_OK)
        assert_true(++added <= LIMIT / ELEMENT);
    assert_status(c, code, VARDEN_RESOURCE_EXHAUSTED, "queue");
    assert_true(added > LIMIT / ELEMENT * 9 / 10);
    assert_values(c, varden_call(c->g, "QueueSizeV2", 1, &queue), added);
    varden_op_builder *take = begin_op(c->g, "QueueDequeueV2", 1, &queue);
    varden_attr_types(take, "component_types", VARDEN_ARRAY(varden_dtype, VARDEN_FLOAT32));
    client_fetch(c, first_output(take));
    client_run(c, add);
}

static varden_op *insert_range(varden_graph *g, varden_output *table, double first, double end)
{
    varden_output *keys = varden_call(g, "Range",
                                      VARDEN_OUTPUTS(varden_scalar(g, VARDEN_INT64, first),
                                                     varden_scalar(g, VARDEN_INT64, end),
                                                     varden_scalar(g, VARDEN_INT64, 1)));
    return varden_build_finish(
        begin_op(g, "LookupTableInsertV2", VARDEN_OUTPUTS(table, keys, keys)));
}

static void a_refused_insertion_leaves_a_lookup_table_as_it_was(void **state)
{
    fixture *f = *state;
    client *c = f->c;
    varden_output *table = new_lookup_table(c->g, "MutableHashTableV2", VARDEN_INT64, VARDEN_INT64);
    for (int again = 0; again < 4; again++)
        client_run(c, insert_range(c->g, table, 0, 20000));
    assert_status(c, client_try(c, NULL, insert_range(c->g, table, 20000, 70000), NULL),
                  VARDEN_RESOURCE_EXHAUSTED, "memory limit of 8.0 MiB");
    assert_values(c, varden_call(c->g, "LookupTableSizeV2", 1, &table), 20000);
}

static void a_tensor_with_no_room_fails_its_step_and_not_the_link(void **state)
{
    client_cluster *f = *state;
    test_cluster_stop(f->cluster, "ps", 0);
    test_cluster_start(f->cluster, "ps", 0, WORDS("--seed", "1", "--memory-limit", "2M"));
    client *c = client_of(state, "worker", 0);
    varden_output *kept = variable_on(c->g, "/job:ps", "kept", FLOATS(c->g, 1, 2), 0);
    client_run(c, varden_variable_initializer(c->g, kept));
    for (int64_t mib = 3; mib < 30; mib += 20) { /* One is sent unasked, the other by credit. */
        varden_push_device(c->g, "/job:worker");
        varden_output *sent = varden_call(c->g, "Neg", VARDEN_OUTPUTS(floats(c->g, mib * MIB)));
        varden_push_device(c->g, "/job:ps");
        varden_output *used = varden_call(c->g, "L2Loss", 1, &sent);
        varden_pop(c->g);
        varden_pop(c->g);
        assert_status(c, client_try(c, used, NULL, NULL), VARDEN_RESOURCE_EXHAUSTED,
                      "memory limit of 2.0 MiB");
        assert_values(c, kept, 1, 2);
    }
}

static void a_graph_has_a_limit_on_its_nodes(void **state)
{
    (void)state;
    vd_graph *graph = vd_graph_new();
    vd_graph_add(graph, "first", "NoOp");
    Tensorflow__GraphDef def = TENSORFLOW__GRAPH_DEF__INIT;
    def.n_node = VD_MAX_NODES;
    vd_error err;
    assert_error(vd_graph_import(graph, &def, graph->arena, &err), &err, VD_RESOURCE_EXHAUSTED,
                 "4194305 nodes");
    vd_graph_free(graph);
}

typedef struct {
    tally closed;
    vd_error first;
} closings;

static void note_close(void *context, const vd_error *status)
{
    closings *seen = context;
    if (seen->first.code == VD_OK)
        seen->first = *status;
    tally_raise(&seen->closed);
}

static void a_stream_past_the_limit_is_refused(void **state)
{
    fixture *f = *state;
    static const vd_stream_events events = {.on_close = note_close};
    closings seen = {0};
    tally_init(&seen.closed);
    vd_rpc *rpc = vd_rpc_new();
    vd_channel *channel = vd_channel_new(rpc, f->c->target + strlen("grpc://"));
    for (int i = 0; i <= VD_MAX_OPEN_STREAMS; i++) {
        vd_stream *stream = vd_stream_new(channel, VD_LINK_PATH);
        assert_true(vd_stream_start(stream, &events, &seen));
        vd_unref(stream);
    }
    tally_await(&seen.closed, 1);
    assert_values(f->c, f->kept, 1, 2);
    assert_int_equal(seen.closed.count, 1);
    vd_unref(channel);
    vd_rpc_free(rpc);
    assert_error(seen.first.code, &seen.first, VD_RESOURCE_EXHAUSTED, "4096 streams");
}

/* Filling these for real would take long, so they are padded with one entry under many keys. */
static void pad(vd_worker *worker, vd_map *map, uint64_t count)
{
    pthread_mutex_lock(&worker->mutex);
    void *entry = vd_map_value(map->first);
    for (uint64_t key = 0; key < count; key++)
        vd_map_put(map, &key, sizeof key, vd_ref(entry));
    pthread_mutex_unlock(&worker->mutex);
}

static vd_code ask(fixture *f, const char *path, const void *request, vd_error *err)
{
    const char *address = f->c->target + strlen("grpc://");
    vd_rpc *rpc = f->server->task->worker->transport->rpc;
    vd_callee self = {vd_channel_new(rpc, address), "itself", address};
    vd_code rc =
        vd_ask(&self, path, request, &(vd_patience){.deadline = VD_NEVER}, NULL, NULL, NULL, err);
    vd_unref(self.channel);
    return rc;
}

static void graphs_sessions_and_calls_are_limited(void **state)
{
    fixture *f = *state;
    client *c = f->c;
    vd_worker *worker = f->server->task->worker;
    vd_error err;
    Tensorflow__RegisterGraphRequest graph = TENSORFLOW__REGISTER_GRAPH_REQUEST__INIT;
    assert_ok(ask(f, VD_WORKER_METHOD("RegisterGraph"), &graph, &err), &err);
    pad(worker, &worker->programs, VD_MAX_PROGRAMS);
    assert_error(ask(f, VD_WORKER_METHOD("RegisterGraph"), &graph, &err), &err,
                 VD_RESOURCE_EXHAUSTED, "131072 registered graphs");

    pad(worker, &worker->sessions, VD_MAX_WORKER_SESSIONS);
    Tensorflow__CreateWorkerSessionRequest session =
        TENSORFLOW__CREATE_WORKER_SESSION_REQUEST__INIT;
    session.session_handle = "one more";
    assert_error(ask(f, VD_WORKER_METHOD("CreateWorkerSession"), &session, &err), &err,
                 VD_RESOURCE_EXHAUSTED, "16384 sessions");

    vd_rpc *rpc = worker->transport->rpc;
    rpc->open_calls += VD_MAX_OPEN_CALLS;
    assert_status(c, client_try(c, f->kept, NULL, NULL), VARDEN_RESOURCE_EXHAUSTED, "65536 calls");
    rpc->open_calls -= VD_MAX_OPEN_CALLS;
    assert_values(c, f->kept, 1, 2);
}

#define limited(test) cmocka_unit_test_setup_teardown(test, start_limited, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        limited(one_tensor_cannot_pass_the_limit),
        cmocka_unit_test_setup_teardown(more_than_the_machine_has_is_refused_with_no_flag,
                                        start_unlimited, tear_down),
        limited(the_characters_of_strings_count),
        limited(a_full_queue_keeps_its_elements_and_can_be_emptied),
        limited(a_refused_insertion_leaves_a_lookup_table_as_it_was),
        client_cluster_test(a_tensor_with_no_room_fails_its_step_and_not_the_link, "ps=1,worker=1"),
        cmocka_unit_test(a_graph_has_a_limit_on_its_nodes),
        limited(graphs_sessions_and_calls_are_limited),
        limited(a_stream_past_the_limit_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
