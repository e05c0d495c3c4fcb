#include "common/rpc/runtime.h"

#include <assert.h>
#include <signal.h>

#include "common/cpu.h"
#include "common/thread.h"

enum { MAX_INQUEST_THREADS = 16 };

bool vd_rpc_enter(vd_rpc *rpc)
{
    atomic_fetch_add(&rpc->inside, 1);
    if (!atomic_load(&rpc->stopping))
        return true;
    vd_rpc_leave(rpc);
    return false;
}

void vd_rpc_leave(vd_rpc *rpc)
{
    if (atomic_fetch_sub(&rpc->inside, 1) == 1 && atomic_load(&rpc->stopping)) {
        pthread_mutex_lock(&rpc->mutex);
        pthread_cond_broadcast(&rpc->emptied);
        pthread_mutex_unlock(&rpc->mutex);
    }
}

void *vd_rpc_expect(vd_rpc *rpc, vd_event *event)
{
    vd_ref(event->owner);
    atomic_fetch_add(&rpc->inside, 1);
    return event;
}

void vd_rpc_submit(vd_rpc *rpc, grpc_call *call, const grpc_op *ops, size_t count, vd_event *event)
{
    grpc_call_error refusal =
        grpc_call_start_batch(call, ops, count, vd_rpc_expect(rpc, event), NULL);
    assert(refusal == GRPC_CALL_OK);
    (void)refusal;
}

void vd_rpc_run_event(vd_rpc *rpc, grpc_event next)
{
    /* The gate's counter orders this after the thread that started the batch. gRPC does too, but
     * in a way that ThreadSanitizer cannot see. */
    atomic_load(&rpc->inside);
    vd_event event = *(vd_event *)next.tag;
    if (event.run)
        event.run(event.owner, next.success);
    vd_unref(event.owner);
    vd_rpc_leave(rpc);
}

/* False once the queue has been shut down. */
static bool run_next(vd_rpc *rpc, vd_time deadline)
{
    grpc_event next = vd_rpc_next_event(rpc, vd_time_to_grpc(deadline));
    if (next.type == GRPC_OP_COMPLETE)
        vd_rpc_run_event(rpc, next);
    return next.type != GRPC_QUEUE_SHUTDOWN;
}

void vd_rpc_drive(vd_rpc *rpc, vd_time deadline)
{
    run_next(rpc, deadline);
}

static void *drain(void *rpc)
{
    vd_flush_denormals(); /* Callbacks may run cheap kernels. */
    while (run_next(rpc, VD_NEVER))
        continue;
    return NULL;
}

static void start_thread(vd_rpc *rpc)
{
    vd_thread_start(&rpc->thread, "varden-io", drain, rpc);
    rpc->has_thread = true;
}

static void destroy(vd_object *object)
{
    vd_rpc *rpc = (vd_rpc *)object;
    grpc_completion_queue_destroy(rpc->queue);
    pthread_mutex_destroy(&rpc->mutex);
    pthread_mutex_destroy(&rpc->stop_mutex);
    pthread_cond_destroy(&rpc->emptied);
    vd_watcher_end(&rpc->watcher);
    vd_tls_free(rpc->tls);
    free(rpc);
    grpc_shutdown();
}

static const vd_class rpc_class = {"rpc", destroy};

vd_rpc *vd_rpc_new_undriven(void)
{
    vd_rpc *rpc = VD_NEW(vd_rpc);
    vd_object_init(&rpc->base, &rpc_class);
    pthread_mutex_init(&rpc->mutex, NULL);
    pthread_mutex_init(&rpc->stop_mutex, NULL);
    pthread_cond_init(&rpc->emptied, NULL);
    rpc->dialled.previous = rpc->dialled.next = &rpc->dialled;
    rpc->inquests = vd_pool_new(MAX_INQUEST_THREADS);

    /* Signals are for the program's own threads, not for gRPC's. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    grpc_init();
    rpc->queue = grpc_completion_queue_create_for_next(NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    vd_watcher_start(rpc);
    return rpc;
}

vd_rpc *vd_rpc_new(void)
{
    vd_rpc *rpc = vd_rpc_new_undriven();
    start_thread(rpc);
    return rpc;
}

vd_code vd_rpc_secure(vd_rpc *rpc, const char *tls_folder, vd_error *err)
{
    return tls_folder && *tls_folder ? vd_tls_load(tls_folder, &rpc->tls, err) : VD_OK;
}

bool vd_rpc_is_secure(const vd_rpc *rpc)
{
    return rpc->tls != NULL;
}

vd_code vd_rpc_open(const char *tls_folder, vd_rpc **out, vd_error *err)
{
    vd_rpc *rpc = vd_rpc_new();
    vd_code rc = vd_rpc_secure(rpc, tls_folder, err);
    if (rc == VD_OK)
        *out = rpc;
    else
        vd_rpc_free(rpc);
    return rc;
}

static void stop(vd_rpc *rpc)
{
    vd_watcher_stop(rpc);
    if (!rpc->has_thread)
        start_thread(rpc);
    atomic_fetch_add(&rpc->inside, 1);
    atomic_store(&rpc->stopping, true);
    if (rpc->listener)
        vd_listener_shut_down(rpc->listener);
    vd_rpc_leave(rpc);

    pthread_mutex_lock(&rpc->mutex);
    for (vd_dialled *d = rpc->dialled.next; d != &rpc->dialled; d = d->next)
        grpc_call_cancel(d->call, NULL);
    while (atomic_load(&rpc->inside) > 0)
        pthread_cond_wait(&rpc->emptied, &rpc->mutex);
    pthread_mutex_unlock(&rpc->mutex);

    vd_pool_free(rpc->inquests);
    vd_unref(rpc->listener);
    grpc_completion_queue_shutdown(rpc->queue);
    pthread_join(rpc->thread, NULL);
}

void vd_rpc_stop(vd_rpc *rpc)
{
    pthread_mutex_lock(&rpc->stop_mutex);
    if (!rpc->stopped)
        stop(rpc);
    rpc->stopped = true;
    pthread_mutex_unlock(&rpc->stop_mutex);
}

void vd_rpc_free(vd_rpc *rpc)
{
    if (rpc)
        vd_rpc_stop(rpc);
    vd_unref(rpc);
}
