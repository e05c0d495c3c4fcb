/* Pruning, placement and partitioning. */
#include "tests/support/plan_bench.h"

#define assert_plans(b, feeds, fetches, targets)                                                   \
    assert_ok(plan(b, feeds, fetches, targets), &(b)->err)

static void bad_steps_get_tensorflows_errors(void **state)
{
    static const struct {
        const char *feeds, *fetches, *targets;
        vd_code code;
        const char *text;
    } steps[] = {
        {"", "", "", VD_INVALID_ARGUMENT, "Must specify at least one target"},
        {"", "nope:0", "", VD_NOT_FOUND, "FetchOutputs node nope:0: not found"},
        {"", "", "p x q", VD_NOT_FOUND, "Some target nodes not found: p q"},
        {"nope:0", "x", "", VD_NOT_FOUND, "unable to find feed output nope:0"},
        {"", "x:1", "", VD_INVALID_ARGUMENT, "output index too large, must be < 1"},
        {"x:1", "x", "", VD_INVALID_ARGUMENT, "should have output index < 1"},
        {"x x:0", "x", "", VD_INVALID_ARGUMENT, "fed more than once"},
        {"", "idle:0", "", VD_INVALID_ARGUMENT, "produces no output"},
        {"v x", "set", "", VD_INVALID_ARGUMENT, "needs the variable itself"},
        {"", "inside", "", VD_INVALID_ARGUMENT, "inside the loop 'loop'"},
        {"", "mistyped", "", VD_INVALID_ARGUMENT, "incompatible with expected double"},
        {"", "short", "", VD_INVALID_ARGUMENT, "takes 2 inputs but has 1"},
        {"", "hen", "", VD_INVALID_ARGUMENT, "The graph has a cycle"},
        {"", "garbled", "", VD_INVALID_ARGUMENT, "Malformed device specification"},
    };
    plan_bench *b = *state;
    graph_add_text(b->graph, "x Placeholder\n idle NoOp\n v VariableV2 shape=()\n set Assign v x\n"
                             "inside Enter x frame_name=loop\n mistyped Neg x T=double\n"
                             "short AddV2 x\n hen Neg egg\n egg Neg hen\n garbled Neg x @/work");
    for (size_t i = 0; i < VD_COUNT(steps); i++)
        assert_error(plan(b, steps[i].feeds, steps[i].fetches, steps[i].targets), &b->err,
                     steps[i].code, steps[i].text);
}

static void a_feed_cuts_off_its_producer(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph, "p Placeholder\n odd Unheard T=x dtype=x\n y Neg odd:1 ^p @/job:ps");
    assert_plans(b, "p odd:1", "y", "");
    assert_int_equal(task_of(b, "odd"), NOWHERE);
    assert_int_equal(task_of(b, "p"), NOWHERE);
    assert_int_equal(vd_node_type(planned(b, input_of(b, "y", 0)), "tensor_type", 0), VD_F32);
    assert_int_equal(vd_node_int(planned(b, "_feed_1"), VD_MARK_SLOT, -1), 1);
    assert_null(planned(b, "_feed_1")->signature);
}

static void values_that_nobody_reads_are_not_computed(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph, "x Placeholder\n p Placeholder dtype=bool\n s Switch x p\n"
                             "first Neg x\n second Neg first\n branch Neg s:1\n asked Neg x\n"
                             "checked CheckNumerics x message=bad\n group NoOp ^asked\n"
                             "tuple NoOp ^second ^branch ^checked\n y Neg x ^tuple");
    assert_plans(b, "x p", "y", "group");
    assert_string_equal(planned(b, "first")->op, "NoOp");
    assert_string_equal(planned(b, "second")->op, "NoOp");
    assert_string_equal(planned(b, "branch")->op, "Neg");
    assert_string_equal(planned(b, "asked")->op, "Neg");
    assert_string_equal(planned(b, "checked")->op, "CheckNumerics");
}

static void connections_redirect_tensors(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph, "a Const value=#1\n p Placeholder\n q Placeholder\n y Neg q");
    const char *from[] = {"p:0", "a:0"}, *to[] = {"q:0", "p:0"}, *fetch = "y";
    vd_step_spec step = {.fetches = {&fetch, 1}, .connect_from = {from, 2}, .connect_to = {to, 2}};
    assert_ok(plan_step(b, &step), &b->err);
    assert_string_equal(input_of(b, "y", 0), "a");
    from[1] = "q:0";
    assert_error(plan_step(b, &step), &b->err, VD_INVALID_ARGUMENT, "would create a cycle");
}

static void missing_ops_are_listed_unless_a_stock_task_runs_them(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph,
                   "a Foo\n b Bar a\n unused Baz\n"
                   "source Qux @/job:stock T=x dtype=x\n next Quux source T=double dtype=x\n"
                   "y Neg next T=double");
    assert_error(plan(b, "", "b", ""), &b->err, VD_NOT_FOUND, "Op type not registered 'Foo'");
    assert_contains(b->err.message, "'Bar' (node 'b')");
    assert_null(strstr(b->err.message, "Baz"));
    assert_plans(b, "", "y next", "");
    assert_int_equal(task_of(b, "next"), STOCK);
    assert_int_equal(count_ops(b, STOCK, "_Send"), 1);
    assert_null(vd_node_attr(planned(b, input_of(b, "y", 0)), VD_MARK_PUSHED));
}

