/* Synchronous steps of one variable. */
#include "ps/round.h"

#include "common/handle.h"
#include "tests/support/kernel_bench.h"
#include "tests/support/probe.h"

enum { EPOCH = 77, REPLICAS = 3, SIZE = 70001 }; /* Two pieces, and a ragged last block. */

static vd_tensor *filled(kernel_bench *b, float value)
{
    vd_tensor *tensor = bench_tensor(b, VD_F32, VD_SHAPE(SIZE), NULL);
    vd_elements_fill(VD_F32, tensor->data, &value, SIZE);
    return tensor;
}

static vd_var *variable(kernel_bench *b, const char *name, float value)
{
    vd_var *var = vd_var_new(&vd_resource_var_class, "ps", name);
    vd_arena_keep(b->graph->arena, var);
    vd_unref(var);
    vd_var_assign(var, filled(b, value));
    return var;
}

static void assert_all(const vd_var *var, float wanted)
{
    for (int i = 0; i < SIZE; i++)
        assert_near(((const float *)var->value->data)[i], wanted, 0);
}

/* SGD at a rate of 1, from step 5. */
static vd_update started(kernel_bench *b, float value)
{
    vd_update update = {
        &vd_rule_sgd, {{1}}, {variable(b, "w", value)}, .device = "ps0", .pool = b->env.pool};
    assert_ok(vd_round_start(update.vars[0], "ps0", EPOCH, 5, false, &b->err), &b->err);
    return update;
}

static vd_round_turn turn(int64_t step, int replica)
{
    return (vd_round_turn){EPOCH, step, replica, REPLICAS};
}

static vd_code stage(kernel_bench *b, const vd_update *update, vd_round_turn at, float gradient)
{
    return vd_round_stage(update->vars[0], "ps0", at, filled(b, gradient), &b->err);
}

static vd_code commit(kernel_bench *b, const vd_update *update, vd_round_turn at)
{
    probe p;
    vd_waiter waiter = probe_waiter(&p);
    vd_round_commit(update, at, false, &waiter);
    assert_int_equal(p.wakes, 1);
    b->err = p.err;
    return p.rc;
}

static void contribute(kernel_bench *b, const vd_update *update, vd_round_turn at, float gradient)
{
    assert_ok(stage(b, update, at, gradient), &b->err);
    assert_ok(commit(b, update, at), &b->err);
}

static int64_t step_of(kernel_bench *b, const vd_update *update)
{
    int64_t step;
    assert_ok(vd_round_step(update->vars[0], "ps0", EPOCH, &step, &b->err), &b->err);
    return step;
}

static void the_result_does_not_depend_on_arrival_order(void **state)
{
    kernel_bench *b = *state;
    /* Any other grouping of this sum loses the 3. */
    const float gradients[REPLICAS] = {1e9f, -1e9f, 3};
    const int orders[][REPLICAS] = {{0, 1, 2}, {2, 1, 0}, {1, 2, 0}, {0, 2, 1}};
    for (size_t o = 0; o < VD_COUNT(orders); o++) {
        vd_update update = started(b, 10);
        update.average = variable(b, "average", 1);
        for (int i = 0; i < REPLICAS; i++) {
            int replica = orders[o][i];
            update.hyper.values[0] = 2 + replica;
            update.decay = 0.75 / (1 + replica);
            assert_all(update.vars[0], 10);
            contribute(b, &update, turn(5, replica), gradients[replica]);
        }
        assert_all(update.vars[0], 8);
        assert_all(update.average, 2.75f);
        assert_int_equal(step_of(b, &update), 6);
    }
}

static void running_a_step_again_changes_nothing(void **state)
{
    kernel_bench *b = *state;
    vd_update update = started(b, 10);
    contribute(b, &update, turn(5, 0), 3);
    contribute(b, &update, turn(5, 0), 100);
    assert_ok(stage(b, &update, turn(5, 1), 3), &b->err);
    contribute(b, &update, turn(5, 2), 3);
    assert_ok(vd_round_start(update.vars[0], "ps0", EPOCH, 0, false, &b->err), &b->err);
    assert_int_equal(step_of(b, &update), 5);
    contribute(b, &update, turn(5, 1), 100);
    contribute(b, &update, turn(5, 1), 100);
    assert_all(update.vars[0], 7);
    assert_int_equal(step_of(b, &update), 6);
}

static void a_commit_waits_for_the_rest_and_outlives_its_cancellation(void **state)
{
    kernel_bench *b = *state;
    vd_update update = started(b, 10);
    probe p[2];
    vd_waiter waiters[] = {probe_waiter(&p[0]), probe_waiter(&p[1])};
    for (int r = 0; r < REPLICAS; r++)
        assert_ok(stage(b, &update, turn(5, r), 1), &b->err);
    vd_round_commit(&update, turn(5, 1), true, &waiters[1]);
    assert_string_equal(probe_explain(&p[1], &waiters[1]),
                        "replicas 0, 2 to commit step 5 of variable 'w'");
    vd_round_commit(&update, turn(5, 0), true, &waiters[0]);
    vd_waiter_cancel(&waiters[0]);
    assert_int_equal(p[0].rc, VD_CANCELLED);
    assert_int_equal(p[1].wakes, 0);
    assert_ok(commit(b, &update, turn(5, 2)), &b->err);
    vd_waiter_cancel(&waiters[1]);
    assert_ok(p[1].rc, &p[1].err);
    assert_int_equal(p[0].wakes + p[1].wakes, 2);
    assert_all(update.vars[0], 9);
}

