#include "master/services.h"

#include <inttypes.h>

#include "common/rpc/service_row.h"
#include "master/partial.h"
#include "proto/tensorflow/master.pb-c.h"

/* The reference lasts as long as the call's arena, which the session must therefore not keep. */
static vd_code session_for(vd_exchange *x, const char *handle, vd_session **session)
{
    VD_TRY(vd_master_find(x->context, handle, false, session, x->err));
    vd_arena_keep(x->arena, *session);
    vd_session_note_call(*session, x->call);
    vd_unref(*session);
    x->patience = vd_patience_within(x->patience, (*session)->timeout_ms);
    return VD_OK;
}

static vd_code admit(vd_exchange *x, int64_t request_id, const char *method)
{
    const vd_master *master = x->context;
    return vd_request_ids_admit(master->worker->request_ids, request_id, method, x->err);
}

static vd_code create_session(vd_exchange *x)
{
    const Tensorflow__CreateSessionRequest *request = x->request;
    vd_session *session;
    VD_TRY(vd_session_new(x->context, request->config, request->target, NULL, &session, x->err));
    ((Tensorflow__CreateSessionResponse *)x->response)->session_handle =
        vd_arena_strdup(x->arena, session->handle);
    vd_code rc = vd_session_extend(session, request->graph_def, x->arena, NULL, x->err);
    vd_session_note_call(session, x->call);
    if (rc == VD_OK)
        rc = vd_master_publish(x->context, session, x->err);
    if (rc != VD_OK)
        vd_session_close(session);
    vd_unref(session);
    return rc;
}

static vd_code extend_session(vd_exchange *x)
{
    const Tensorflow__ExtendSessionRequest *request = x->request;
    Tensorflow__ExtendSessionResponse *response = x->response;
    vd_session *session;
    VD_TRY(vd_master_find(x->context, request->session_handle, false, &session, x->err));
    vd_session_note_call(session, x->call);
    response->new_graph_version = request->current_graph_version;
    vd_code rc = vd_session_extend(session, request->graph_def, x->arena,
                                   &response->new_graph_version, x->err);
    vd_unref(session);
    return rc;
}

static vd_code close_session(vd_exchange *x)
{
    const Tensorflow__CloseSessionRequest *request = x->request;
    vd_session *session;
    VD_TRY(vd_master_find(x->context, request->session_handle, true, &session, x->err));
    vd_session_close(session);
    vd_unref(session);
    return VD_OK;
}

static vd_code partial_run_setup(vd_exchange *x)
{
    const Tensorflow__PartialRunSetupRequest *request = x->request;
    vd_session *session;
    VD_TRY(admit(x, request->request_id, "PartialRunSetup"));
    VD_TRY(session_for(x, request->session_handle, &session));
    vd_step_spec spec = {VD_FIELD_NAMES(request, feed), VD_FIELD_NAMES(request, fetch),
                         VD_FIELD_NAMES(request, target)};
    int64_t handle;
    VD_TRY(vd_partial_setup(session, &spec, &x->patience, &handle, x->err));
    ((Tensorflow__PartialRunSetupResponse *)x->response)->partial_run_handle =
        vd_arena_format(x->arena, "%" PRId64, handle);
    return VD_OK;
}

static void destroy_callable(vd_object *object)
{
    vd_unref(((vd_callable *)object)->plan);
    free(object);
}

static const vd_class callable_class = {"callable", destroy_callable};

static vd_step_spec spec_of(const Tensorflow__CallableOptions *options, vd_arena *arena)
{
    size_t count = options->n_tensor_connection;
    const char **from = vd_arena_alloc(arena, count, sizeof *from);
    const char **to = vd_arena_alloc(arena, count, sizeof *to);
    for (size_t i = 0; i < count; i++) {
        from[i] = options->tensor_connection[i]->from_tensor;
        to[i] = options->tensor_connection[i]->to_tensor;
    }
    return (vd_step_spec){VD_FIELD_NAMES(options, feed),
                          VD_FIELD_NAMES(options, fetch),
                          VD_FIELD_NAMES(options, target),
                          {from, count},
                          {to, count}};
}

