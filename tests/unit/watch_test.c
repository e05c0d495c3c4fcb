/* Which silences count against a peer, and what waiting threads cost their pool. */
#include <arpa/inet.h>
#include <stdio.h>
#include <unistd.h>

#include "common/rpc/health.h"
#include "common/rpc/watch.h"
#include "proto/grpc/health.pb-c.h"
#include "tests/support/tally.h"
#include "tests/support/test.h"

enum { WAITERS = 6 };

/* Long enough for a verdict, were there to be one. */
static const vd_time outlast = 3 * VD_LEAST_PEER_TIMEOUT;

typedef struct {
    vd_rpc *server, *client;
    vd_services services;
    vd_pool *pool;
    vd_waits waits;
    vd_callee callee;
    char address[32];
    int mute; /* A socket that takes connections and says nothing. */
    vd_latch released;
    tally arrived, answered;
    vd_error err;
} fixture;

static void keep_io_thread(void *context, vd_request *request)
{
    vd_latch_wait(&((fixture *)context)->released, vd_now() + outlast);
    vd_request_reply(request, &(vd_rope){0});
}

static vd_code await_release(vd_exchange *x)
{
    fixture *f = x->context;
    tally_raise(&f->arrived);
    return vd_await(&f->released, &x->patience, "the release", x->err);
}

static int set_up(void **state)
{
    static const vd_service_row rows[] = {
        {"/t.T/Keep", .raw = keep_io_thread},
        {"/t.T/Await", &grpc__health__v1__health_check_request__descriptor,
         &grpc__health__v1__health_check_response__descriptor, await_release}};
    fixture *f = *state = VD_NEW(fixture);
    *f = (fixture){vd_rpc_new(),
                   vd_rpc_new(),
                   {vd_arena_new(), &f->waits},
                   vd_pool_new(1),
                   .mute = socket(AF_INET, SOCK_STREAM, 0),
                   VD_CLOSED_LATCH};
    vd_waits_init(&f->waits, f->pool, 1);
    tally_init(&f->arrived);
    tally_init(&f->answered);
    vd_rpc_set_peer_timeout(f->client, "client", 2 * VD_LEAST_PEER_TIMEOUT);
    vd_add_health_service(&f->services);
    vd_services_add(&f->services, rows, VD_COUNT(rows), f);
    int port;
    assert_ok(vd_rpc_listen(f->server, "127.0.0.1:0", f->services.methods.items,
                            f->services.methods.count, &port, &f->err),
              &f->err);
    snprintf(f->address, sizeof f->address, "127.0.0.1:%d", port);
    f->callee = (vd_callee){vd_channel_new(f->client, f->address), "the peer", f->address};
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    vd_latch_open(&f->released);
    vd_unref(f->callee.channel);
    vd_rpc_free(f->client);
    vd_rpc_stop(f->server);
    vd_pool_free(f->pool);
    vd_rpc_free(f->server);
    vd_unref(f->services.arena);
    close(f->mute);
    free(f);
    return 0;
}

static void turn_to_mute_peer(fixture *f)
{
    struct sockaddr_in where = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    assert_int_equal(bind(f->mute, (struct sockaddr *)&where, sizeof where), 0);
    assert_int_equal(listen(f->mute, 64), 0);
    assert_int_equal(getsockname(f->mute, (struct sockaddr *)&where, &(socklen_t){sizeof where}),
                     0);
    snprintf(f->address, sizeof f->address, "127.0.0.1:%d", ntohs(where.sin_port));
    vd_unref(f->callee.channel);
    f->callee.channel = vd_channel_new(f->client, f->address);
}

static vd_code call(fixture *f, const char *path, vd_time deadline)
{
    return vd_ask_with(&f->callee, path, &(vd_rope){0}, &(vd_patience){.deadline = deadline}, NULL,
                       NULL, &f->err);
}

static void count_answer(void *context, const vd_error *status, vd_reader response)
{
    (void)response;
    fixture *f = context;
    f->err = *status;
    tally_raise(&f->answered);
}

