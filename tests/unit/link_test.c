#include <stdio.h>

#include "common/rpc/link.h"
#include "common/wire/frame_coding.h"
#include "tests/support/frame_log.h"
#include "tests/support/tally.h"
#include "tests/support/test.h"

typedef struct {
    vd_rpc *rpc;
    _Atomic(vd_links *) links;
    char address[32];
    frame_log sent, received;
    tally frames, batches, streams, downs;
    vd_error whys[12];
} task;

typedef struct {
    task a, b;
    vd_arena *arena;
    vd_error err;
} fixture;

static void on_frame(void *context, vd_link *link, const vd_frame *frame)
{
    (void)link;
    task *t = context;
    frame_log_add(&t->received, frame);
    tally_raise(&t->frames);
}

static void on_batch_end(void *context, vd_link *link)
{
    (void)link;
    tally_raise(&((task *)context)->batches);
}

static void on_down(void *context, vd_link *link, const vd_error *why)
{
    (void)link;
    task *t = context;
    t->whys[t->downs.count] = *why;
    tally_raise(&t->downs);
}

/* The links are made once the port is known. */
static void accept_stream(void *context, vd_stream *stream)
{
    task *t = context;
    vd_method method = vd_links_method(t->links);
    method.stream(method.context, stream);
    tally_raise(&t->streams);
}

static void start_task(task *t, const char *name, uint64_t incarnation, uint64_t seed)
{
    vd_error err;
    int port;
    t->rpc = vd_rpc_new();
    vd_method method = {VD_LINK_PATH, .context = t, .stream = accept_stream};
    assert_ok(
        vd_rpc_listen(t->rpc, *t->address ? t->address : "127.0.0.1:0", &method, 1, &port, &err),
        &err);
    snprintf(t->address, sizeof t->address, "127.0.0.1:%d", port);
    t->links = vd_links_new(t->rpc, NULL, &(vd_identity){t->address, name, incarnation, seed},
                            &(vd_link_events){on_frame, on_batch_end, on_down}, t);
}

static void end_task(task *t)
{
    vd_rpc_stop(t->rpc);
    vd_links_free(t->links);
    vd_rpc_free(t->rpc);
}

static int setup(void **state)
{
    fixture *f = *state = VD_NEW(fixture);
    f->arena = vd_arena_new();
    for (int i = 0; i < 2; i++) {
        task *t = i ? &f->b : &f->a;
        t->sent.arena = f->arena;
        t->received.arena = vd_arena_new();
        tally_init(&t->frames);
        tally_init(&t->batches);
        tally_init(&t->streams);
        tally_init(&t->downs);
        start_task(t, i ? "/job:b" : "/job:a", 10 + i, 7);
    }
    return 0;
}

static int teardown(void **state)
{
    fixture *f = *state;
    end_task(&f->a);
    end_task(&f->b);
    vd_unref(f->a.received.arena);
    vd_unref(f->b.received.arena);
    vd_unref(f->arena);
    free(f);
    return 0;
}

static vd_link *get(fixture *f, task *from, const char *address)
{
    vd_link *link = vd_links_get(from->links, "the peer", address);
    vd_arena_keep(f->arena, link);
    vd_unref(link);
    return link;
}

static void assert_down(task *t, int which, vd_code code, const char *text)
{
    tally_await(&t->downs, which + 1);
    assert_error(t->whys[which].code, &t->whys[which], code, text);
}

/* Sends a frame and waits for it. */
static vd_link *ping(fixture *f, task *from, task *to)
{
    int before = to->frames.count;
    vd_link *link = get(f, from, to->address);
    assert_ok(vd_link_add(link, &(vd_frame){VD_FRAME_CLEANUP, 1}, &f->err), &f->err);
    vd_link_flush(link);
    tally_await(&to->frames, before + 1);
    return link;
}

static void a_pair_shares_one_stream(void **state)
{
    fixture *f = *state;
    vd_link *there = ping(f, &f->a, &f->b), *back = ping(f, &f->b, &f->a);
    assert_ptr_equal(ping(f, &f->a, &f->b), there);
    tally_await(&f->b.batches, 2);
    assert_int_equal(f->a.streams.count, 0);
    assert_int_equal(f->b.streams.count, 1);
    assert_string_equal(vd_link_peer(there)->task, "/job:b");
    assert_string_equal(vd_link_peer(back)->address, f->a.address);
    assert_int_equal(vd_link_peer(back)->incarnation, 10);
}

static void frames_cross_when_both_dial_at_once(void **state)
{
    fixture *f = *state;
    task *tasks[] = {&f->a, &f->b};
    vd_link *links[] = {get(f, &f->a, f->b.address), get(f, &f->b, f->a.address)};
    uint64_t seed = 1;
    for (int i = 0; i < 600; i++) {
        const vd_frame *frame = frame_log_sample(&tasks[i % 2]->sent, &seed, (uint64_t)i % 3);
        assert_ok(vd_link_add(links[i % 2], frame, &f->err), &f->err);
        if (i % 7 == 0 || i >= 598)
            vd_link_flush(links[i % 2]);
    }
    for (int i = 0; i < 2; i++) {
        tally_await(&tasks[i]->frames, 300);
        assert_same_frames(&tasks[1 - i]->sent, &tasks[i]->received);
        assert_ptr_equal(get(f, tasks[i], tasks[1 - i]->address), links[i]);
    }
    vd_link_close(links[0], "enough");
    tally_await(&f->b.downs, 1);
    for (int i = 0; i < 2; i++) {
        vd_rpc_stop(tasks[i]->rpc);
        assert_int_equal(tasks[i]->downs.count, 1);
    }
}