static void partial_names_prefer_home_and_touch_no_other_task(void **state)
{
    plan_bench *b = *state;
    b->context.home = WORKER1;
    b->visible[PS0] = false;
    graph_add_text(b->graph, "a Const value=#1 @/job:worker\n b Neg a @/job:ps\n c Neg b @/cpu:1\n"
                             "hidden Neg a @/job:ps/task:0");
    assert_plans(b, "", "", "a c");
    assert_int_equal(task_of(b, "a"), WORKER1);
    assert_int_equal(task_of(b, "b"), PS1);
    assert_string_equal(planned(b, "c")->device, "/job:worker/replica:0/task:1/device:CPU:1");
    assert_false(b->described[PS0] || b->described[STOCK] || b->described[WORKER0]);
    assert_error(plan(b, "", "hidden", ""), &b->err, VD_INVALID_ARGUMENT, "device filters");
}

static void a_gpu_is_refused_or_softened_unless_it_exists(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph, "a Const value=#1 @/gpu:0\n b Neg a @/job:stock/gpu:0");
    assert_error(plan(b, "", "a", ""), &b->err, VD_INVALID_ARGUMENT,
                 "Cannot assign a device for operation a");
    assert_contains(b->err.message, "/job:worker/replica:0/task:0/device:CPU:1");
    b->context.soft_placement = true;
    assert_plans(b, "", "a b", "");
    assert_contains(planned(b, "a")->device, "task:0/device:CPU:0");
    assert_contains(planned(b, "b")->device, "GPU:0");
}

static void a_variable_outranks_its_users_even_when_pruned(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph, "v VarHandleOp shape=() @/job:ps/task:1\n"
                             "read ReadVariableOp v @/job:worker\n"
                             "one Const value=#1 _class=[loc:@read] @/job:ps/task:0\n"
                             "slot VariableV2 shape=() _class=[loc:@v] @/job:worker\n"
                             "homeless VariableV2 shape=()\n set Assign homeless one @/job:ps");
    assert_plans(b, "", "read", "");
    assert_int_equal(task_of(b, "read"), PS1);
    assert_plans(b, "", "one slot", "set");
    assert_int_equal(task_of(b, "v"), NOWHERE);
    assert_int_equal(task_of(b, "one"), PS1);
    assert_int_equal(task_of(b, "slot"), PS1);
    assert_int_equal(task_of(b, "set"), WORKER0);
}

static void a_variable_stays_where_it_was_first_put(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph,
                   "v VarHandleOp shape=() @/job:ps/task:1\n m VarHandleOp shape=()\n"
                   "w VarHandleOp shape=() @/job:ps/task:0\n x Const value=#1\n"
                   "step ResourceApplyAdagrad v m x x\n clash ResourceApplyAdagrad v w x x\n"
                   "read ReadVariableOp m");
    assert_plans(b, "", "", "step");
    assert_plans(b, "", "read", "");
    assert_int_equal(task_of(b, "m"), PS1);
    assert_error(plan(b, "", "", "clash"), &b->err, VD_INVALID_ARGUMENT, "Cannot colocate nodes");
}

static void plain_colocations_must_agree_unless_placement_is_soft(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph, "a Const value=#1 @/job:ps\n b Neg a _class=[loc:@a] @/job:worker");
    assert_error(plan(b, "", "b", ""), &b->err, VD_INVALID_ARGUMENT, "Cannot colocate nodes");
    b->context.soft_placement = true;
    assert_plans(b, "", "b", "");
    assert_int_equal(task_of(b, "b"), PS0);
}

static void handles_go_around_identity_n(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph,
                   "v VarHandleOp shape=() @/job:ps/task:0\n"
                   "w VarHandleOp shape=() @/job:ps/task:1\n"
                   "both IdentityN v w T=[resource,resource]\n read ReadVariableOp both:1");
    assert_plans(b, "", "read", "");
    assert_int_equal(task_of(b, "read"), PS1);
    assert_string_equal(input_of(b, "read", 0), "w");
}

static void spreading_counts_the_variables_that_a_step_leaves_out(void **state)
{
    plan_bench *b = *state;
    for (int i = 0; i < 4; i++)
        graph_add_text(b->graph,
                       "r%d VariableV2 shape=() @/job:worker _varden_spread=round_robin\n"
                       "s%d VariableV2 shape=(%d) @/job:ps _varden_spread=by_size",
                       i, i, i == 0 ? 5 : 3);
    graph_add_text(b->graph, "slot VariableV2 shape=() _class=[loc:@s1]");
    assert_plans(b, "", "r2 r3 s2 s3 slot", "");
    assert_int_equal(task_of(b, "r2"), WORKER0);
    assert_int_equal(task_of(b, "r3"), WORKER1);
    assert_int_equal(task_of(b, "s2"), PS1);
    assert_int_equal(task_of(b, "s3"), PS0);
    assert_int_equal(task_of(b, "slot"), PS1);
}

