/* An enlisted trainer, while the tasks under it die, lose their disks' content and return. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "tests/support/client_cluster.h"
#include "tests/support/folder.h"

enum { REPLICAS = 2, STEPS = 9 };

typedef struct {
    test_cluster *cluster;
    test_folder *folder;
    const char *flags[5];
    client *c, *other;
    varden_trainer *trainer;
    varden_output *sum;
    int64_t first_step; /* Of the latest stretch of training. */
} fixture;

static int set_up(void **state)
{
    fixture *f = *state = VD_NEW(fixture);
    f->cluster = test_cluster_new("master=1,ps=2,worker=1");
    f->folder = test_folder_new();
    f->c = client_new(test_cluster_target(f->cluster, "worker", 0));
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    client_free(f->c);
    client_free(f->other);
    test_cluster_free(f->cluster);
    test_folder_free(f->folder);
    free(f);
    return 0;
}

/* Snapshots are taken only on request. Each gradient takes 1 from `sum`, which is on the second ps;
 * the rest of the model depends on the order of the steps. */
static fixture *start(void **state, varden_mode mode, bool has_folder)
{
    fixture *f = *state;
    if (has_folder)
        memcpy(
            f->flags,
            WORDS("--state-dir", test_folder_file(f->folder, "state"), "--snapshot-seconds", "0"),
            sizeof f->flags);
    test_cluster_start_all(f->cluster, f->flags);
    varden_graph *g = f->c->g;
    varden_place_variables(g, "ps", VARDEN_ROUND_ROBIN);
    f->trainer = varden_train(g, mode, REPLICAS, STEPS);
    varden_output *step = varden_trainer_step(f->trainer);
    f->sum = variable_on(g, "/job:ps/task:1", "sum", FLOAT(g, 0), 0);
    varden_output *w = variable_on(g, "/job:ps/task:0", "w", FLOATS(g, 0.3F, -0.7F), 0);
    varden_output *row =
        varden_table_lookup(g, varden_table(g, "table", 2, varden_init_normal(g, 0, 1), NULL, 0),
                            varden_add(g, step, varden_trainer_replica(f->trainer)));
    varden_output *loss = varden_add(
        g, f->sum,
        varden_l2_loss(g, varden_call(g, "Tanh", VARDEN_OUTPUTS(varden_mul(g, w, row)))));
    varden_trainer_minimize(f->trainer, varden_sgd(g, FLOAT(g, 1)), loss, VARDEN_NONE);
    assert_succeeds(f->c, varden_trainer_enlist(f->trainer, client_session(f->c), f->c->status));
    return f;
}

/* Until it is given a batch of that step, or training ends or fails. */
static varden_code train_to(fixture *f, int64_t end)
{
    int64_t step;
    f->first_step = -1;
    while (varden_trainer_next(f->trainer, &step, &(int){0}, f->c->status) && step < end) {
        varden_code code =
            varden_trainer_run(f->trainer, VARDEN_NONE, NULL, VARDEN_NONE, NULL, f->c->status);
        if (code == VARDEN_OK && f->first_step < 0)
            f->first_step = step;
        if (code != VARDEN_OK && code != VARDEN_ABORTED)
            break;
    }
    return varden_status_code(f->c->status);
}

static void snapshot_at(fixture *f, int64_t step)
{
    assert_succeeds(f->c, train_to(f, step));
    assert_succeeds(f->c, varden_session_snapshot(f->c->session, f->c->status));
}

static void restart(fixture *f, const char *job, int task)
{
    test_cluster_kill(f->cluster, job, task);
    test_cluster_start(f->cluster, job, task, f->flags);
}

static void assert_logged(fixture *f, const char *text)
{
    assert_contains(test_process_output(test_cluster_process(f->cluster, "master", 0), TEST_STDERR),
                    text);
}

/* Trains to the end from `first_step`, and then once more from the start, undisturbed. */
static void assert_ends_the_same(fixture *f, int64_t first_step)
{
    client *c = f->c;
    char disturbed[VARDEN_DIGEST_SIZE], calm[VARDEN_DIGEST_SIZE];
    assert_succeeds(c, train_to(f, STEPS));
    assert_int_equal(f->first_step, first_step);
    assert_succeeds(c, varden_digest(c->session, VARDEN_NONE, disturbed, c->status));
    client_run(c, varden_global_variables_initializer(c->g));
    assert_succeeds(c, varden_trainer_enlist(f->trainer, c->session, c->status));
    assert_succeeds(c, train_to(f, STEPS));
    assert_int_equal(f->first_step, 0);
    assert_succeeds(c, varden_digest(c->session, VARDEN_NONE, calm, c->status));
    assert_string_equal(disturbed, calm);
    assert_int_equal(varden_trainer_lost_updates(f->trainer), 0);
}

