#include "ps/pace.h"

#include <inttypes.h>

#include "common/date.h"
#include "common/hash.h"
#include "common/memory.h"

/* A turn is overdue after this many times the recent longest, and never sooner than the span. */
enum { OVERDUE_FACTOR = 4 };
#define LEAST_PATIENCE VD_SECOND
#define LONGEST_HOLD (3 * VD_SECOND)
/* After this long without a commit, a run with nobody waiting counts as abandoned. */
#define ABANDONED (5 * VD_SECOND)

typedef struct {
    int64_t step;   /* Its next. In async mode, the one that it has been given, or -1. */
    int64_t worker; /* Who had it last, and gets it again if it can. */
    vd_time given;  /* 0 unless somebody is working on it. */
    vd_time usual;  /* Of that worker's recent turns with it. */
} replica;

struct vd_pace {
    vd_monitor monitor;
    pthread_cond_t moved;
    vd_var *counter;
    vd_tensor *count; /* The counter's value, unless somebody else has assigned it. */
    vd_turn run;      /* Its step is the counter's. */
    int64_t staleness;
    replica *replicas;
    int64_t behind; /* How many replicas have yet to commit that step. */
    int64_t issued; /* In async mode, the next step to give out. */
    vd_time longest, last_commit;
    int64_t held_at; /* -1 for none. */
    vd_time held_until;
    vd_line waiting;
};

static void end_run(vd_pace *pace)
{
    vd_error ended;
    (void)vd_run_ended(&ended);
    vd_line_wake_all(&pace->waiting, &ended);
    vd_unref(pace->counter);
    vd_unref(pace->count);
    free(pace->replicas);
    pace->counter = NULL;
    pace->count = NULL;
    pace->replicas = NULL;
    pace->held_at = -1;
}

static void destroy(vd_object *object)
{
    vd_pace *pace = (vd_pace *)object;
    end_run(pace);
    pthread_cond_destroy(&pace->moved);
    vd_monitor_finish(&pace->monitor);
    free(pace);
}

static bool is_behind(const vd_pace *pace, const replica *r)
{
    return pace->run.mode == VD_MODE_ASYNC ? r->step >= 0 : r->step == pace->run.step;
}

static void explain(const vd_monitor *monitor, const vd_waiter *waiter, vd_error *text)
{
    enum { MOST_LISTED = 16 };
    (void)waiter;
    const vd_pace *pace = (const vd_pace *)monitor;
    int64_t missing = 0;
    for (int64_t r = 0; r < pace->run.replicas; r++)
        missing += is_behind(pace, &pace->replicas[r]);
    if (!missing) {
        vd_error_append(text, "the snapshot of step %" PRId64 " to begin", pace->run.step);
        return;
    }
    vd_error_append(text, "replica%s", missing > 1 ? "s" : "");
    for (int64_t r = 0, listed = 0; r < pace->run.replicas && listed < MOST_LISTED; r++)
        if (is_behind(pace, &pace->replicas[r]))
            vd_error_append(text, "%s %" PRId64, listed++ ? "," : "", r);
    if (missing > MOST_LISTED)
        vd_error_append(text, " and %" PRId64 " more", missing - MOST_LISTED);
    vd_error_append(text, " to commit step %" PRId64, pace->run.step);
}

/* Moves the counter to `step`. Ends the run instead, if the counter is no longer its own. */
static bool count_to(vd_pace *pace, int64_t step)
{
    vd_var *counter = pace->counter;
    if (!counter)
        return false;
    pthread_mutex_lock(&counter->mutex);
    bool is_own = counter->value == pace->count && !counter->resource.removed;
    if (is_own && step != pace->run.step) {
        vd_unref(counter->value);
        vd_unref(pace->count);
        pace->count = vd_tensor_scalar(VD_I64, &step);
        counter->value = vd_ref(pace->count);
        pace->run.step = step;
        pthread_cond_broadcast(&pace->moved);
    }
    pthread_mutex_unlock(&counter->mutex);
    if (!is_own)
        end_run(pace);
    return is_own;
}

static bool is_running(vd_pace *pace)
{
    return count_to(pace, pace->run.step);
}

