/* How a task's ledger stages, applies and fences changes. */
#include "ps/ledger.h"

#include "common/quota.h"
#include "tests/support/kernel_bench.h"
#include "tests/support/probe.h"

enum { EPOCH = 77, RUN = 9, FIRST = 5, REPLICAS = 3, SIZE = 70001 }; /* A ragged last block. */

static vd_tensor *filled(kernel_bench *b, float value)
{
    vd_tensor *tensor = bench_tensor(b, VD_F32, VD_SHAPE(SIZE), NULL);
    vd_elements_fill(VD_F32, tensor->data, &value, SIZE);
    return tensor;
}

static void *kept(kernel_bench *b, void *object)
{
    vd_arena_keep(b->graph->arena, object);
    vd_unref(object);
    return object;
}

/* SGD at a rate of 1, on a new variable. */
static vd_change sgd(kernel_bench *b, float value)
{
    vd_var *var = kept(b, vd_var_new(&vd_resource_var_class, "ps", "w"));
    vd_var_assign(var, filled(b, value));
    return (vd_change){{&vd_rule_sgd, {{1}}, {var}, .device = "ps0"}};
}

static float element(const vd_change *change, int i)
{
    return ((const float *)change->update.vars[0]->value->data)[i];
}

static void assert_all(const vd_change *change, float wanted)
{
    for (int i = 0; i < SIZE; i++)
        assert_near(element(change, i), wanted, 0);
}

static vd_turn turn(vd_mode mode, int64_t step, int replica)
{
    return (vd_turn){mode, EPOCH, RUN, step, replica, REPLICAS};
}

static vd_code reach(kernel_bench *b, vd_ledger *ledger, vd_turn at)
{
    probe p;
    vd_waiter waiter = probe_waiter(&p);
    vd_ledger_reach(ledger, &at, NULL, &waiter);
    assert_int_equal(p.wakes, 1);
    b->err = p.err;
    return p.rc;
}

static vd_ledger *started(kernel_bench *b)
{
    vd_ledger *ledger = kept(b, vd_ledger_of(kept(b, vd_store_new()), "ps0"));
    assert_ok(vd_ledger_turn_over(ledger, 0, (vd_ledger_state){EPOCH}, NULL, NULL, &b->err),
              &b->err);
    assert_ok(reach(b, ledger, turn(VD_MODE_SYNC, FIRST, -1)), &b->err);
    return ledger;
}

static vd_code submit(kernel_bench *b, vd_ledger *ledger, vd_change change, vd_turn at, float value)
{
    change.gradient = filled(b, value);
    return vd_ledger_submit(ledger, &at, &change, 1, &b->err);
}

static void a_sync_step_does_not_depend_on_arrival_order(void **state)
{
    kernel_bench *b = *state;
    const float gradients[REPLICAS] = {1e9f, -1e9f, 3}; /* Any other grouping loses the 3. */
    const int orders[][REPLICAS] = {{0, 1, 2}, {2, 1, 0}, {1, 2, 0}, {0, 2, 1}};
    for (size_t o = 0; o < VD_COUNT(orders); o++) {
        vd_ledger *ledger = started(b);
        vd_change w = sgd(b, 10);
        for (int i = 0; i < REPLICAS; i++) {
            int r = orders[o][i];
            w.update.hyper.values[0] = 2 + r;
            assert_ok(submit(b, ledger, w, turn(VD_MODE_SYNC, FIRST, r), gradients[r]), &b->err);
        }
        assert_all(&w, 10);
        assert_ok(reach(b, ledger, turn(VD_MODE_SYNC, FIRST + 1, 0)), &b->err);
        assert_all(&w, 8);
    }
}