static void little_crosses_between_tasks(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph,
                   "rate Const value=#1 @/job:worker\n x Placeholder\n g Neg x\n"
                   "a Mul g rate ^g @/job:ps/task:0\n b Mul g rate @/job:ps/task:0/cpu:1\n"
                   "c AddV2 a b @/job:ps/task:0\n shape Shape c\n"
                   "inner NoOp ^c ^shape\n train NoOp ^inner ^shape");
    assert_plans(b, "x", "", "train");
    assert_int_equal(task_of(b, "shape"), PS0);
    assert_int_equal(count_ops(b, PS0, "_Recv"), 1);
    assert_int_equal(count_ops(b, PS0, "_Send"), 0);
    const vd_node *receiver = planned(b, input_of(b, "a", 0));
    assert_true(vd_node_bool(receiver, VD_MARK_PUSHED, false));
    assert_int_equal(vd_node_int(receiver, "send_device_incarnation", 0),
                     b->incarnations[WORKER0][0]);

    const char *first = vd_arena_strdup(b->graph->arena, receiver->name);
    assert_plans(b, "x", "", "train");
    assert_string_not_equal(input_of(b, "a", 0), first);
}

static void each_task_in_a_loop_gets_a_control_loop(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph,
                   "x Placeholder\n w Neg x\n enter Enter x frame_name=f @/job:ps/task:1\n"
                   "fixed Enter w frame_name=f is_constant=true\n"
                   "merge Merge enter next N=2 @/job:ps/task:1\n less Less merge merge\n"
                   "go LoopCond less\n fork Switch merge go\n"
                   "body Mul fork:1 fixed @/job:ps/task:0\n"
                   "next NextIteration body @/job:ps/task:0\n exit Exit fork");
    assert_plans(b, "x", "exit", "");
    assert_int_equal(task_of(b, "next"), PS1);
    assert_int_equal(count_ops(b, PS0, "Merge"), 1);
    assert_int_equal(count_ops(b, PS1, "Merge"), 2);
    assert_int_equal(count_ops(b, WORKER0, "Merge"), 1);
    assert_string_equal(planned(b, input_of(b, "body", 1))->op, "Enter");
}

static void long_chains_need_no_stack(void **state)
{
    enum { LENGTH = 50000 };
    plan_bench *b = *state;
    graph_add_text(b->graph, "v VariableV2 shape=()\n n0 Identity v");
    for (int i = 1; i <= LENGTH; i++)
        graph_add_text(b->graph, "n%d Identity n%d", i, i - 1);
    graph_add_text(b->graph, "set Assign v n%d\n after Neg n%d ^set", LENGTH, LENGTH);
    assert_plans(b, "", "after", "");
    assert_string_equal(input_of(b, "after", 0), "v");
}

static void a_node_is_bound_once_however_many_outputs_are_fetched(void **state)
{
    enum { OUTPUTS = 3000 };
    plan_bench *b = *state;
    graph_add_text(b->graph, "x Placeholder\n rows Unpack x num=%d", OUTPUTS);
    const char **names = vd_arena_alloc(b->graph->arena, OUTPUTS, sizeof *names);
    for (int i = 0; i < OUTPUTS; i++)
        names[i] = vd_arena_format(b->graph->arena, "rows:%d", i);
    vd_graph *pruned;
    assert_ok(vd_prune(b->graph, &(vd_step_spec){.fetches = {names, OUTPUTS}}, &b->context, &pruned,
                       &b->err),
              &b->err);
    int bound = pruned->wide_outputs;
    vd_graph_free(pruned);
    assert_int_equal(bound, OUTPUTS);
}

static void a_small_graph_cannot_ask_for_endless_outputs(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph, "n0 Placeholder");
    for (int i = 1; i <= 20; i++)
        graph_add_text(b->graph, "n%d Unpack n%d num=%d", i, i - 1, VD_MAX_PORTS);
    assert_error(plan(b, "n0", "n20", ""), &b->err, VD_RESOURCE_EXHAUSTED, "outputs");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        plan_test(a_node_is_bound_once_however_many_outputs_are_fetched),
        plan_test(a_small_graph_cannot_ask_for_endless_outputs),
        plan_test(bad_steps_get_tensorflows_errors),
        plan_test(a_feed_cuts_off_its_producer),
        plan_test(values_that_nobody_reads_are_not_computed),
        plan_test(connections_redirect_tensors),
        plan_test(missing_ops_are_listed_unless_a_stock_task_runs_them),
        plan_test(partial_names_prefer_home_and_touch_no_other_task),
        plan_test(a_gpu_is_refused_or_softened_unless_it_exists),
        plan_test(a_variable_outranks_its_users_even_when_pruned),
        plan_test(a_variable_stays_where_it_was_first_put),
        plan_test(plain_colocations_must_agree_unless_placement_is_soft),
        plan_test(handles_go_around_identity_n),
        plan_test(spreading_counts_the_variables_that_a_step_leaves_out),
        plan_test(little_crosses_between_tasks),
        plan_test(each_task_in_a_loop_gets_a_control_loop),
        plan_test(long_chains_need_no_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
