/* The graphs that lowering makes. tests/compat/test_control_flow.py runs such graphs. */
#include "common/graph/missing_ops.h"
#include "tests/support/plan_bench.h"

#define UNARY " Tin=[float] Tout=[float]"

static void a_call_binds_attrs_and_drops_what_is_unused(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph, "def both x:$T unused:$T -> y:$T z:$T\n neg Neg x T=$T\n"
                             "far Neg unused T=$T @/job:worker/task:1\n"
                             "ret y neg:y:0\n ret z far:y:0\n end\n"
                             "x Placeholder dtype=double\n never Placeholder dtype=double\n"
                             "first NoOp @/job:ps\n call both x never ^first T=double @/job:ps");
    assert_ok(plan(b, "x", "call:0", ""), &b->err);
    assert_int_equal(task_of(b, "call/_call/neg"), PS0);
    assert_int_equal(vd_node_type(planned(b, "call/_call/neg"), "T", 0), VD_F64);
    assert_true(runs_after(b, "call/_call/neg", "first"));
    assert_int_equal(task_of(b, "never"), NOWHERE);
    assert_ok(plan(b, "x", "", "call"), &b->err);
    assert_int_equal(task_of(b, "call/_call/far"), WORKER1);
}

static void results_and_control_edges_wait_for_effects(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph, "def bump v:resource -> y:float\n one Const value=#1\n"
                             "add AssignAddVariableOp v one:output:0\n run add\n"
                             "ret y one:output:0\n end\n v VarHandleOp shape=()\n"
                             "call StatefulPartitionedCall v f=&bump Tin=[resource] Tout=[float]\n"
                             "user Neg call\n read ReadVariableOp v ^call");
    assert_ok(plan(b, "", "user read", ""), &b->err);
    assert_true(runs_after(b, "user", "call/_call/add"));
    assert_true(runs_after(b, "read", "call/_call/add"));
}

static void a_call_with_a_dead_input_is_dead_as_a_whole(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph,
                   "def one x:float -> y:float\n c Const value=#1\n ret y c:output:0\n end\n"
                   "x Placeholder\n p Placeholder dtype=bool\n fork Switch x p\n"
                   "call PartitionedCall fork:1 f=&one" UNARY);
    assert_ok(plan(b, "x p", "call", ""), &b->err);
    const vd_node *pivot = planned(b, "call/_call/c")->controls.items[0];
    assert_string_equal(pivot->inputs.items[0].node->name, "fork");
    assert_int_equal(pivot->inputs.items[0].index, 1);
}

static void branches_hang_off_their_side_of_the_switch(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph,
                   "def one x:float -> y:float\n c Const value=#1\n ret y c:output:0\n end\n"
                   "def same x:float -> y:float\n ret y x\n end\n"
                   "x Placeholder\n i Placeholder dtype=int32\n"
                   "if If i x Tcond=int32 then_branch=&one else_branch=&same" UNARY "\n"
                   "case Case i if branches=[&same,&same,&one]" UNARY);
    assert_ok(plan(b, "x i", "case", ""), &b->err);
    assert_int_equal(planned(b, "if/_then/c")->controls.items[0]->inputs.items[0].index, 1);
    assert_int_equal(planned(b, "case/_branch2/c")->controls.items[0]->inputs.items[0].index, 2);
    assert_true(runs_after(b, "case/_switch_0", "if/_then/c"));
    assert_int_equal(planned(b, "case/_merge_0")->inputs.count, 3);
}

static void one_loop_body_spans_the_tasks_of_its_variables(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph,
                   "def test x:float v:resource w:resource -> p:bool\n less Less x x\n"
                   "ret p less:z:0\n end\n"
                   "def step x:float v:resource w:resource -> y:float v2:resource w2:resource\n"
                   "a AssignAddVariableOp v x\n b AssignAddVariableOp w x\n run a\n run b\n"
                   "same Identity w T=resource\n neg Neg x\n"
                   "ret y neg:y:0\n ret v2 v\n ret w2 same:output:0\n end\n"
                   "x Placeholder\n v VarHandleOp shape=() @/job:ps/task:0\n"
                   "w VarHandleOp shape=() @/job:ps/task:1\n"
                   "loop While x v w T=[float,resource,resource] cond=&test body=&step");
    assert_ok(plan(b, "x", "loop", ""), &b->err);
    assert_int_equal(task_of(b, "loop/_body/a"), PS0);
    assert_int_equal(task_of(b, "loop/_body/b"), PS1);
    assert_true(vd_node_bool(planned(b, input_of(b, "loop/_body/b", 0)), "is_constant", false));
    assert_true(runs_after(b, "loop/_next", "loop/_body_effects"));
    assert_true(runs_after(b, "loop/_proceed", "loop/_merge"));
}