static vd_code make_callable(vd_exchange *x)
{
    static const Tensorflow__CallableOptions nothing = TENSORFLOW__CALLABLE_OPTIONS__INIT;
    const Tensorflow__MakeCallableRequest *request = x->request;
    const Tensorflow__CallableOptions *options = request->options ? request->options : &nothing;
    vd_session *session;
    VD_TRY(admit(x, request->request_id, "MakeCallable"));
    VD_TRY(session_for(x, request->session_handle, &session));
    vd_step_spec spec = spec_of(options, x->arena);
    vd_plan *plan;
    VD_TRY(vd_plan_get(session, &spec, &x->patience, &plan, x->err));

    vd_callable *callable = VD_NEW(vd_callable);
    vd_object_init(&callable->base, &callable_class);
    callable->plan = plan;
    callable->is_traced = options->run_options && options->run_options->trace_level;
    callable->timeout_ms = options->run_options ? options->run_options->timeout_in_ms : 0;
    vd_code rc =
        vd_session_keep(session, &session->callables, callable,
                        &((Tensorflow__MakeCallableResponse *)x->response)->handle, x->err);
    vd_unref(callable);
    return rc;
}

static vd_code release_callable(vd_exchange *x)
{
    const Tensorflow__ReleaseCallableRequest *request = x->request;
    vd_session *session;
    VD_TRY(session_for(x, request->session_handle, &session));
    vd_unref(vd_session_kept(session, &session->callables, request->handle, true));
    return VD_OK;
}

static vd_code list_devices(vd_exchange *x)
{
    const Tensorflow__ListDevicesRequest *request = x->request;
    Tensorflow__ListDevicesResponse *response = x->response;
    vd_session *session;
    if (request->session_handle[0]) {
        VD_TRY(session_for(x, request->session_handle, &session));
        return vd_session_devices(session, &x->patience, x->arena, &response->local_device,
                                  &response->n_local_device, x->err);
    }
    /* Only without a session does TensorFlow tell its own devices from the others. */
    VD_TRY(vd_session_new(x->context, NULL, "", NULL, &session, x->err));
    size_t count;
    vd_code rc = vd_session_devices(session, &x->patience, x->arena, &response->local_device,
                                    &count, x->err);
    if (rc == VD_OK) {
        response->n_local_device = (size_t)session->master->worker->config.cpu_devices;
        response->remote_device = response->local_device + response->n_local_device;
        response->n_remote_device = count - response->n_local_device;
    }
    vd_session_close(session);
    vd_unref(session);
    return rc;
}

static vd_code reset(vd_exchange *x)
{
    const Tensorflow__ResetRequest *request = x->request;
    return vd_master_reset(x->context, request->container, request->n_container,
                           request->device_filters, request->n_device_filters, &x->patience,
                           x->err);
}

#define ROW(method, type) VD_SERVICE_ROW(VD_MASTER_METHOD(method), tensorflow__##type, type)

void vd_add_master_service(vd_services *services, vd_master *master)
{
    static const vd_service_row rows[] = {
        {VD_MASTER_METHOD("RunStep"), .raw = vd_serve_run_step},
        {VD_MASTER_METHOD("RunCallable"), .raw = vd_serve_run_callable},
        ROW("CreateSession", create_session),
        ROW("ExtendSession", extend_session),
        ROW("CloseSession", close_session),
        ROW("PartialRunSetup", partial_run_setup),
        ROW("MakeCallable", make_callable),
        ROW("ReleaseCallable", release_callable),
        ROW("ListDevices", list_devices),
        ROW("Reset", reset),
    };
    vd_services_add(services, rows, VD_COUNT(rows), master);
}