static void repeats_and_late_gradients_are_ignored(void **state)
{
    kernel_bench *b = *state;
    vd_ledger *ledger = started(b);
    vd_change w = sgd(b, 10);
    assert_ok(submit(b, ledger, w, turn(VD_MODE_SYNC, FIRST, 1), 3), &b->err);
    assert_ok(submit(b, ledger, w, turn(VD_MODE_SYNC, FIRST, 1), 300), &b->err);
    for (int twice = 0; twice < 2; twice++)
        assert_ok(reach(b, ledger, turn(VD_MODE_SYNC, FIRST + 1, 0)), &b->err);
    assert_ok(submit(b, ledger, w, turn(VD_MODE_SYNC, FIRST, 0), 300), &b->err);
    assert_ok(reach(b, ledger, turn(VD_MODE_SYNC, FIRST + 2, 0)), &b->err);
    assert_all(&w, 9); /* The replicas that gave nothing count as zero. */
    assert_int_equal(submit(b, ledger, w, turn(VD_MODE_SYNC, FIRST + 3, 0), 1),
                     VD_FAILED_PRECONDITION);
    assert_int_equal(reach(b, ledger, turn(VD_MODE_SYNC, INT64_MAX, 0)), VD_INVALID_ARGUMENT);
}

static void rows_are_merged_across_replicas(void **state)
{
    kernel_bench *b = *state;
    vd_ledger *ledger = started(b);
    vd_change w = sgd(b, 10);
    const int64_t rows[REPLICAS][2] = {{4, 4}, {7, 4}, {0, 7}};
    for (int r = REPLICAS - 1; r >= 0; r--) {
        w.rows = bench_tensor(b, VD_I64, VD_SHAPE(2), rows[r]);
        w.gradient = bench_tensor(b, VD_F32, VD_SHAPE(2), (float[]){3, 6});
        vd_turn at = turn(VD_MODE_SYNC, FIRST, r);
        assert_ok(vd_ledger_submit(ledger, &at, &w, 1, &b->err), &b->err);
    }
    w.rows = NULL;
    assert_int_equal(submit(b, ledger, w, turn(VD_MODE_SYNC, FIRST, 0), 1), VD_INVALID_ARGUMENT);
    assert_ok(reach(b, ledger, turn(VD_MODE_SYNC, FIRST + 1, 0)), &b->err);
    const float wanted[] = {9, 10, 10, 10, 5, 10, 10, 7};
    for (int i = 0; i < (int)VD_COUNT(wanted); i++)
        assert_near(element(&w, i), wanted[i], 0);
}

static void a_bad_gradient_does_not_shut_out_a_good_one(void **state)
{
    kernel_bench *b = *state;
    vd_ledger *ledger = started(b);
    vd_change w = sgd(b, 10), both[] = {w, sgd(b, 0)};
    both[0].gradient = filled(b, 300);
    both[1].gradient = bench_tensor(b, VD_F32, VD_SHAPE(2), NULL);
    vd_turn at = turn(VD_MODE_SYNC, FIRST, 0);
    assert_int_equal(vd_ledger_submit(ledger, &at, both, 2, &b->err), VD_INVALID_ARGUMENT);
    assert_int_equal(submit(b, ledger, w, turn(VD_MODE_SYNC, FIRST, REPLICAS), 1),
                     VD_INVALID_ARGUMENT);
    assert_ok(submit(b, ledger, w, at, 3), &b->err);
    assert_ok(reach(b, ledger, turn(VD_MODE_SYNC, FIRST + 1, 0)), &b->err);
    assert_all(&w, 9);
}

static void a_step_that_runs_out_of_memory_is_finished_later_and_once(void **state)
{
    kernel_bench *b = *state;
    vd_ledger *ledger = started(b);
    vd_change done = sgd(b, 10), stuck = sgd(b, 10);
    stuck.update.buffers = kept(b, vd_buffers_new());
    vd_quota_set_limit(stuck.update.buffers, 1); /* The bench holds the value, so it is copied. */
    assert_ok(submit(b, ledger, done, turn(VD_MODE_SYNC, FIRST, 0), 3), &b->err);
    assert_ok(submit(b, ledger, stuck, turn(VD_MODE_SYNC, FIRST, 0), 3), &b->err);
    assert_int_equal(reach(b, ledger, turn(VD_MODE_SYNC, FIRST + 1, 0)), VD_RESOURCE_EXHAUSTED);
    vd_quota_set_limit(stuck.update.buffers, SIZE_MAX);
    assert_ok(submit(b, ledger, done, turn(VD_MODE_SYNC, FIRST, 0), 3), &b->err); /* A repeat. */
    assert_ok(reach(b, ledger, turn(VD_MODE_SYNC, FIRST + 1, 0)), &b->err);
    assert_all(&done, 9);
    assert_all(&stuck, 9);
}

