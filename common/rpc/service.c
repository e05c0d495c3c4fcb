#include "common/rpc/service.h"

#include "common/wire/unpack.h"

typedef struct {
    const vd_service_row *row;
    const vd_services *services;
    void *context;
} binding;

typedef struct {
    vd_object base;
    vd_job job;
    const binding *method;
    vd_request *request;
    atomic_bool gone;
} waiting_call;

static void destroy(vd_object *object)
{
    free(object);
}

static const vd_class call_class = {"call", destroy};

vd_time vd_request_time_limit(const vd_request *request)
{
    vd_time deadline = vd_request_deadline(request);
    if (deadline == VD_NEVER)
        return deadline;
    vd_time margin = (deadline - vd_now()) / 10;
    return deadline - VD_MIN(margin, 150 * VD_MILLISECOND);
}

static void serve(const binding *method, vd_request *request, const atomic_bool *gone)
{
    vd_error err;
    vd_exchange x = {.context = method->context,
                     .arena = vd_arena_new(),
                     .patience = {method->services->who, vd_request_time_limit(request), gone,
                                  .waits = method->services->waits},
                     .err = &err,
                     .call = request};
    x.response = vd_message_new(x.arena, method->row->response_type);
    err.code = vd_reader_unpack(vd_request_body(request), x.arena, method->row->request_type,
                                (void *)&x.request, &err);
    if (err.code == VD_OK)
        err.code = method->row->serve(&x);
    if (err.code == VD_OK)
        vd_request_reply_message(request, x.response);
    else
        vd_request_fail(request, &err);
    vd_unref(x.arena);
}

static void serve_job(vd_job *job)
{
    waiting_call *call = VD_CONTAINER(job, waiting_call, job);
    serve(call->method, call->request, &call->gone);
    vd_unref(call);
}

static void client_left(void *object)
{
    atomic_store(&((waiting_call *)object)->gone, true);
}

static void accept_call(void *context, vd_request *request)
{
    const binding *method = context;
    if (method->row->is_brief) {
        serve(method, request, NULL);
        return;
    }
    waiting_call *call = VD_NEW(waiting_call);
    vd_object_init(&call->base, &call_class);
    call->job.run = serve_job;
    call->method = method;
    call->request = request;
    if (!vd_request_on_cancel(request, client_left, call))
        client_left(call);
    vd_pool_submit(method->services->waits->pool, &call->job);
}

void vd_services_add(vd_services *services, const vd_service_row *rows, size_t count, void *context)
{
    for (const vd_service_row *row = rows; row < rows + count; row++) {
        vd_method method = {row->path, row->raw, context};
        if (!row->raw) {
            method.unary = accept_call;
            method.context =
                vd_arena_copy(services->arena, &(binding){row, services, context}, sizeof(binding));
        }
        VD_ARENA_PUSH(services->arena, &services->methods, method);
    }
}
