/* One worker's part in training: which batch is next, running it, and finding the cluster again
 * after a failure. */
#include "api/trainer.h"

#include <time.h>

#include "api/session_backend.h"
#include "common/log.h"
#include "ps/turn.h"

enum { OWN_FEEDS = 4 };

typedef struct {
    size_t feed_count;
    varden_output *const *feeds;
    varden_tensor *const *values;
    size_t fetch_count;
    varden_output *const *fetches;
    varden_tensor **results;
} request;

/* Runs a caller's request with the trainer's feeds added, and `target` unless that is NULL. If
 * `own` is not NULL, its int64s are fetched into `numbers`, which has room for `count`. */
static vd_code run(const varden_trainer *t, const request *r, varden_op *target, varden_output *own,
                   void *numbers, int64_t count, varden_status *status)
{
    varden_output *const own_feeds[OWN_FEEDS] = {t->step, t->replica, t->turn, t->worker};
    varden_tensor *const own_values[OWN_FEEDS] = {
        vd_public_tensor(vd_tensor_scalar(VD_I64, &t->next.step)),
        vd_public_tensor(vd_tensor_scalar(VD_I64, &t->next.replica)),
        varden_tensor_new(VARDEN_INT64, VARDEN_INTS(4), &t->next, NULL),
        varden_tensor_new(VARDEN_INT64, VARDEN_INTS(2), t->share, NULL)};
    size_t feed_count = OWN_FEEDS + r->feed_count;
    varden_output **feeds = vd_alloc(feed_count + r->fetch_count + 1, sizeof *feeds);
    varden_tensor **values = vd_alloc(feed_count + r->fetch_count + 1, sizeof *values);
    varden_output **fetches = feeds + feed_count;
    varden_tensor **results = values + feed_count;
    for (size_t i = 0; i < feed_count; i++) {
        feeds[i] = i < OWN_FEEDS ? own_feeds[i] : r->feeds[i - OWN_FEEDS];
        values[i] = i < OWN_FEEDS ? own_values[i] : r->values[i - OWN_FEEDS];
    }
    for (size_t i = 0; i < r->fetch_count; i++)
        fetches[i] = r->fetches[i];
    fetches[r->fetch_count] = own;

    vd_code rc = (vd_code)varden_session_run(t->session, feed_count, feeds, values,
                                             r->fetch_count + (own != NULL), fetches, results,
                                             target != NULL, &target, status);
    for (size_t i = 0; i < r->fetch_count; i++)
        r->results[i] = results[i];
    const vd_tensor *fetched = vd_api_tensor(results[r->fetch_count]);
    if (fetched && fetched->dtype == VD_I64 && fetched->count == count)
        memcpy(numbers, fetched->data, vd_tensor_bytes(fetched));
    varden_tensor_free(results[r->fetch_count]);
    for (size_t i = 0; i < OWN_FEEDS; i++)
        varden_tensor_free(own_values[i]);
    free(feeds);
    free(values);
    return rc;
}

static vd_code take_turn(varden_trainer *t, const request *r, const struct vd_turn_source *source,
                         varden_status *status)
{
    return run(t, r, source->reached, source->turn, &t->next, 4, status);
}

static bool is_enlisted(const varden_trainer *t)
{
    return !t->share[1];
}

static bool counts_for_itself(const varden_trainer *t)
{
    return t->mode == VARDEN_ASYNC && !is_enlisted(t);
}

static bool is_out_of_patience(const varden_trainer *t)
{
    return t->failing_since && t->patience_ms &&
           (vd_now() - t->failing_since) / VD_MILLISECOND >= t->patience_ms;
}

/* For one attempt to recover, or 0 for no limit. Even the last gets long enough to learn a cause.
 */
static int64_t milliseconds_left(const varden_trainer *t)
{
    if (!t->failing_since || !t->patience_ms)
        return 0;
    return VD_MAX(t->patience_ms - (vd_now() - t->failing_since) / VD_MILLISECOND, 1000);
}

static vd_code give_up(const varden_trainer *t, vd_error *err)
{
    err->code = VD_UNAVAILABLE;
    vd_error_wrap(err, err->code, "the cluster has not recovered in %g seconds",
                  (double)t->patience_ms / 1e3);
    vd_error_append(err, ". It began with: %s", t->first_failure.message);
    return err->code;
}