static void other_modes_apply_each_turn_once(void **state)
{
    kernel_bench *b = *state;
    vd_ledger *ledger = started(b);
    vd_change w = sgd(b, 10);
    const int turns[][2] = {{5, 0}, {5, 0}, {5, 1}, {6, 0}, {5, 0}, {6, 0}};
    for (size_t i = 0; i < VD_COUNT(turns); i++)
        assert_ok(submit(b, ledger, w, turn(VD_MODE_STALE, turns[i][0], turns[i][1]), 1), &b->err);
    assert_all(&w, 7);
    assert_int_equal(vd_ledger_describe(ledger).progress, 7);
}

static void an_older_epoch_or_run_cannot_write(void **state)
{
    kernel_bench *b = *state;
    vd_ledger *ledger = started(b);
    vd_change w = sgd(b, 10);
    vd_turn old = turn(VD_MODE_SYNC, FIRST, 0), newer = old;
    assert_ok(submit(b, ledger, w, old, 3), &b->err);
    newer.run++;
    assert_ok(reach(b, ledger, newer), &b->err);
    assert_int_equal(submit(b, ledger, w, old, 3), VD_ABORTED);
    assert_int_equal(reach(b, ledger, old), VD_ABORTED);
    newer.step++;
    assert_ok(reach(b, ledger, newer), &b->err);

    vd_ledger_state next = {EPOCH + 1};
    assert_int_equal(vd_ledger_turn_over(ledger, 0, next, NULL, NULL, &b->err), VD_ABORTED);
    assert_ok(vd_ledger_turn_over(ledger, EPOCH, next, NULL, NULL, &b->err), &b->err);
    assert_int_equal(submit(b, ledger, w, newer, 3), VD_ABORTED);
    assert_int_equal(submit(b, ledger, w, (vd_turn){VD_MODE_ASYNC, EPOCH}, 3), VD_ABORTED);
    assert_contains(b->err.message, "ps0 has been initialized anew");
    assert_all(&w, 10);
}

static void a_capture_is_of_exactly_its_step(void **state)
{
    kernel_bench *b = *state;
    vd_ledger *ledger = started(b);
    vd_store *store = kept(b, vd_store_new());
    vd_change w = sgd(b, 10);
    assert_ok(submit(b, ledger, w, turn(VD_MODE_SYNC, FIRST, 0), 3), &b->err);
    vd_turn held = turn(VD_MODE_SYNC, FIRST + 1, -1), past = turn(VD_MODE_SYNC, FIRST, -1);
    vd_image *image;
    int64_t progress;
    assert_ok(vd_ledger_capture(ledger, &held, store, &image, &progress, &b->err), &b->err);
    vd_unref(image);
    assert_all(&w, 9);
    assert_int_equal(vd_ledger_capture(ledger, &past, store, &image, &progress, &b->err),
                     VD_ABORTED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(a_sync_step_does_not_depend_on_arrival_order),
        bench_test(repeats_and_late_gradients_are_ignored),
        bench_test(rows_are_merged_across_replicas),
        bench_test(a_bad_gradient_does_not_shut_out_a_good_one),
        bench_test(a_step_that_runs_out_of_memory_is_finished_later_and_once),
        bench_test(other_modes_apply_each_turn_once),
        bench_test(an_older_epoch_or_run_cannot_write),
        bench_test(a_capture_is_of_exactly_its_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
