#include <stdio.h>
#include <string.h>

#include "common/rpc/patience.h"
#include "proto/tensorflow/tensor.pb-c.h"
#include "tests/support/samples.h"
#include "tests/support/tally.h"
#include "tests/support/test.h"

/* One side of a stream. A server's side echoes. */
typedef struct {
    vd_stream *stream;
    bool echoes;
    uint32_t next;
    bool in_order;
    tally messages, writable, closed;
    vd_error status;
} side;

typedef struct {
    vd_object base;
    vd_rpc *server, *client;
    vd_channel *channel;
    char address[32];
    vd_arena *arena;
    vd_error err;
    vd_request *held;
    tally arrived, cancelled, answered;
    vd_error status;
    side near, far;
} fixture;

static void echo(void *context, vd_request *request)
{
    (void)context;
    vd_reader body = vd_request_body(request);
    vd_rope response = {0};
    vd_reader_drain(body, vd_rope_extend(&response, body.left));
    vd_request_reply(request, &response);
}

static void refuse(void *context, vd_request *request)
{
    (void)context;
    vd_error err;
    vd_error_set(&err, VD_DATA_LOSS, "caf\xc3\xa9 100%%\n%9000d", 1);
    vd_request_fail(request, &err);
}

static void on_cancel(void *object)
{
    tally_raise(&((fixture *)object)->cancelled);
}

static void hold(void *context, vd_request *request)
{
    fixture *f = context;
    f->held = request;
    vd_request_on_cancel(request, on_cancel, f);
    tally_raise(&f->arrived);
}

static void write_number(vd_stream *stream, uint32_t number)
{
    vd_rope rope = {0};
    vd_rope_append(&rope, &number, sizeof number);
    vd_stream_write(stream, &rope);
}

static void on_message(void *context, vd_reader message)
{
    side *s = context;
    uint32_t number = UINT32_MAX;
    s->in_order &= vd_reader_copy(&message, &number, sizeof number) && number == s->next++;
    if (s->echoes)
        write_number(s->stream, number);
    tally_raise(&s->messages);
}

static void on_writable(void *context)
{
    tally_raise(&((side *)context)->writable);
}

static void on_close(void *context, const vd_error *status)
{
    side *s = context;
    s->status = *status;
    tally_raise(&s->closed);
}

static bool start_side(side *s, vd_stream *stream)
{
    static const vd_stream_events events = {on_message, on_writable, on_close};
    s->stream = stream;
    s->in_order = true;
    return vd_stream_start(stream, &events, s);
}

static void accept_stream(void *context, vd_stream *stream)
{
    side *far = &((fixture *)context)->far;
    far->echoes = true;
    start_side(far, vd_ref(stream));
}

static void start_server(fixture *f, const char *address)
{
    const vd_method methods[] = {{"/t.T/Echo", echo, f},
                                 {"/t.T/Refuse", refuse, f},
                                 {"/t.T/Hold", hold, f},
                                 {"/t.T/Stream", NULL, f, accept_stream}};
    int port;
    vd_rpc_free(f->server);
    f->server = vd_rpc_new();
    assert_ok(vd_rpc_listen(f->server, address, methods, VD_COUNT(methods), &port, &f->err),
              &f->err);
    snprintf(f->address, sizeof f->address, "localhost:%d", port);
}

static void destroy(vd_object *object)
{
    free(object);
}

static int setup(void **state)
{
    static const vd_class fixture_class = {"fixture", destroy};
    fixture *f = *state = VD_NEW(fixture);
    vd_object_init(&f->base, &fixture_class);
    tally *tallies[] = {&f->arrived,       &f->cancelled,     &f->answered,
                        &f->near.messages, &f->near.writable, &f->near.closed,
                        &f->far.messages,  &f->far.writable,  &f->far.closed};
    for (size_t i = 0; i < VD_COUNT(tallies); i++)
        tally_init(tallies[i]);
    f->arena = vd_arena_new();
    start_server(f, "127.0.0.1:0");
    f->client = vd_rpc_new();
    f->channel = vd_channel_new(f->client, f->address);
    return 0;
}