static void bad_functions_are_refused(void **state)
{
    static const struct {
        const char *function;
        vd_code code;
        const char *text;
    } cases[] = {
        {"def g x:float -> y:float\n ret y x", VD_NOT_FOUND, "Function 'f' is not defined"},
        {"def f -> y:float", VD_INVALID_ARGUMENT, "takes 0 inputs but is given 1"},
        {"def f x:$U -> y:float", VD_INVALID_ARGUMENT, "leave 'x' without a type"},
        {"def f x:float -> y:float", VD_INVALID_ARGUMENT, "nothing is returned as 'y'"},
        {"def f x:float ->", VD_INVALID_ARGUMENT, "which has 0 outputs"},
        {"def f x:float -> y:float\n x Neg x", VD_INVALID_ARGUMENT, "'x' is not unique"},
        {"def f x:float -> y:float\n n Neg x\n ret y n:y:1", VD_INVALID_ARGUMENT, "'n:y:1' is no"},
        {"def f x:float -> y:float\n n Neg x\n ret y n:q:0", VD_INVALID_ARGUMENT, "'n:q:0' is no"},
        {"def f x:float -> y:float\n n Neg x ^q", VD_INVALID_ARGUMENT, "'q' is no argument"},
        {"def f x:float -> y:float\n n Neg n:y:0\n ret y n:y:0", VD_INVALID_ARGUMENT, "cycle"},
        {"def f x:float -> y:float\n n f x\n ret y n:y:0", VD_INVALID_ARGUMENT, "recursion"},
        {"def f x:float -> y:float\n n Foo x\n ret y n:y:0", VD_NOT_FOUND, "registered 'Foo'"},
    };
    plan_bench *b = *state;
    graph_add_text(b->graph, "x Placeholder\n call PartitionedCall x f=&f" UNARY);
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        graph_add_text(b->graph, "%s\n end", cases[i].function);
        assert_error(plan(b, "x", "call", ""), &b->err, cases[i].code, cases[i].text);
    }
}

static void inlining_stops_before_it_fills_memory(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph,
                   "def f x:float -> y:float\n %0900d f x\n %0900d f x\n ret y x\n end\n"
                   "x Placeholder\n call f x",
                   1, 2);
    assert_error(plan(b, "x", "call", ""), &b->err, VD_RESOURCE_EXHAUSTED, "too large");
}

static void missing_ops_are_found_in_the_functions_that_are_used(void **state)
{
    plan_bench *b = *state;
    graph_add_text(b->graph,
                   "def unused ->\n a Baz\n end\n def inner ->\n deep Bar\n again inner\n end\n"
                   "def outer ->\n call inner\n end\n idle NoOp");
    assert_ok(vd_graph_check_ops(b->graph, &b->table->signatures, &b->err), &b->err);
    graph_add_text(b->graph, "top Foo\n case Case branches=[&outer]");
    assert_error(vd_graph_check_ops(b->graph, &b->table->signatures, &b->err), &b->err,
                 VD_NOT_FOUND,
                 "'Foo' (node 'top') in varden, which also lacks 'Bar' (node 'deep').");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        plan_test(a_call_binds_attrs_and_drops_what_is_unused),
        plan_test(results_and_control_edges_wait_for_effects),
        plan_test(a_call_with_a_dead_input_is_dead_as_a_whole),
        plan_test(branches_hang_off_their_side_of_the_switch),
        plan_test(one_loop_body_spans_the_tasks_of_its_variables),
        plan_test(bad_functions_are_refused),
        plan_test(inlining_stops_before_it_fills_memory),
        plan_test(missing_ops_are_found_in_the_functions_that_are_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
