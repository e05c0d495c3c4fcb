/* The gate is taken before the monitor or the pace, and all before any variable. Updates that may
 * run side by side share the gate. A sync step, a capture and a change of epoch have it alone. */
#include "ps/ledger.h"

#include <inttypes.h>

#include "common/latch.h"
#include "common/map.h"
#include "common/memory.h"

/* Gradients of fewer elements take less time than waking a thread. */
enum { LITTLE_WORK = 64 << 10 };

/* What the replicas have submitted for one target. */
typedef struct {
    vd_resource *target;
    int64_t replicas, elements;
    bool is_sparse;
    struct {
        vd_change *staged;
        int64_t next_step; /* Outside sync mode: those before it have been applied. */
    } from[];
} account;

/* The accounts of one sync step, while it is applied. */
typedef struct {
    vd_job job;
    vd_ledger *ledger;
    vd_pool *pool;
    int64_t step, goal;
    VD_VEC(account *) accounts; /* Each becomes NULL when it is done. */
    atomic_flag has_failed;
    vd_error failure;
} batch;

struct vd_ledger {
    vd_monitor monitor;
    pthread_rwlock_t gate;
    char *task;
    vd_ledger_state state;
    int64_t run, step;
    vd_map accounts; /* By target. */
    batch *applying;
    bool is_closed; /* The step has begun to be applied, if only in part, and takes no more. */
    vd_line waiting;
};

static void free_account(void *value)
{
    account *a = value;
    if (!a)
        return;
    for (int64_t r = 0; r < a->replicas; r++)
        vd_change_free(a->from[r].staged);
    vd_unref(a->target);
    free(a);
}

static void destroy(vd_object *object)
{
    vd_ledger *ledger = (vd_ledger *)object;
    vd_map_clear(&ledger->accounts, free_account);
    pthread_rwlock_destroy(&ledger->gate);
    vd_monitor_finish(&ledger->monitor);
    free(ledger->task);
    free(ledger);
}

static void explain(const vd_monitor *monitor, const vd_waiter *waiter, vd_error *text)
{
    (void)waiter;
    vd_error_append(text, "step %" PRId64 " to be applied", ((const vd_ledger *)monitor)->step);
}

static const vd_class ledger_class = {"Ledger", destroy};
static const vd_monitor_hooks hooks = {NULL, explain};

vd_ledger *vd_ledger_of(vd_store *store, const char *task)
{
    vd_ledger *ledger = vd_store_find(store, VD_OWN_CONTAINER, ledger_class.name, "");
    if (ledger)
        return ledger;
    ledger = VD_NEW(vd_ledger);
    vd_monitor_init(&ledger->monitor, &ledger_class, &hooks, VD_OWN_CONTAINER, "");
    /* A stream of async pushes must not keep a snapshot out. */
    ledger->gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    ledger->task = vd_strdup(task);
    return vd_store_intern(store, ledger);
}

static vd_code check_epoch(const vd_ledger *ledger, uint64_t epoch, vd_error *err)
{
    if (epoch && epoch == ledger->state.epoch)
        return VD_OK;
    return vd_fail(err, VD_ABORTED, "%s has %s since this client joined the cluster", ledger->task,
                   ledger->state.epoch       ? "been initialized anew or taken back to a snapshot"
                   : ledger->state.was_reset ? "been reset"
                                             : "restarted");
}

vd_code vd_ledger_check_epoch(vd_ledger *ledger, uint64_t epoch, vd_error *err)
{
    vd_monitor_enter(&ledger->monitor);
    vd_code rc = check_epoch(ledger, epoch, err);
    vd_monitor_leave(&ledger->monitor);
    return rc;
}

vd_code vd_ledger_guard(vd_ledger *ledger, uint64_t epoch,
                        vd_code (*write)(void *context, vd_error *err), void *context,
                        vd_error *err)
{
    pthread_rwlock_rdlock(&ledger->gate);
    vd_monitor_enter(&ledger->monitor);
    vd_code rc = check_epoch(ledger, epoch, err);
    ledger->state.requests++;
    vd_monitor_leave(&ledger->monitor);
    if (rc == VD_OK)
        rc = write(context, err);
    pthread_rwlock_unlock(&ledger->gate);
    return rc;
}

vd_code vd_ledger_join(vd_ledger *ledger, vd_pace *pace, vd_var *counter, int64_t staleness,
                       vd_turn *turn, vd_error *err)
{
    pthread_rwlock_rdlock(&ledger->gate);
    vd_code rc = vd_ledger_check_epoch(ledger, turn->epoch, err);
    if (rc == VD_OK)
        rc = vd_pace_join(pace, counter, staleness, turn, err);
    pthread_rwlock_unlock(&ledger->gate);
    turn->replica = -1;
    return rc;
}