static void advance(vd_pace *pace, vd_time now)
{
    if (pace->held_at >= 0 && now >= pace->held_until)
        pace->held_at = -1;
    while (pace->counter && pace->run.mode != VD_MODE_ASYNC && !pace->behind &&
           !(pace->run.mode == VD_MODE_SYNC && pace->held_at == pace->run.step) &&
           count_to(pace, pace->run.step + 1))
        for (int64_t r = 0; r < pace->run.replicas; r++)
            pace->behind += is_behind(pace, &pace->replicas[r]);
}

static vd_time patience_of(const vd_pace *pace)
{
    return VD_MAX(LEAST_PATIENCE, OVERDUE_FACTOR * pace->longest);
}

/* The step that the replica could be given now, or -1. */
static int64_t open_step(const vd_pace *pace, const replica *r, const vd_pace_request *request,
                         vd_time now)
{
    if (!request->workers && r->given && r->worker != request->worker &&
        now - r->given < patience_of(pace))
        return -1;
    if (pace->run.mode == VD_MODE_ASYNC)
        return r->step >= 0 ? r->step : pace->issued < request->limit ? pace->issued : -1;
    return r->step < request->limit && r->step - pace->run.step <= pace->staleness ? r->step : -1;
}

/* The earliest open turn, and among equals the worker's own. */
static bool give_turn(vd_pace *pace, vd_pace_request *request, bool takes_others, vd_time now)
{
    replica *best = NULL;
    int64_t least = INT64_MAX;
    for (int64_t i = request->workers ? request->worker : 0; i < pace->run.replicas;
         i += VD_MAX(request->workers, 1)) {
        replica *r = &pace->replicas[i];
        bool is_own = request->workers || r->worker == request->worker;
        int64_t step = is_own || takes_others ? open_step(pace, r, request, now) : -1;
        if (step >= 0 && (!best || step < least ||
                          (step == least && is_own && best->worker != request->worker))) {
            best = r;
            least = step;
        }
    }
    if (!best)
        return false;
    pace->issued += best->step < 0;
    *best =
        (replica){least, request->worker, now, best->worker == request->worker ? best->usual : 0};
    request->turn.step = least;
    request->turn.replica = best - pace->replicas;
    return true;
}

/* Workers first get the replicas that they had, whose data they have at hand. */
static void serve(vd_monitor *monitor)
{
    vd_pace *pace = (vd_pace *)monitor;
    if (!pace->counter)
        return;
    vd_time now = vd_now();
    advance(pace, now);
    for (int pass = pace->waiting.first == pace->waiting.last; pass < 2; pass++) {
        for (vd_waiter *next, *waiter = pace->waiting.first; waiter; waiter = next) {
            next = waiter->next;
            vd_pace_request *request = (vd_pace_request *)waiter;
            bool is_over = pace->run.step >= request->limit;
            if (is_over) {
                request->turn.step = pace->run.step;
                request->turn.replica = -1;
            }
            if (is_over || give_turn(pace, request, pass, now))
                vd_waiter_wake(waiter, VD_OK);
        }
    }
}

static const vd_class pace_class = {"Pace", destroy};
static const vd_monitor_hooks hooks = {serve, explain};

vd_pace *vd_pace_of(vd_store *store)
{
    vd_pace *pace = vd_store_find(store, VD_OWN_CONTAINER, pace_class.name, "");
    if (pace)
        return pace;
    pace = VD_NEW(vd_pace);
    vd_monitor_init(&pace->monitor, &pace_class, &hooks, VD_OWN_CONTAINER, "");
    pthread_cond_init(&pace->moved, NULL);
    pace->held_at = -1;
    return vd_store_intern(store, pace);
}

static vd_code begin_run(vd_pace *pace, vd_var *counter, int64_t staleness, const vd_turn *turn,
                         vd_error *err)
{
    vd_tensor *count = vd_var_snapshot(counter);
    if (!count || count->dtype != VD_I64 || count->shape.rank || vd_tensor_index(count, 0) < 0 ||
        vd_tensor_index(count, 0) > INT64_MAX / 2) {
        vd_unref(count);
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "Steps are counted in '%s', which must hold an int64 scalar from 0 to 2^62",
                       counter->resource.name);
    }
    end_run(pace);
    /* Another task may keep the pace of the next run. */
    int64_t number = VD_MAX(pace->run.run + 1, vd_date());
    pace->counter = vd_ref(counter);
    pace->count = count;
    pace->run =
        (vd_turn){turn->mode, turn->epoch, number, vd_tensor_index(count, 0), -1, turn->replicas};
    pace->staleness = staleness;
    pace->behind = turn->replicas;
    pace->issued = pace->run.step;
    pace->longest = 0;
    pace->replicas = vd_alloc(turn->replicas, sizeof *pace->replicas);
    for (int64_t r = 0; r < turn->replicas; r++)
        pace->replicas[r].step = turn->mode == VD_MODE_ASYNC ? -1 : pace->run.step;
    return VD_OK;
}

