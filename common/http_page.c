#include "common/http_page.h"

#include <errno.h>
#include <microhttpd.h>
#include <netinet/in.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/rpc/address.h"

enum { MAX_CONNECTIONS = 64, IDLE_SECONDS = 10 };

static unsigned write_body(const vd_http_page *page, const char *path, const char *method,
                           FILE *body)
{
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        fputs("Only GET and HEAD are served.\n", body);
        return MHD_HTTP_METHOD_NOT_ALLOWED;
    }
    if (strcmp(path, page->path) != 0) {
        fprintf(body, "The only page is %s.\n", page->path);
        return MHD_HTTP_NOT_FOUND;
    }
    page->write(page->context, body);
    return MHD_HTTP_OK;
}

/* Answering before any body has been read makes the library close the connection afterwards. */
static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **state)
{
    (void)version, (void)upload, (void)state;
    *upload_size = 0;
    const vd_http_page *page = context;
    char *text = NULL;
    size_t size = 0;
    FILE *body = open_memstream(&text, &size);
    if (!body)
        return MHD_NO;
    unsigned status = write_body(page, path, method, body);
    struct MHD_Response *response =
        fclose(body) ? NULL : MHD_create_response_from_buffer(size, text, MHD_RESPMEM_MUST_FREE);
    if (!response) {
        free(text);
        return MHD_NO;
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, page->content_type);
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

/* The library would not say why it could not listen. Returns -1 and sets errno on failure. */
static int listen_on(const struct addrinfo *where, int *port)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } bound = {.v6 = {0}};
    bool is_v6 = where->ai_family == AF_INET6;
    int fd = socket(where->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), on = 1;
    if (fd < 0)
        return -1;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) ||
        (is_v6 && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on)) ||
        bind(fd, where->ai_addr, where->ai_addrlen) || listen(fd, MAX_CONNECTIONS) ||
        getsockname(fd, &bound.any, &(socklen_t){sizeof bound})) {
        int failure = errno;
        close(fd);
        errno = failure;
        return -1;
    }
    *port = ntohs(is_v6 ? bound.v6.sin6_port : bound.v4.sin_port);
    return fd;
}

vd_code vd_http_serve(const char *address, const vd_http_page *page, vd_http_server **out,
                      int *port, vd_error *err)
{
    struct addrinfo *where;
    VD_TRY(vd_look_up(address, &where, err));
    int fd = listen_on(where, port), failure = errno;
    freeaddrinfo(where);
    if (fd < 0)
        return vd_fail(err, VD_UNAVAILABLE, "%s", strerror(failure));

    sigset_t all, before; /* Signals are for the program's own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    struct MHD_Daemon *daemon = MHD_start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer, (void *)page,
        MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!daemon)
        return vd_fail(err, VD_RESOURCE_EXHAUSTED, "the HTTP server could not start");
    *out = (vd_http_server *)daemon;
    return VD_OK;
}

void vd_http_stop(vd_http_server *server)
{
    if (server)
        MHD_stop_daemon((struct MHD_Daemon *)server);
}