static int teardown(void **state)
{
    fixture *f = *state;
    vd_rpc_free(f->server);
    vd_rpc_free(f->client);
    if (f->held)
        vd_request_reply(f->held, &(vd_rope){0});
    vd_unref(f->near.stream);
    vd_unref(f->far.stream);
    vd_unref(f->channel);
    vd_unref(f->arena);
    bool sound = vd_is_sole_reference(f) && f->near.closed.count <= 1 && f->far.closed.count <= 1;
    vd_unref(f);
    return !sound;
}

static vd_code call(vd_channel *channel, const char *path, size_t size, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    Tensorflow__TensorProto request = TENSORFLOW__TENSOR_PROTO__INIT, *response;
    vd_tensor *bytes = sample_tensor_of(arena, &(uint64_t){size}, VD_U8, VD_SHAPE((int64_t)size));
    request.tensor_content = (ProtobufCBinaryData){size, bytes->data};
    vd_code rc = vd_ask(&(vd_callee){channel, "the server", "loopback"}, path, &request,
                        &(vd_patience){.deadline = VD_NEVER}, arena, request.base.descriptor,
                        &response, err);
    if (rc == VD_OK && (response->tensor_content.len != size ||
                        (size && memcmp(response->tensor_content.data, bytes->data, size) != 0)))
        rc = vd_fail(err, VD_INTERNAL, "The echo differs");
    vd_unref(arena);
    return rc;
}

static void answered(void *context, const vd_error *status, vd_reader response)
{
    (void)response;
    fixture *f = context;
    f->status = *status;
    tally_raise(&f->answered);
}

static vd_outgoing *start(fixture *f, const char *path, vd_call_options options)
{
    vd_outgoing *outgoing;
    assert_ok(vd_channel_start(f->channel, path, &(vd_rope){0}, &options, answered, f, &outgoing,
                               &f->err),
              &f->err);
    vd_arena_keep(f->arena, outgoing);
    vd_unref(outgoing);
    return outgoing;
}

static vd_code outcome(fixture *f)
{
    tally_await(&f->answered, 1);
    return f->status.code;
}

static void messages_of_any_size_come_back(void **state)
{
    fixture *f = *state;
    static const size_t sizes[] = {0, 1, 70000, 9 << 20};
    for (size_t i = 0; i < VD_COUNT(sizes); i++)
        assert_ok(call(f->channel, "/t.T/Echo", sizes[i], &f->err), &f->err);
}

static void errors_keep_their_code_and_text(void **state)
{
    fixture *f = *state;
    assert_error(call(f->channel, "/t.T/Refuse", 1, &f->err), &f->err, VD_DATA_LOSS,
                 "caf\xc3\xa9 100%\n");
    for (int i = 0; i < 2; i++)
        assert_error(call(f->channel, "/t.T/Absent", 1, &f->err), &f->err, VD_UNIMPLEMENTED,
                     "/t.T/Absent");
}

static void bad_addresses_are_named(void **state)
{
    fixture *f = *state;
    assert_error(vd_rpc_listen(f->client, f->address, NULL, 0, NULL, &f->err), &f->err,
                 VD_UNAVAILABLE, "already in use");
    assert_contains(f->err.message, f->address);
    assert_error(vd_rpc_listen(f->client, "localhost:70000", NULL, 0, NULL, &f->err), &f->err,
                 VD_INVALID_ARGUMENT, "host:port");
    /* An empty label is refused without asking a name server. */
    assert_error(vd_rpc_listen(f->client, "no..host:1", NULL, 0, NULL, &f->err), &f->err,
                 VD_INVALID_ARGUMENT, "cannot be resolved");
    vd_unref(f->channel);
    f->channel = vd_channel_new(f->client, "no-port");
    for (int i = 0; i < 2; i++)
        assert_error(call(f->channel, "/t.T/Echo", 1, &f->err), &f->err, VD_INVALID_ARGUMENT,
                     "host:port");
}