static bool is_in_use(const vd_pace *pace)
{
    bool is_mid_step = pace->run.mode == VD_MODE_ASYNC ? pace->issued > pace->run.step
                                                       : pace->behind < pace->run.replicas;
    return pace->waiting.first || (is_mid_step && vd_now() - pace->last_commit < ABANDONED);
}

static void append_settings(vd_error *text, const vd_turn *run, int64_t staleness)
{
    vd_error_append(text, "%" PRId64 " replicas in mode %s", run->replicas,
                    run->mode == VD_MODE_SYNC    ? "sync"
                    : run->mode == VD_MODE_ASYNC ? "async"
                                                 : "stale=");
    if (run->mode == VD_MODE_STALE)
        vd_error_append(text, "%" PRId64, staleness);
}

static vd_code join(vd_pace *pace, vd_var *counter, int64_t staleness, const vd_turn *turn,
                    vd_error *err)
{
    if (!is_running(pace) || pace->run.epoch != turn->epoch)
        return begin_run(pace, counter, staleness, turn, err);
    if (pace->counter == counter && pace->run.mode == turn->mode &&
        pace->run.replicas == turn->replicas && pace->staleness == staleness)
        return VD_OK;
    if (!is_in_use(pace))
        return begin_run(pace, counter, staleness, turn, err);
    vd_error_set(err, VD_INVALID_ARGUMENT, "Step %" PRId64 " of '%s' has ", pace->run.step,
                 pace->counter->resource.name);
    append_settings(err, &pace->run, pace->staleness);
    vd_error_append(err, ", but this worker has ");
    append_settings(err, turn, staleness);
    return VD_INVALID_ARGUMENT;
}

vd_code vd_pace_join(vd_pace *pace, vd_var *counter, int64_t staleness, vd_turn *turn,
                     vd_error *err)
{
    VD_TRY(vd_check_replicas(turn->replicas, err));
    if (staleness < 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A staleness of %" PRId64 " is negative",
                       staleness);
    vd_monitor_enter(&pace->monitor);
    vd_code rc = join(pace, counter, turn->mode == VD_MODE_STALE ? staleness : 0, turn, err);
    turn->run = pace->run.run;
    turn->step = pace->run.step;
    vd_monitor_leave(&pace->monitor);
    return rc;
}

static vd_code commit(vd_pace *pace, const vd_turn *turn, vd_error *err)
{
    VD_TRY(vd_check_turn(turn, err));
    replica *r = &pace->replicas[turn->replica];
    bool is_async = pace->run.mode == VD_MODE_ASYNC;
    if (is_async ? turn->step >= pace->issued
                 : turn->step > r->step || turn->step - pace->run.step > pace->staleness)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "Replica %" PRId64 " commits step %" PRId64 ", but the cluster is at step "
                       "%" PRId64,
                       turn->replica, turn->step, pace->run.step);
    if (turn->step != r->step)
        return VD_OK;
    pace->last_commit = vd_now();
    if (r->given) {
        /* An overdue turn counts only as long as was allowed. Or after a lone worker had paused for
         * an hour and died, its successor would wait for four. */
        vd_time took = pace->last_commit - r->given;
        pace->longest = VD_MAX(pace->longest - pace->longest / 8, VD_MIN(took, patience_of(pace)));
        r->usual = r->usual ? r->usual + (took - r->usual) / 8 : took;
    }
    r->given = 0;
    if (is_async) {
        r->step = -1;
        return count_to(pace, pace->run.step + 1) ? VD_OK : vd_run_ended(err);
    }
    pace->behind -= r->step++ == pace->run.step;
    return VD_OK;
}

