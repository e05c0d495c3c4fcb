/* What sync, stale=N and async promise to clients that pull and push, with and without failures. */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "common/rpc/patience.h"
#include "proto/varden/state.pb-c.h"
#include "tests/support/cutting_proxy.h"
#include "tests/support/pull_push.h"

enum { ROWS = 16411, WIDTH = 64, LARGE = ROWS * WIDTH, REPLICAS = 3, BRIEF_MS = 300 };

/* A replica on a thread of its own, where nothing may assert. */
typedef struct replica {
    pthread_t thread;
    bool (*body)(struct replica *r);
    int number;
    varden_client *client;
    varden_status *status;
    varden_parameter *dense, *table;
    varden_declaration *declaration;
    const float *noise;
} replica;

static void *run_body(void *argument)
{
    replica *r = argument;
    return r->body(r) ? r : NULL;
}

static void run_all(replica *replicas, bool (*body)(replica *r))
{
    for (replica *r = replicas; r < replicas + REPLICAS; r++) {
        r->body = body;
        r->status = varden_status_new();
        pthread_create(&r->thread, NULL, run_body, r);
    }
    void *outcomes[REPLICAS];
    for (int i = 0; i < REPLICAS; i++)
        pthread_join(replicas[i].thread, &outcomes[i]);
    for (int i = 0; i < REPLICAS; i++) {
        assert_string_equal(varden_status_message(replicas[i].status), "");
        assert_non_null(outcomes[i]);
        varden_status_free(replicas[i].status);
    }
}

static replica join_as(pull_push *f, varden_mode mode, int number, int replicas,
                       const varden_declaration *dense, const varden_declaration *table)
{
    varden_client_options_set_mode(f->options, mode, number, replicas);
    replica r = {.number = number, .client = pull_push_client(f, NULL)};
    r.dense = dense ? declare_on(f, r.client, dense) : NULL;
    r.table = table ? declare_on(f, r.client, table) : NULL;
    return r;
}

enum { SYNC_STEPS = 4, IDS = 50 };

/* The gradients depend on the values, so a replica that read too early would show. */
static bool train(replica *r)
{
    float *dense = vd_alloc(LARGE, sizeof(float)), rows[IDS * 2];
    int64_t ids[IDS];
    varden_item items[] = {{r->dense, dense, dense, LARGE * sizeof(float)},
                           {r->table, rows, rows, sizeof rows, ids, IDS}};
    bool is_fine = true;
    for (int64_t step; is_fine && (step = varden_client_step(r->client)) < SYNC_STEPS;) {
        for (int i = 0; i < IDS; i++)
            ids[i] = (i * i + step * 7 + r->number * 3) % 40;
        is_fine = varden_pull(r->client, 2, items, r->status) == VARDEN_OK;
        for (size_t i = 0; i < LARGE; i++)
            dense[i] += r->noise[i];
        for (size_t i = 0; i < VD_COUNT(rows); i++)
            rows[i] += r->noise[i];
        is_fine = is_fine && varden_push(r->client, 2, items, r->status) == VARDEN_OK &&
                  varden_client_end_step(r->client, r->status) == VARDEN_OK;
    }
    free(dense);
    return is_fine;
}

static void sync_does_not_depend_on_the_number_of_ps(void **state)
{
    pull_push *f = *state;
    varden_declaration *dense = floats_named(f, "dense", VARDEN_INTS(ROWS, WIDTH));
    varden_declaration *table = table_named(f, "table", 2);
    varden_declaration_set_glorot(dense);
    varden_declaration_set_adam(dense, 0.01, 0.9, 0.99, 1e-8);
    varden_declaration_set_normal(table, 0, 1);
    varden_declaration_set_adagrad(table, 0.1, 0.1, 0);
    const float *results[2][2];
    for (int run = 0; run < 2; run++) {
        pull_push_start(f, run ? "ps=3" : "ps=1", false);
        replica replicas[REPLICAS];
        for (int i = 0; i < REPLICAS; i++) {
            replicas[i] = join_as(f, VARDEN_SYNC, i, REPLICAS, dense, table);
            replicas[i].noise = noise(f, LARGE, (uint64_t)i);
        }
        varden_client *a = replicas[0].client;
        float first = *pull_floats(f, a, replicas[0].dense, VARDEN_INTS(0));
        run_all(replicas, train);
        results[run][0] = pull_floats(f, a, replicas[0].dense, VARDEN_NONE);
        results[run][1] = pull_floats(f, a, replicas[0].table, VARDEN_INTS(0, 1, 4, 7, 9, 16));
        assert_true(results[run][0][0] != first);
        double updates;
        varden_item count = {varden_client_find(a, "dense/part_5/Adam_updates", NULL), &updates,
                             .size = 8};
        assert_succeeds(f->c, varden_pull(a, 1, &count, f->c->status));
        assert_true(updates == SYNC_STEPS);
    }
    assert_memory_equal(results[0][0], results[1][0], LARGE * sizeof(float));
    assert_memory_equal(results[0][1], results[1][1], 12 * sizeof(float));
}

