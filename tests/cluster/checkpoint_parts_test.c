/* Split variables and tables through varden_save, varden_restore and `varden checkpoint`. */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/formats/bundle_index.h"
#include "tests/support/client.h"
#include "tests/support/cluster.h"
#include "tests/support/stores.h"

/* Just large enough to be split. */
enum { ROWS = 270001, WIDTH = 4 };

typedef struct {
    test_cluster *two, *three;
    test_folder *folder;
    const char *prefix;
    client *c;
    varden_op *train;
    varden_client *puller;
    test_process command;
    atomic_bool stops;
} fixture;

static int set_up(void **state)
{
    fixture *f = *state = VD_NEW(fixture);
    f->folder = test_folder_new();
    f->prefix = test_folder_file(f->folder, "m");
    f->two = test_cluster_new("ps=2");
    f->three = test_cluster_new("ps=3");
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    varden_client_free(f->puller);
    client_free(f->c);
    test_process_end(&f->command);
    test_cluster_free(f->two);
    test_cluster_free(f->three);
    test_folder_free(f->folder);
    free(f);
    return 0;
}

static varden_graph *connect_to(fixture *f, test_cluster *cluster)
{
    client_free(f->c);
    f->c = client_new(cluster ? test_cluster_target(cluster, "ps", 0) : "");
    varden_place_variables(f->c->g, cluster ? "ps" : NULL, VARDEN_ROUND_ROBIN);
    return f->c->g;
}

/* With a NULL cluster nothing is split. */
static void build_model(fixture *f, test_cluster *cluster, int shards)
{
    varden_graph *g = connect_to(f, cluster);
    varden_initializer *random = varden_init_uniform(g, -1, 1);
    varden_table_options *options = varden_table_defaults(g);
    varden_table_options_set_shards(options, shards);
    varden_output *table = varden_table(g, "table", WIDTH, random, options, 0);
    varden_output *big =
        varden_variable(g, "big", VARDEN_FLOAT32, VARDEN_INTS(ROWS, WIDTH), random, 0);
    varden_output *bias =
        varden_variable(g, "bias", VARDEN_FLOAT32, VARDEN_INTS(WIDTH), random, VARDEN_REFERENCE);
    varden_output *ids = varden_constant(g, VARDEN_INT64, VARDEN_INTS(5),
                                         (int64_t[]){0, 7, 99999, 200000, ROWS - 1});
    varden_output *rows =
        varden_mul(g, varden_gather(g, big, ids), varden_table_lookup(g, table, ids));
    f->train = varden_minimize(g, varden_adagrad(g, FLOAT(g, 0.1), 0.1),
                               varden_sum(g, varden_add(g, rows, bias), VARDEN_NONE), VARDEN_NONE);
}

static void start_training(fixture *f)
{
    build_model(f, f->two, 4);
    assert_succeeds(f->c, varden_session_initialize(client_session(f->c), NULL, f->c->status));
    client_run(f->c, f->train);
}

static varden_code save(fixture *f)
{
    return varden_save(client_session(f->c), f->prefix, VARDEN_NONE, f->c->status);
}

static varden_code restore(fixture *f)
{
    return varden_restore(client_session(f->c), f->prefix, VARDEN_NONE, f->c->status);
}

/* It outlasts the client. */
static const char *digest(fixture *f)
{
    return vd_arena_strdup(f->folder->arena, client_digest(f->c));
}

static const char *command(fixture *f, int status, const char *const *words)
{
    test_process_end(&f->command);
    test_process_start(&f->command, NULL, words);
    test_process_expect(&f->command, status);
    return test_process_output(&f->command, status ? TEST_STDERR : TEST_STDOUT);
}