static void a_late_answer_is_no_cancellation(void **state)
{
    fixture *f = *state;
    start(f, "/t.T/Hold", (vd_call_options){0});
    tally_await(&f->arrived, 1);
    assert_true(vd_request_deadline(f->held) == VD_NEVER);
    vd_request_reply(f->held, &(vd_rope){0});
    f->held = NULL;
    assert_int_equal(outcome(f), VD_OK);
    vd_rpc_stop(f->server);
    assert_int_equal(f->cancelled.count, 0);
}

static void cancelling_reaches_both_sides(void **state)
{
    fixture *f = *state;
    vd_time deadline = vd_now() + 1000 * VD_SECOND;
    vd_outgoing *outgoing = start(f, "/t.T/Hold", (vd_call_options){.deadline = deadline});
    tally_await(&f->arrived, 1);
    assert_true(llabs(vd_request_deadline(f->held) - deadline) < 100 * VD_SECOND);
    vd_outgoing_cancel(outgoing);
    assert_int_equal(outcome(f), VD_CANCELLED);
    tally_await(&f->cancelled, 1);
}

static void a_deadline_ends_the_call(void **state)
{
    fixture *f = *state;
    assert_ok(call(f->channel, "/t.T/Echo", 1, &f->err), &f->err);
    start(f, "/t.T/Hold", (vd_call_options){.deadline = vd_deadline_in(100)});
    assert_int_equal(outcome(f), VD_DEADLINE_EXCEEDED);
    vd_rpc_stop(f->client);
    tally_await(&f->cancelled, f->arrived.count);
}

static void a_stopping_server_is_unavailable(void **state)
{
    fixture *f = *state;
    start(f, "/t.T/Hold", (vd_call_options){0});
    tally_await(&f->arrived, 1);
    vd_rpc_stop(f->server);
    assert_int_equal(f->cancelled.count, 1);
    assert_int_equal(outcome(f), VD_UNAVAILABLE);
}

static void a_stopping_client_delivers_its_callbacks(void **state)
{
    fixture *f = *state;
    start(f, "/t.T/Hold", (vd_call_options){0});
    tally_await(&f->arrived, 1);
    vd_rpc_stop(f->client);
    assert_int_equal(f->answered.count, 1);
    assert_int_equal(f->status.code, VD_CANCELLED);
    tally_await(&f->cancelled, 1);
    assert_error(call(f->channel, "/t.T/Echo", 1, &f->err), &f->err, VD_UNAVAILABLE, "stopping");
    assert_false(start_side(&f->near, vd_stream_new(f->channel, "/t.T/Stream")));
}

static void a_peer_that_returns_is_reached_at_once(void **state)
{
    fixture *f = *state;
    vd_rpc_stop(f->server);
    assert_int_equal(call(f->channel, "/t.T/Echo", 1, &f->err), VD_UNAVAILABLE);
    start(f, "/t.T/Echo", (vd_call_options){vd_deadline_in(60000), .wait_for_ready = true});
    assert_int_equal(call(f->channel, "/t.T/Echo", 1, &f->err), VD_UNAVAILABLE);
    start_server(f, f->address);
    assert_ok(call(f->channel, "/t.T/Echo", 1, &f->err), &f->err);
    assert_int_equal(outcome(f), VD_OK);
}

static void *call_until_refused(void *context)
{
    fixture *f = context;
    vd_error err;
    vd_code rc = VD_OK;
    for (int i = 0; i < 100000 && (rc = call(f->channel, "/t.T/Echo", 100, &err)) == VD_OK; i++)
        tally_raise(&f->answered);
    return rc == VD_UNAVAILABLE || rc == VD_CANCELLED ? f : NULL;
}

