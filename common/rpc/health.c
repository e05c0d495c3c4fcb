#include "common/rpc/health.h"

#include <string.h>

#include "common/rpc/watch.h"
#include "proto/grpc/health.pb-c.h"

#define STATUS(name) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name

typedef Grpc__Health__V1__HealthCheckRequest question;
typedef Grpc__Health__V1__HealthCheckResponse answer;

static bool is_served(const vd_services *services, const char *name)
{
    size_t length = strlen(name);
    for (size_t i = 0; length && i < services->methods.count; i++) {
        const char *path = services->methods.items[i].path + 1;
        if (strncmp(path, name, length) == 0 && path[length] == '/')
            return true;
    }
    return length == 0;
}

static vd_code check(vd_exchange *x)
{
    const char *name = ((const question *)x->request)->service;
    if (!is_served(x->context, name))
        return vd_fail(x->err, VD_NOT_FOUND, "varden has no service '%s'", name);
    ((answer *)x->response)->status = STATUS(SERVING);
    return VD_OK;
}

/* The status never changes, so a watcher gets one message, and then sees the stream end when the
 * server does. */
typedef struct {
    const vd_services *services;
    vd_stream *stream;
    bool is_answered;
} watcher;

static void asked(void *context, vd_reader message)
{
    watcher *w = context;
    vd_arena *arena = vd_arena_new();
    question *request;
    vd_error err;
    if (vd_reader_unpack(message, arena, &grpc__health__v1__health_check_request__descriptor,
                         &request, &err) != VD_OK) {
        vd_stream_close(w->stream, &err);
    } else if (!w->is_answered) {
        answer response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
        response.status =
            is_served(w->services, request->service) ? STATUS(SERVING) : STATUS(SERVICE_UNKNOWN);
        vd_rope rope = {0};
        vd_rope_append_message(&rope, &response);
        vd_stream_write(w->stream, &rope);
    }
    w->is_answered = true;
    vd_unref(arena);
}

static void end_watcher(void *context, const vd_error *status)
{
    (void)status;
    vd_unref(((watcher *)context)->stream);
    free(context);
}

static void stay_open(void *context)
{
    (void)context;
}

static void watch(void *context, vd_stream *stream)
{
    static const vd_stream_events events = {asked, NULL, end_watcher, stay_open};
    watcher *w = VD_NEW(watcher);
    *w = (watcher){context, vd_ref(stream)};
    if (!vd_stream_start(stream, &events, w))
        end_watcher(w, NULL);
}

void vd_add_health_service(vd_services *services)
{
    static const vd_service_row row = {
        VD_HEALTH_CHECK_PATH, &grpc__health__v1__health_check_request__descriptor,
        &grpc__health__v1__health_check_response__descriptor, check, .is_brief = true};
    vd_services_add(services, &row, 1, services);
    VD_ARENA_PUSH(services->arena, &services->methods,
                  (vd_method){"/grpc.health.v1.Health/Watch", NULL, services, watch});
}
