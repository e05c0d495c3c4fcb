#include <stdlib.h>

#include "deploy/slurm/node_list.h"
#include "deploy/slurm/step.h"
#include "tests/support/test.h"

static void node_lists_expand(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"a", "a "},
        {"n[08-10,15],login,n7", "n08 n09 n10 n15 login n7 "},
        {"n[9-11]", "n9 n10 n11 "},
        {"r[1-2]n[1,3].ib", "r1n1.ib r1n3.ib r2n1.ib r2n3.ib "},
    };
    vd_arena *arena = vd_arena_new();
    vd_node_list nodes;
    vd_error err;
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        vd_error names = {0};
        assert_ok(vd_expand_node_list(arena, cases[i][0], &nodes, &err), &err);
        for (size_t node = 0; node < nodes.count; node++)
            vd_error_append(&names, "%s ", nodes.items[node]);
        assert_string_equal(names.message, cases[i][1]);
    }
    static const char *const wrong[] = {"",       "a,",  "n[", "n[1", "n[1-",
                                        "n[3-1]", "n[]", "n]", "a b"};
    for (size_t i = 0; i < VD_COUNT(wrong); i++)
        assert_error(vd_expand_node_list(arena, wrong[i], &nodes, &err), &err, VD_INVALID_ARGUMENT,
                     "not a list of nodes");
    assert_error(vd_expand_node_list(arena, "a[0-999]b[0-999999999]", &nodes, &err), &err,
                 VD_INVALID_ARGUMENT, "more than 65536");
    vd_unref(arena);
}

/* The second task on the first of three nodes. */
static int set_up(void **state)
{
    (void)state;
    static const char *const variables[][2] = {
        {"SLURM_STEP_NODELIST", "n[1-3]"},
        {"SLURM_STEP_TASKS_PER_NODE", "2(x2),1"},
        {"SLURM_STEP_NUM_TASKS", "5"},
        {"SLURM_PROCID", "1"},
        {"SLURM_NODEID", "0"},
        {"SLURM_LOCALID", "1"},
        {"SLURM_JOB_ID", "683"},
        {"SLURM_STEP_ID", "0"},
    };
    clearenv();
    for (size_t i = 0; i < VD_COUNT(variables); i++)
        setenv(variables[i][0], variables[i][1], 1);
    return 0;
}

static void assert_cluster(int ps, int workers, const char *wanted)
{
    vd_cluster_config config;
    vd_error err, summary;
    assert_ok(vd_slurm_cluster(ps, workers, &config, &err), &err);
    vd_error_set(&summary, VD_OK, "%s %d of", config.job, config.task);
    for (size_t i = 0; i < config.cluster->members.count; i++) {
        const vd_member *member = &config.cluster->members.items[i];
        vd_error_append(&summary, " %c=%s", member->name.job[0], member->address);
    }
    vd_unref(config.cluster);
    assert_contains(summary.message, wanted);
}

static void ps_tasks_go_to_different_nodes(void **state)
{
    (void)state;
    assert_cluster(0, 0, "worker 2 of p=n1:10000 w=n2:10000 w=n3:10000 w=n1:10001 w=n2:10001");
    assert_cluster(2, 0, "worker 1 of p=n1:10000 p=n2:10000 w=n3:10000 w=n1:10001 w=n2:10001");
    assert_cluster(0, 1, "ps 3 of p=n1:10000 p=n2:10000 p=n3:10000 p=n1:10001 w=n2:10001");
    setenv("SLURM_STEP_NODELIST", "n1", 1);
    setenv("SLURM_STEP_TASKS_PER_NODE", "2", 1);
    assert_cluster(0, 0, "worker 0 of p=127.0.0.1:10000 w=127.0.0.1:10001");
}

static void each_job_and_step_has_its_own_ports(void **state)
{
    (void)state;
    setenv("SLURM_JOB_ID", "684", 1);
    assert_cluster(0, 0, "p=n1:10032 ");
    setenv("SLURM_STEP_ID", "1", 1);
    assert_cluster(0, 0, "p=n1:13136 ");
    setenv("SLURM_STEP_RESV_PORTS", "5000", 1); /* Too few. */
    assert_cluster(0, 0, "p=n1:13136 ");
    setenv("SLURM_STEP_RESV_PORTS", "5000-5001,5007", 1);
    assert_cluster(0, 0, "p=n1:5000 ");
    setenv("VARDEN_FIRST_PORT", "2222", 1);
    assert_cluster(0, 0, "p=n1:2222 ");
}

static void only_one_of_several_tasks_is_in_a_step(void **state)
{
    assert_true(vd_slurm_is_step());
    setenv("SLURM_PTY_PORT", "1", 1);
    assert_false(vd_slurm_is_step());
    set_up(state);
    setenv("SLURM_STEP_NUM_TASKS", "1", 1);
    assert_false(vd_slurm_is_step());
    unsetenv("SLURM_STEP_NUM_TASKS");
    assert_false(vd_slurm_is_step());
}

static void a_wrong_variable_is_named(void **state)
{
    static const char *const cases[][2] = {
        {"SLURM_STEP_NODELIST", "n[1-"},
        {"SLURM_STEP_TASKS_PER_NODE", "2(x4)"},
        {"SLURM_STEP_TASKS_PER_NODE", "2,2"},
        {"SLURM_STEP_TASKS_PER_NODE", "2(x"},
        {"SLURM_NODEID", "3"},
        {"SLURM_LOCALID", "2"},
        {"SLURM_JOB_ID", "x"},
        {"VARDEN_FIRST_PORT", "65535"},
    };
    vd_cluster_config config;
    vd_error err;
    assert_error(vd_slurm_cluster(2, 2, &config, &err), &err, VD_INVALID_ARGUMENT, "5 tasks");
    assert_error(vd_slurm_cluster(5, 0, &config, &err), &err, VD_INVALID_ARGUMENT, "5 tasks");
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        set_up(state);
        setenv(cases[i][0], cases[i][1], 1);
        assert_error(vd_slurm_cluster(0, 0, &config, &err), &err, VD_INVALID_ARGUMENT, cases[i][0]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(node_lists_expand),
        cmocka_unit_test_setup(ps_tasks_go_to_different_nodes, set_up),
        cmocka_unit_test_setup(each_job_and_step_has_its_own_ports, set_up),
        cmocka_unit_test_setup(only_one_of_several_tasks_is_in_a_step, set_up),
        cmocka_unit_test_setup(a_wrong_variable_is_named, set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