/* Repeats a call that timed out, so that a slow machine changes nothing. */
#define UNTIL_ANSWERED(f, call)                                                                    \
    do {                                                                                           \
        while ((call) == VARDEN_DEADLINE_EXCEEDED)                                                 \
            continue;                                                                              \
        assert_succeeds((f)->c, varden_status_code((f)->c->status));                               \
    } while (0)

/* The same, until the timeout has the server's reason. */
#define assert_waits_for(f, call, whom)                                                            \
    do {                                                                                           \
        for (int tries = 0; (call) == VARDEN_DEADLINE_EXCEEDED && tries < 20 &&                    \
                            !strstr(varden_status_message((f)->c->status), whom);                  \
             tries++)                                                                              \
            continue;                                                                              \
        assert_status((f)->c, varden_status_code((f)->c->status), VARDEN_DEADLINE_EXCEEDED, whom); \
    } while (0)

/* A client with a timeout, however many attempts joining takes. */
static varden_client *hasty_client(pull_push *f, varden_mode mode, int number, int replicas)
{
    varden_client_options_set_mode(f->options, mode, number, replicas);
    varden_client_options_set_timeout(f->options, BRIEF_MS);
    varden_client *made;
    UNTIL_ANSWERED(f, (made = varden_client_new(f->c->target, f->options, f->c->status),
                       varden_status_code(f->c->status)));
    varden_client_options_set_timeout(f->options, 0);
    VD_PUSH(&f->clients, made);
    return made;
}

static void sync_applies_the_mean_once_all_have_committed(void **state)
{
    pull_push *f = *state;
    varden_status *status = f->c->status;
    varden_declaration *d = floats_named(f, "w", VARDEN_NONE);
    varden_declaration_set_sgd(d, 1);
    replica a = join_as(f, VARDEN_SYNC, 0, 2, d, NULL), b = join_as(f, VARDEN_SYNC, 1, 2, d, NULL);
    push_floats(f, a.client, a.dense, VARDEN_NONE, &(float){2});
    assert_status(f->c,
                  varden_push(a.client, VARDEN_ITEMS({a.dense, NULL, &(float){2}, 4}), status),
                  VARDEN_FAILED_PRECONDITION, "'w' has been pushed in step 0 already");
    push_floats(f, b.client, b.dense, VARDEN_NONE, &(float){4});

    /* Replica 0 dies, and its successor commits what it had pushed. */
    varden_client *successor = hasty_client(f, VARDEN_SYNC, 0, 2);
    assert_waits_for(f, varden_client_end_step(successor, status), "replica 1 to commit step 0");
    assert_floats(pull_floats(f, b.client, b.dense, VARDEN_NONE), 0);
    assert_succeeds(f->c, varden_client_end_step(b.client, status));
    assert_floats(pull_floats(f, b.client, b.dense, VARDEN_NONE), -3);
    UNTIL_ANSWERED(f, varden_client_end_step(successor, status));
    assert_int_equal(varden_client_step(successor), 1);
}

enum { STALENESS = 2, STALE_STEPS = 12 };

/* Each counts its steps in its own element. Replica 0 is slow: it takes a step only once the others
 * are as far ahead as they may be. */
static bool count_steps(replica *r)
{
    float seen[REPLICAS], one[REPLICAS] = {0};
    one[r->number] = 1;
    varden_item item = {r->dense, seen, one, sizeof seen};
    for (int64_t step; (step = varden_client_step(r->client)) < STALE_STEPS;) {
        float bound = (float)VD_MIN(step + STALENESS + 1, STALE_STEPS);
        do {
            usleep(r->number ? 0 : 2000);
            if (varden_pull(r->client, 1, &item, r->status) != VARDEN_OK)
                return false;
        } while (r->number == 0 && (seen[1] < bound || seen[2] < bound));
        for (int i = 0; i < REPLICAS; i++)
            if (seen[i] < (float)(step - STALENESS) || seen[i] > bound)
                return false;
        if (varden_push(r->client, 1, &item, r->status) != VARDEN_OK ||
            varden_client_end_step(r->client, r->status) != VARDEN_OK)
            return false;
    }
    return true;
}