static void two_tasks_save_what_three_or_none_go_on_from(void **state)
{
    fixture *f = *state;
    test_cluster_start_all(f->two, NULL);
    test_cluster_start_all(f->three, NULL);
    start_training(f);
    assert_succeeds(f->c, save(f));
    const char *saved = digest(f);
    client_run(f->c, f->train);
    const char *next = digest(f);
    assert_string_not_equal(saved, next);

    for (int local = 0; local < 2; local++) {
        build_model(f, local ? NULL : f->three, 4);
        assert_succeeds(f->c, restore(f));
        assert_string_equal(digest(f), saved);
        client_run(f->c, f->train);
        assert_string_equal(digest(f), next);
    }
    assert_string_equal(
        command(f, 0, WORDS("checkpoint", "ls", f->prefix)),
        "bias\tfloat\t[4]\nbias/Adagrad\tfloat\t[4]\n"
        "big\tfloat\t[270001,4]\t12 slices\n"
        "big/Adagrad\tfloat\t[270001,4]\t12 slices\ntable\ttable\t[5,4]\t4 parts\n");
    assert_contains(command(f, 0, WORDS("checkpoint", "cat", f->prefix, "table")), "200000\t");

    build_model(f, f->three, 4);
    const char *away = test_folder_file(f->folder, "away");
    for (int k = 0; k < 4; k++) {
        const char *shard = vd_bundle_data_path(f->folder->arena, f->prefix, k, 4);
        assert_int_equal(rename(shard, away), 0);
        assert_status(f->c, restore(f), VARDEN_NOT_FOUND, shard);
        assert_int_equal(rename(away, shard), 0);
    }
    assert_string_equal(digest(f), next);
    build_model(f, NULL, 2);
    assert_status(f->c, restore(f), VARDEN_INVALID_ARGUMENT, "a width of 4 in 4 shards");
}

static void declare(fixture *f, varden_declaration *declaration)
{
    varden_declaration_set_uniform(declaration, -1, 1);
    varden_declaration_set_adagrad(declaration, 0.1, 0.1, 0);
    varden_parameter *parameter = varden_declare(f->puller, declaration, f->c->status);
    varden_declaration_free(declaration);
    assert_non_null(parameter);
}

static void a_checkpoint_passes_from_a_graph_to_pull_and_push_and_back(void **state)
{
    fixture *f = *state;
    test_cluster_start_all(f->two, NULL);
    test_cluster_start_all(f->three, NULL);
    start_training(f);
    assert_succeeds(f->c, save(f));
    const char *saved = digest(f);

    f->puller = varden_client_new(test_cluster_target(f->three, "ps", 0), NULL, f->c->status);
    assert_non_null(f->puller);
    varden_declaration *table = varden_declaration_new_table("table", WIDTH);
    varden_declaration_set_shards(table, 4);
    declare(f, table);
    declare(f, varden_declaration_new_variable("big", VARDEN_FLOAT32, VARDEN_INTS(ROWS, WIDTH)));
    declare(f, varden_declaration_new_variable("bias", VARDEN_FLOAT32, VARDEN_INTS(WIDTH)));
    assert_succeeds(f->c, varden_client_restore(f->puller, f->prefix, f->c->status));
    f->prefix = test_folder_file(f->folder, "again");
    assert_succeeds(f->c, varden_client_save(f->puller, f->prefix, f->c->status));

    client_run(f->c, f->train);
    assert_succeeds(f->c, restore(f));
    assert_string_equal(digest(f), saved);
}

static void a_full_disk_on_one_task_leaves_the_old_checkpoint_alone(void **state)
{
    fixture *f = *state;
    signal(SIGXFSZ, SIG_IGN); /* The tasks inherit this. */
    test_cluster_start_all(f->two, NULL);
    start_training(f);
    assert_succeeds(f->c, save(f));
    const char *saved = digest(f), *files = folder_text(f->folder->arena, f->folder->path);
    client_run(f->c, f->train);
    assert_int_equal(prlimit(test_cluster_process(f->two, "ps", 1)->pid, RLIMIT_FSIZE,
                             &(struct rlimit){1 << 20, 1 << 20}, NULL),
                     0);
    assert_status(f->c, save(f), VARDEN_RESOURCE_EXHAUSTED, "File too large");
    assert_string_equal(folder_text(f->folder->arena, f->folder->path), files);
    assert_succeeds(f->c, restore(f));
    assert_string_equal(digest(f), saved);
}