static vd_code enter(varden_trainer *t, varden_status *status)
{
    vd_initialization found = {(uint64_t)t->next.epoch, t->next.step, milliseconds_left(t)};
    VD_TRY(vd_api_initialize(t->session, &found, &status->error));
    if ((int64_t)found.epoch != t->next.epoch && t->mode != VARDEN_SYNC)
        t->lost += found.lost;
    t->next = (vd_packed_turn){(int64_t)found.epoch, 0, 0, -1};
    VD_TRY(counts_for_itself(t)
               ? run(t, &(request){0}, NULL, t->global_step, &t->next.step, 1, status)
               : take_turn(t, &(request){0}, &t->joined, status));
    /* It may have done this turn in an earlier life, which only makes it a repeat. */
    if (!is_enlisted(t))
        t->next.replica = t->share[0];
    return VD_OK;
}

static bool is_passing(vd_code rc)
{
    return rc == VD_UNAVAILABLE || rc == VD_ABORTED;
}

static void note_failure(varden_trainer *t, const vd_error *why)
{
    if (!t->failing_since) {
        t->failing_since = vd_now();
        t->first_failure = *why;
        vd_log("trainer", "will join the cluster again after: %s", why->message);
    }
    t->must_recover = true;
}

/* A worker that the others do not need runs no batch to show that the cluster has recovered. That
 * it was kept waiting shows it instead. */
static vd_code await_turn(varden_trainer *t, varden_status *status)
{
    vd_time asked = vd_now();
    vd_code rc = take_turn(t, &(request){0}, &t->first, status);
    if (vd_now() - asked >= VD_SECOND)
        t->failing_since = 0;
    return rc;
}

/* Until the worker has a turn, or training is over. */
static vd_code recover(varden_trainer *t, varden_status *status)
{
    for (int attempt = 0;; attempt++) {
        vd_code rc = VD_OK;
        if (t->must_recover)
            rc = vd_api_renew(t->session, milliseconds_left(t), &status->error);
        if (rc == VD_OK && (t->must_recover || !t->next.run))
            rc = enter(t, status);
        t->must_recover = false;
        if (rc == VD_OK && t->next.replica < 0 && t->next.step < t->steps)
            rc = await_turn(t, status);
        if (rc == VD_OK && t->next.replica < 0) /* Training is over, so no batch will say so. */
            t->failing_since = 0;
        if (!is_passing(rc) && !(rc == VD_DEADLINE_EXCEEDED && t->failing_since))
            return rc;
        if (is_out_of_patience(t))
            return give_up(t, &status->error);
        note_failure(t, &status->error);
        nanosleep(&(struct timespec){0, VD_MIN(attempt, 10) * 20 * VD_MILLISECOND}, NULL);
    }
}

static vd_code check_join(const varden_trainer *t, const varden_session *session, vd_error *err)
{
    VD_TRY(vd_api_graph_error(vd_session_graph(session), err));
    if (!t || t->graph != vd_session_graph(session))
        return vd_fail(err, VD_INVALID_ARGUMENT, "The trainer is not of the session's graph");
    if (!t->joined.turn)
        return vd_fail(err, VD_FAILED_PRECONDITION, "varden_trainer_minimize has not been called");
    return VD_OK;
}

static void begin(varden_trainer *t, varden_session *session, int64_t worker, int64_t workers)
{
    t->session = session;
    t->share[0] = worker;
    t->share[1] = workers;
    t->next = (vd_packed_turn){.replica = -1};
    t->failing_since = 0;
    t->must_recover = false;
}

static varden_code report(varden_trainer *t, varden_status *status, vd_code rc, const vd_error *err)
{
    if (rc != VD_OK)
        t->session = NULL;
    return vd_api_report(status, rc, err);
}

varden_code varden_trainer_join(varden_trainer *trainer, varden_session *session, int worker,
                                int workers, varden_status *status)
{
    varden_status own;
    vd_code rc = check_join(trainer, session, &own.error);
    if (rc == VD_OK && (worker < 0 || worker >= workers || workers > trainer->replicas))
        rc = vd_fail(&own.error, VD_INVALID_ARGUMENT,
                     "Cannot be worker %d of %d: workers count from 0, and each needs one of "
                     "the %d replicas",
                     worker, workers, trainer->replicas);
    if (rc != VD_OK)
        return vd_api_report(status, rc, &own.error);
    begin(trainer, session, worker, workers);
    return report(trainer, status, enter(trainer, &own), &own.error);
}

varden_code varden_trainer_enlist(varden_trainer *trainer, varden_session *session,
                                  varden_status *status)
{
    varden_status own;
    vd_code rc = check_join(trainer, session, &own.error);
    if (rc != VD_OK)
        return vd_api_report(status, rc, &own.error);
    begin(trainer, session, vd_pace_new_worker(vd_session_backend(session)->task), 0);
    rc = enter(trainer, &own);
    if (is_passing(rc)) {
        note_failure(trainer, &own.error);
        rc = recover(trainer, &own);
    }
    return report(trainer, status, rc, &own.error);
}