static void stale_holds_its_bound_with_a_slow_worker(void **state)
{
    pull_push *f = *state;
    varden_client_options_set_staleness(f->options, STALENESS);
    replica replicas[REPLICAS];
    for (int i = 0; i < REPLICAS; i++)
        replicas[i] = join_as(f, VARDEN_STALE, i, REPLICAS,
                              floats_named(f, "steps", VARDEN_INTS(REPLICAS)), NULL);
    run_all(replicas, count_steps);
    assert_floats(pull_floats(f, replicas[0].client, replicas[0].dense, VARDEN_NONE), STALE_STEPS,
                  STALE_STEPS, STALE_STEPS);

    varden_client *fast = hasty_client(f, VARDEN_STALE, 1, REPLICAS);
    for (int i = 0; i < STALENESS; i++)
        UNTIL_ANSWERED(f, varden_client_end_step(fast, f->c->status));
    assert_waits_for(f, varden_client_end_step(fast, f->c->status),
                     "replicas 0, 2 to commit step 12");
}

enum { INCREMENTS = 200 };

/* More are under way than the window allows. */
static bool increment(replica *r)
{
    varden_item items[] = {{r->dense, NULL, (float[]){1, 2}, 8},
                           {r->table, NULL, (float[]){1, 1, 1}, 12, (int64_t[]){1, 2, 1}, 3}};
    varden_transfer *transfers[INCREMENTS];
    for (int i = 0; i < INCREMENTS; i++)
        transfers[i] = varden_push_start(r->client, 2, items, r->status);
    while (!varden_transfer_is_done(transfers[0]))
        usleep(1000);
    bool is_fine = varden_client_barrier(r->client, "pushed", r->status) == VARDEN_OK;
    for (int i = 0; is_fine && i < INCREMENTS; i++)
        is_fine = varden_transfer_wait(transfers[i], r->status) == VARDEN_OK;
    float total[2];
    items[0].into = total;
    return is_fine &&
           varden_transfer_wait(varden_pull_start(r->client, 1, items, r->status), r->status) ==
               VARDEN_OK &&
           total[0] == REPLICAS * INCREMENTS && total[1] == 2 * total[0];
}

static void async_loses_no_increment(void **state)
{
    pull_push *f = *state;
    replica replicas[REPLICAS];
    for (int i = 0; i < REPLICAS; i++)
        replicas[i] = join_as(f, VARDEN_ASYNC, i, REPLICAS, floats_named(f, "w", VARDEN_INTS(2)),
                              table_named(f, "t", 1));
    run_all(replicas, increment);
    assert_floats(pull_floats(f, replicas[0].client, replicas[0].table, VARDEN_INTS(1, 2)),
                  2 * REPLICAS * INCREMENTS, REPLICAS * INCREMENTS);
}

static bool declare_own_values(replica *r)
{
    return (r->dense = varden_declare(r->client, r->declaration, r->status)) != NULL;
}

static void of_racing_declarations_one_gives_all_the_values(void **state)
{
    pull_push *f = *state;
    replica replicas[REPLICAS];
    for (int i = 0; i < REPLICAS; i++) {
        replica *r = &replicas[i];
        *r = join_as(f, VARDEN_ASYNC, i, REPLICAS, NULL, NULL);
        r->noise = noise(f, LARGE, (uint64_t)i);
        r->declaration = floats_named(f, "w", VARDEN_INTS(ROWS, WIDTH));
        varden_declaration_set_values(r->declaration, r->noise, LARGE * sizeof(float));
    }
    run_all(replicas, declare_own_values);
    const float *values = pull_floats(f, replicas[0].client, replicas[0].dense, VARDEN_NONE);
    int winners = 0;
    for (int i = 0; i < REPLICAS; i++)
        winners += memcmp((const void *)values, (const void *)replicas[i].noise,
                          LARGE * sizeof(float)) == 0;
    assert_int_equal(winners, 1);
}