static const char *file_like(fixture *f, const char *pattern)
{
    glob_t found;
    assert_int_equal(glob(test_folder_file(f->folder, pattern), 0, NULL, &found), 0);
    const char *path = vd_arena_strdup(f->folder->arena, found.gl_pathv[0]);
    globfree(&found);
    return path;
}

/* Flips the middle byte of the one file that matches. */
static void damage(fixture *f, const char *pattern)
{
    FILE *file = fopen(file_like(f, pattern), "r+");
    fseek(file, 0, SEEK_END);
    long middle = ftell(file) / 2;
    fseek(file, middle, SEEK_SET);
    int byte = fgetc(file);
    fseek(file, middle, SEEK_SET);
    fputc(byte ^ 1, file);
    assert_int_equal(fclose(file), 0);
}

static void every_task_can_restart_and_training_replays(void **state)
{
    fixture *f = start(state, VARDEN_SYNC, true);
    snapshot_at(f, 3);
    assert_succeeds(f->c, train_to(f, 5));
    restart(f, "master", 0);
    restart(f, "worker", 0);
    assert_succeeds(f->c, train_to(f, 6));
    assert_int_equal(f->first_step, 5);
    restart(f, "ps", 1);
    assert_ends_the_same(f, 3);
    assert_logged(f, "restored snapshot 1, of step 3; 3 later updates");
}

static void before_the_first_snapshot_all_start_over(void **state)
{
    fixture *f = start(state, VARDEN_SYNC, true);
    assert_succeeds(f->c, train_to(f, 4));
    restart(f, "ps", 0);
    assert_ends_the_same(f, 0);
    assert_logged(f, "all start over");
}

static void a_damaged_snapshot_gives_way_to_the_previous(void **state)
{
    fixture *f = start(state, VARDEN_SYNC, true);
    snapshot_at(f, 2);
    snapshot_at(f, 5);
    damage(f, "state/ps-1/*2-step-5-*");
    restart(f, "ps", 0);
    assert_ends_the_same(f, 2);
    assert_logged(f, "snapshot 2, of step 5, cannot be used");
    assert_logged(f, "trying the previous snapshot");
}

static void a_ps_that_missed_a_mark_keeps_the_same_spare(void **state)
{
    fixture *f = start(state, VARDEN_SYNC, true);
    snapshot_at(f, 2);
    const char *marked = file_like(f, "state/ps-1/*.whole");
    int stem = (int)(strrchr(marked, '.') - marked);
    assert_int_equal(
        rename(marked, vd_arena_format(f->folder->arena, "%.*s.written", stem, marked)), 0);
    snapshot_at(f, 5);
    damage(f, "state/ps-0/*2-step-5-*");
    restart(f, "ps", 0);
    assert_ends_the_same(f, 2);
}

static void join_accepting_loss(fixture *f)
{
    varden_client_options *options = varden_client_options_new();
    varden_client_options_set_accept_loss(options, true);
    varden_client_free(varden_client_new(f->c->target, options, f->c->status));
    varden_client_options_free(options);
    assert_succeeds(f->c, varden_status_code(f->c->status));
}

static void accepting_loss_loses_nothing_that_a_snapshot_holds(void **state)
{
    fixture *f = start(state, VARDEN_SYNC, true);
    snapshot_at(f, 2);
    assert_succeeds(f->c, train_to(f, 4));
    restart(f, "ps", 1);
    join_accepting_loss(f);
    assert_ends_the_same(f, 2);
    damage(f, "state/ps-0/*.whole");
    restart(f, "ps", 1);
    join_accepting_loss(f);
    assert_logged(f, "a client accepts the loss");
}

static void with_no_usable_snapshot_nothing_starts_afresh(void **state)
{
    fixture *f = start(state, VARDEN_SYNC, true);
    snapshot_at(f, 2);
    damage(f, "state/ps-0/*.whole");
    restart(f, "ps", 0);
    assert_status(f->c, train_to(f, STEPS), VARDEN_DATA_LOSS, "There is no older one");
    assert_status(f->c, varden_session_initialize(f->c->session, NULL, f->c->status),
                  VARDEN_DATA_LOSS, "There is no older one");
    assert_values(f->c, f->sum, -2);
}

