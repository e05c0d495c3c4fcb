#include <unistd.h>

#include "api/internal.h"
#include "common/formats/bundle_index.h"
#include "tests/support/cluster.h"
#include "tests/support/folder.h"

enum { VARIABLES = 4 };

typedef struct {
    test_cluster *cluster;
    test_folder *folder;
    const char *prefix;
    varden_graph *graph;
    varden_session *session;
    varden_output *variables[VARIABLES];
    varden_status status;
} fixture;

#define assert_done(f, call) assert_ok((vd_code)(call), &(f)->status.error)
#define assert_refused(f, call, code, text)                                                        \
    assert_error((vd_code)(call), &(f)->status.error, code, text)

static int setup(void **state)
{
    fixture *f = *state = VD_NEW(fixture);
    f->folder = test_folder_new();
    f->prefix = test_folder_file(f->folder, "run/model");
    f->cluster = test_cluster_new("ps=2,worker=1");
    test_cluster_start_all(f->cluster, NULL);
    return 0;
}

static void drop_model(fixture *f)
{
    varden_session_free(f->session);
    varden_graph_free(f->graph);
}

static int teardown(void **state)
{
    fixture *f = *state;
    drop_model(f);
    test_cluster_free(f->cluster);
    test_folder_free(f->folder);
    free(f);
    return 0;
}

/* Variables of both kinds, spread over the ps tasks or all in this process. */
static void build_model(fixture *f, bool on_cluster, double initial, int64_t last_size)
{
    static const char *const names[VARIABLES] = {"a", "b", "c", "d"};
    drop_model(f);
    varden_graph *g = f->graph = varden_graph_new();
    varden_place_variables(g, on_cluster ? "ps" : NULL, VARDEN_ROUND_ROBIN);
    for (int i = 0; i < VARIABLES; i++)
        f->variables[i] = varden_variable(
            g, names[i], VARDEN_FLOAT32, i > 0, &(int64_t){i == VARIABLES - 1 ? last_size : 3},
            varden_init_constant(g, initial + i), i / 2 ? VARDEN_REFERENCE : 0);
    f->session = varden_session_new(
        g, on_cluster ? test_cluster_target(f->cluster, "worker", 0) : "", NULL, &f->status);
    assert_non_null(f->session);
}

static void initialize(fixture *f)
{
    assert_done(f, varden_session_run(f->session, VARDEN_NONE, NULL, VARDEN_NONE, NULL,
                                      VARDEN_OPS(varden_global_variables_initializer(f->graph)),
                                      &f->status));
}

static varden_code save(fixture *f)
{
    return varden_save(f->session, f->prefix, VARDEN_NONE, &f->status);
}

static varden_code restore(fixture *f)
{
    return varden_restore(f->session, f->prefix, VARDEN_NONE, &f->status);
}

static void assert_values(fixture *f, double first)
{
    varden_tensor *values[VARIABLES];
    assert_done(f, varden_session_run(f->session, VARDEN_NONE, NULL, VARIABLES, f->variables,
                                      values, VARDEN_NONE, &f->status));
    for (int i = 0; i < VARIABLES; i++) {
        float value = *(const float *)varden_tensor_data(values[i]);
        varden_tensor_free(values[i]);
        assert_near(value, first + i, 0);
    }
}

static void each_ps_saves_a_shard_that_any_layout_restores(void **state)
{
    fixture *f = *state;
    build_model(f, true, 10, 3);
    assert_refused(f, save(f), VD_FAILED_PRECONDITION, "uninitialized");
    assert_int_equal(access(test_folder_file(f->folder, "run"), F_OK), -1);
    initialize(f);
    assert_done(f, save(f));
    size_t nodes = f->graph->ops.count;
    varden_push_name(f->graph, "later");
    assert_done(f, save(f));
    assert_int_equal(f->graph->ops.count, nodes);
    for (int i = 0; i < 2; i++)
        assert_int_equal(access(vd_bundle_data_path(f->folder->arena, f->prefix, i, 2), F_OK), 0);

    build_model(f, false, 20, 3);
    assert_done(f, restore(f));
    assert_values(f, 10);
    initialize(f);
    assert_done(f, save(f));

    for (int i = 0; i < 2; i++)
        test_cluster_kill(f->cluster, "ps", i);
    test_cluster_start_all(f->cluster, NULL);
    build_model(f, true, 30, 3);
    assert_done(f, restore(f));
    bool ran;
    assert_done(f, varden_session_initialize(f->session, &ran, &f->status));
    assert_false(ran);
    assert_values(f, 20);
}

static void a_failed_restore_changes_nothing_on_any_task(void **state)
{
    fixture *f = *state;
    build_model(f, false, 10, 4);
    initialize(f);
    assert_done(f, save(f));
    build_model(f, true, 20, 3);
    initialize(f);
    assert_refused(f, restore(f), VD_INVALID_ARGUMENT, "saved/d [4]");
    assert_values(f, 20);

    assert_done(f, varden_save(f->session, f->prefix, 3, f->variables, &f->status));
    build_model(f, true, 30, 3);
    initialize(f);
    assert_refused(f, restore(f), VD_NOT_FOUND, "Key d not found");
    assert_values(f, 30);

    for (int shard = 0; shard < 2; shard++) {
        assert_done(f, save(f));
        const char *path = vd_bundle_data_path(f->folder->arena, f->prefix, shard, 2);
        assert_int_equal(truncate(path, 5), 0);
        build_model(f, true, 40 + shard, 3);
        initialize(f);
        assert_refused(f, restore(f), VD_DATA_LOSS, path);
        assert_values(f, 40 + shard);
    }
}

static void bad_arguments_leave_the_graph_usable(void **state)
{
    fixture *f = *state;
    build_model(f, false, 10, 3);
    initialize(f);
    varden_output *sum = varden_add(f->graph, f->variables[0], f->variables[1]);
    assert_refused(f, varden_save(f->session, f->prefix, 1, &sum, &f->status), VD_INVALID_ARGUMENT,
                   "not a variable");
    assert_refused(f, varden_save(f->session, NULL, VARDEN_NONE, &f->status), VD_INVALID_ARGUMENT,
                   "prefix");
    assert_refused(f, restore(f), VD_NOT_FOUND, f->prefix);
    assert_done(f, varden_save(f->session, f->prefix,
                               VARDEN_OUTPUTS(f->variables[0], f->variables[0]), &f->status));
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
    const struct CMUnitTest tests[] = {
        TEST(each_ps_saves_a_shard_that_any_layout_restores),
        TEST(a_failed_restore_changes_nothing_on_any_task),
        TEST(bad_arguments_leave_the_graph_usable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
