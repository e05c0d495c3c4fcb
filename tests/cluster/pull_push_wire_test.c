/* The Exchange stream as a client in another language sees it, with requests that are wrong. */
#include "api/parameters/client.h"
#include "common/latch.h"
#include "common/philox.h"
#include "common/wire/unpack.h"
#include "ps/parameters/declaration.h"
#include "ps/parameters/receipts.h"
#include "tests/support/pull_push.h"

typedef Varden__V1__Request request_message;
typedef Varden__V1__Frame frame_message;

/* Frames that are sent on one stream, which is then closed, and what comes back. */
typedef struct {
    pull_push *f;
    varden_client *client; /* Lends its epoch and tickets. */
    varden_parameter *w, *t;
    vd_arena *arena;
    VD_VEC(vd_piece) sent;
    VD_VEC(frame_message *) received;
    uint64_t sequence;
    vd_latch closed;
    vd_error status;
} talk;

static talk begin_talk(pull_push *f)
{
    talk t = {f, pull_push_client(f, NULL), .arena = f->folder->arena};
    t.w = declare_on(f, t.client, floats_named(f, "w", VARDEN_INTS(3)));
    varden_declaration *table = table_named(f, "t", 2);
    varden_declaration_set_adam(table, 0.1, 0.9, 0.9, 1e-8);
    t.t = declare_on(f, t.client, table);
    return t;
}

static request_message *request_for(talk *t, Varden__V1__Request__Operation operation,
                                    const varden_parameter *parameter, size_t ids, size_t size)
{
    request_message *request = vd_message_new(t->arena, &varden__v1__request__descriptor);
    request->operation = operation;
    request->epoch = t->client->epoch;
    request->client = 7;
    request->sequence = ++t->sequence;
    request->payload_size = size;
    request->n_items = 1;
    request->items = vd_messages_new(t->arena, &varden__v1__item__descriptor, 1);
    request->items[0]->ticket = parameter->message->ticket;
    request->items[0]->by_ids = ids > 0;
    request->items[0]->id_count = ids;
    return request;
}

static void say(talk *t, request_message *request, const void *data, size_t size)
{
    frame_message frame = VARDEN__V1__FRAME__INIT;
    frame.request = request;
    frame.data = (ProtobufCBinaryData){size, (uint8_t *)data};
    uint8_t *bytes = vd_arena_alloc(t->arena, protobuf_c_message_get_packed_size(&frame.base), 1);
    VD_ARENA_PUSH(t->arena, &t->sent,
                  (vd_piece){bytes, protobuf_c_message_pack(&frame.base, bytes)});
}

static void heard(void *context, vd_reader message)
{
    talk *t = context;
    frame_message *frame;
    if (vd_reader_unpack(message, t->arena, &varden__v1__frame__descriptor, &frame, &t->status) ==
        VD_OK)
        VD_ARENA_PUSH(t->arena, &t->received, frame);
}

static void closed(void *context, const vd_error *status)
{
    talk *t = context;
    t->status = *status;
    vd_latch_open(&t->closed);
}

static vd_code converse(talk *t)
{
    static const vd_stream_events events = {heard, NULL, closed};
    vd_rpc *rpc = vd_rpc_new();
    vd_channel *channel = vd_channel_new(rpc, test_cluster_address(t->f->cluster, "ps", 0));
    vd_stream *stream = vd_stream_new(channel, VD_PARAMETERS_METHOD("Exchange"));
    t->closed = VD_CLOSED_LATCH;
    t->received.count = 0;
    size_t count = t->sent.count;
    t->sent.count = 0;
    assert_true(vd_stream_start(stream, &events, t));
    for (size_t i = 0; i < count; i++) {
        vd_rope rope = {0};
        vd_rope_append(&rope, t->sent.items[i].data, t->sent.items[i].size);
        vd_stream_write(stream, &rope);
    }
    vd_stream_close(stream, NULL);
    vd_latch_wait(&t->closed, VD_NEVER);
    vd_unref(stream);
    vd_unref(channel);
    vd_rpc_free(rpc);
    return t->status.code;
}

static void frames_may_be_cut_anywhere_and_a_repeat_is_ignored(void **state)
{
    talk t = begin_talk(*state);
    const uint16_t halves[] = {vd_f32_to_f16(1.5f), vd_f32_to_f16(-2.25f), vd_f32_to_f16(1025)};
    request_message *push = request_for(&t, VD_CLIENT_OPERATION(PUSH), t.w, 0, sizeof halves);
    push->items[0]->wire_type = VARDEN__V1__ELEMENT_TYPE__FLOAT16;
    say(&t, push, halves, 1);
    say(&t, NULL, (const char *)halves + 1, 2);
    say(&t, NULL, NULL, 0);
    say(&t, NULL, (const char *)halves + 3, 3);
    push->is_retry = true;
    say(&t, push, halves, sizeof halves);
    say(&t, request_for(&t, VD_CLIENT_OPERATION(PULL), t.w, 0, 0), NULL, 0);
    assert_ok(converse(&t), &t.status);
    assert_int_equal(t.received.count, 3);
    assert_int_equal(t.received.items[1]->response->code, VD_OK);
    assert_int_equal(t.received.items[2]->response->payload_size, 12);
    assert_floats(t.received.items[2]->data.data, 1.5f, -2.25f, 1025);
}