static void stopping_races_safely_with_calls(void **state)
{
    fixture *f = *state;
    pthread_t threads[4];
    for (size_t i = 0; i < VD_COUNT(threads); i++)
        pthread_create(&threads[i], NULL, call_until_refused, f);
    tally_await(&f->answered, 200);
    vd_rpc_stop(f->client);
    for (size_t i = 0; i < VD_COUNT(threads); i++) {
        void *refused;
        pthread_join(threads[i], &refused);
        assert_non_null(refused);
    }
}

static void open_stream(fixture *f, uint32_t messages)
{
    assert_true(start_side(&f->near, vd_stream_new(f->channel, "/t.T/Stream")));
    for (uint32_t i = 0; i < messages; i++)
        write_number(f->near.stream, i);
}

static void assert_closed(side *s, vd_code code)
{
    tally_await(&s->closed, 1);
    assert_int_equal(s->status.code, code);
}

static void a_stream_keeps_order_and_closes_after_its_queue(void **state)
{
    fixture *f = *state;
    open_stream(f, 1);
    tally_await(&f->near.writable, 1);
    for (uint32_t i = 1; i < 500; i++)
        write_number(f->near.stream, i);
    vd_stream_close(f->near.stream, NULL);
    write_number(f->near.stream, 500);
    assert_closed(&f->near, VD_OK);
    assert_closed(&f->far, VD_OK);
    assert_int_equal(f->near.messages.count, 500);
    assert_true(f->near.in_order && f->far.in_order);
}

static void a_server_can_end_a_stream(void **state)
{
    fixture *f = *state;
    open_stream(f, 1);
    tally_await(&f->far.messages, 1);
    vd_stream_close(f->far.stream, NULL);
    assert_closed(&f->near, VD_OK);
    assert_closed(&f->far, VD_OK);
    assert_int_equal(f->near.messages.count, 1);
}

static void a_servers_error_reaches_the_client(void **state)
{
    fixture *f = *state;
    open_stream(f, 1);
    tally_await(&f->far.messages, 1);
    vd_stream_close(f->far.stream, &(vd_error){VD_OUT_OF_RANGE, "too far"});
    assert_closed(&f->near, VD_OUT_OF_RANGE);
    assert_closed(&f->far, VD_OUT_OF_RANGE);
    assert_string_equal(f->near.status.message, "too far");
}

static void a_clients_error_cancels_the_server(void **state)
{
    fixture *f = *state;
    open_stream(f, 1);
    tally_await(&f->near.messages, 1);
    vd_stream_close(f->near.stream, &(vd_error){VD_OUT_OF_RANGE, "too far"});
    assert_closed(&f->near, VD_OUT_OF_RANGE);
    assert_closed(&f->far, VD_CANCELLED);
}

static void stopping_closes_streams(void **state)
{
    fixture *f = *state;
    open_stream(f, 1);
    tally_await(&f->near.messages, 1);
    vd_rpc_stop(f->server);
    assert_int_equal(f->far.closed.count, 1);
    assert_closed(&f->far, VD_CANCELLED);
    assert_closed(&f->near, VD_UNAVAILABLE);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
    const struct CMUnitTest tests[] = {
        TEST(messages_of_any_size_come_back),
        TEST(errors_keep_their_code_and_text),
        TEST(bad_addresses_are_named),
        TEST(a_late_answer_is_no_cancellation),
        TEST(cancelling_reaches_both_sides),
        TEST(a_deadline_ends_the_call),
        TEST(a_stopping_server_is_unavailable),
        TEST(a_stopping_client_delivers_its_callbacks),
        TEST(a_peer_that_returns_is_reached_at_once),
        TEST(stopping_races_safely_with_calls),
        TEST(a_stream_keeps_order_and_closes_after_its_queue),
        TEST(a_server_can_end_a_stream),
        TEST(a_servers_error_reaches_the_client),
        TEST(a_clients_error_cancels_the_server),
        TEST(stopping_closes_streams),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