static vd_code accept(vd_pace *pace, const vd_pace_request *request, vd_error *err)
{
    const vd_turn *turn = &request->turn;
    if (!is_running(pace) || turn->run != pace->run.run || turn->epoch != pace->run.epoch)
        return vd_run_ended(err);
    if (turn->replicas != pace->run.replicas || turn->mode != pace->run.mode)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "These are not the settings that were joined with");
    if (request->workers && (request->worker < 0 || request->worker >= request->workers ||
                             request->workers > turn->replicas))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "Cannot be worker %" PRId64 " of %" PRId64 " with %" PRId64 " replicas",
                       request->worker, request->workers, turn->replicas);
    return turn->replica == -1 ? VD_OK : commit(pace, turn, err);
}

void vd_pace_next(vd_pace *pace, vd_pace_request *request)
{
    vd_monitor_enter(&pace->monitor);
    vd_code rc = accept(pace, request, request->waiter.err);
    if (rc == VD_OK)
        vd_line_join(&pace->waiting, &pace->monitor, &request->waiter);
    else
        vd_waiter_wake(&request->waiter, rc);
    vd_monitor_leave(&pace->monitor);
}

void vd_pace_tick(vd_pace *pace)
{
    vd_monitor_enter(&pace->monitor);
    (void)is_running(pace);
    vd_monitor_leave(&pace->monitor);
}

vd_turn vd_pace_describe(vd_pace *pace)
{
    vd_monitor_enter(&pace->monitor);
    vd_turn run = is_running(pace) ? pace->run : (vd_turn){0};
    vd_monitor_leave(&pace->monitor);
    return run;
}

vd_replica_pace *vd_pace_list(vd_pace *pace, size_t *count)
{
    vd_monitor_enter(&pace->monitor);
    int64_t replicas = is_running(pace) ? pace->run.replicas : 0;
    vd_replica_pace *list = vd_alloc((size_t)replicas, sizeof *list);
    vd_time now = vd_now();
    *count = 0;
    for (int64_t i = 0; i < replicas; i++) {
        const replica *r = &pace->replicas[i];
        if (r->given || r->usual)
            list[(*count)++] =
                (vd_replica_pace){i, r->step < 0 ? pace->run.step : r->step, r->worker, r->usual,
                                  r->given ? now - r->given : 0};
    }
    vd_monitor_leave(&pace->monitor);
    return list;
}

/* The upper half is from the task's name. */
int64_t vd_pace_new_worker(const char *task)
{
    uint64_t id = vd_random_id() | 1;
    return (int64_t)(task ? vd_hash_text(task, 0) << 32 | (uint32_t)id : id);
}

bool vd_pace_worker_is_on(int64_t worker, const char *task)
{
    return (uint64_t)worker >> 32 == (uint32_t)vd_hash_text(task, 0);
}

bool vd_pace_hold(vd_pace *pace, int64_t least, int64_t multiple, vd_time deadline, vd_turn *turn)
{
    vd_monitor_enter(&pace->monitor);
    int64_t goal = 0, run = is_running(pace) ? pace->run.run : 0;
    if (run) {
        /* Only a sync run is held at the step itself. Any other may be a little past it. */
        goal = pace->run.mode == VD_MODE_SYNC ? VD_MAX(least, pace->run.step) : least;
        goal += (multiple - goal % multiple) % multiple;
        pace->held_at = goal;
        pace->held_until = deadline + LONGEST_HOLD;
    }
    while (run && pace->counter && pace->run.run == run && pace->run.step < goal &&
           vd_wait_until(&pace->moved, &pace->monitor.mutex, deadline))
        continue;
    *turn = pace->counter && pace->run.run == run ? pace->run : (vd_turn){VD_MODE_ASYNC};
    vd_monitor_leave(&pace->monitor);
    return turn->run && turn->step >= goal;
}

bool vd_pace_release(vd_pace *pace, const vd_turn *turn)
{
    vd_monitor_enter(&pace->monitor);
    bool has_stayed = is_running(pace) && pace->run.run == turn->run &&
                      (pace->run.mode != VD_MODE_SYNC || pace->run.step == turn->step);
    pace->held_at = -1;
    vd_monitor_leave(&pace->monitor);
    return has_stayed;
}