static void a_bad_request_is_answered_and_the_stream_goes_on(void **state)
{
    talk t = begin_talk(*state);
    const int64_t payload[] = {1, 1, 0, 3, 0, 0};
    VD_VEC(const char *) texts = {0};
#define BAD(text, operation, parameter, ids, size, change)                                         \
    do {                                                                                           \
        request_message *r =                                                                       \
            request_for(&t, VD_CLIENT_OPERATION(operation), parameter, ids, size);                 \
        change;                                                                                    \
        say(&t, r, payload + ((ids) == 1 ? 3 : 0), size);                                          \
        VD_ARENA_PUSH(t.arena, &texts, text);                                                      \
    } while (0)
    BAD("too short", PUSH, t.w, 0, 11, (void)0);
    BAD("too long", PUSH, t.w, 0, 13, (void)0);
    BAD("too short", PULL, t.t, 2, 16, r->items[0]->id_count = (uint64_t)1 << 50);
    BAD("", PULL, t.t, 2, 16, r->items[0]->id_count = UINT64_MAX);
    BAD("is repeated, out of order", PUSH, t.w, 2, 24, (void)0);
    BAD("is repeated, out of order", PUSH, t.t, 2, 32, (void)0);
    BAD("Row 3 is out of range", PULL, t.w, 1, 8, (void)0);
    BAD("needs ids", PULL, t.t, 0, 0, (void)0);
    BAD("cannot be assigned", ASSIGN, t.t, 1, 16, (void)0);
    BAD("offered whole", OFFER, t.t, 1, 16, (void)0);
    BAD("cannot travel as int32", PUSH, t.w, 0, 12, r->items[0]->wire_type = 3);
    BAD("not one from Declare", PULL, t.w, 0, 0, r->items[0]->ticket.len--);
    BAD("needs its parameter's ticket", PULL, t.w, 0, 0, r->items[0]->ticket.len = 0);
    BAD("a sequence number", PUSH, t.w, 0, 12, r->sequence = 0);
    BAD("since this client joined", PUSH, t.w, 0, 12, r->epoch++);
    BAD("no operation number 9", PULL, t.w, 0, 0, r->operation = 9);
    BAD("needs a turn", COMMIT, t.w, 0, 0, (void)0);
    BAD("no replica 0 of 0", BEGIN, t.w, 0, 0,
        r->turn = vd_message_new(t.arena, &varden__v1__turn__descriptor));
#undef BAD
    assert_ok(converse(&t), &t.status);
    assert_int_equal(t.received.count, texts.count);
    for (size_t i = 0; i < texts.count; i++) {
        assert_int_not_equal(t.received.items[i]->response->code, VD_OK);
        assert_contains(t.received.items[i]->response->message, texts.items[i]);
    }
    assert_floats(pull_floats(t.f, t.client, t.w, VARDEN_NONE), 0, 0, 0);
}

static void a_bad_frame_ends_the_stream_and_applies_nothing(void **state)
{
    talk t = begin_talk(*state);
    const float ones[] = {1, 1, 1, 1};
    request_message *push = request_for(&t, VD_CLIENT_OPERATION(PUSH), t.w, 0, 12);
    say(&t, NULL, ones, 4);
    assert_error(converse(&t), &t.status, VD_INVALID_ARGUMENT, "belongs to no request");
    say(&t, push, ones, 16);
    assert_error(converse(&t), &t.status, VD_INVALID_ARGUMENT, "past the end");
    say(&t, push, ones, 8);
    say(&t, push, ones, 12);
    assert_error(converse(&t), &t.status, VD_INVALID_ARGUMENT, "inside another's payload");
    for (int huge = 0; huge < 2; huge++) {
        push->payload_size = huge ? UINT64_MAX : 12;
        say(&t, push, ones, 8);
        assert_error(converse(&t), &t.status, VD_INVALID_ARGUMENT, "ended inside a payload");
    }
    VD_ARENA_PUSH(t.arena, &t.sent, (vd_piece){(const uint8_t *)"\x0a\x7f", 2});
    assert_error(converse(&t), &t.status, VD_INVALID_ARGUMENT, "not a varden.v1.Frame");
    assert_floats(pull_floats(t.f, t.client, t.w, VARDEN_NONE), 0, 0, 0);
}

