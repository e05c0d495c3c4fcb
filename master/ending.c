/* Each server counts the workers that have finished, so no one task has to outlive the others. One
 * that has heard from all tells the other servers, since they may have restarted meanwhile. */
#include "master/ending.h"

#include <unistd.h>

#include "common/log.h"
#include "common/rpc/service_row.h"

#define FINISH_PATH VD_TASK_METHOD("Finish")

/* A task goes on for a moment, so that its answer to Finish can leave. */
static const vd_time farewell = 100 * VD_MILLISECOND, first_report = 5 * VD_SECOND;
enum { WORKERS_NAMED = 8 };

struct vd_ending {
    vd_worker *worker;
    vd_roster *roster;
    int first_worker, workers;
    vd_latch over;

    pthread_mutex_t mutex;
    uint64_t *finished; /* By worker: the incarnation that has finished, or 0. */
    vd_time since, next_report;
};

vd_ending *vd_ending_new(vd_worker *worker, vd_roster *roster)
{
    vd_ending *ending = VD_NEW(vd_ending);
    *ending = (vd_ending){
        worker,      roster, .over = VD_CLOSED_LATCH, PTHREAD_MUTEX_INITIALIZER, .since = vd_now(),
        first_report};
    ending->first_worker = vd_cluster_job(worker->config.cluster, "worker", &ending->workers);
    ending->finished = vd_alloc((size_t)ending->workers, sizeof *ending->finished);
    return ending;
}

void vd_ending_free(vd_ending *ending)
{
    pthread_mutex_destroy(&ending->mutex);
    free(ending->finished);
    free(ending);
}

static bool is_worker(const vd_ending *ending, int member)
{
    return member >= ending->first_worker && member < ending->first_worker + ending->workers;
}

/* Telling the others, all at once */

typedef struct {
    vd_callee callee;
    vd_latch answered;
    vd_error status;
    bool exits;
} telling;

static void told(void *context, const vd_error *status, vd_reader response)
{
    telling *t = context;
    t->status = *status;
    vd_arena *arena = vd_arena_new();
    Varden__V1__FinishResponse *answer;
    if (status->code == VD_OK &&
        vd_reader_unpack(response, arena, &varden__v1__finish_response__descriptor, &answer,
                         &t->status) == VD_OK)
        t->exits = answer->exits;
    vd_unref(arena);
    vd_latch_open(&t->answered);
}

static void tell(vd_worker *worker, int member, const Varden__V1__FinishRequest *request,
                 telling *t)
{
    t->callee =
        vd_transport_callee(worker->transport, &worker->config.cluster->members.items[member]);
    t->answered = VD_CLOSED_LATCH;
    vd_rope rope = {0};
    vd_rope_append_message(&rope, request);
    /* A server that is told of the last worker answers once it has told the others. */
    vd_call_options options = {vd_now() +
                               (request->is_relayed ? 1 : 2) * vd_worker_peer_span(worker)};
    if (vd_channel_start(t->callee.channel, FINISH_PATH, &rope, &options, told, t, NULL,
                         &t->status) != VD_OK)
        vd_latch_open(&t->answered);
}

static void count_task(Varden__V1__FinishResponse *outcome, const char *task, bool exits)
{
    if (exits)
        outcome->exiting++;
    else
        outcome->staying[outcome->n_staying++] = (char *)task;
}

static void tell_others(const vd_ending *ending, const Varden__V1__FinishRequest *request,
                        bool workers_too, vd_arena *arena, Varden__V1__FinishResponse *outcome)
{
    vd_worker *worker = ending->worker;
    size_t count = worker->config.cluster->members.count;
    telling *all = vd_arena_alloc(arena, count, sizeof *all);
    outcome->staying = vd_arena_alloc(arena, count, sizeof *outcome->staying);
    outcome->unreached = vd_arena_alloc(arena, count, sizeof *outcome->unreached);
    count_task(outcome, worker->self->text, worker->config.server.exits_when_done);
    for (int m = 0; m < (int)count; m++)
        if (m != worker->config.member && (workers_too || !is_worker(ending, m)))
            tell(worker, m, request, &all[m]);
    for (telling *t = all; t < all + count; t++) {
        if (!t->callee.channel)
            continue;
        vd_latch_wait(&t->answered, VD_NEVER);
        if (t->status.code == VD_OK || t->status.code == VD_UNIMPLEMENTED)
            count_task(outcome, t->callee.name, t->exits);
        else
            outcome->unreached[outcome->n_unreached++] = vd_arena_format(
                arena, "%s at %s: %s", t->callee.name, t->callee.address, t->status.message);
    }
}

void vd_ending_finish_work(vd_ending *ending)
{
    const vd_worker *worker = ending->worker;
    if (!is_worker(ending, worker->config.member))
        return;
    Varden__V1__FinishRequest request = VARDEN__V1__FINISH_REQUEST__INIT;
    request.task = worker->self->text;
    request.incarnation = worker->incarnation;
    Varden__V1__FinishResponse outcome = VARDEN__V1__FINISH_RESPONSE__INIT;
    vd_arena *arena = vd_arena_new();
    tell_others(ending, &request, false, arena, &outcome);
    for (size_t i = 0; i < outcome.n_unreached; i++)
        vd_log(worker->self->text, "has finished, but cannot tell %s", outcome.unreached[i]);
    vd_unref(arena);
}

/* Being told */

/* With the mutex held. A worker that has been restarted has to finish again. */
static bool has_finished(const vd_ending *ending, int index)
{
    uint64_t incarnation = ending->finished[index];
    return incarnation && !vd_worker_is_retired(ending->worker, incarnation);
}