static void a_new_epoch_aborts_the_old_one(void **state)
{
    kernel_bench *b = *state;
    vd_update update = started(b, 10);
    probe p;
    vd_waiter waiter = probe_waiter(&p);
    assert_ok(stage(b, &update, turn(5, 0), 100), &b->err);
    vd_round_commit(&update, turn(5, 0), true, &waiter);
    assert_ok(vd_round_start(update.vars[0], "ps0", EPOCH + 1, 5, false, &b->err), &b->err);
    assert_error(p.rc, &p.err, VD_ABORTED, "abandoned");
    assert_error(stage(b, &update, turn(5, 1), 1), &b->err, VD_ABORTED, "epoch 78, not 77");
    for (int r = 0; r < REPLICAS; r++)
        contribute(b, &update, (vd_round_turn){EPOCH + 1, 5, r, REPLICAS}, 1);
    assert_all(update.vars[0], 9);
}

static void mistakes_are_refused_and_leave_the_step_open(void **state)
{
    kernel_bench *b = *state;
    vd_update update = started(b, 10), unstarted = {.vars = {variable(b, "u", 0)}};
    vd_error *err = &b->err;
    assert_error(stage(b, &unstarted, turn(0, 0), 1), err, VD_ABORTED, "not been started");
    assert_error(stage(b, &update, turn(6, 0), 1), err, VD_FAILED_PRECONDITION, "still at step 5");
    assert_error(stage(b, &update, turn(5, REPLICAS), 1), err, VD_INVALID_ARGUMENT, "[0, 3)");
    assert_error(commit(b, &update, turn(5, 0)), err, VD_FAILED_PRECONDITION, "no gradient");
    assert_error(vd_round_stage(update.vars[0], "ps0", turn(5, 0),
                                bench_tensor(b, VD_F32, VD_SCALAR, NULL), err),
                 err, VD_INVALID_ARGUMENT, "same shape");
    contribute(b, &update, turn(5, 0), 1);
    assert_error(stage(b, &update, (vd_round_turn){EPOCH, 5, 3, 4}, 1), err, VD_INVALID_ARGUMENT,
                 "has 3 replicas, not 4");
    contribute(b, &update, turn(5, 1), 1);
    assert_ok(stage(b, &update, turn(5, 2), 1), err);
    update.average = variable(b, "average", 0);
    vd_var_assign(update.average, NULL);
    assert_error(commit(b, &update, turn(5, 2)), err, VD_FAILED_PRECONDITION, "value average");
    assert_all(update.vars[0], 10);
    update.average = NULL;
    assert_ok(commit(b, &update, turn(5, 2)), err);
    assert_all(update.vars[0], 9);
}

static vd_tensor *handle(kernel_bench *b, bool is_ref, vd_var *var)
{
    var->resource.base.class = is_ref ? &vd_ref_var_class : &vd_resource_var_class;
    vd_tensor *tensor = vd_handle_tensor(is_ref ? VD_REF : VD_RESOURCE, "ps0", "ps",
                                         var->resource.name, var->resource.base.class->name, var);
    vd_arena_keep(b->graph->arena, tensor);
    vd_unref(tensor);
    return tensor;
}

static vd_node *sync_node(kernel_bench *b, bool is_ref, const char *name)
{
    vd_node *node =
        bench_node(b, vd_arena_format(b->graph->arena, "Varden%s%s", is_ref ? "Ref" : "", name));
    vd_node_set_type(b->graph, node, "T", VD_F32);
    vd_node_set_int(b->graph, node, "replicas", 1);
    return node;
}

#define INT64(value) bench_tensor(b, VD_I64, VD_SCALAR, &(int64_t){value})
#define FLOAT(value) bench_tensor(b, VD_F32, VD_SCALAR, &(float){value})

static void step_through_the_ops(kernel_bench *b, bool is_ref)
{
    vd_var *var = variable(b, "w", 10), *accum = variable(b, "accum", 4);
    vd_var *average = variable(b, "average", 1);
    vd_tensor *w = handle(b, is_ref, var), *epoch = INT64(EPOCH), *step = INT64(5),
              *replica = INT64(0);
    vd_node *staging = sync_node(b, is_ref, "StageGradient");
    vd_node *committing = sync_node(b, is_ref, "CommitStep");
    vd_node_set_text(b->graph, committing, "rule", "momentum");
    vd_node_set_int(b->graph, committing, "N", 1);
    vd_node_set_int(b->graph, committing, "M", 2);
    vd_node_set_int(b->graph, committing, "A", 1);
    assert_ok(bench_run(b, sync_node(b, is_ref, "StartSteps"), w, epoch, step), &b->err);
    assert_ok(bench_run(b, staging, w, filled(b, 1), epoch, step, replica), &b->err);
    assert_ok(bench_run(b, committing, w, handle(b, is_ref, accum), FLOAT(0.5f), FLOAT(0.25f),
                        handle(b, is_ref, average), FLOAT(0.75f), epoch, step, replica),
              &b->err);
    assert_all(accum, 2);
    assert_all(var, 9);
    assert_all(average, 3);
    assert_ok(bench_run(b, sync_node(b, is_ref, "VariableStep"), w, epoch), &b->err);
    assert_int_equal(vd_tensor_index(b->out[0], 0), 6);
}

static void the_ops_take_a_momentum_step_with_an_average(void **state)
{
    step_through_the_ops(*state, false);
    step_through_the_ops(*state, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(the_result_does_not_depend_on_arrival_order),
        bench_test(running_a_step_again_changes_nothing),
        bench_test(a_commit_waits_for_the_rest_and_outlives_its_cancellation),
        bench_test(a_new_epoch_aborts_the_old_one),
        bench_test(mistakes_are_refused_and_leave_the_step_open),
        bench_test(the_ops_take_a_momentum_step_with_an_average),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
