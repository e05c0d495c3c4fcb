/* Save and Restore. Each server writes and reads its own parts, so no value crosses the network. */
#include "ps/parameters/internal.h"

#include "common/hash.h"
#include "common/rpc/service_row.h"
#include "ps/storage/checkpoint.h"

#define STAGE(name) VARDEN__V1__CHECKPOINT_REQUEST__STAGE__##name

typedef Varden__V1__CheckpointRequest stage_request;

static vd_code write_shard(const vd_parameter_service *service, const stage_request *request,
                           vd_error *err)
{
    vd_image *image;
    int64_t progress;
    VD_TRY(vd_ledger_capture(service->ledger, &(vd_turn){VD_MODE_ASYNC, request->epoch},
                             service->host.store, &image, &progress, err));
    vd_code rc = vd_save_write(&(vd_save){service->host.files, request->prefix, request->id},
                               service->self, image, err);
    vd_unref(image);
    return rc;
}

/* Counts, which the checkpoint of a graph need not have. */
static bool may_lack(const char *name)
{
    const char *last = strrchr(name, '/');
    return strcmp(name, VD_STEP_COUNTER) == 0 || (last && strcmp(last, "/Adam_updates") == 0);
}

/* Returns what was loaded before, if that was for `id` or there is a `fresh` image. */
static vd_image *swap_loaded(vd_parameter_service *service, uint64_t id, vd_image *fresh)
{
    pthread_mutex_lock(&service->mutex);
    vd_image *old = NULL;
    if (fresh || service->loaded_id == id) {
        old = service->loaded;
        service->loaded = fresh;
        service->loaded_id = id;
    }
    pthread_mutex_unlock(&service->mutex);
    return old;
}

static vd_code load(vd_parameter_service *service, const stage_request *request, vd_error *err)
{
    const vd_parameter_host *host = &service->host;
    vd_image *image;
    VD_TRY(vd_ledger_check_epoch(service->ledger, request->epoch, err));
    VD_TRY(vd_checkpoint_load(host->files, request->prefix, host->store, may_lack, host->buffers,
                              &image, err));
    vd_unref(swap_loaded(service, request->id, image));
    return VD_OK;
}

typedef struct {
    vd_image *image;
    vd_store *store;
} installation;

static void assign_image(void *context)
{
    const installation *i = context;
    vd_image_assign(i->image, i->store);
}

/* A new tensor in the counter ends the pace's run, even if the checkpoint had no step. */
static void end_run(const vd_parameter_service *service)
{
    vd_var *counter = vd_find_variable(service, VD_STEP_COUNTER);
    vd_tensor *step = counter ? vd_var_snapshot(counter) : NULL;
    if (step && step->dtype == VD_I64 && step->shape.rank == 0) {
        vd_tensor *copy = vd_tensor_scalar(VD_I64, step->data);
        vd_var_assign(counter, copy);
        vd_unref(copy);
    }
    vd_unref(step);
    vd_unref(counter);
}

static vd_code install(vd_parameter_service *service, const stage_request *request, vd_error *err)
{
    installation i = {swap_loaded(service, request->id, NULL), service->host.store};
    if (!i.image)
        return vd_fail(err, VD_ABORTED, "%s has restarted during the restore", service->task);
    vd_code rc = vd_ledger_turn_over(service->ledger, request->epoch,
                                     vd_ledger_describe(service->ledger), assign_image, &i, err);
    end_run(service);
    vd_unref(i.image);
    return rc;
}

static vd_code serve_stage(vd_exchange *x)
{
    vd_parameter_service *service = x->context;
    const stage_request *request = x->request;
    if (service->self < 0)
        return vd_fail(x->err, VD_FAILED_PRECONDITION, "%s holds no parameters", service->task);
    switch (request->stage) {
    case STAGE(WRITE):
        return write_shard(service, request, x->err);
    case STAGE(LOAD):
        return load(service, request, x->err);
    case STAGE(INSTALL):
        return install(service, request, x->err);
    default:
        vd_unref(swap_loaded(service, request->id, NULL));
        return VD_OK;
    }
}

const vd_service_row vd_checkpoint_method =
    VD_SERVICE_ROW(VD_PEERS_METHOD("Checkpoint"), varden__v1__checkpoint, serve_stage);

static vd_code first_stage(vd_exchange *x, char *prefix, uint64_t epoch, stage_request *out)
{
    VD_TRY(vd_check_first_server(x->context, x->err));
    *out = (stage_request)VARDEN__V1__CHECKPOINT_REQUEST__INIT;
    out->prefix = prefix;
    out->id = vd_random_id();
    out->epoch = epoch;
    return *prefix ? VD_OK : vd_fail(x->err, VD_INVALID_ARGUMENT, "A checkpoint needs a prefix");
}

vd_code vd_serve_save(vd_exchange *x)
{
    const vd_parameter_service *service = x->context;
    const Varden__V1__SaveRequest *request = x->request;
    stage_request stage;
    VD_TRY(first_stage(x, request->prefix, request->epoch, &stage));
    vd_save save = {service->host.files, stage.prefix, stage.id};
    vd_code rc = vd_ask_servers(x, &vd_checkpoint_method, &stage, NULL);
    if (rc == VD_OK)
        rc = vd_save_merge(&save, service->servers, x->err);
    if (rc != VD_OK)
        vd_save_abandon(&save);
    return rc;
}

static vd_code restore(vd_exchange *x)
{
    const Varden__V1__RestoreRequest *request = x->request;
    stage_request stage;
    VD_TRY(first_stage(x, request->prefix, request->epoch, &stage));
    const vd_holdings *counter;
    VD_TRY(vd_survey_one(x, VD_STEP_COUNTER, request->epoch, 0, NULL, &counter));
    if (!counter->parts.count)
        vd_unref(vd_step_counter(x->context));
    stage.stage = STAGE(LOAD);
    vd_code rc = vd_ask_servers(x, &vd_checkpoint_method, &stage, NULL);

    /* Whether or not the client still waits, all servers must hear the same. */
    vd_error ignored;
    vd_exchange last = {x->context, x->arena, .patience = {x->patience.who, VD_NEVER},
                        .err = rc == VD_OK ? x->err : &ignored};
    stage.stage = rc == VD_OK ? STAGE(INSTALL) : STAGE(DROP);
    vd_code told = vd_ask_servers(&last, &vd_checkpoint_method, &stage, NULL);
    return rc == VD_OK ? told : rc;
}

vd_code vd_serve_restore(vd_exchange *x)
{
    return vd_serve_alone(x, restore);
}