void varden_trainer_set_patience(varden_trainer *trainer, int64_t milliseconds)
{
    if (trainer)
        trainer->patience_ms = VD_MAX(milliseconds, 0);
}

int64_t varden_trainer_lost_updates(const varden_trainer *trainer)
{
    return trainer ? trainer->lost : 0;
}

static vd_code check_joined(const varden_trainer *t, vd_error *err)
{
    if (t && t->session)
        return VD_OK;
    return vd_fail(err, VD_FAILED_PRECONDITION,
                   "The trainer has not joined the cluster, or has failed since: call "
                   "varden_trainer_join");
}

bool varden_trainer_next(varden_trainer *trainer, int64_t *step, int *replica,
                         varden_status *status)
{
    varden_status own;
    if (vd_api_report(status, check_joined(trainer, &own.error), &own.error) != VARDEN_OK ||
        (is_enlisted(trainer) &&
         report(trainer, status, recover(trainer, &own), &own.error) != VARDEN_OK) ||
        trainer->next.step >= trainer->steps)
        return false;
    *step = trainer->next.step;
    *replica = (int)trainer->next.replica;
    return true;
}

/* A step that meets a recovery half way can fail in any manner, so the ps tasks are asked whether
 * the run is still the same. */
varden_code vd_trainer_confirm(varden_trainer *trainer, varden_status *status)
{
    if (!is_passing(status->error.code)) {
        varden_status check;
        vd_packed_turn now = {0};
        vd_code rc = run(trainer, &(request){0}, trainer->joined.reached, trainer->joined.turn,
                         &now, 4, &check);
        if (rc == VD_OK && now.run != trainer->next.run)
            rc = vd_run_ended(&check.error);
        if (is_passing(rc) || (rc != VD_OK && status->error.code == VD_OK))
            status->error = check.error;
        if (!is_passing(rc))
            return (varden_code)status->error.code;
    }
    note_failure(trainer, &status->error);
    if (is_out_of_patience(trainer))
        return (varden_code)give_up(trainer, &status->error);
    status->error.code = VD_ABORTED;
    return VARDEN_ABORTED;
}

/* If other workers have reached the total meanwhile, the batch still gets its fetches. */
static vd_code run_counting(varden_trainer *t, const request *r, varden_status *status)
{
    int64_t count = 0;
    varden_status look;
    vd_code rc = run(t, r, t->counted_update, t->counted, &count, 1, status);
    if (rc == VD_OK) {
        t->next.step = count + 1;
    } else if (rc == VD_OUT_OF_RANGE &&
               run(t, &(request){0}, NULL, t->global_step, &count, 1, &look) == VD_OK &&
               count >= t->steps) {
        rc = run(t, r, NULL, t->global_step, &t->next.step, 1, status);
    }
    t->next.replica += t->share[1];
    if (t->next.replica >= t->replicas)
        t->next.replica = t->share[0];
    return rc;
}

static vd_code check_turn(const varden_trainer *t, vd_error *err)
{
    VD_TRY(check_joined(t, err));
    if (t->next.step >= t->steps)
        return vd_fail(err, VD_OUT_OF_RANGE, "Training is over");
    if (t->must_recover || t->next.replica < 0)
        return vd_fail(err, VD_FAILED_PRECONDITION, "varden_trainer_next has not given a batch");
    return VD_OK;
}

varden_code varden_trainer_run(varden_trainer *trainer, size_t feed_count,
                               varden_output *const *feeds, varden_tensor *const *values,
                               size_t fetch_count, varden_output *const *fetches,
                               varden_tensor **results, varden_status *status)
{
    varden_status own;
    vd_code rc = check_turn(trainer, &own.error);
    if (rc != VD_OK) {
        for (size_t i = 0; i < fetch_count; i++)
            results[i] = NULL;
        return vd_api_report(status, rc, &own.error);
    }
    const request r = {feed_count, feeds, values, fetch_count, fetches, results};
    rc = counts_for_itself(trainer) ? run_counting(trainer, &r, &own)
                                    : take_turn(trainer, &r, &trainer->after_batch, &own);
    if (rc == VD_OK)
        trainer->failing_since = 0;
    else if (is_enlisted(trainer) &&
             (rc = (vd_code)vd_trainer_confirm(trainer, &own)) == VD_ABORTED)
        return vd_api_report(status, rc, &own.error);
    return report(trainer, status, rc, &own.error);
}