static void another_name_for_a_peer_leaves_its_link_alone(void **state)
{
    fixture *f = *state;
    vd_link *first = ping(f, &f->a, &f->b);
    vd_link *alias = get(f, &f->a, vd_arena_format(f->arena, "localhost%s", f->b.address + 9));
    assert_ok(vd_link_add(alias, &(vd_frame){VD_FRAME_CLEANUP, 1}, &f->err), &f->err);
    vd_link_flush(alias);
    tally_await(&f->b.frames, 2);
    assert_ptr_equal(ping(f, &f->a, &f->b), first);
    assert_int_equal(f->b.downs.count, 0);
}

static void a_lost_peer_takes_the_link_down_for_good(void **state)
{
    fixture *f = *state;
    vd_link *link = ping(f, &f->a, &f->b);
    ping(f, &f->b, &f->a);
    end_task(&f->b);
    assert_int_equal(f->b.downs.count, 1);
    assert_down(&f->a, 0, VD_UNAVAILABLE, "/job:b at 127.0.0.1");

    vd_link *in_vain = get(f, &f->a, f->b.address);
    tally_await(&f->a.downs, 2);
    assert_false(vd_link_is_up(in_vain, &f->err));
    assert_error(f->err.code, &f->err, VD_UNAVAILABLE, f->b.address);

    start_task(&f->b, "/job:b", 12, 7);
    ping(f, &f->b, &f->a);
    assert_int_equal(vd_link_peer(ping(f, &f->a, &f->b))->incarnation, 12);
    assert_error(vd_link_add(link, &(vd_frame){VD_FRAME_CLEANUP, 1}, &f->err), &f->err,
                 VD_UNAVAILABLE, "/job:b");
}

static void a_link_can_be_replaced_at_once(void **state)
{
    fixture *f = *state;
    for (int i = 0; i < 10; i++)
        vd_link_close(ping(f, &f->a, &f->b), "it is silent");
    tally_await(&f->b.downs, 10);
    assert_down(&f->a, 9, VD_UNAVAILABLE, "it is silent");
    vd_rpc_stop(f->a.rpc);
    assert_false(vd_link_is_up(get(f, &f->a, f->b.address), NULL));
}

static void different_seeds_refuse_each_other(void **state)
{
    fixture *f = *state;
    end_task(&f->b);
    start_task(&f->b, "/job:b", 12, 8);
    vd_link *link = get(f, &f->a, f->b.address);
    vd_code rc = vd_link_add(link, &(vd_frame){VD_FRAME_CLEANUP, 1}, &f->err);
    assert_true(rc == VD_OK || rc == VD_FAILED_PRECONDITION);
    vd_link_flush(link);
    assert_down(&f->a, 0, VD_FAILED_PRECONDITION, "/job:a has the cluster seed 7 and /job:b has 8");
    assert_int_equal(f->b.frames.count, 0);
}

static void ignore_message(void *context, vd_reader message)
{
    (void)context;
    (void)message;
}

static void raw_stream_closed(void *context, const vd_error *status)
{
    on_down(context, NULL, status);
}

/* Sends b one byte, with or without a hello before it. */
static void send_raw(fixture *f, bool hello, uint8_t byte)
{
    static const vd_stream_events events = {ignore_message, NULL, raw_stream_closed};
    vd_channel *channel = vd_channel_new(f->a.rpc, f->b.address);
    vd_stream *stream = vd_stream_new(channel, VD_LINK_PATH);
    assert_true(vd_stream_start(stream, &events, &f->a));
    vd_rope rope = {0};
    if (hello) {
        vd_hello_write(&rope, &(vd_hello){{"", "/job:raw", 1, 7}, 1, ""});
        vd_stream_write(stream, &rope);
    }
    vd_rope_append(&rope, &byte, 1);
    vd_stream_write(stream, &rope);
    vd_unref(stream);
    vd_unref(channel);
}

static void bad_bytes_close_only_their_stream(void **state)
{
    fixture *f = *state;
    vd_link *link = ping(f, &f->a, &f->b);
    send_raw(f, false, VD_LINK_VERSION + 1);
    assert_down(&f->a, 0, VD_FAILED_PRECONDITION, "version");
    send_raw(f, false, VD_LINK_VERSION);
    assert_down(&f->a, 1, VD_INVALID_ARGUMENT, "malformed hello");
    send_raw(f, true, 99);
    assert_down(&f->a, 2, VD_UNAVAILABLE, "malformed frame");
    assert_down(&f->b, 0, VD_UNAVAILABLE, "/job:raw");
    assert_ptr_equal(ping(f, &f->a, &f->b), link);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
    const struct CMUnitTest tests[] = {
        TEST(a_pair_shares_one_stream),
        TEST(frames_cross_when_both_dial_at_once),
        TEST(another_name_for_a_peer_leaves_its_link_alone),
        TEST(a_lost_peer_takes_the_link_down_for_good),
        TEST(a_link_can_be_replaced_at_once),
        TEST(different_seeds_refuse_each_other),
        TEST(bad_bytes_close_only_their_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
