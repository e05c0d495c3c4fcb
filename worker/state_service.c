#include "worker/state_service.h"

#include "common/rpc/service_row.h"
#include "common/wire/unpack.h"

/* A hold comes back this often, so that nothing waits on it for long. */
#define HOLD_WAIT (200 * VD_MILLISECOND)

static Varden__V1__RunMark *mark_of(vd_arena *arena, const vd_turn *turn)
{
    Varden__V1__RunMark *mark = vd_message_new(arena, &varden__v1__run_mark__descriptor);
    mark->mode = (int32_t)turn->mode;
    mark->epoch = turn->epoch;
    mark->run = turn->run;
    mark->step = turn->step;
    return mark;
}

static vd_turn turn_of(const Varden__V1__RunMark *mark)
{
    return mark ? (vd_turn){(vd_mode)mark->mode, mark->epoch, mark->run, mark->step} : (vd_turn){0};
}

static bool has_values(vd_store *store)
{
    const vd_class *const classes[] = {&vd_resource_var_class, &vd_ref_var_class, &vd_table_class};
    bool found = false;
    for (size_t k = 0; k < VD_COUNT(classes) && !found; k++) {
        size_t count;
        void **all = vd_store_list(store, classes[k], &count);
        for (size_t i = 0; i < count; i++) {
            found = found || (vd_as_var(all[i]) ? vd_var_is_initialized(all[i])
                                                : vd_table_status_of(all[i]).is_initialized);
            vd_unref(all[i]);
        }
        free(all);
    }
    return found;
}

static vd_code list_parts(vd_exchange *x, vd_snapshots *folder)
{
    Varden__V1__InspectResponse *response = x->response;
    vd_snapshot *parts;
    VD_TRY(vd_snapshots_list(folder, &parts, &response->n_parts, x->err));
    response->parts =
        vd_messages_new(x->arena, &varden__v1__snapshot_part__descriptor, response->n_parts);
    for (size_t i = 0; i < response->n_parts; i++) {
        response->parts[i]->id = parts[i].id;
        response->parts[i]->step = parts[i].step;
        response->parts[i]->epoch = parts[i].epoch;
        response->parts[i]->whole = parts[i].whole;
    }
    free(parts);
    return VD_OK;
}

static vd_code serve_inspect(vd_exchange *x)
{
    vd_keeper *keeper = x->context;
    vd_worker *worker = keeper->worker;
    Varden__V1__InspectResponse *response = x->response;
    vd_ledger_state state = vd_ledger_describe(keeper->ledger);
    vd_turn run = vd_pace_describe(keeper->pace);
    response->incarnation = worker->incarnation;
    response->record = vd_keeper_record(keeper, state.epoch, x->arena);
    response->was_reset = state.was_reset;
    response->has_values = has_values(worker->env.shared);
    response->progress = state.progress;
    response->activity = state.requests + worker->steps_opened;
    response->pace = run.run && run.epoch == state.epoch ? mark_of(x->arena, &run) : NULL;
    response->keeps_snapshots = keeper->folder != NULL;
    response->snapshot_ms = worker->config.server.snapshot_ms;
    response->snapshot_steps = worker->config.server.snapshot_steps;
    return keeper->folder ? list_parts(x, keeper->folder) : VD_OK;
}

static vd_code serve_hold(vd_exchange *x)
{
    const Varden__V1__HoldRequest *request = x->request;
    if (request->least < 0 || request->least > INT64_MAX / 2 || request->multiple < 1 ||
        request->multiple > INT64_MAX / 4)
        return vd_fail(x->err, VD_INVALID_ARGUMENT, "There is no such step to hold");
    vd_turn turn;
    if (vd_pace_hold(((vd_keeper *)x->context)->pace, request->least, request->multiple,
                     vd_now() + HOLD_WAIT, &turn))
        ((Varden__V1__HoldResponse *)x->response)->mark = mark_of(x->arena, &turn);
    return VD_OK;
}

static vd_code serve_release(vd_exchange *x)
{
    vd_turn turn = turn_of(((const Varden__V1__ReleaseRequest *)x->request)->mark);
    return vd_pace_release(((vd_keeper *)x->context)->pace, &turn)
               ? VD_OK
               : vd_fail(x->err, VD_ABORTED, "Training moved on before every ps had answered");
}

static vd_code serve_take(vd_exchange *x)
{
    vd_keeper *keeper = x->context;
    const Varden__V1__TakeRequest *request = x->request;
    vd_turn turn = turn_of(request->mark);
    vd_image *image;
    int64_t progress;
    VD_TRY(vd_ledger_capture(keeper->ledger, &turn, keeper->worker->env.shared, &image, &progress,
                             x->err));
    vd_keeper_hold(keeper, request->image, image, turn.run ? turn.step : progress);
    return VD_OK;
}

