/* What failures and snapshots cost sync training of a 100 MB model on 2 ps: how soon a step is done
 * after a killed ps is started again, and the step rate with a snapshot every 10 seconds.
 *
 *     VARDEN=build/varden build/tests/recovery_speed
 *
 * It takes about three minutes, and writes to a folder in /tmp. */
#include <stdio.h>

#include "common/clock.h"
#include "tests/support/client_cluster.h"
#include "tests/support/folder.h"

enum { ROWS = 25000, WIDTH = 1000, KILLS = 5, STRETCHES = 12 };

typedef struct {
    test_cluster *cluster;
    test_folder *folder;
    client *c;
    varden_trainer *trainer;
} job;

static void start_tasks(job *j)
{
    test_cluster_start_all(j->cluster, WORDS("--state-dir", test_folder_file(j->folder, "state"),
                                             "--snapshot-seconds", "0"));
}

/* Every step changes every value, so a snapshot makes it copy them all. */
static job start(bool has_slots)
{
    job j = {test_cluster_new("master=1,ps=2,worker=1"), test_folder_new()};
    start_tasks(&j);
    j.c = client_new(test_cluster_target(j.cluster, "worker", 0));
    varden_graph *g = j.c->g;
    varden_place_variables(g, "ps", VARDEN_BY_SIZE);
    j.trainer = varden_train(g, VARDEN_SYNC, 1, INT32_MAX);
    varden_output *w = varden_variable(g, "w", VARDEN_FLOAT32, VARDEN_INTS(ROWS, WIDTH),
                                       varden_init_normal(g, 0, 1), 0),
                  *rate = FLOAT(g, 1e-3);
    varden_trainer_minimize(
        j.trainer, has_slots ? varden_adam(g, rate, 0.9, 0.999, 1e-8) : varden_sgd(g, rate),
        varden_l2_loss(g, w), VARDEN_NONE);
    assert_succeeds(j.c, varden_trainer_enlist(j.trainer, client_session(j.c), j.c->status));
    return j;
}

static void step(job *j)
{
    varden_code code;
    do {
        assert_true(varden_trainer_next(j->trainer, &(int64_t){0}, &(int){0}, j->c->status));
        code = varden_trainer_run(j->trainer, VARDEN_NONE, NULL, VARDEN_NONE, NULL, j->c->status);
    } while (code == VARDEN_ABORTED);
    assert_succeeds(j->c, code);
}

static double seconds_since(vd_time moment)
{
    return (double)(vd_now() - moment) / VD_SECOND;
}

static void *take_snapshot(void *other)
{
    client *c = other;
    varden_session_snapshot(c->session, c->status);
    return NULL;
}

/* Stretches of 5 seconds, with a snapshot in every other: so one in 10 seconds, and the machine's
 * drift falls on both kinds alike. */
static void measure_snapshots(job *j)
{
    client *other = client_new(j->c->target);
    client_session(other);
    double steps[2] = {0}, seconds[2] = {0};
    for (int stretch = 0; stretch < STRETCHES; stretch++) {
        int snapshots = stretch % 2;
        pthread_t thread;
        vd_time began = vd_now();
        assert_true(!snapshots || !pthread_create(&thread, NULL, take_snapshot, other));
        for (; seconds_since(began) < 5; steps[snapshots]++)
            step(j);
        seconds[snapshots] += seconds_since(began);
        if (snapshots)
            pthread_join(thread, NULL);
        assert_succeeds(other, varden_status_code(other->status));
    }
    client_free(other);
    double calm = steps[0] / seconds[0], both = (steps[0] + steps[1]) / (seconds[0] + seconds[1]);
    printf("  %.2f steps/s, and %.2f with a snapshot every 10 s: %.1f%% less\n", calm, both,
           100 * (1 - both / calm));
}

static void measure(void **state)
{
    job j = start(*state);
    printf("%s\n  a step is done after a restart in", *state ? "Adam (300 MB of state)" : "SGD");
    step(&j);
    take_snapshot(j.c);
    for (int kill = 0; kill < KILLS; kill++) {
        test_cluster_kill(j.cluster, "ps", kill % 2);
        vd_time began = vd_now();
        start_tasks(&j);
        step(&j);
        printf(" %.2f", seconds_since(began));
    }
    printf(" s\n");
    measure_snapshots(&j);
    client_free(j.c);
    test_cluster_free(j.cluster);
    test_folder_free(j.folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test_prestate(measure, NULL),
                                       cmocka_unit_test_prestate(measure, "Adam")};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
