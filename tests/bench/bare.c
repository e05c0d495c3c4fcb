/* The stream and the unary call go through common/rpc, which adds gRPC's settings and little else.
 * A message of 8 bytes is echoed. Longer ones are copied into a buffer, as a socket's read does. */
#include "tests/bench/bench.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/rpc/patience.h"
#include "common/tensor.h"

#define STREAM_PATH "/bench.Bare/Stream"
#define UNARY_PATH "/bench.Bare/Unary"

enum { SMALL = 8, LARGE = LARGE_FLOATS * sizeof(float), CHUNK = 1000000 };

struct bare {
    pid_t peer;
    int socket;
    vd_tensor *payload;
    size_t filled;
    vd_rpc *rpc;
    vd_channel *channel;
    vd_stream *stream;
    int echoes_left;
    vd_latch echoed;
};

static void send_all(int socket, const void *data, size_t size)
{
    assert_int_equal(send(socket, data, size, 0), size);
}

static void receive_all(int socket, void *data, size_t size)
{
    assert_int_equal(recv(socket, data, size, MSG_WAITALL), size);
}

static void write_small(vd_stream *stream)
{
    vd_rope message = {0};
    vd_rope_append(&message, &(uint64_t){0}, SMALL);
    vd_stream_write(stream, &message);
}

static void ignore_close(void *context, const vd_error *status)
{
    (void)context;
    (void)status;
}

static void peer_message(void *context, vd_reader message)
{
    bare *b = context;
    if (message.left == SMALL) {
        write_small(b->stream);
        return;
    }
    vd_reader_drain(message, (char *)b->payload->data + b->filled);
    b->filled = (b->filled + message.left) % LARGE;
}

static void peer_stream(void *context, vd_stream *stream)
{
    static const vd_stream_events events = {peer_message, NULL, ignore_close};
    ((bare *)context)->stream = vd_ref(stream);
    assert_true(vd_stream_start(stream, &events, context));
}

static void peer_unary(void *context, vd_request *request)
{
    (void)context;
    vd_request_reply(request, &(vd_rope){0});
}

static _Noreturn void be_peer(bare *b)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const vd_method methods[] = {{STREAM_PATH, NULL, b, peer_stream}, {UNARY_PATH, peer_unary}};
    int port;
    vd_error err;
    assert_ok(vd_rpc_listen(vd_rpc_new(), "127.0.0.1:0", methods, 2, &port, &err), &err);
    send_all(b->socket, &port, sizeof port);
    for (uint64_t size;;) {
        receive_all(b->socket, &size, SMALL);
        if (size)
            receive_all(b->socket, b->payload->data, size);
        send_all(b->socket, &size, SMALL);
    }
}

static void connect_pair(int ends[2])
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ends[0] = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_false(bind(listener, (void *)&address, size) || listen(listener, 1) ||
                 getsockname(listener, (void *)&address, &size) ||
                 connect(ends[0], (void *)&address, size));
    ends[1] = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    close(listener);
    for (int i = 0; i < 2; i++)
        assert_false(setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
}

static void echoed(void *context, vd_reader message)
{
    (void)message;
    bare *b = context;
    if (--b->echoes_left > 0)
        write_small(b->stream);
    else
        vd_latch_open(&b->echoed);
}

bare *bare_start(void)
{
    static const vd_stream_events events = {echoed, NULL, ignore_close};
    bare *b = VD_NEW(bare);
    int ends[2], port;
    connect_pair(ends);
    b->peer = fork();
    assert_true(b->peer >= 0);
    b->socket = ends[b->peer == 0];
    close(ends[b->peer != 0]);
    vd_error err;
    assert_ok(vd_tensor_new(NULL, VD_U8, VD_SHAPE(LARGE), &b->payload, &err), &err);
    memset(b->payload->data, 1, LARGE);
    if (b->peer == 0)
        be_peer(b);

    receive_all(b->socket, &port, sizeof port);
    char *address = vd_format("127.0.0.1:%d", port);
    b->rpc = vd_rpc_new();
    b->channel = vd_channel_new(b->rpc, address);
    b->stream = vd_stream_new(b->channel, STREAM_PATH);
    assert_true(vd_stream_start(b->stream, &events, b));
    free(address);
    return b;
}

void bare_stop(bare *b)
{
    kill(b->peer, SIGKILL);
    waitpid(b->peer, NULL, 0);
    close(b->socket);
    vd_rpc_free(b->rpc);
    vd_unref(b->stream);
    vd_unref(b->channel);
    vd_unref(b->payload);
    free(b);
}

static void tcp_exchange(const bare *b, uint64_t size)
{
    send_all(b->socket, &size, SMALL);
    if (size)
        send_all(b->socket, b->payload->data, size);
    receive_all(b->socket, &size, SMALL);
}

void bare_tcp_small(void *b)
{
    tcp_exchange(b, 0);
}

void bare_tcp_large(void *b)
{
    tcp_exchange(b, LARGE);
}

static void await_echoes(bare *b, int count)
{
    b->echoed = VD_CLOSED_LATCH;
    b->echoes_left = count;
    write_small(b->stream);
    assert_true(vd_latch_wait(&b->echoed, vd_deadline_in(60000)));
}

void bare_stream_small(void *b)
{
    await_echoes(b, BARE_ROUND_TRIPS);
}

void bare_stream_large(void *b)
{
    bare *self = b;
    for (size_t at = 0; at < LARGE; at += CHUNK) {
        vd_rope message = {0};
        vd_rope_lend(&message, self->payload, (char *)self->payload->data + at, CHUNK);
        vd_stream_write(self->stream, &message);
    }
    await_echoes(self, 1);
}

void bare_unary(void *b)
{
    vd_callee peer = {((bare *)b)->channel, "the peer", "loopback"};
    vd_error err;
    assert_ok(vd_ask_with(&peer, UNARY_PATH, &(vd_rope){0}, &(vd_patience){.deadline = VD_NEVER},
                          NULL, NULL, &err),
              &err);
}
