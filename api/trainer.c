/* One worker's part in training: which batch is next, and running it. A worker has the replicas
 * whose number, modulo the number of workers, is its own. */
#include "api/trainer.h"

enum { OWN_FEEDS = 3 };

typedef struct {
    size_t feed_count;
    varden_output *const *feeds;
    varden_tensor *const *values;
    size_t fetch_count;
    varden_output *const *fetches;
    varden_tensor **results;
} request;

/* Runs a caller's request with the trainer's feeds and targets added. If `counter` is not NULL, it
 * is fetched into *count. */
static vd_code run(const varden_trainer *t, const request *r, varden_output *counter,
                   int64_t *count, size_t target_count, varden_op *const *targets,
                   varden_status *status)
{
    varden_output *const own_feeds[OWN_FEEDS] = {t->step, t->replica, t->epoch};
    const int64_t own_values[OWN_FEEDS] = {t->next_step, t->next_replica,
                                           (int64_t)vd_session_epoch(t->session)};
    size_t feed_count = OWN_FEEDS + r->feed_count;
    varden_output **feeds = vd_alloc(feed_count + r->fetch_count + 1, sizeof *feeds);
    varden_tensor **values = vd_alloc(feed_count + r->fetch_count + 1, sizeof *values);
    varden_output **fetches = feeds + feed_count;
    varden_tensor **results = values + feed_count;
    for (size_t i = 0; i < OWN_FEEDS; i++) {
        feeds[i] = own_feeds[i];
        values[i] = vd_public_tensor(vd_tensor_scalar(VD_I64, &own_values[i]));
    }
    for (size_t i = 0; i < r->feed_count; i++) {
        feeds[OWN_FEEDS + i] = r->feeds[i];
        values[OWN_FEEDS + i] = r->values[i];
    }
    for (size_t i = 0; i < r->fetch_count; i++)
        fetches[i] = r->fetches[i];
    fetches[r->fetch_count] = counter;

    varden_code code = varden_session_run(t->session, feed_count, feeds, values,
                                          r->fetch_count + (counter != NULL), fetches, results,
                                          target_count, targets, status);
    for (size_t i = 0; i < r->fetch_count; i++)
        r->results[i] = results[i];
    if (counter && code == VARDEN_OK)
        *count = vd_tensor_index(vd_api_tensor(results[r->fetch_count]), 0);
    varden_tensor_free(results[r->fetch_count]);
    for (size_t i = 0; i < OWN_FEEDS; i++)
        varden_tensor_free(values[i]);
    free(feeds);
    free(values);
    return (vd_code)code;
}

static vd_code check_join(const varden_trainer *t, const varden_session *session, int worker,
                          int workers, vd_error *err)
{
    VD_TRY(vd_api_graph_error(vd_session_graph(session), err));
    if (!t || t->graph != vd_session_graph(session))
        return vd_fail(err, VD_INVALID_ARGUMENT, "The trainer is not of the session's graph");
    if (!t->cluster_step)
        return vd_fail(err, VD_FAILED_PRECONDITION, "varden_trainer_minimize has not been called");
    if (worker < 0 || worker >= workers || workers > t->replicas)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "Cannot be worker %d of %d: workers count from 0, and each needs one of "
                       "the %d replicas",
                       worker, workers, t->replicas);
    return VD_OK;
}

varden_code varden_trainer_join(varden_trainer *trainer, varden_session *session, int worker,
                                int workers, varden_status *status)
{
    varden_status own;
    vd_code rc = check_join(trainer, session, worker, workers, &own.error);
    if (rc != VD_OK)
        return vd_api_report(status, rc, &own.error);
    trainer->session = session;
    trainer->worker = trainer->next_replica = worker;
    trainer->workers = workers;
    rc = (vd_code)varden_session_initialize(session, NULL, &own);
    /* Worker 0 may have died between a step and its record. */
    bool records = trainer->mode == VARDEN_SYNC && worker == 0;
    if (rc == VD_OK)
        rc = run(trainer, &(request){0}, trainer->cluster_step, &trainer->next_step, records,
                 &trainer->catch_up, &own);
    if (rc != VD_OK)
        trainer->session = NULL;
    return vd_api_report(status, rc, &own.error);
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
    vd_error err;
    if (vd_api_report(status, check_joined(trainer, &err), &err) != VARDEN_OK ||
        trainer->next_step >= trainer->steps)
        return false;
    *step = trainer->next_step;
    *replica = trainer->next_replica;
    return true;
}

static bool is_last_own_replica(const varden_trainer *t)
{
    return t->next_replica >= t->replicas - t->workers;
}

/* Only the last replica waits, or the worker would wait for itself. */
static vd_code run_sync(varden_trainer *t, const request *r, varden_status *status)
{
    if (!is_last_own_replica(t))
        return run(t, r, NULL, NULL, 1, &t->update, status);
    /* Whoever finds training over must also find the last step counted. */
    bool records = t->worker == 0 || t->next_step + 1 == t->steps;
    VD_TRY(run(t, r, NULL, NULL, records ? 2 : 1, (varden_op *[]){t->update_and_wait, t->record},
               status));
    t->next_step++;
    return VD_OK;
}

/* If other workers have reached the total meanwhile, the batch still gets its fetches. */
static vd_code run_async(varden_trainer *t, const request *r, varden_status *status)
{
    int64_t count = 0;
    vd_code rc = run(t, r, t->counted, &count, 1, &t->update, status);
    if (rc == VD_OK) {
        t->next_step = count + 1;
    } else if (rc == VD_OUT_OF_RANGE &&
               run(t, &(request){0}, t->global_step, &count, VARDEN_NONE, NULL) == VD_OK &&
               count >= t->steps) {
        rc = run(t, r, t->global_step, &count, VARDEN_NONE, status);
        t->next_step = count;
    }
    return rc;
}

varden_code varden_trainer_run(varden_trainer *trainer, size_t feed_count,
                               varden_output *const *feeds, varden_tensor *const *values,
                               size_t fetch_count, varden_output *const *fetches,
                               varden_tensor **results, varden_status *status)
{
    vd_error err;
    vd_code rc = check_joined(trainer, &err);
    if (rc == VD_OK && trainer->next_step >= trainer->steps)
        rc = vd_fail(&err, VD_OUT_OF_RANGE, "Training is over");
    if (rc != VD_OK) {
        for (size_t i = 0; i < fetch_count; i++)
            results[i] = NULL;
        return vd_api_report(status, rc, &err);
    }
    const request r = {feed_count, feeds, values, fetch_count, fetches, results};
    rc = (trainer->mode == VARDEN_SYNC ? run_sync : run_async)(trainer, &r, status);
    if (rc != VD_OK)
        trainer->session = NULL;
    else if (is_last_own_replica(trainer))
        trainer->next_replica = trainer->worker;
    else
        trainer->next_replica += trainer->workers;
    return (varden_code)rc;
}