static void begin_run(vd_ledger *ledger, int64_t run, int64_t step)
{
    vd_error aborted;
    (void)vd_run_ended(&aborted);
    vd_line_wake_all(&ledger->waiting, &aborted);
    vd_map_clear(&ledger->accounts, free_account);
    ledger->applying = NULL;
    ledger->is_closed = false;
    ledger->run = run;
    ledger->step = step;
}

static vd_code check_turn(const vd_ledger *ledger, const vd_turn *turn, vd_error *err)
{
    VD_TRY(check_epoch(ledger, turn->epoch, err));
    if (!turn->run && turn->mode == VD_MODE_ASYNC)
        return VD_OK;
    VD_TRY(vd_check_turn(turn, err));
    if (!turn->run || turn->run != ledger->run)
        return vd_run_ended(err);
    if (turn->mode == VD_MODE_SYNC && turn->step > ledger->step)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "Replica %" PRId64 " is at step %" PRId64 ", but %s is still at step "
                       "%" PRId64,
                       turn->replica, turn->step, ledger->task, ledger->step);
    return VD_OK;
}

static account *account_of(vd_ledger *ledger, const vd_change *change)
{
    vd_resource *target = vd_change_target(change);
    return vd_map_get(&ledger->accounts, &target, sizeof target);
}

static account *open_account(vd_ledger *ledger, const vd_turn *turn, const vd_change *change)
{
    account *a = account_of(ledger, change);
    if (!a) {
        a = vd_alloc(1, sizeof *a + (size_t)turn->replicas * sizeof a->from[0]);
        *a = (account){vd_ref(vd_change_target(change)), turn->replicas, 0, change->rows != NULL};
        vd_map_put(&ledger->accounts, &a->target, sizeof a->target, a);
    }
    return a;
}

static vd_code check_account(vd_ledger *ledger, const vd_turn *turn, const vd_change *change,
                             vd_error *err)
{
    const account *a = account_of(ledger, change);
    if (a && a->replicas != turn->replicas)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "%s is trained by %" PRId64 " replicas, not %" PRId64, a->target->name,
                       a->replicas, turn->replicas);
    if (a && turn->mode == VD_MODE_SYNC && a->is_sparse != (change->rows != NULL))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "In step %" PRId64 ", one replica gives %s a whole gradient and another "
                       "some rows",
                       turn->step, a->target->name);
    return VD_OK;
}

static bool is_past(const vd_ledger *ledger, const vd_turn *turn)
{
    return turn->mode == VD_MODE_SYNC && (turn->step < ledger->step || ledger->is_closed);
}

static vd_code stage(vd_ledger *ledger, const vd_turn *turn, const vd_change *changes, size_t count,
                     vd_error *err)
{
    VD_TRY(check_turn(ledger, turn, err));
    if (is_past(ledger, turn))
        return VD_OK;
    for (size_t i = 0; i < count; i++)
        VD_TRY(check_account(ledger, turn, &changes[i], err));
    for (size_t i = 0; i < count; i++) {
        account *a = open_account(ledger, turn, &changes[i]);
        if (!a->from[turn->replica].staged) {
            a->from[turn->replica].staged = vd_change_keep(&changes[i]);
            a->elements += changes[i].gradient->count;
        }
    }
    return VD_OK;
}

/* Records the replica's next step for the target, and says in *before what that was. */
static vd_code advance_account(vd_ledger *ledger, const vd_turn *turn, const vd_change *change,
                               int64_t *before, vd_error *err)
{
    VD_TRY(check_turn(ledger, turn, err));
    VD_TRY(check_account(ledger, turn, change, err));
    int64_t *next = &open_account(ledger, turn, change)->from[turn->replica].next_step;
    *before = *next;
    *next = VD_MAX(*next, turn->step + 1);
    return VD_OK;
}

static vd_code apply_once(vd_ledger *ledger, const vd_turn *turn, const vd_change *change,
                          vd_error *err)
{
    if (!turn->run)
        return vd_changes_apply(&change, 1, 1, -1, err);
    int64_t before;
    vd_monitor_enter(&ledger->monitor);
    vd_code rc = advance_account(ledger, turn, change, &before, err);
    vd_monitor_leave(&ledger->monitor);
    if (rc != VD_OK || turn->step < before)
        return rc;
    rc = vd_changes_apply(&change, 1, 1, turn->step, err);
    if (rc != VD_OK) {
        vd_monitor_enter(&ledger->monitor);
        account *a = ledger->run == turn->run ? account_of(ledger, change) : NULL;
        if (a && a->replicas == turn->replicas &&
            a->from[turn->replica].next_step == turn->step + 1)
            a->from[turn->replica].next_step = before;
        vd_monitor_leave(&ledger->monitor);
    }
    return rc;
}