/* The damage is inside the ticket or the payload, so each request is owed an answer. */
static void damaged_tickets_and_ids_are_all_answered(void **state)
{
    enum { REQUESTS = 2000 };
    talk t = begin_talk(*state);
    vd_philox_reader random = {vd_philox_keyed(1, "damage")};
    for (int i = 0; i < REQUESTS; i++) {
        bool is_table = i % 2, is_pull = i / 2 % 4 == 0;
        int64_t payload[2] = {(int64_t)vd_philox_below(&random, 5) - 1};
        size_t size = is_pull ? 8 : is_table ? 16 : 12;
        request_message *request = request_for(&t, i / 2 % 4, is_table ? t.t : t.w, 1, size);
        ProtobufCBinaryData *ticket = &request->items[0]->ticket;
        ticket->data = vd_arena_copy(t.arena, ticket->data, ticket->len);
        ticket->data[vd_philox_below(&random, ticket->len)] ^= 1 << vd_philox_below(&random, 8);
        say(&t, request, payload, size);
    }
    assert_ok(converse(&t), &t.status);
    size_t answers = 0;
    for (size_t i = 0; i < t.received.count; i++)
        answers += t.received.items[i]->response != NULL;
    assert_int_equal(answers, REQUESTS);
}

static vd_code count_call(void *calls, vd_error *err)
{
    return ++*(int *)calls == 2 ? vd_fail(err, VD_INTERNAL, "the second call fails") : VD_OK;
}

static vd_code deliver(vd_receipts *receipts, uint64_t sender, uint64_t sequence, bool is_retry,
                       int *calls, vd_error *err)
{
    vd_receipt *receipt = vd_receipt_of(receipts, sender);
    vd_code rc = vd_receipt_once(receipt, sequence, is_retry, count_call, calls, err);
    vd_unref(receipt);
    return rc;
}

static void receipts_are_bounded_and_never_guess(void **state)
{
    (void)state;
    vd_receipts *receipts = vd_receipts_new(2);
    vd_error err;
    int calls = 0;
    assert_ok(deliver(receipts, 1, 1, true, &calls, &err), &err);
    assert_error(deliver(receipts, 1, 2, false, &calls, &err), &err, VD_INTERNAL, "second");
    assert_ok(deliver(receipts, 1, VD_PUSH_WINDOW, false, &calls, &err), &err);
    assert_ok(deliver(receipts, 1, 1, true, &calls, &err), &err);
    assert_int_equal(calls, 3);
    assert_ok(deliver(receipts, 1, 2, true, &calls, &err), &err);
    assert_ok(deliver(receipts, 1, VD_PUSH_WINDOW + 1, false, &calls, &err), &err);
    assert_error(deliver(receipts, 1, 1, true, &calls, &err), &err, VD_ABORTED, "too old");
    assert_ok(deliver(receipts, 2, 1, false, &calls, &err), &err);
    assert_ok(deliver(receipts, 3, 1, false, &calls, &err), &err);
    assert_error(deliver(receipts, 1, VD_PUSH_WINDOW, true, &calls, &err), &err, VD_ABORTED,
                 "too old");
    assert_int_equal(calls, 7);
    vd_receipts_free(receipts);
}

static void a_stored_declaration_of_version_1_opens(void **state)
{
    test_folder *folder = *state;
    uint8_t bytes[] = {1,    0x0a, 1,    'w', 0x10, 1, 0x1a, 2, 2, 3, 0x2a, 2,    0x08, 4,
                       0x32, 11,   0x08, 1,   0x11, 0, 0,    0, 0, 0, 0,    0xe0, 0x3f};
    for (; bytes[0] <= 2; bytes[0]++) {
        vd_note *note = vd_note_new("ps", "w", bytes, sizeof bytes);
        Varden__V1__Declaration *declaration;
        vd_error err;
        vd_code rc = vd_declaration_from_note(folder->arena, note, &declaration, &err);
        vd_unref(note);
        if (bytes[0] == 2) {
            assert_error(rc, &err, VD_FAILED_PRECONDITION, "another version");
            continue;
        }
        assert_ok(rc, &err);
        assert_string_equal(
            vd_declaration_text(folder->arena, declaration),
            "a variable of float [2,3], initializer glorot, optimizer sgd(rate=0.5)");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        pull_push_test(frames_may_be_cut_anywhere_and_a_repeat_is_ignored, "ps=1"),
        pull_push_test(a_bad_request_is_answered_and_the_stream_goes_on, "ps=1"),
        pull_push_test(a_bad_frame_ends_the_stream_and_applies_nothing, "ps=1"),
        pull_push_test(damaged_tickets_and_ids_are_all_answered, "ps=1"),
        cmocka_unit_test(receipts_are_bounded_and_never_guess),
        cmocka_unit_test_setup_teardown(a_stored_declaration_of_version_1_opens, test_folder_set_up,
                                        test_folder_tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
