/* A variable of 3 GiB is initialized, updated, pulled and saved on 2 ps, and restored on 3 with the
 * same digest. It needs about 10 GB of memory, and 3.3 GB under $TMPDIR for a while:
 *
 *     VARDEN=build/varden build/tests/split_variable */
#include <stdio.h>
#include <unistd.h>

#include "api/internal.h"
#include "common/clock.h"
#include "common/digest.h"
#include "tests/support/client.h"
#include "tests/support/cluster.h"
#include "tests/support/folder.h"

enum { ROWS = 12 << 20, COLUMNS = 64, PICKED = 3 };

/* The ps tasks are processes. The worker is in this one, so that a fetch may pass 2 GiB. */
typedef struct {
    test_folder *folder;
    test_cluster *cluster;
    varden_server *worker;
    client *c;
    varden_output *w;
    vd_time last_report;
} fixture;

static void report(fixture *f, const char *done)
{
    vd_time now = vd_now();
    printf("%6.1f s  %s\n", (double)(now - f->last_report) / VD_SECOND, done);
    fflush(stdout);
    f->last_report = now;
}

static void stop(fixture *f)
{
    client_free(f->c);
    varden_server_free(f->worker);
    test_cluster_free(f->cluster);
    *f = (fixture){f->folder, .last_report = f->last_report};
}

static void start(fixture *f, int ps_count)
{
    stop(f);
    f->cluster = test_cluster_new(vd_arena_format(f->folder->arena, "ps=%d,worker=1", ps_count));
    for (int i = 0; i < ps_count; i++)
        test_cluster_start(f->cluster, "ps", i, NULL);
    client *c = f->c = client_new("");
    varden_server_options *options = varden_server_options_new();
    varden_server_options_set_cluster(options, test_cluster_config(f->cluster, "worker", 0));
    f->worker = varden_server_start(options, c->status);
    varden_server_options_free(options);
    assert_succeeds(c, varden_status_code(c->status));
    varden_place_variables(c->g, "ps", VARDEN_ROUND_ROBIN);
    f->w = varden_variable(c->g, "w", VARDEN_FLOAT32, VARDEN_INTS(ROWS, COLUMNS),
                           varden_init_normal(c->g, 0, 1), 0);
    c->session = varden_session_new_on(c->g, f->worker, NULL, c->status);
    assert_succeeds(c, varden_status_code(c->status));
}

/* It outlasts the client. */
static const char *digest_of(fixture *f)
{
    return vd_arena_strdup(f->folder->arena, client_digest(f->c));
}

/* Halves three rows by gradient descent, and then adds 1 to every element. */
static void update(fixture *f)
{
    client *c = f->c;
    varden_graph *g = c->g;
    const int64_t picked[PICKED] = {0, ROWS / 2, ROWS - 1};
    varden_output *rows =
        varden_gather(g, f->w, varden_constant(g, VARDEN_INT64, VARDEN_INTS(PICKED), picked));
    const float *before = varden_tensor_data(client_fetch(c, rows));
    client_run(
        c, varden_minimize(g, varden_sgd(g, FLOAT(g, 0.5)), varden_l2_loss(g, rows), VARDEN_NONE));
    varden_output *size =
        varden_constant(g, VARDEN_INT64, VARDEN_INTS(2), (int64_t[]){ROWS, COLUMNS});
    client_run(
        c, varden_assign_add(g, f->w, varden_call(g, "Fill", VARDEN_OUTPUTS(size, FLOAT(g, 1)))));
    const float *after = varden_tensor_data(client_fetch(c, rows));
    for (int i = 0; i < PICKED * COLUMNS; i++)
        assert_true(before[i] != 0 && after[i] == before[i] / 2 + 1);
}

/* The variable as one tensor, which this frees, must have the digest that its parts gave. */
static void assert_digest(varden_tensor *value, const char *digest)
{
    vd_named_digest item = {"w", vd_digest_tensor(vd_api_tensor(value))};
    varden_tensor_free(value);
    assert_string_equal(vd_digest_format(vd_digest_all(&item, 1), (char[VARDEN_DIGEST_SIZE]){0}),
                        digest);
}

static varden_tensor *fetch(fixture *f)
{
    varden_tensor *value;
    assert_succeeds(f->c, varden_session_run(f->c->session, VARDEN_NONE, NULL, 1, &f->w, &value,
                                             VARDEN_NONE, f->c->status));
    return value;
}

static varden_tensor *pull(fixture *f)
{
    client *c = f->c;
    varden_tensor *value =
        varden_tensor_new(VARDEN_FLOAT32, VARDEN_INTS(ROWS, COLUMNS), NULL, c->status);
    assert_non_null(value);
    varden_client *puller =
        varden_client_new(test_cluster_target(f->cluster, "ps", 0), NULL, c->status);
    assert_succeeds(c, varden_status_code(c->status));
    varden_item item = {.parameter = varden_client_find(puller, "w", c->status),
                        .into = varden_tensor_edit(&value),
                        .size = sizeof(float) * ROWS * COLUMNS};
    assert_succeeds(c, varden_status_code(c->status));
    assert_succeeds(c, varden_pull(puller, 1, &item, c->status));
    varden_client_free(puller);
    return value;
}

static void three_gigabytes_move_from_two_tasks_to_three(void **state)
{
    fixture *f = *state;
    const char *prefix = test_folder_file(f->folder, "model");
    start(f, 2);
    assert_succeeds(f->c, varden_session_initialize(f->c->session, NULL, f->c->status));
    report(f, "initialized on 2 ps");
    update(f);
    report(f, "updated");
    const char *digest = digest_of(f);
    report(f, digest);
    assert_digest(fetch(f), digest);
    report(f, "fetched as one tensor");
    assert_digest(pull(f), digest);
    report(f, "pulled with no graph");
    assert_succeeds(f->c, varden_save(f->c->session, prefix, VARDEN_NONE, f->c->status));
    report(f, "saved");

    start(f, 3);
    assert_succeeds(f->c, varden_restore(f->c->session, prefix, VARDEN_NONE, f->c->status));
    report(f, "restored on 3 ps");
    assert_string_equal(digest_of(f), digest);
    report(f, "the digest is the same");

    const char *lost = test_folder_file(f->folder, "model.data-00001-of-00002");
    assert_int_equal(unlink(lost), 0);
    assert_int_not_equal(varden_restore(f->c->session, prefix, VARDEN_NONE, f->c->status),
                         VARDEN_OK);
    assert_message(f->c, lost);
    report(f, varden_status_message(f->c->status));
    assert_string_equal(digest_of(f), digest);
}

static int set_up(void **state)
{
    fixture *f = *state = VD_NEW(fixture);
    *f = (fixture){test_folder_new(), .last_report = vd_now()};
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    stop(f);
    test_folder_free(f->folder);
    free(f);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(three_gigabytes_move_from_two_tasks_to_three, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