static void start(fixture *f, const char *path, bool waits_for_peer)
{
    vd_error err;
    assert_ok(vd_channel_start(f->callee.channel, path, &(vd_rope){0},
                               &(vd_call_options){.wait_for_ready = waits_for_peer}, count_answer,
                               f, NULL, &err),
              &err);
}

static void a_mute_peer_is_given_up_unless_it_may_be_starting(void **state)
{
    fixture *f = *state;
    turn_to_mute_peer(f);
    start(f, "/t.T/Await", true);
    assert_error(call(f, "/t.T/Await", VD_NEVER), &f->err, VD_UNAVAILABLE,
                 "has not answered for 1 s");
    assert_contains(f->err.message, f->address);
    assert_contains(f->err.message, "the peer");

    vd_rpc_give_up(f->client, f->address, "it has moved");
    tally_await(&f->answered, 1);
    assert_error(f->err.code, &f->err, VD_UNAVAILABLE, "it has moved");
}

static void a_peer_whose_io_thread_is_kept_is_alive(void **state)
{
    fixture *f = *state;
    assert_ok(call(f, "/t.T/Keep", VD_NEVER), &f->err);
}

static void waiting_calls_are_listed_and_leave_room_for_others(void **state)
{
    fixture *f = *state;
    for (int i = 0; i < WAITERS; i++)
        start(f, "/t.T/Await", false);
    tally_await(&f->arrived, WAITERS);
    vd_wait_list list = {0};
    vd_waits_list(&f->waits, f->services.arena, &list);
    /* Each has let the next in, and the last may not have begun to wait. */
    assert_in_range(list.count, WAITERS - 1, WAITERS);
    assert_string_equal(list.items[0].what, "the release");
    vd_latch_open(&f->released);
    tally_await(&f->answered, WAITERS);
    assert_ok(f->err.code, &f->err);
}

static void health_knows_the_services(void **state)
{
    fixture *f = *state;
    char *names[] = {"", "t.T", "grpc.health.v1.Health", "t", "t.T/Await/and/more"};
    for (size_t i = 0; i < VD_COUNT(names); i++) {
        Grpc__Health__V1__HealthCheckRequest request = GRPC__HEALTH__V1__HEALTH_CHECK_REQUEST__INIT;
        request.service = names[i];
        Grpc__Health__V1__HealthCheckResponse *response;
        vd_code rc =
            vd_ask(&f->callee, VD_HEALTH_CHECK_PATH, &request, &(vd_patience){.deadline = VD_NEVER},
                   f->services.arena, &grpc__health__v1__health_check_response__descriptor,
                   &response, &f->err);
        assert_int_equal(rc, i < 3 ? VD_OK : VD_NOT_FOUND);
        if (rc == VD_OK)
            assert_int_equal(response->status, 1);
    }
}

static void note_status(void *context, vd_reader message)
{
    uint64_t tag, status;
    if (vd_reader_varint(&message, &tag) && vd_reader_varint(&message, &status) && status == 1)
        tally_raise(&((fixture *)context)->arrived);
}

static void note_close(void *context, const vd_error *status)
{
    count_answer(context, status, (vd_reader){0});
}

static void a_health_watch_lasts_as_long_as_the_server(void **state)
{
    static const vd_stream_events events = {note_status, NULL, note_close};
    fixture *f = *state;
    vd_stream *stream = vd_stream_new(f->callee.channel, "/grpc.health.v1.Health/Watch");
    vd_arena_keep(f->services.arena, stream);
    vd_unref(stream);
    assert_true(vd_stream_start(stream, &events, f));
    vd_stream_write(stream, &(vd_rope){0});
    vd_stream_close(stream, NULL);
    tally_await(&f->arrived, 1);
    assert_ok(call(f, VD_HEALTH_CHECK_PATH, VD_NEVER), &f->err);
    vd_rpc_stop(f->server);
    tally_await(&f->answered, 1);
    assert_int_not_equal(f->err.code, VD_OK);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_mute_peer_is_given_up_unless_it_may_be_starting),
        TEST(a_peer_whose_io_thread_is_kept_is_alive),
        TEST(waiting_calls_are_listed_and_leave_room_for_others),
        TEST(health_knows_the_services),
        TEST(a_health_watch_lasts_as_long_as_the_server),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
