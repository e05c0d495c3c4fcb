/* Turns a connection that failed over TLS into an error that says so.
 *
 * A call that fails to connect is held back while a thread finds out why. One that waits for its
 * peer would never fail, so while its connection is failing, a scout that does not wait is sent
 * now and then, and the scout's verdict ends it. */
#include <string.h>

#include "common/rpc/runtime.h"

static const vd_time watch_period = 100 * VD_MILLISECOND, scout_period = 500 * VD_MILLISECOND,
                     scout_life = 2 * VD_SECOND;

static void destroy_plain(vd_object *object)
{
    free(object);
}

/* Calls that have failed */

typedef struct {
    vd_object base;
    vd_job job;
    vd_dialled *dialled;
    vd_event ended; /* Its owner keeps `dialled` and this alive. */
} inquest;

static const vd_class inquest_class = {"inquest", destroy_plain};

static bool mentions(grpc_slice text, const char *words)
{
    return memmem(GRPC_SLICE_START_PTR(text), GRPC_SLICE_LENGTH(text), words, strlen(words));
}

static bool was_hung_up_on(const vd_dialled *dialled)
{
    return dialled->code == GRPC_STATUS_UNAVAILABLE &&
           mentions(dialled->details, "failed to connect to all addresses") &&
           !mentions(dialled->details, "Failed to connect to remote host");
}

static void investigate(vd_job *job)
{
    inquest *i = VD_CONTAINER(job, inquest, job);
    vd_dialled *dialled = i->dialled;
    vd_rpc *rpc = vd_channel_rpc(dialled->channel);
    vd_error verdict;
    if (!atomic_load(&rpc->stopping) &&
        vd_tls_diagnose(rpc->tls, vd_channel_address(dialled->channel), &verdict) != VD_OK) {
        dialled->code = (grpc_status_code)verdict.code;
        grpc_slice_unref(dialled->details);
        dialled->details = grpc_slice_from_copied_string(verdict.message);
    }
    void *owner = i->ended.owner;
    vd_rpc_submit(rpc, dialled->call, NULL, 0, &i->ended); /* Back to the I/O thread. */
    vd_unref(owner);
    vd_rpc_leave(rpc);
}

bool vd_dialled_is_over(vd_dialled *dialled, const vd_event *ended)
{
    atomic_store(&dialled->has_ended, true);
    vd_rpc *rpc = vd_channel_rpc(dialled->channel);
    if (dialled->inquest || !was_hung_up_on(dialled) || !vd_rpc_enter(rpc))
        return true;
    inquest *i = dialled->inquest = VD_NEW(inquest);
    *i = (inquest){.job.run = investigate, .dialled = dialled, .ended = *ended};
    vd_object_init(&i->base, &inquest_class);
    vd_ref(ended->owner);
    vd_pool_submit(rpc->inquests, &i->job);
    return false;
}

/* Calls that wait */

typedef struct {
    vd_object base;
    vd_dialled *dialled;
    void *owner; /* Of `dialled`. */
    grpc_channel *connection;
    vd_event changed;
    vd_time next_scout;
} watch;

static void destroy_watch(vd_object *object)
{
    vd_unref(((watch *)object)->owner);
    free(object);
}

static const vd_class watch_class = {"watch", destroy_watch};

static void await_change(watch *w, grpc_connectivity_state state)
{
    vd_rpc *rpc = vd_channel_rpc(w->dialled->channel);
    gpr_timespec deadline =
        gpr_convert_clock_type(vd_time_to_grpc(vd_now() + watch_period), GPR_CLOCK_MONOTONIC);
    grpc_channel_watch_connectivity_state(w->connection, state, deadline, rpc->queue,
                                          vd_rpc_expect(rpc, &w->changed));
}

static void scout_returned(void *context, const vd_error *status, vd_reader response)
{
    (void)response;
    watch *w = context;
    w->next_scout = vd_now() + scout_period;
    if (status->code == VD_UNAUTHENTICATED)
        grpc_call_cancel_with_status(w->dialled->call, GRPC_STATUS_UNAUTHENTICATED, status->message,
                                     NULL);
    else
        await_change(w, GRPC_CHANNEL_TRANSIENT_FAILURE);
    vd_unref(w);
}

static void changed(void *owner, bool ok)
{
    (void)ok;
    watch *w = owner;
    grpc_connectivity_state state = grpc_channel_check_connectivity_state(w->connection, 0);
    if (state == GRPC_CHANNEL_READY || atomic_load(&w->dialled->has_ended))
        return;
    if (state != GRPC_CHANNEL_TRANSIENT_FAILURE || vd_now() < w->next_scout) {
        await_change(w, state);
        return;
    }
    vd_error stopping;
    /* Of its own, or another call could share an attempt that began before the peer came up. */
    const vd_channel *shared = w->dialled->channel;
    vd_channel *own = vd_channel_new(vd_channel_rpc(shared), vd_channel_address(shared));
    if (vd_channel_start(own, "/varden.v1.Scout/Nothing", &(vd_rope){0},
                         &(vd_call_options){vd_now() + scout_life}, scout_returned, vd_ref(w), NULL,
                         &stopping) != VD_OK)
        vd_unref(w);
    vd_unref(own);
}

void vd_dialled_watch(vd_dialled *dialled, void *owner)
{
    grpc_channel *connection = vd_dialled_connection(dialled);
    grpc_connectivity_state state = grpc_channel_check_connectivity_state(connection, 0);
    if (state == GRPC_CHANNEL_READY)
        return;
    watch *w = VD_NEW(watch);
    *w = (watch){.dialled = dialled, vd_ref(owner), connection, {changed, w}};
    vd_object_init(&w->base, &watch_class);
    await_change(w, state);
    vd_unref(w);
}