static vd_code note_worker(vd_ending *ending, const Varden__V1__FinishRequest *request,
                           bool *was_last, vd_error *err)
{
    vd_worker *worker = ending->worker;
    int member = vd_cluster_find_text(worker->config.cluster, request->task);
    if (!is_worker(ending, member) || !request->incarnation ||
        vd_worker_is_retired(worker, request->incarnation))
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s knows no such worker as this %s",
                       worker->self->text, request->task);
    pthread_mutex_lock(&ending->mutex);
    ending->finished[member - ending->first_worker] = request->incarnation;
    ending->since = vd_now();
    ending->next_report = first_report;
    *was_last = true;
    for (int w = 0; w < ending->workers; w++)
        *was_last &= has_finished(ending, w);
    pthread_mutex_unlock(&ending->mutex);
    return VD_OK;
}

static vd_code serve_finish(vd_exchange *x)
{
    static const vd_error ended = {VD_CANCELLED, "The job has been ended"};
    vd_ending *ending = x->context;
    vd_worker *worker = ending->worker;
    const Varden__V1__FinishRequest *request = x->request;
    Varden__V1__FinishResponse *response = x->response;
    response->exits = worker->config.server.exits_when_done;
    bool is_over = true, is_ordered = !request->task[0];
    if (!is_ordered)
        VD_TRY(note_worker(ending, request, &is_over, x->err));
    if (!is_over)
        return VD_OK;
    if (!request->is_relayed) {
        Varden__V1__FinishRequest word = VARDEN__V1__FINISH_REQUEST__INIT;
        word.is_relayed = true;
        tell_others(ending, &word, is_ordered, x->arena, response);
    }
    pthread_mutex_lock(&ending->mutex);
    bool is_news = response->exits && !ending->over.is_open;
    if (is_news) {
        vd_log(worker->self->text, "the job is over");
        vd_latch_open(&ending->over);
    }
    pthread_mutex_unlock(&ending->mutex);
    if (is_news)
        vd_worker_refuse_steps(worker, &ended);
    return VD_OK;
}

void vd_add_ending_service(vd_services *services, vd_ending *ending)
{
    static const vd_service_row row = VD_SERVICE_ROW(FINISH_PATH, varden__v1__finish, serve_finish);
    vd_services_add(services, &row, 1, ending);
}

vd_code vd_ending_await(vd_ending *ending, vd_time deadline, vd_error *err)
{
    vd_patience patience = {.deadline = deadline, .closed = &ending->worker->refuses_steps};
    vd_code rc = vd_await(&ending->over, &patience, "the job to end", err);
    if (ending->over.is_open) {
        usleep((useconds_t)(farewell / VD_MICROSECOND));
        return VD_OK;
    }
    if (ending->worker->refuses_steps)
        return vd_fail(err, VD_FAILED_PRECONDITION, "%s", ending->worker->refusal.message);
    return rc;
}

/* Explaining */

/* While all workers are at work there is nothing to explain. With the mutex held. */
static bool explain(vd_ending *ending, vd_error *text)
{
    const vd_worker *worker = ending->worker;
    if (!worker->config.server.exits_when_done || is_worker(ending, worker->config.member) ||
        ending->over.is_open)
        return false;
    int busy = 0, named = 0;
    for (int w = 0; w < ending->workers; w++)
        busy += !has_finished(ending, w);
    for (int w = 0; w < ending->workers; w++) {
        bool seen = vd_roster_has_seen(ending->roster, ending->first_worker + w);
        if (has_finished(ending, w) || (seen && busy == ending->workers) ||
            named++ >= WORKERS_NAMED)
            continue;
        const vd_member *member = &worker->config.cluster->members.items[ending->first_worker + w];
        vd_error_append(text, "%s%s at %s to %s", named > 1 ? "; " : "", member->text,
                        member->address, seen ? "finish" : "start and finish");
    }
    if (named > WORKERS_NAMED)
        vd_error_append(text, "; and %d more", named - WORKERS_NAMED);
    return named > 0;
}

void vd_ending_tidy(vd_ending *ending, vd_time now)
{
    vd_error text = {VD_OK};
    pthread_mutex_lock(&ending->mutex);
    vd_time waited = now - ending->since;
    if (waited >= ending->next_report) {
        ending->next_report = 2 * waited;
        if (explain(ending, &text))
            vd_log(ending->worker->self->text, "after %lld s, the job's end is waiting for %s",
                   (long long)(waited / VD_SECOND), text.message);
    }
    pthread_mutex_unlock(&ending->mutex);
}

void vd_ending_list_waits(vd_ending *ending, vd_arena *arena, vd_wait_list *list)
{
    vd_error text = {VD_OK};
    pthread_mutex_lock(&ending->mutex);
    if (explain(ending, &text))
        VD_ARENA_PUSH(arena, list, (vd_wait){vd_arena_strdup(arena, text.message), ending->since});
    pthread_mutex_unlock(&ending->mutex);
}

vd_code vd_end_job(const char *target, const char *tls, vd_arena *arena,
                   Varden__V1__FinishResponse **answer, vd_error *err)
{
    const char *address;
    vd_rpc *rpc;
    VD_TRY(vd_target_address(target, &address, err));
    VD_TRY(vd_rpc_open(tls, &rpc, err));
    vd_callee callee = {vd_channel_new(rpc, address), "the target", address};
    vd_code rc =
        vd_ask(&callee, FINISH_PATH, &(Varden__V1__FinishRequest)VARDEN__V1__FINISH_REQUEST__INIT,
               &(vd_patience){"client", VD_NEVER}, arena, &varden__v1__finish_response__descriptor,
               answer, err);
    vd_unref(callee.channel);
    vd_rpc_free(rpc);
    if (rc == VD_UNIMPLEMENTED)
        return vd_fail(err, rc, "The server at %s is not a varden task that can be stopped",
                       address);
    return rc;
}
