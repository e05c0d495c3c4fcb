#include "ps/parameters/internal.h"

#include "common/rpc/service_row.h"
#include "common/wire/unpack.h"

enum { MAX_RUNNERS = 1024, MAX_CALLERS = 32, REMEMBERED_CLIENTS = 1 << 16, LONGEST_POLL_MS = 1000 };

vd_time vd_long_poll_deadline(uint32_t wait_ms)
{
    return vd_now() + VD_MIN(wait_ms, LONGEST_POLL_MS) * VD_MILLISECOND;
}

vd_code vd_check_first_server(const vd_parameter_service *service, vd_error *err)
{
    if (service->self == 0)
        return VD_OK;
    return vd_fail(err, VD_FAILED_PRECONDITION,
                   "This call goes to the first server that Join gives, which %s is not",
                   service->task);
}

vd_code vd_serve_alone(vd_exchange *x, vd_code (*body)(vd_exchange *x))
{
    vd_parameter_service *service = x->context;
    VD_TRY(vd_check_first_server(service, x->err));
    VD_TRY(vd_turnstile_enter(&service->changing, &x->patience,
                              "another client's declaration or restore", x->err));
    vd_code rc = body(x);
    vd_turnstile_leave(&service->changing);
    return rc;
}

bool vd_submit_to_runner(vd_parameter_service *service, vd_job *job)
{
    pthread_mutex_lock(&service->mutex);
    bool is_running = service->runners != NULL;
    if (is_running)
        vd_pool_submit(service->runners, job);
    pthread_mutex_unlock(&service->mutex);
    return is_running;
}

typedef struct {
    const vd_service_row *method;
    vd_exchange *exchanges; /* For each server. */
} round_of_calls;

static void ask_server(void *context, int64_t server, int64_t end)
{
    (void)end;
    const round_of_calls *round = context;
    vd_exchange *x = &round->exchanges[server];
    const vd_parameter_service *service = x->context;
    if (server == service->self) {
        x->response = vd_message_new(x->arena, round->method->response_type);
        x->err->code = round->method->serve(x);
        return;
    }
    vd_callee callee =
        service->host.callee(service->host.context, service->first_server + (int)server);
    callee.may_be_starting = false;
    x->err->code = vd_ask(&callee, round->method->path, x->request, &x->patience, x->arena,
                          round->method->response_type, &x->response, x->err);
    if (x->err->code == VD_UNIMPLEMENTED)
        vd_error_wrap(x->err, VD_UNIMPLEMENTED, "asking %s (pull and push need varden on every ps)",
                      callee.name);
}

vd_code vd_ask_servers(vd_exchange *x, const vd_service_row *method, const void *request,
                       void *responses)
{
    vd_parameter_service *service = x->context;
    size_t count = (size_t)service->servers;
    round_of_calls round = {method, vd_alloc(count, sizeof *round.exchanges)};
    vd_error *errors = vd_alloc(count, sizeof *errors);
    vd_patience patience = x->patience;
    patience.waits = NULL; /* These are not its threads. */
    for (size_t i = 0; i < count; i++)
        round.exchanges[i] =
            (vd_exchange){service, vd_arena_new(), request, NULL, patience, &errors[i]};
    vd_parallel_for(service->callers, service->servers, 1, ask_server, &round);
    void **messages = vd_arena_alloc(x->arena, count, sizeof *messages);
    vd_code rc = VD_OK;
    for (size_t i = 0; i < count; i++) {
        messages[i] = round.exchanges[i].response;
        vd_arena_keep(x->arena, round.exchanges[i].arena);
        vd_unref(round.exchanges[i].arena);
        if (rc == VD_OK && (rc = errors[i].code) != VD_OK)
            *x->err = errors[i];
    }
    if (responses)
        memcpy(responses, &messages, sizeof messages);
    free(errors);
    free(round.exchanges);
    return rc;
}

static vd_code serve_barrier(vd_exchange *x)
{
    vd_parameter_service *service = x->context;
    const Varden__V1__BarrierRequest *request = x->request;
    VD_TRY(vd_check_first_server(service, x->err));
    vd_time deadline = vd_long_poll_deadline(request->wait_ms);
    return vd_barriers_meet(service->barriers, request, VD_MIN(deadline, x->patience.deadline),
                            x->arena, x->response, x->err);
}

#define ROW(method, type, serve)                                                                   \
    VD_SERVICE_ROW(VD_PARAMETERS_METHOD(method), varden__v1__##type, serve)

static void add_methods(vd_parameter_service *service, vd_services *services)
{
    static const vd_service_row rows[] = {
        ROW("Join", join, vd_serve_join), ROW("Declare", declare, vd_serve_declare),
        ROW("List", list, vd_serve_list), ROW("Barrier", barrier, serve_barrier),
        ROW("Save", save, vd_serve_save), ROW("Restore", restore, vd_serve_restore),
    };
    vd_services_add(services, rows, VD_COUNT(rows), service);
    vd_services_add(services, &vd_survey_method, 1, service);
    vd_services_add(services, &vd_create_method, 1, service);
    vd_services_add(services, &vd_checkpoint_method, 1, service);
    VD_ARENA_PUSH(services->arena, &services->methods,
                  (vd_method){VD_PARAMETERS_METHOD("Exchange"), NULL, service, vd_accept_exchange});
}

vd_parameter_service *vd_parameter_service_new(const vd_parameter_host *host, vd_services *services)
{
    vd_parameter_service *service = VD_NEW(vd_parameter_service);
    const vd_member *self = &host->cluster->members.items[host->member];
    service->host = *host;
    service->task = self->text;
    service->container = self->name.job;
    service->first_server = vd_cluster_job(host->cluster, "ps", &service->servers);
    if (service->first_server < 0) {
        service->first_server = 0;
        service->servers = host->cluster->members.count == 1;
    }
    int position = host->member - service->first_server;
    service->self = position >= 0 && position < service->servers ? position : -1;
    service->ledger = vd_ledger_of(host->store, self->text);
    service->receipts = vd_receipts_new(REMEMBERED_CLIENTS);
    service->barriers = vd_barriers_new();
    service->intake = VD_EMPTY_INTAKE;
    service->runners = vd_pool_new(MAX_RUNNERS);
    service->callers = vd_pool_new(MAX_CALLERS);
    pthread_mutex_init(&service->mutex, NULL);
    add_methods(service, services);
    return service;
}

void vd_parameter_service_tick(vd_parameter_service *service, vd_time now)
{
    vd_intake_review(&service->intake, now);
}

void vd_parameter_service_stop(vd_parameter_service *service)
{
    if (!service)
        return;
    service->is_stopping = true;
    pthread_mutex_lock(&service->mutex);
    vd_pool *runners = service->runners;
    service->runners = NULL;
    pthread_mutex_unlock(&service->mutex);
    vd_pool_free(runners);
}

void vd_parameter_service_free(vd_parameter_service *service)
{
    if (!service)
        return;
    vd_pool_free(service->callers);
    vd_map_clear(&service->offers, vd_unref);
    vd_barriers_free(service->barriers);
    vd_receipts_free(service->receipts);
    vd_unref(service->ledger);
    vd_unref(service->loaded);
    pthread_mutex_destroy(&service->mutex);
    free(service);
}