static vd_code apply_now(vd_ledger *ledger, const vd_turn *turn, const vd_change *changes,
                         size_t count, vd_error *err)
{
    VD_TRY(vd_ledger_check_epoch(ledger, turn->epoch, err));
    for (size_t i = 0; i < count; i++)
        VD_TRY(apply_once(ledger, turn, &changes[i], err));
    vd_monitor_enter(&ledger->monitor);
    int64_t *progress = &ledger->state.progress;
    *progress = turn->run ? VD_MAX(*progress, turn->step + 1) : *progress + 1;
    ledger->state.requests++; /* Again: a capture may have come between the first and the gate. */
    vd_monitor_leave(&ledger->monitor);
    return VD_OK;
}

vd_code vd_ledger_submit(vd_ledger *ledger, const vd_turn *turn, const vd_change *changes,
                         size_t count, vd_error *err)
{
    bool is_sync = turn->mode == VD_MODE_SYNC;
    vd_monitor_enter(&ledger->monitor);
    vd_code rc = check_turn(ledger, turn, err);
    bool is_late = is_past(ledger, turn);
    ledger->state.requests++;
    vd_monitor_leave(&ledger->monitor);
    if (rc != VD_OK || is_late)
        return rc;
    /* Checked now, because a bad gradient that was staged would shut out a good one. */
    for (size_t i = 0; i < count; i++)
        VD_TRY(vd_change_check(&changes[i], is_sync ? turn->replicas : 1, err));
    if (is_sync) {
        vd_monitor_enter(&ledger->monitor);
        rc = stage(ledger, turn, changes, count, err);
        vd_monitor_leave(&ledger->monitor);
    } else {
        pthread_rwlock_rdlock(&ledger->gate);
        rc = apply_now(ledger, turn, changes, count, err);
        pthread_rwlock_unlock(&ledger->gate);
    }
    return rc;
}

static void apply_accounts(void *context, int64_t begin, int64_t end)
{
    batch *b = context;
    for (account **a = b->accounts.items + begin; a < b->accounts.items + end; a++) {
        const vd_change **changes = vd_alloc((*a)->replicas, sizeof *changes);
        int count = 0;
        for (int64_t r = 0; r < (*a)->replicas; r++)
            if ((*a)->from[r].staged)
                changes[count++] = (*a)->from[r].staged;
        vd_error err;
        if (!count || vd_changes_apply(changes, count, (*a)->replicas, b->step, &err) == VD_OK) {
            free_account(*a);
            *a = NULL;
        } else if (!atomic_flag_test_and_set(&b->has_failed)) {
            b->failure = err;
        }
        free(changes);
    }
}

/* What failed stays staged, for the next to reach this step. */
static void settle(vd_ledger *ledger, batch *b)
{
    for (account **a = b->accounts.items; a < b->accounts.items + b->accounts.count; a++) {
        if (*a)
            free_account(vd_map_put(&ledger->accounts, &(*a)->target, sizeof(*a)->target, *a));
        *a = NULL;
    }
    ledger->applying = NULL;
    ledger->state.requests++;
    ledger->is_closed = b->failure.code != VD_OK;
    if (!ledger->is_closed)
        ledger->state.progress = ledger->step = b->goal;
    vd_line_wake_all(&ledger->waiting, ledger->is_closed ? &b->failure : NULL);
}

static void apply_batch(vd_job *job)
{
    batch *b = (batch *)job;
    vd_ledger *ledger = b->ledger;
    pthread_rwlock_wrlock(&ledger->gate);
    vd_monitor_enter(&ledger->monitor);
    bool is_wanted = ledger->applying == b;
    vd_monitor_leave(&ledger->monitor);
    if (is_wanted)
        vd_parallel_for(b->pool, (int64_t)b->accounts.count, 1, apply_accounts, b);
    vd_monitor_enter(&ledger->monitor);
    if (ledger->applying == b)
        settle(ledger, b);
    vd_monitor_leave(&ledger->monitor);
    pthread_rwlock_unlock(&ledger->gate);
    for (size_t i = 0; i < b->accounts.count; i++)
        free_account(b->accounts.items[i]);
    free(b->accounts.items);
    free(b);
    vd_unref(ledger);
}

