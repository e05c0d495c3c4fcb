/* Serves one read-only page over plain HTTP, on a thread of its own. */
#ifndef VD_COMMON_HTTP_PAGE_H
#define VD_COMMON_HTTP_PAGE_H

#include <stdio.h>

#include "common/error.h"

/* All of it outlasts the server. `write` is called for one request at a time. */
typedef struct {
    const char *path, *content_type;
    void (*write)(void *context, FILE *body);
    void *context;
} vd_http_page;

typedef struct vd_http_server vd_http_server;

/* Listens on exactly that numeric "host:port". `port` gets the bound one. */
VD_NODISCARD vd_code vd_http_serve(const char *address, const vd_http_page *page,
                                   vd_http_server **out, int *port, vd_error *err);

/* Waits for the request at hand. Accepts NULL. */
void vd_http_stop(vd_http_server *server);

#endif