static void an_export_restores_like_a_save(void **state)
{
    fixture *f = *state;
    const char *const *export =
        WORDS("checkpoint", "export", test_cluster_target(f->two, "ps", 1), f->prefix);
    test_cluster_start_all(f->two, NULL);
    assert_contains(command(f, 1, export), "initialized");
    assert_string_equal(folder_text(f->folder->arena, f->folder->path), "");
    start_training(f);
    const char *exported = digest(f);
    varden_output *words =
        varden_constant(f->c->g, VARDEN_STRING, VARDEN_INTS(2), (const char *[]){"ab", ""});
    varden_variable_from(f->c->g, "words", words, VARDEN_NOT_TRAINABLE);
    assert_succeeds(f->c, varden_session_initialize(client_session(f->c), NULL, f->c->status));
    command(f, 0, export);
    assert_string_equal(command(f, 0, WORDS("checkpoint", "cat", f->prefix, "words")),
                        "\"ab\" \"\"\n");
    build_model(f, NULL, 4);
    assert_succeeds(f->c, restore(f));
    assert_string_equal(digest(f), exported);

    test_cluster_kill(f->two, "ps", 0);
    assert_contains(command(f, 1, export), "task:0");
    assert_string_equal(folder_text(f->folder->arena, f->folder->path),
                        "m.data-00000-of-00001 m.index");
}

typedef struct {
    fixture *f;
    varden_trainer *trainer;
    varden_code code;
} training;

static void *keep_training(void *context)
{
    training *t = context;
    int64_t step;
    int replica;
    while (t->code == VARDEN_OK && !t->f->stops &&
           varden_trainer_next(t->trainer, &step, &replica, NULL))
        t->code = varden_trainer_run(t->trainer, VARDEN_NONE, NULL, VARDEN_NONE, NULL, NULL);
    return NULL;
}

/* Each step adds 1 to a variable on each task. */
static void an_export_during_sync_training_is_of_one_step(void **state)
{
    fixture *f = *state;
    test_cluster_start_all(f->three, NULL);
    varden_graph *g = connect_to(f, f->three);
    varden_output *loss = FLOAT(g, 0);
    for (char name[] = "a"; name[0] <= 'c'; name[0]++)
        loss = varden_sub(
            g, loss,
            varden_variable(g, name, VARDEN_FLOAT32, VARDEN_NONE, varden_init_zeros(g), 0));
    training t = {f, varden_train(g, VARDEN_SYNC, 2, 999999)};
    varden_trainer_minimize(t.trainer, varden_sgd(g, FLOAT(g, 1)), loss, VARDEN_NONE);
    assert_succeeds(f->c, varden_trainer_join(t.trainer, client_session(f->c), 0, 1, f->c->status));
    pthread_t thread;
    pthread_create(&thread, NULL, keep_training, &t);
    enum { EXPORTS = 4 };
    const char *said[EXPORTS], *prefixes[EXPORTS];
    for (int i = 0; i < EXPORTS; i++) {
        prefixes[i] = vd_arena_format(f->folder->arena, "%s%d", f->prefix, i);
        const char *target = test_cluster_target(f->three, "ps", i % 3);
        said[i] = vd_arena_strdup(
            f->folder->arena, command(f, 0, WORDS("checkpoint", "export", target, prefixes[i])));
    }
    f->stops = true;
    pthread_join(thread, NULL);
    assert_int_equal(t.code, VARDEN_OK);
    for (int i = 0; i < EXPORTS; i++) {
        assert_contains(said[i], "Wrote step ");
        long step = strtol(said[i] + strlen("Wrote step "), NULL, 10);
        assert_string_equal(
            command(f, 0, WORDS("checkpoint", "cat", prefixes[i])),
            vd_arena_format(f->folder->arena,
                            "a\tfloat\t[]\n%ld\nb\tfloat\t[]\n%ld\nc\tfloat\t[]\n%ld\n"
                            "global_step\tint64\t[]\n%ld\n",
                            step, step, step, step));
    }
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(two_tasks_save_what_three_or_none_go_on_from),
        TEST(a_checkpoint_passes_from_a_graph_to_pull_and_push_and_back),
        TEST(a_full_disk_on_one_task_leaves_the_old_checkpoint_alone),
        TEST(an_export_restores_like_a_save),
        TEST(an_export_during_sync_training_is_of_one_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
