/* A service as a table of methods that take one protobuf message and fill in another. */
#ifndef VD_COMMON_RPC_SERVICE_H
#define VD_COMMON_RPC_SERVICE_H

#include "common/pool.h"
#include "common/rpc/patience.h"

/* One call being served. Both messages live in `arena`. */
typedef struct {
    void *context;
    vd_arena *arena;
    const void *request;
    void *response;
    vd_patience patience;
    vd_error *err;
    const vd_request *call;
} vd_exchange;

typedef struct {
    const char *path;
    const ProtobufCMessageDescriptor *request_type, *response_type;
    vd_code (*serve)(vd_exchange *x); /* On a thread that may block, unless `is_brief`. */
    bool is_brief;
    void (*raw)(void *context, vd_request *request); /* In place of the above: see vd_method. */
} vd_service_row;

/* The method table of a server, being put together. */
typedef struct {
    vd_arena *arena; /* Must last until the server has stopped, and so must the next two. */
    vd_waits *waits; /* Its pool serves the calls that may block. */
    const char *who;
    VD_VEC(vd_method) methods;
} vd_services;

void vd_services_add(vd_services *services, const vd_service_row *rows, size_t count,
                     void *context);

/* A little before the request's own deadline, so that the reason for a timeout still arrives. */
vd_time vd_request_time_limit(const vd_request *request);

#endif