static batch *take_batch(vd_ledger *ledger, int64_t goal, vd_pool *pool)
{
    batch *b = ledger->applying = VD_NEW(batch);
    ledger->is_closed = true;
    b->job.run = apply_batch;
    b->ledger = vd_ref(ledger);
    b->step = ledger->step;
    b->goal = goal;
    atomic_flag_clear(&b->has_failed);
    int64_t elements = 0;
    for (vd_map_entry *e = ledger->accounts.first; e; e = vd_map_next(e)) {
        account *a = vd_map_value(e);
        elements += a->elements;
        VD_PUSH(&b->accounts, a);
    }
    vd_map_clear(&ledger->accounts, NULL);
    b->pool = elements < LITTLE_WORK ? NULL : pool;
    return b;
}

/* Runs are numbered upward, so that a client that was slow to arrive cannot bring an old one back.
 */
static vd_code enter_run(vd_ledger *ledger, const vd_turn *turn, vd_error *err)
{
    VD_TRY(check_epoch(ledger, turn->epoch, err));
    if (turn->run <= 0 || turn->run < ledger->run)
        return vd_run_ended(err);
    VD_TRY(vd_check_step(turn->step, err));
    if (turn->run > ledger->run) {
        begin_run(ledger, turn->run, turn->step);
        ledger->state.progress = turn->step;
    }
    return VD_OK;
}

void vd_ledger_reach(vd_ledger *ledger, const vd_turn *turn, vd_pool *pool, vd_waiter *waiter)
{
    batch *b = NULL;
    vd_monitor_enter(&ledger->monitor);
    vd_code rc = enter_run(ledger, turn, waiter->err);
    if (rc != VD_OK || turn->mode != VD_MODE_SYNC || turn->step <= ledger->step) {
        vd_waiter_wake(waiter, rc);
    } else {
        vd_line_join(&ledger->waiting, &ledger->monitor, waiter);
        if (!ledger->applying)
            b = take_batch(ledger, turn->step, pool);
    }
    vd_monitor_leave(&ledger->monitor);
    if (b && b->pool)
        vd_pool_submit(b->pool, &b->job);
    else if (b)
        apply_batch(&b->job);
}

vd_ledger_state vd_ledger_describe(vd_ledger *ledger)
{
    vd_monitor_enter(&ledger->monitor);
    vd_ledger_state state = ledger->state;
    vd_monitor_leave(&ledger->monitor);
    return state;
}

vd_code vd_ledger_turn_over(vd_ledger *ledger, uint64_t from, vd_ledger_state to,
                            void (*between)(void *context), void *context, vd_error *err)
{
    pthread_rwlock_wrlock(&ledger->gate);
    vd_monitor_enter(&ledger->monitor);
    bool is_expected = ledger->state.epoch == from;
    if (is_expected) {
        begin_run(ledger, 0, 0);
        if (between)
            between(context);
        ledger->state = to;
    }
    vd_monitor_leave(&ledger->monitor);
    pthread_rwlock_unlock(&ledger->gate);
    return is_expected ? VD_OK
                       : vd_fail(err, VD_ABORTED, "Another coordinator has changed the epoch of %s",
                                 ledger->task);
}

void vd_ledger_reset(vd_ledger *ledger)
{
    vd_monitor_enter(&ledger->monitor);
    begin_run(ledger, 0, 0);
    ledger->state = (vd_ledger_state){.was_reset = true};
    vd_monitor_leave(&ledger->monitor);
}

vd_code vd_ledger_capture(vd_ledger *ledger, const vd_turn *turn, vd_store *store, vd_image **image,
                          int64_t *progress, vd_error *err)
{
    if (turn->run) {
        vd_latch reached = VD_CLOSED_LATCH;
        vd_waiter waiter = {vd_wake_latch, err, &reached};
        vd_ledger_reach(ledger, turn, NULL, &waiter);
        vd_latch_wait(&reached, VD_NEVER);
        VD_TRY(err->code);
    }
    pthread_rwlock_wrlock(&ledger->gate);
    vd_monitor_enter(&ledger->monitor);
    vd_code rc = check_epoch(ledger, turn->epoch, err);
    if (rc == VD_OK && turn->run && turn->mode == VD_MODE_SYNC &&
        (ledger->run != turn->run || ledger->step != turn->step))
        rc = vd_fail(err, VD_ABORTED, "%s has gone past step %" PRId64, ledger->task, turn->step);
    *progress = ledger->state.progress;
    vd_monitor_leave(&ledger->monitor);
    if (rc == VD_OK)
        *image = vd_image_take(store);
    pthread_rwlock_unlock(&ledger->gate);
    return rc;
}
