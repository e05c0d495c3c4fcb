#include "tests/support/cutting_proxy.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/thread.h"
#include "tests/support/test.h"

enum { MAX_SOCKETS = 64, POLL_MS = 5 };

struct cutting_proxy {
    struct sockaddr_in server;
    char *target;
    pthread_t thread;
    /* The listener, and then in pairs a client's socket and the server's. */
    struct pollfd sockets[1 + MAX_SOCKETS];
    int count;
    atomic_size_t allowance; /* SIZE_MAX for any. */
    atomic_bool drops_answers, is_stopping;
    atomic_int cuts;
};

static void close_pair(cutting_proxy *proxy, int client)
{
    close(proxy->sockets[client].fd);
    close(proxy->sockets[client + 1].fd);
    proxy->count -= 2;
    memmove(&proxy->sockets[client], &proxy->sockets[proxy->count], 2 * sizeof(struct pollfd));
}

static void accept_pair(cutting_proxy *proxy)
{
    int pair[] = {accept4(proxy->sockets[0].fd, NULL, NULL, SOCK_CLOEXEC),
                  socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    for (int i = 0; i < 2; i++) {
        setsockopt(pair[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        proxy->sockets[proxy->count++] = (struct pollfd){pair[i], POLLIN};
    }
    if (connect(pair[1], (struct sockaddr *)&proxy->server, sizeof proxy->server) != 0 ||
        proxy->count > MAX_SOCKETS)
        close_pair(proxy, proxy->count - 2);
}

/* False if the pair has been closed. */
static bool forward(cutting_proxy *proxy, int from)
{
    char bytes[64 << 10];
    bool is_client = from % 2;
    size_t allowance = is_client ? proxy->allowance : SIZE_MAX;
    ssize_t size =
        allowance ? read(proxy->sockets[from].fd, bytes, VD_MIN(sizeof bytes, allowance)) : 0;
    if (size > 0 && allowance != SIZE_MAX)
        proxy->allowance -= (size_t)size;
    if (size > 0 && ((!is_client && proxy->drops_answers) ||
                     send(proxy->sockets[is_client ? from + 1 : from - 1].fd, bytes, (size_t)size,
                          MSG_NOSIGNAL) == size))
        return true;
    close_pair(proxy, is_client ? from : from - 1);
    return false;
}

static void *serve(void *argument)
{
    cutting_proxy *proxy = argument;
    for (bool is_last = false; !is_last;) {
        is_last = proxy->is_stopping;
        if (is_last || !proxy->allowance) {
            while (proxy->count > 1)
                close_pair(proxy, 1);
            proxy->drops_answers = false;
            proxy->allowance = SIZE_MAX;
            proxy->cuts++;
        }
        if (is_last || poll(proxy->sockets, (nfds_t)proxy->count, POLL_MS) <= 0)
            continue;
        for (int i = 1; i < proxy->count && (!proxy->sockets[i].revents || forward(proxy, i)); i++)
            continue;
        if (proxy->sockets[0].revents)
            accept_pair(proxy);
    }
    return NULL;
}

cutting_proxy *cutting_proxy_start(const char *address)
{
    cutting_proxy *proxy = VD_NEW(cutting_proxy);
    struct sockaddr_in own = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    proxy->server = own;
    proxy->server.sin_port = htons((uint16_t)strtol(strrchr(address, ':') + 1, NULL, 10));
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&own, sizeof own), 0);
    assert_int_equal(listen(listener, MAX_SOCKETS), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&own, &(socklen_t){sizeof own}), 0);
    proxy->target = vd_format("grpc://127.0.0.1:%d", ntohs(own.sin_port));
    proxy->sockets[proxy->count++] = (struct pollfd){listener, POLLIN};
    proxy->allowance = SIZE_MAX;
    vd_thread_start(&proxy->thread, "proxy", serve, proxy);
    return proxy;
}

void cutting_proxy_stop(cutting_proxy *proxy)
{
    proxy->is_stopping = true;
    pthread_join(proxy->thread, NULL);
    close(proxy->sockets[0].fd);
    free(proxy->target);
    free(proxy);
}

const char *cutting_proxy_target(const cutting_proxy *proxy)
{
    return proxy->target;
}

void cutting_proxy_cut_after(cutting_proxy *proxy, size_t bytes)
{
    proxy->allowance = bytes;
}

void cutting_proxy_drop_answers(cutting_proxy *proxy)
{
    proxy->drops_answers = true;
}

void cutting_proxy_cut(cutting_proxy *proxy)
{
    int before = proxy->cuts;
    proxy->allowance = 0;
    while (proxy->cuts == before)
        usleep(1000);
}

int cutting_proxy_cuts(cutting_proxy *proxy)
{
    return proxy->cuts;
}
