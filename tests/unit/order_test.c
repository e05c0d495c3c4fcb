/* Which reads wait for which assignments, and which see updates. */
#include "tests/support/plan_bench.h"

static int64_t gate_opened(const plan_bench *b, const char *name)
{
    return vd_node_int(planned(b, name), VD_MARK_OPENS_GATE, -1);
}

static const Tensorflow__AttrValue__ListValue *waits_of(const plan_bench *b, const char *name)
{
    return vd_node_list(planned(b, name), VD_MARK_AWAITS_GATES);
}

static void assert_waits(const plan_bench *b, const char *read, const char *assignment, bool always)
{
    assert_int_equal(task_of(b, read), task_of(b, assignment));
    assert_int_equal(waits_of(b, read)->n_i, 3);
    assert_int_equal(waits_of(b, read)->i[0], 0);
    assert_int_equal(waits_of(b, read)->i[1], gate_opened(b, assignment));
    assert_int_equal(waits_of(b, read)->i[2], always);
}

static void a_read_waits_beside_its_variable(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph, "one Const value=#1\n a VariableV2 shape=() @/job:ps/task:0\n"
                             "b VarHandleOp shape=() shared_name=b @/job:ps/task:1\n"
                             "twin VarHandleOp shape=() shared_name=b @/job:ps/task:1\n"
                             "init_a Assign a one\n twice AddV2 a a\n"
                             "init_b AssignVariableOp b twice _varden_initializer=true\n"
                             "alias Identity twin T=resource\n read_b ReadVariableOp alias\n"
                             "ready VarIsInitializedOp b");
    assert_ok(plan(b, "", "read_b ready", "init_a init_b"), &b->err);
    assert_waits(b, "a/_read", "init_a", false);
    assert_waits(b, "read_b", "init_b", true);
    assert_int_equal(count_ops(b, PS0, "_Send"), 1);
    assert_int_equal(waits_of(b, "alias")->n_i + waits_of(b, "ready")->n_i, 0);
}

static void an_assignment_that_needs_its_variable_opens_no_gate(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph, "one Const value=#1\n v VariableV2 shape=()\n init Assign v one\n"
                             "sum AddV2 v one\n bump Assign v sum");
    assert_ok(plan(b, "", "", "bump"), &b->err);
    assert_int_equal(waits_of(b, "sum")->n_i, 0);
    assert_null(vd_node_attr(planned(b, "sum"), VD_MARK_INIT_CYCLE));
    assert_ok(plan(b, "", "", "bump init"), &b->err);
    assert_waits(b, "sum", "init", false);
    assert_int_equal(gate_opened(b, "bump"), -1);
}

static void a_cycle_names_its_variables(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph, "alpha VariableV2 shape=()\n beta VariableV2 shape=()\n"
                             "gamma VariableV2 shape=()\n a Assign alpha beta\n"
                             "b Assign beta gamma\n c Assign gamma alpha");
    assert_ok(plan(b, "", "", "a b c"), &b->err);
    assert_string_equal(vd_node_text(b->graph->arena, planned(b, "c"), VD_MARK_INIT_CYCLE, ""),
                        "The initializers form a cycle: beta needs gamma, which needs alpha, which "
                        "needs beta");
    assert_int_equal(gate_opened(b, "a"), -1);
}

static void a_read_in_a_loop_never_waits_for_what_follows_the_loop(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph,
                   "v VarHandleOp shape=()\n x Const value=#1\n enter Enter x frame_name=f\n"
                   "handle Enter v T=resource frame_name=f is_constant=true\n"
                   "merge Merge enter next N=2\n less Less merge merge\n go LoopCond less\n"
                   "fork Switch merge go\n read ReadVariableOp handle\n"
                   "sum AddV2 fork:1 read\n next NextIteration sum\n exit Exit fork\n"
                   "set AssignVariableOp v exit\n init AssignVariableOp v x");
    assert_ok(plan(b, "", "", "set init"), &b->err);
    assert_int_equal(gate_opened(b, "set"), -1);
    assert_waits(b, "read", "init", false);
}

static void random_values_that_only_initialize_are_marked(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph, "shape Placeholder dtype=int32\n noise RandomUniform shape T=int32\n"
                             "scaled Neg noise\n v VariableV2 shape=()\n init Assign v scaled");
    assert_ok(plan(b, "shape", "init", ""), &b->err);
    assert_non_null(vd_node_attr(planned(b, "noise"), VD_MARK_INITIAL_VALUE));
    assert_ok(plan(b, "shape", "init scaled", ""), &b->err);
    assert_null(vd_node_attr(planned(b, "noise"), VD_MARK_INITIAL_VALUE));
}

static void users_after_an_update_read_the_reference(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph,
                   "v VariableV2 shape=()\n read Identity v\n before Neg read\n"
                   "update AssignAdd v before\n after Neg read ^update\n"
                   "remote Neg read ^update @/job:ps\n p Placeholder dtype=bool\n"
                   "fork Switch read p\n branch Neg fork:1 ^update\n i Placeholder dtype=int32\n"
                   "rows GatherV2 read i i Tparams=float Tindices=int32 Taxis=int32");
    assert_ok(plan(b, "p i", "after remote branch rows", ""), &b->err);
    assert_string_equal(input_of(b, "before", 0), "read");
    assert_string_equal(input_of(b, "after", 0), "v");
    assert_string_equal(input_of(b, "rows", 0), "v");
    assert_string_equal(planned(b, input_of(b, "remote", 0))->op, "_Recv");
    assert_string_equal(planned(b, input_of(b, "branch", 0))->op, "RefSwitch");
    assert_int_equal(planned(b, "branch")->inputs.items[0].index, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        plan_test(a_read_waits_beside_its_variable),
        plan_test(an_assignment_that_needs_its_variable_opens_no_gate),
        plan_test(a_cycle_names_its_variables),
        plan_test(a_read_in_a_loop_never_waits_for_what_follows_the_loop),
        plan_test(random_values_that_only_initialize_are_marked),
        plan_test(users_after_an_update_read_the_reference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