static void a_snapshot_that_one_ps_cannot_write_does_not_count(void **state)
{
    fixture *f = start(state, VARDEN_SYNC, true);
    snapshot_at(f, 2);
    assert_succeeds(f->c, train_to(f, 5));
    const struct rlimit full = {100, 100};
    assert_int_equal(
        prlimit(test_cluster_process(f->cluster, "ps", 1)->pid, RLIMIT_FSIZE, &full, NULL), 0);
    assert_int_not_equal(varden_session_snapshot(f->c->session, f->c->status), VARDEN_OK);
    assert_logged(f, "snapshot 2 failed, so the previous snapshot stands");
    restart(f, "ps", 1);
    assert_ends_the_same(f, 2);
}

static void async_training_reports_what_it_lost(void **state)
{
    fixture *f = start(state, VARDEN_ASYNC, true);
    snapshot_at(f, 3);
    assert_succeeds(f->c, train_to(f, 7));
    restart(f, "ps", 0);
    assert_succeeds(f->c, train_to(f, STEPS));
    assert_int_equal(varden_trainer_lost_updates(f->trainer), 4);
    assert_values(f->c, f->sum, -STEPS);
}

static void stale_training_applies_every_replicas_gradient(void **state)
{
    fixture *f = start(state, VARDEN_STALE, false);
    assert_succeeds(f->c, train_to(f, STEPS));
    assert_values(f->c, f->sum, -STEPS * REPLICAS);
}

static void an_empty_ps_is_not_initialized_beside_a_trained_one(void **state)
{
    fixture *f = start(state, VARDEN_SYNC, false);
    const char *prefix = test_folder_file(f->folder, "model");
    assert_succeeds(f->c, train_to(f, 4));
    assert_succeeds(f->c, varden_save(f->c->session, prefix, VARDEN_NONE, f->c->status));
    restart(f, "ps", 1);
    assert_status(f->c, train_to(f, STEPS), VARDEN_FAILED_PRECONDITION,
                  "/job:ps/replica:0/task:1 has restarted and lost its variables");
    assert_succeeds(f->c, varden_restore(f->c->session, prefix, VARDEN_NONE, f->c->status));
    assert_succeeds(f->c, varden_trainer_enlist(f->trainer, f->c->session, f->c->status));
    assert_ends_the_same(f, 4);
}

/* Another program, with one variable on the second ps, initializes after `task` has restarted. */
static void assert_another_program_hides_nothing(fixture *f, int task)
{
    assert_succeeds(f->c, train_to(f, 2));
    client *other = f->other = client_new(f->c->target);
    variable_on(other->g, "/job:ps/task:1", "other", FLOAT(other->g, 0), 0);
    assert_succeeds(other, varden_session_initialize(client_session(other), NULL, other->status));
    restart(f, "ps", task);
    assert_succeeds(other, varden_session_initialize(other->session, NULL, other->status));
    assert_status(f->c, train_to(f, STEPS), VARDEN_FAILED_PRECONDITION,
                  "has restarted and lost its variables");
}

static void initializing_beside_the_loss_does_not_hide_it(void **state)
{
    assert_another_program_hides_nothing(start(state, VARDEN_SYNC, false), 1);
}

static void a_ps_that_coordinates_does_not_hide_its_own_loss(void **state)
{
    fixture *f = *state;
    f->flags[0] = "--coordinator";
    f->flags[1] = "/job:ps/task:0";
    assert_another_program_hides_nothing(start(state, VARDEN_SYNC, false), 0);
}

static void a_ps_that_never_returns_ends_in_an_error_that_names_it(void **state)
{
    fixture *f = start(state, VARDEN_SYNC, true);
    varden_trainer_set_patience(f->trainer, 1500);
    assert_succeeds(f->c, train_to(f, 2));
    test_cluster_kill(f->cluster, "ps", 1);
    assert_int_not_equal(train_to(f, STEPS), VARDEN_OK);
    assert_message(f->c, "has not recovered in 1.5 seconds");
    assert_message(f->c, "/job:ps/replica:0/task:1");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_task_can_restart_and_training_replays),
        TEST(before_the_first_snapshot_all_start_over),
        TEST(a_damaged_snapshot_gives_way_to_the_previous),
        TEST(a_ps_that_missed_a_mark_keeps_the_same_spare),
        TEST(accepting_loss_loses_nothing_that_a_snapshot_holds),
        TEST(with_no_usable_snapshot_nothing_starts_afresh),
        TEST(a_snapshot_that_one_ps_cannot_write_does_not_count),
        TEST(async_training_reports_what_it_lost),
        TEST(stale_training_applies_every_replicas_gradient),
        TEST(an_empty_ps_is_not_initialized_beside_a_trained_one),
        TEST(initializing_beside_the_loss_does_not_hide_it),
        TEST(a_ps_that_coordinates_does_not_hide_its_own_loss),
        TEST(a_ps_that_never_returns_ends_in_an_error_that_names_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
