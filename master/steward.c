#include "master/steward.h"

#include "common/log.h"
#include "master/snapshot.h"

#define LOOK_PERIOD VD_SECOND
#define STEP_LOOK_PERIOD (20 * VD_MILLISECOND)

/* A capture fails now and then in the ordinary way, as when training starts at that moment. */
enum { QUIET_FAILURES = 4 };

struct vd_steward {
    vd_keeper *local;
    vd_turnstile *snapshotting;
    vd_pool *thread;
    vd_job job;
    atomic_bool stopping;

    pthread_mutex_t mutex; /* Guards the next five. */
    pthread_cond_t changed;
    bool is_woken, is_due;
    uint64_t epoch;
    int64_t furthest;

    /* The thread's own, as of the latest attempt or the start of the epoch. */
    vd_time taken;
    int64_t step;
    uint64_t activity;
    int failures; /* Of captures, in a row. */
};

/* Notes what the holders say, and returns whether a snapshot has been asked for. */
static bool observe(vd_steward *s, const vd_holders *holders, int64_t *step, uint64_t *activity)
{
    const vd_holder *pacer = vd_holders_pacer(holders);
    *step = 0;
    *activity = 0;
    VD_EACH_HOLDER (h, holders) {
        *step = pacer ? pacer->state->pace->step : VD_MAX(*step, h->state->progress);
        *activity += h->state->activity;
    }
    pthread_mutex_lock(&s->mutex);
    if (s->epoch != vd_holders_epoch(holders)) {
        const Varden__V1__SnapshotPart *newest = vd_holders_newest_whole(holders, UINT64_MAX);
        s->epoch = vd_holders_epoch(holders);
        s->taken = vd_now();
        s->step = newest ? newest->step : 0;
        s->activity = 0;
    }
    s->furthest = *step;
    bool is_due = s->is_due;
    pthread_mutex_unlock(&s->mutex);
    s->step = VD_MIN(s->step, *step); /* An older checkpoint may have been restored. */
    return is_due;
}

/* Takes a snapshot if one is due, and returns when to look again. */
static vd_time attend(vd_steward *s, vd_holders *holders)
{
    vd_error err;
    vd_code rc = vd_holders_inspect(holders, &err);
    if (rc == VD_UNIMPLEMENTED || (rc == VD_OK && !vd_holders_keep_snapshots(holders)))
        return VD_NEVER;
    if (rc != VD_OK || !vd_holders_epoch(holders))
        return vd_now() + LOOK_PERIOD;

    const Varden__V1__InspectResponse *wishes = holders->all.items->state;
    int64_t step, every = wishes->snapshot_steps;
    uint64_t activity;
    bool is_asked = observe(s, holders, &step, &activity);
    vd_time due = wishes->snapshot_ms > 0 && activity != s->activity
                      ? s->taken + wishes->snapshot_ms * VD_MILLISECOND
                      : VD_NEVER;
    bool is_paced = vd_holders_pacer(holders) != NULL;
    bool is_due =
        is_asked || vd_now() >= due || (every > 0 && !is_paced && step / every > s->step / every);
    if (!is_due && !(every > 0 && is_paced))
        return VD_MIN(due, vd_now() + (every > 0 ? STEP_LOOK_PERIOD : LOOK_PERIOD));

    vd_capture capture;
    if (vd_capture_cluster(holders, is_due ? 0 : s->step + 1, is_due ? 1 : every, &capture, &err) !=
        VD_OK) {
        if (++s->failures == QUIET_FAILURES)
            vd_log(holders->patience.who, "cannot begin a snapshot, and keeps trying: %s",
                   err.message);
        return vd_now() + (s->failures < QUIET_FAILURES ? STEP_LOOK_PERIOD : LOOK_PERIOD);
    }
    s->failures = 0;
    if (capture.image) {
        uint64_t id;
        pthread_mutex_lock(&s->mutex);
        s->is_due = s->is_due && !is_asked;
        pthread_mutex_unlock(&s->mutex);
        rc = vd_persist_cluster(holders, &capture, &id, &err);
        s->taken = vd_now();
        s->step = capture.step >= 0 ? capture.step : step;
        s->activity = rc == VD_OK ? activity : 0;
    }
    /* Not at once, so that a request that waits at the turnstile gets through. */
    return vd_now() + VD_MILLISECOND;
}

static bool sleep_until(vd_steward *s, vd_time moment)
{
    pthread_mutex_lock(&s->mutex);
    while (!s->is_woken && !s->stopping && vd_wait_until(&s->changed, &s->mutex, moment))
        continue;
    s->is_woken = false;
    pthread_mutex_unlock(&s->mutex);
    return !s->stopping;
}

static void serve(vd_job *job)
{
    vd_steward *s = VD_CONTAINER(job, vd_steward, job);
    for (vd_time next = vd_now() + LOOK_PERIOD; sleep_until(s, next);) {
        vd_holders holders = {s->local,
                              {s->local->worker->self->text, VD_NEVER, &s->stopping},
                              .arena = vd_arena_new()};
        vd_error err;
        vd_holders_add_all(&holders);
        if (vd_turnstile_enter(s->snapshotting, &holders.patience, "a snapshot", &err) == VD_OK) {
            next = attend(s, &holders);
            vd_turnstile_leave(s->snapshotting);
        }
        vd_unref(holders.arena);
    }
}

vd_steward *vd_steward_start(vd_keeper *local, vd_turnstile *snapshotting)
{
    vd_steward *s = VD_NEW(vd_steward);
    s->local = local;
    s->snapshotting = snapshotting;
    pthread_mutex_init(&s->mutex, NULL);
    pthread_cond_init(&s->changed, NULL);
    s->thread = vd_pool_new(1);
    s->job.run = serve;
    vd_pool_submit(s->thread, &s->job);
    return s;
}

void vd_steward_stop(vd_steward *steward)
{
    steward->stopping = true;
    vd_steward_wake(steward, false);
    vd_pool_free(steward->thread);
}

void vd_steward_free(vd_steward *steward)
{
    pthread_cond_destroy(&steward->changed);
    pthread_mutex_destroy(&steward->mutex);
    free(steward);
}

void vd_steward_wake(vd_steward *steward, bool is_due)
{
    pthread_mutex_lock(&steward->mutex);
    steward->is_woken = true;
    steward->is_due = steward->is_due || is_due;
    pthread_cond_signal(&steward->changed);
    pthread_mutex_unlock(&steward->mutex);
}

int64_t vd_steward_furthest(vd_steward *steward, uint64_t epoch)
{
    pthread_mutex_lock(&steward->mutex);
    int64_t furthest = !epoch || steward->epoch == epoch ? steward->furthest : 0;
    pthread_mutex_unlock(&steward->mutex);
    return furthest;
}