static vd_code serve_drop(vd_exchange *x)
{
    vd_keeper_drop(x->context, ((const Varden__V1__DropRequest *)x->request)->image);
    return VD_OK;
}

static vd_code check_folder(const vd_keeper *keeper, vd_error *err)
{
    return keeper->folder ? VD_OK
                          : vd_fail(err, VD_FAILED_PRECONDITION,
                                    "%s keeps no snapshots: give every ps a --state-dir",
                                    keeper->worker->self->text);
}

static vd_code serve_persist(vd_exchange *x)
{
    vd_keeper *keeper = x->context;
    const Varden__V1__PersistRequest *request = x->request;
    vd_snapshot part = {request->snapshot, .epoch = request->epoch};
    vd_image *image;
    VD_TRY(check_folder(keeper, x->err));
    VD_TRY(vd_keeper_image(keeper, request->image, &image, &part.step, x->err));
    vd_keeper_drop(keeper, request->image);
    vd_code rc = vd_snapshots_write(keeper->folder, &part, image, x->err);
    vd_unref(image);
    return rc;
}

static vd_code serve_settle(vd_exchange *x)
{
    vd_keeper *keeper = x->context;
    const Varden__V1__SettleRequest *request = x->request;
    VD_TRY(check_folder(keeper, x->err));
    VD_TRY(vd_ledger_check_epoch(keeper->ledger, request->epoch, x->err));
    if (request->verdict == VARDEN__V1__SETTLE_REQUEST__VERDICT__WHOLE)
        return vd_snapshots_mark_whole(keeper->folder, request->snapshot, x->err);
    if (request->verdict == VARDEN__V1__SETTLE_REQUEST__VERDICT__DAMAGED)
        return vd_snapshots_set_aside(keeper->folder, request->snapshot, x->err);
    vd_snapshots_discard(keeper->folder, request->snapshot);
    return VD_OK;
}

static vd_code serve_load(vd_exchange *x)
{
    vd_keeper *keeper = x->context;
    const Varden__V1__LoadRequest *request = x->request;
    vd_image *image;
    VD_TRY(check_folder(keeper, x->err));
    vd_keeper_drop_loaded(keeper);
    VD_TRY(vd_snapshots_load(keeper->folder, request->snapshot, keeper->worker->env.buffers, &image,
                             x->err));
    vd_keeper_hold(keeper, request->image, image, VD_LOADED_IMAGE);
    return VD_OK;
}

static vd_code serve_enter(vd_exchange *x)
{
    vd_keeper *keeper = x->context;
    const Varden__V1__EnterRequest *request = x->request;
    if (!request->record || !request->record->epoch)
        return vd_fail(x->err, VD_INVALID_ARGUMENT, "There is no epoch 0 to enter");
    VD_TRY(vd_check_step(request->step, x->err));
    if (request->incarnation != keeper->worker->incarnation)
        return vd_fail(x->err, VD_ABORTED, "%s has restarted", keeper->worker->self->text);
    vd_image *image = NULL;
    if (request->image) {
        int64_t step;
        VD_TRY(vd_keeper_image(keeper, request->image, &image, &step, x->err));
        vd_keeper_drop(keeper, request->image);
        if (step != VD_LOADED_IMAGE) {
            vd_unref(image);
            return vd_fail(x->err, VD_INVALID_ARGUMENT, "That image is not from a snapshot");
        }
    } else if (request->clears) {
        vd_store *nothing = vd_store_new();
        image = vd_image_take(nothing);
        vd_unref(nothing);
    }
    vd_code rc =
        vd_keeper_enter(keeper, request->from, request->record, image, request->step, x->err);
    vd_unref(image);
    return rc;
}

#define ROW(method, type)                                                                          \
    VD_SERVICE_ROW("/varden.v1.State/" method, varden__v1__##type, serve_##type)

const vd_service_row vd_state_rows[VD_STATE_METHODS] = {
    [VD_STATE_INSPECT] = ROW("Inspect", inspect), [VD_STATE_HOLD] = ROW("Hold", hold),
    [VD_STATE_RELEASE] = ROW("Release", release), [VD_STATE_TAKE] = ROW("Take", take),
    [VD_STATE_DROP] = ROW("Drop", drop),          [VD_STATE_PERSIST] = ROW("Persist", persist),
    [VD_STATE_SETTLE] = ROW("Settle", settle),    [VD_STATE_LOAD] = ROW("Load", load),
    [VD_STATE_ENTER] = ROW("Enter", enter),
};