static void a_retried_push_is_applied_once(void **state)
{
    enum { COUNT = 3 << 20, PUSHES = 5 };
    pull_push *f = *state;
    cutting_proxy *proxy = cutting_proxy_start(test_cluster_address(f->cluster, "ps", 0));
    varden_client *a = pull_push_client(f, cutting_proxy_target(proxy)),
                  *direct = pull_push_client(f, NULL);
    varden_declaration *d = floats_named(f, "w", VARDEN_INTS(COUNT));
    varden_parameter *w = declare_on(f, a, d), *seen = declare_on(f, direct, d);
    const float *values = noise(f, COUNT, 1);

    /* Cut in the middle: nothing of the first attempt counts. */
    cutting_proxy_cut_after(proxy, COUNT * sizeof(float) * 3 / 4);
    push_floats(f, a, w, VARDEN_NONE, values);
    assert_int_equal(cutting_proxy_cuts(proxy), 1);
    assert_memory_equal(pull_floats(f, a, w, VARDEN_NONE), values, COUNT * sizeof(float));

    /* Cut once they have been applied, with the answers lost. */
    varden_item item = {w, NULL, &(float){0}, 4, &(int64_t){0}, 1};
    assert_succeeds(f->c, varden_client_assign(a, 1, &item, f->c->status));
    item.from = &(float){1};
    cutting_proxy_drop_answers(proxy);
    varden_transfer *transfers[PUSHES];
    for (int i = 0; i < PUSHES; i++)
        transfers[i] = varden_push_start(a, 1, &item, f->c->status);
    while (*pull_floats(f, direct, seen, VARDEN_INTS(0)) < PUSHES)
        usleep(1000);
    assert_false(varden_transfer_is_done(transfers[0]));
    cutting_proxy_cut(proxy);
    for (int i = 0; i < PUSHES; i++)
        assert_succeeds(f->c, varden_transfer_wait(transfers[i], f->c->status));
    assert_floats(pull_floats(f, a, w, VARDEN_INTS(0)), PUSHES);
    cutting_proxy_stop(proxy);
}

static void a_barrier_says_whom_it_waits_for(void **state)
{
    pull_push *f = *state;
    varden_status *status = f->c->status;
    varden_client *parties[3];
    for (int i = 0; i < 3; i++)
        parties[i] = hasty_client(f, VARDEN_ASYNC, i, 3);
    assert_waits_for(f, varden_client_barrier(parties[1], "epoch", status),
                     "parties 0 and 2 of 3 at barrier 'epoch'");
    assert_waits_for(f, varden_client_barrier(parties[0], "epoch", status), "party 2 of 3");
    for (int i = 3; i--;)
        UNTIL_ANSWERED(f, varden_client_barrier(parties[i], "epoch", status));
    assert_waits_for(f, varden_client_barrier(parties[2], "epoch", status), "parties 0 and 1");
}

static void a_frozen_or_absent_ps_is_named(void **state)
{
    pull_push *f = *state;
    varden_status *status = f->c->status;
    varden_client *patient = pull_push_client(f, NULL), *a = hasty_client(f, VARDEN_ASYNC, 0, 1);
    declare_on(f, patient, floats_named(f, "w", VARDEN_INTS(ROWS, WIDTH)));
    varden_item item = {.into = noise(f, LARGE, 1), .size = LARGE * sizeof(float)};
    UNTIL_ANSWERED(
        f, (item.parameter = varden_client_find(a, "w", status), varden_status_code(status)));
    const char *address = test_cluster_address(f->cluster, "ps", 1);
    test_process *frozen = test_cluster_process(f->cluster, "ps", 1);
    test_process_signal(frozen, SIGSTOP);
    varden_code pulled = varden_pull(a, 1, &item, status);
    test_process_signal(frozen, SIGCONT);
    assert_status(f->c, pulled, VARDEN_DEADLINE_EXCEEDED, address);
    UNTIL_ANSWERED(f, varden_pull(a, 1, &item, status));

    test_cluster_stop(f->cluster, "ps", 1);
    varden_client_options_set_timeout(f->options, BRIEF_MS);
    assert_waits_for(
        f, (varden_client_new(f->c->target, f->options, status), varden_status_code(status)),
        address);
}

