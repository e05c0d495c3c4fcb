/* BEGIN, COMMIT and REACH, on the pace and the ledger that graphs train through. */
#include "ps/parameters/internal.h"

#include "ps/pace.h"

#define MODE(name) VARDEN__V1__TURN__MODE__##name

vd_code vd_turn_of(const Varden__V1__Request *request, vd_turn *turn, vd_error *err)
{
    static const vd_mode modes[] = {
        [MODE(ASYNC)] = VD_MODE_ASYNC, [MODE(SYNC)] = VD_MODE_SYNC, [MODE(STALE)] = VD_MODE_STALE};
    const Varden__V1__Turn *given = request->turn;
    *turn = (vd_turn){VD_MODE_ASYNC, request->epoch};
    if (request->operation == VD_OPERATION(ASSIGN) ||
        (request->operation == VD_OPERATION(PUSH) && (!given || given->mode == MODE(ASYNC))))
        return VD_OK;
    if (!given || (size_t)given->mode >= VD_COUNT(modes))
        return vd_fail(err, VD_INVALID_ARGUMENT, "The request needs a turn, with a known mode");
    if (given->replica >= given->replicas || given->replicas > VD_MAX_REPLICAS)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "There are 1 to %d replicas, and there is no replica %u of %u",
                       VD_MAX_REPLICAS, given->replica, given->replicas);
    *turn = (vd_turn){modes[given->mode], request->epoch, given->run,
                      given->step,        given->replica, given->replicas};
    return VD_OK;
}

vd_var *vd_step_counter(const vd_parameter_service *service)
{
    vd_var *counter = vd_find_variable(service, VD_STEP_COUNTER);
    if (!counter)
        counter =
            vd_store_intern(service->host.store, vd_var_new(&vd_resource_var_class,
                                                            service->container, VD_STEP_COUNTER));
    pthread_mutex_lock(&counter->mutex);
    if (!counter->value)
        counter->value = vd_tensor_scalar(VD_I64, &(int64_t){0});
    pthread_mutex_unlock(&counter->mutex);
    return counter;
}

/* If it has to give up, that is VD_CANCELLED, and `awaited` says whom it was waiting for. */
static vd_code await_waiter(vd_waiter *waiter, const vd_patience *patience, vd_error *awaited)
{
    if (vd_await(waiter->context, patience, "", awaited) != VD_OK) {
        awaited->message[0] = '\0';
        vd_waiter_explain(waiter, awaited);
        vd_waiter_cancel(waiter);
        vd_latch_wait(waiter->context, VD_NEVER);
    }
    return waiter->err->code;
}

static vd_code reach(const vd_parameter_service *service, const vd_turn *turn,
                     const atomic_bool *gone, vd_error *err)
{
    vd_latch reached = VD_CLOSED_LATCH;
    vd_waiter waiter = {vd_wake_latch, err, &reached};
    vd_error awaited;
    vd_ledger_reach(service->ledger, turn, service->host.pool, &waiter);
    return await_waiter(&waiter, &(vd_patience){NULL, VD_NEVER, gone}, &awaited);
}

static vd_code join(const vd_parameter_service *service, vd_pace *pace,
                    const Varden__V1__Request *request, vd_turn *turn, vd_error *err)
{
    vd_var *counter = vd_step_counter(service);
    vd_code rc =
        vd_ledger_join(service->ledger, pace, counter, request->turn->staleness, turn, err);
    vd_unref(counter);
    return rc;
}

vd_code vd_serve_step(vd_parameter_service *service, const Varden__V1__Request *request,
                      const atomic_bool *gone, vd_arena *arena, Varden__V1__Response *response,
                      vd_error *err)
{
    vd_latch woken = VD_CLOSED_LATCH;
    vd_pace_request next = {{vd_wake_latch, err, &woken}, .limit = INT64_MAX};
    VD_TRY(vd_turn_of(request, &next.turn, err));
    VD_TRY(vd_ledger_check_epoch(service->ledger, request->epoch, err));
    if (request->operation == VD_OPERATION(REACH))
        return reach(service, &next.turn, gone, err);
    next.worker = next.turn.replica;
    next.workers = next.turn.replicas;
    vd_pace *pace = vd_pace_of(service->host.store);
    vd_arena_keep(arena, pace);
    vd_unref(pace);
    if (request->operation == VD_OPERATION(BEGIN))
        VD_TRY(join(service, pace, request, &next.turn, err));

    vd_error awaited;
    vd_patience patience = {NULL, vd_long_poll_deadline(request->wait_ms), gone,
                            &service->is_stopping};
    vd_pace_next(pace, &next);
    vd_code rc = await_waiter(&next.waiter, &patience, &awaited);
    if (rc == VD_CANCELLED) {
        response->waiting_for =
            vd_arena_strdup(arena, *awaited.message ? awaited.message : "a turn");
        return VD_OK;
    }
    VD_TRY(rc);
    response->step = next.turn.step;
    response->run = next.turn.run;
    return reach(service, &next.turn, gone, err);
}
