/* Eight workers ask for the global initializer at once. */
#include <pthread.h>
#include <stdio.h>

#include "api/varden.h"
#include "tests/support/cluster.h"

enum { WORKERS = 8, ROUNDS = 4 };

typedef struct {
    pthread_barrier_t *start;
    varden_status *status;
    varden_graph *graph;
    varden_session *session;
    varden_output *runs;
    varden_op *clear_runs;
    bool ran;
    char digest[VARDEN_DIGEST_SIZE];
} racer;

typedef struct {
    test_cluster *cluster;
    pthread_barrier_t start;
    racer racers[WORKERS];
} race;

static void assert_went_well(const racer *who)
{
    assert_string_equal(varden_status_message(who->status), "");
}

/* Computing the initial value counts in `runs`, which the global initializer leaves alone. */
static void build(racer *who, int round)
{
    varden_graph *g = who->graph = varden_graph_new();
    char scope[16];
    snprintf(scope, sizeof scope, "round%d", round);
    varden_push_name(g, scope);
    varden_push_device(g, "/job:ps/task:0");
    who->runs =
        varden_variable(g, "runs", VARDEN_FLOAT32, VARDEN_NONE, varden_init_zeros(g), VARDEN_LOCAL);
    varden_pop(g);
    who->clear_runs = varden_variable_initializer(g, who->runs);

    varden_place_variables(g, "ps", VARDEN_ROUND_ROBIN);
    varden_variable(g, "weights", VARDEN_FLOAT32, VARDEN_INTS(200, 200), varden_init_glorot(g), 0);
    varden_output *one = varden_scalar(g, VARDEN_FLOAT32, 1);
    varden_push_control(g, VARDEN_OPS(varden_assign_add(g, who->runs, one)));
    varden_output *counted = varden_identity(g, "counted", one);
    varden_pop(g);
    varden_variable_from(g, "witness", counted, 0);
    varden_pop(g);
}

static void *run_race(void *context)
{
    racer *who = context;
    pthread_barrier_wait(who->start);
    if (varden_session_initialize(who->session, &who->ran, who->status) == VARDEN_OK)
        varden_digest(who->session, VARDEN_NONE, who->digest, who->status);
    return NULL;
}

static void end_round(race *all)
{
    for (racer *who = all->racers; who < all->racers + WORKERS; who++) {
        varden_session_free(who->session);
        varden_graph_free(who->graph);
        varden_status_free(who->status);
        *who = (racer){0};
    }
}

static void run_round(race *all, int round)
{
    for (int i = 0; i < WORKERS; i++) {
        racer *who = &all->racers[i];
        *who = (racer){.start = &all->start, .status = varden_status_new()};
        build(who, round);
        who->session = varden_session_new(
            who->graph, test_cluster_target(all->cluster, "worker", i), NULL, who->status);
        assert_went_well(who);
    }
    racer *first = &all->racers[0];
    varden_session_run(first->session, 0, NULL, NULL, 0, NULL, NULL, 1, &first->clear_runs,
                       first->status);
    assert_went_well(first);

    pthread_t threads[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_race, &all->racers[i]), 0);
    for (int i = 0; i < WORKERS; i++)
        pthread_join(threads[i], NULL);

    int winners = 0;
    for (const racer *who = all->racers; who < all->racers + WORKERS; who++) {
        assert_went_well(who);
        assert_string_equal(who->digest, first->digest);
        winners += who->ran;
    }
    assert_int_equal(winners, 1);

    varden_tensor *runs;
    varden_session_run(first->session, 0, NULL, NULL, 1, &first->runs, &runs, VARDEN_NONE,
                       first->status);
    assert_went_well(first);
    float count = *(const float *)varden_tensor_data(runs);
    varden_tensor_free(runs);
    assert_near(count, 1, 0);
}

static void the_initializer_runs_once(void **state)
{
    race *all = *state;
    test_cluster_start_all(all->cluster, WORDS("--threads=1"));
    for (int round = 0; round < ROUNDS; round++) {
        run_round(all, round);
        end_round(all);
    }
}

static int set_up(void **state)
{
    race *all = *state = VD_NEW(race);
    all->cluster = test_cluster_new("master=1,ps=2,worker=8");
    return pthread_barrier_init(&all->start, NULL, WORKERS);
}

static int tear_down(void **state)
{
    race *all = *state;
    end_round(all);
    test_cluster_free(all->cluster);
    pthread_barrier_destroy(&all->start);
    free(all);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_initializer_runs_once, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