static void take_snapshot(pull_push *f)
{
    vd_rpc *rpc = vd_rpc_new();
    const char *address = test_cluster_address(f->cluster, "ps", 0);
    vd_callee callee = {vd_channel_new(rpc, address), "ps 0", address};
    Varden__V1__SnapshotRequest request = VARDEN__V1__SNAPSHOT_REQUEST__INIT;
    vd_error err;
    vd_code rc = vd_ask(&callee, "/varden.v1.Coordinator/Snapshot", &request,
                        &(vd_patience){NULL, VD_NEVER}, NULL, NULL, NULL, &err);
    vd_unref(callee.channel);
    vd_rpc_free(rpc);
    assert_ok(rc, &err);
}

static void take_steps(pull_push *f, const replica *r, int64_t until)
{
    while (varden_client_step(r->client) < until) {
        push_floats(f, r->client, r->table, VARDEN_INTS(1, 2, 3, 4), (float[]){1, 1, 1, 1});
        push_floats(f, r->client, r->dense, VARDEN_NONE, &(float){1});
        assert_succeeds(f->c, varden_client_end_step(r->client, f->c->status));
    }
}

static replica stepping_replica(pull_push *f)
{
    varden_declaration *d = floats_named(f, "w", VARDEN_NONE);
    varden_declaration_set_values(d, &(float){10}, 4);
    varden_declaration_set_sgd(d, 1);
    return join_as(f, VARDEN_SYNC, 0, 1, d, table_named(f, "t", 1));
}

static void assert_back_at_step_2(pull_push *f, const replica *r)
{
    assert_int_equal(varden_client_step(r->client), 2);
    take_steps(f, r, 3);
    assert_floats(pull_floats(f, r->client, r->dense, VARDEN_NONE), 7);
    assert_floats(pull_floats(f, r->client, r->table, VARDEN_INTS(1, 2, 3, 4)), 3, 3, 3, 3);
}

static void assert_aborted(pull_push *f, const replica *r)
{
    varden_item all_servers = {r->table};
    assert_status(f->c, varden_push(r->client, 1, &all_servers, f->c->status), VARDEN_ABORTED,
                  "restarted");
}

static void after_a_restart_a_client_goes_on_from_the_snapshot(void **state)
{
    pull_push *f = *state;
    pull_push_start(f, "ps=2", true);
    replica r = stepping_replica(f);
    take_steps(f, &r, 2);
    take_snapshot(f);
    for (int task = 0; task < 2; task++) {
        take_steps(f, &r, 4);
        pull_push_restart(f, task, true);
        assert_aborted(f, &r);
        assert_succeeds(f->c, varden_client_rejoin(r.client, f->c->status));
        assert_back_at_step_2(f, &r);
    }
}

static void without_snapshots_a_loss_must_be_accepted_and_restored(void **state)
{
    pull_push *f = *state;
    const char *prefix = test_folder_file(f->folder, "model");
    replica r = stepping_replica(f);
    take_steps(f, &r, 2);
    assert_succeeds(f->c, varden_client_save(r.client, prefix, f->c->status));
    take_steps(f, &r, 4);
    pull_push_restart(f, 1, false);
    assert_aborted(f, &r);
    assert_status(f->c, varden_client_rejoin(r.client, f->c->status), VARDEN_FAILED_PRECONDITION,
                  "task:1");
    varden_client_options_set_accept_loss(f->options, true);
    replica mender = stepping_replica(f);
    assert_succeeds(f->c, varden_client_restore(mender.client, prefix, f->c->status));
    assert_succeeds(f->c, varden_client_rejoin(r.client, f->c->status));
    assert_back_at_step_2(f, &r);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        pull_push_test(sync_does_not_depend_on_the_number_of_ps, NULL),
        pull_push_test(sync_applies_the_mean_once_all_have_committed, "ps=2"),
        pull_push_test(stale_holds_its_bound_with_a_slow_worker, "ps=2"),
        pull_push_test(async_loses_no_increment, "ps=2"),
        pull_push_test(of_racing_declarations_one_gives_all_the_values, "ps=3"),
        pull_push_test(a_retried_push_is_applied_once, "ps=1"),
        pull_push_test(a_barrier_says_whom_it_waits_for, "ps=1"),
        pull_push_test(a_frozen_or_absent_ps_is_named, "ps=2"),
        pull_push_test(after_a_restart_a_client_goes_on_from_the_snapshot, NULL),
        pull_push_test(without_snapshots_a_loss_must_be_accepted_and_restored, "ps=2"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
