/* Which turn each worker gets. */
#include "ps/pace.h"

#include <unistd.h>

#include "common/memory.h"
#include "tests/support/probe.h"
#include "tests/support/test.h"

enum { WORKERS = 3, FIRST = 10, LIMIT = 14 };

typedef struct {
    probe probe;
    vd_pace_request request;
} worker;

typedef struct {
    vd_store *store;
    vd_pace *pace;
    vd_var *counter;
    worker workers[WORKERS];
    vd_error err;
} fixture;

static void assign(fixture *f, int64_t step)
{
    vd_tensor *value = vd_tensor_scalar(VD_I64, &step);
    vd_var_assign(f->counter, value);
    vd_unref(value);
}

static int set_up(void **state)
{
    fixture *f = *state = VD_NEW(fixture);
    f->store = vd_store_new();
    f->pace = vd_pace_of(f->store);
    f->counter = vd_var_new(&vd_resource_var_class, "ps", "global_step");
    assign(f, FIRST);
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    vd_unref(f->pace);
    vd_unref(f->store);
    vd_unref(f->counter);
    free(f);
    return 0;
}

/* With `fixed` workers, each has its own replicas. With 0, they take any. */
static worker *join(fixture *f, vd_mode mode, int64_t staleness, int replicas, int fixed)
{
    for (int w = 0; w < WORKERS; w++) {
        vd_turn turn = {mode, 1, .replica = -1, .replicas = replicas};
        assert_ok(vd_pace_join(f->pace, f->counter, staleness, &turn, &f->err), &f->err);
        f->workers[w].request = (vd_pace_request){{0}, turn, LIMIT, fixed ? w : w + 1, fixed};
    }
    return f->workers;
}

/* Commits the worker's turn, if it has one. */
static worker *next(fixture *f, worker *w)
{
    w->request.waiter = probe_waiter(&w->probe);
    vd_pace_next(f->pace, &w->request);
    return w;
}

static void assert_turn(const worker *w, int64_t step, int64_t replica)
{
    assert_int_equal(w->probe.wakes, 1);
    assert_ok(w->probe.rc, &w->probe.err);
    assert_int_equal(w->request.turn.step, step);
    assert_int_equal(w->request.turn.replica, replica);
}

static void assert_waits(worker *w, const char *text)
{
    assert_int_equal(w->probe.wakes, 0);
    assert_string_equal(probe_explain(&w->probe, &w->request.waiter), text);
}

static void assert_count(const fixture *f, int64_t step)
{
    assert_int_equal(vd_tensor_index(f->counter->value, 0), step);
}

static void workers_share_replicas_and_keep_their_own(void **state)
{
    fixture *f = *state;
    worker *w = join(f, VD_MODE_SYNC, 0, 3, 0);
    assert_turn(next(f, &w[0]), FIRST, 0);
    assert_turn(next(f, &w[1]), FIRST, 1);
    assert_turn(next(f, &w[0]), FIRST, 2);
    assert_waits(next(f, &w[1]), "replica 2 to commit step 10");
    assert_count(f, FIRST);
    assert_turn(next(f, &w[0]), FIRST + 1, 0);
    assert_turn(&w[1], FIRST + 1, 1);
    assert_count(f, FIRST + 1);
}

static void an_overdue_turn_goes_to_another_worker(void **state)
{
    fixture *f = *state;
    worker *w = join(f, VD_MODE_SYNC, 0, 1, 0);
    assert_turn(next(f, &w[0]), FIRST, 0);
    next(f, &w[1]);
    for (int ticks = 0; !w[1].probe.wakes && ticks < 3000; ticks++) {
        usleep(10000);
        vd_pace_tick(f->pace);
    }
    assert_turn(&w[1], FIRST, 0);
    assert_turn(next(f, &w[1]), FIRST + 1, 0);
    assert_waits(next(f, &w[0]), "replica 0 to commit step 11"); /* Its commit was a repeat. */
    assert_count(f, FIRST + 1);
    vd_waiter_cancel(&w[0].request.waiter);
}

static void no_replica_gets_more_than_the_staleness_ahead(void **state)
{
    fixture *f = *state;
    worker *w = join(f, VD_MODE_STALE, 2, 2, 2);
    for (int ahead = 0; ahead <= 2; ahead++)
        assert_turn(next(f, &w[0]), FIRST + ahead, 0);
    assert_waits(next(f, &w[0]), "replica 1 to commit step 10");
    assert_turn(next(f, &w[1]), FIRST, 1);
    assert_turn(next(f, &w[1]), FIRST + 1, 1);
    assert_turn(&w[0], FIRST + 3, 0);
    assert_count(f, FIRST + 1);
}

static void async_steps_are_given_out_once_up_to_the_limit(void **state)
{
    fixture *f = *state;
    worker *w = join(f, VD_MODE_ASYNC, 0, 2, 2);
    assert_turn(next(f, &w[0]), FIRST, 0);
    for (int step = FIRST + 1; step < LIMIT; step++)
        assert_turn(next(f, &w[1]), step, 1);
    assert_waits(next(f, &w[1]), "replica 0 to commit step 13");
    assert_turn(next(f, &w[0]), LIMIT, -1);
    assert_turn(&w[1], LIMIT, -1);
    assert_count(f, LIMIT);
}

static void a_hold_keeps_a_sync_run_at_its_step(void **state)
{
    fixture *f = *state;
    worker *w = join(f, VD_MODE_SYNC, 0, 1, 1);
    vd_turn held;
    assert_false(vd_pace_hold(f->pace, 1, 4, vd_now(), &held));
    for (int step = FIRST; step <= 12; step++)
        assert_turn(next(f, w), step, 0);
    assert_waits(next(f, w), "the snapshot of step 12 to begin");
    assert_true(vd_pace_hold(f->pace, 1, 4, vd_now(), &held) && held.step == 12);
    assert_true(vd_pace_release(f->pace, &held));
    assert_turn(w, 13, 0);
    assert_false(vd_pace_release(f->pace, &held));
}

static void assigning_the_counter_ends_the_run(void **state)
{
    fixture *f = *state;
    worker *w = join(f, VD_MODE_SYNC, 0, 2, 2);
    next(f, next(f, w));
    vd_turn other = {VD_MODE_SYNC, 1, .replicas = 5};
    assert_int_equal(vd_pace_join(f->pace, f->counter, 0, &other, &f->err), VD_INVALID_ARGUMENT);
    assert_contains(f->err.message, "2 replicas in mode sync, but this worker has 5 replicas");
    assign(f, 3);
    vd_pace_tick(f->pace);
    assert_int_equal(w->probe.rc, VD_ABORTED);
    assert_ok(vd_pace_join(f->pace, f->counter, 0, &other, &f->err), &f->err);
    assert_true(other.step == 3 && other.run > w->request.turn.run);
    assert_int_equal(next(f, &w[1])->probe.rc, VD_ABORTED);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(workers_share_replicas_and_keep_their_own),
        TEST(an_overdue_turn_goes_to_another_worker),
        TEST(no_replica_gets_more_than_the_staleness_ahead),
        TEST(async_steps_are_given_out_once_up_to_the_limit),
        TEST(a_hold_keeps_a_sync_run_at_its_step),
        TEST(assigning_the_counter_ends_the_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
