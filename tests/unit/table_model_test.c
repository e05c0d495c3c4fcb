/* Random histories of a table part, against plain arrays that follow the documented rules. */
#include <math.h>
#include <string.h>

#include "tests/support/samples.h"
#include "tests/support/table_bench.h"

enum { IDS = 700, MAX_WIDTH = 5, HISTORIES = 36, UPDATES = 40 };

typedef struct {
    int64_t step, count; /* The count is above 0 while the id waits for admission. */
    bool is_stored;
    float state[3][MAX_WIDTH];
} entry;

typedef struct {
    vd_table_spec spec;
    int64_t steps;
    int64_t ids[IDS]; /* Ascending. */
    entry entries[IDS];
} model;

static void initial_values(const model *m, int i, float *values)
{
    vd_philox stream = {m->spec.key, 0, (uint64_t)m->ids[i]};
    vd_random_fill(NULL, stream, m->spec.distribution, VD_F32, values, 0, m->spec.width);
    for (int k = 0; k < m->spec.width; k++)
        values[k] = values[k] * m->spec.scale + m->spec.offset;
}

static bool is_in(const entry *e, bool stored)
{
    return stored ? e->is_stored : e->count > 0;
}

static int64_t population(const model *m, bool stored)
{
    int64_t count = 0;
    for (int i = 0; i < IDS; i++)
        count += is_in(&m->entries[i], stored);
    return count;
}

static void model_evict(model *m, bool stored, int64_t capacity)
{
    for (entry *e = m->entries; m->spec.max_age && e < m->entries + IDS; e++)
        if (is_in(e, stored) && m->steps - e->step >= m->spec.max_age)
            *e = (entry){0};
    int64_t excess = capacity ? population(m, stored) - capacity : 0;
    for (int64_t step = 0; excess > 0; step++)
        for (entry *e = m->entries; excess > 0 && e < m->entries + IDS; e++)
            if (is_in(e, stored) && e->step == step) {
                *e = (entry){0};
                excess--;
            }
}

static void model_apply(model *m, vd_table_update update, const int *chosen, int count,
                        const float *gradient)
{
    int64_t steps = (update.step < 0 ? m->steps : update.step) + 1;
    m->steps = VD_MAX(m->steps, steps);
    for (int k = 0; update.rule == &vd_rule_adam && k < 2; k++)
        update.hyper.values[k] = pow(update.hyper.values[3 + k], (double)steps);
    for (int i = 0; i < count; i++) {
        entry *e = &m->entries[chosen[i]];
        if (!e->is_stored && ++e->count >= m->spec.admit_after) {
            *e = (entry){.is_stored = true};
            initial_values(m, chosen[i], e->state[0]);
            for (int k = 0; k < MAX_WIDTH; k++)
                e->state[1][k] = (float)update.slot_start;
        }
        e->step = m->steps;
        if (e->is_stored)
            update.rule->loop[VD_F32]((void *[]){e->state[0], e->state[1], e->state[2]},
                                      gradient + i * m->spec.width, m->spec.width, &update.hyper);
    }
    model_evict(m, true, m->spec.capacity);
    model_evict(m, false, m->spec.max_pending);
}

static void assert_matches(const model *m, vd_table *table)
{
    vd_error err;
    float rows[IDS * MAX_WIDTH], wanted[MAX_WIDTH];
    int64_t width = m->spec.width;
    assert_ok(vd_table_lookup(table, m->ids, IDS, width, rows, &err), &err);
    for (int i = 0; i < IDS; i++) {
        if (m->entries[i].is_stored)
            memcpy(wanted, m->entries[i].state[0], sizeof wanted);
        else
            initial_values(m, i, wanted);
        assert_memory_equal(rows + i * width, wanted, width * sizeof(float));
    }
    vd_table_status status = vd_table_status_of(table);
    assert_int_equal(status.rows, population(m, true));
    assert_int_equal(status.pending, population(m, false));
    assert_int_equal(status.steps, m->steps);
}

static int64_t maybe(uint64_t *seed, uint64_t most)
{
    return sample_below(seed, 2) ? 1 + (int64_t)sample_below(seed, most) : 0;
}

static model *sample_model(vd_arena *arena, uint64_t *seed)
{
    model *m = vd_arena_alloc(arena, 1, sizeof *m);
    m->spec = (vd_table_spec){.shards = 1, .key = *seed, .offset = 0.25f, .scale = 0.5f};
    m->spec.width = 1 + (int64_t)sample_below(seed, MAX_WIDTH);
    m->spec.distribution = (vd_distribution)sample_below(seed, 3);
    m->spec.admit_after = maybe(seed, 4);
    m->spec.max_pending = maybe(seed, IDS);
    m->spec.max_age = maybe(seed, 8);
    m->spec.capacity = maybe(seed, IDS);
    int64_t stride = (int64_t)1 << sample_below(seed, 54);
    for (int i = 0; i < IDS; i++)
        m->ids[i] = (i - IDS / 2) * stride;
    m->ids[0] = INT64_MIN;
    m->ids[IDS - 1] = INT64_MAX;
    return m;
}

/* Gives the model and `table` one update, and `twin` the same with its ids in reverse. */
static void update_all(model *m, vd_table *table, vd_table *twin, vd_table_update update,
                       uint64_t *seed)
{
    int chosen[IDS], count = (int)sample_below(seed, 1 + IDS / (1 + sample_below(seed, 8)));
    int64_t ids[2][IDS], width = m->spec.width;
    float gradients[2][IDS * MAX_WIDTH];
    vd_philox shuffle = {sample_below(seed, UINT32_MAX)};
    for (int i = 0, back = count - 1; i < count; i++, back--) {
        chosen[i] = (int)vd_philox_permute(shuffle, i, IDS);
        ids[0][i] = ids[1][back] = m->ids[chosen[i]];
        for (int k = 0; k < width; k++)
            gradients[0][i * width + k] = gradients[1][back * width + k] =
                (float)sample_below(seed, 200) / 100 - 1;
    }
    if (sample_below(seed, 2)) /* Steps may repeat, go back or leap. */
        update.step = VD_MAX(m->steps - 2, 0) + (int64_t)sample_below(seed, 5);
    vd_error err;
    model_apply(m, update, chosen, count, gradients[0]);
    assert_ok(table_try(table, &update, ids[0], count, width, gradients[0], &err), &err);
    assert_ok(table_try(twin, &update, ids[1], count, width, gradients[1], &err), &err);
}

static void a_part_follows_the_model_whatever_its_order_and_images(void **state)
{
    const vd_table_update updates[] = {
        {&vd_rule_add, .step = -1},
        {&vd_rule_sgd, {{0.5}}, 0, -1},
        {&vd_rule_momentum, {{0.5, 0.75}}, 0, -1},
        {&vd_rule_adagrad, {{0.5}}, 0.125, -1},
        {&vd_rule_adam, {{0, 0, 0.5, 0.75, 0.875, 0.001}}, 0, -1},
        {&vd_rule_ftrl, {{0.5, 0.125, 0.25, -0.5}}, 0.125, -1},
    };
    vd_error err;
    for (uint64_t history = 0, seed = 1; history < HISTORIES; history++) {
        model *m = sample_model(*state, &seed), *then = vd_arena_copy(*state, m, sizeof *m);
        vd_table *table = table_new(*state, NULL, &m->spec);
        vd_table *twin = table_new(*state, NULL, &m->spec), *old = table_new(*state, NULL, NULL);
        vd_table_image *held = NULL;
        for (int n = 0; n < UPDATES; n++) {
            if (n % 16 == 0) {
                held = vd_table_freeze(table);
                vd_arena_keep(*state, held);
                vd_unref(held);
                *then = *m;
            }
            update_all(m, table, twin, updates[history % VD_COUNT(updates)], &seed);
            assert_matches(m, table);
            assert_true(table_has_digest(twin, table_digest(table)));
            if (n % 8 != 7)
                continue;
            table_columns columns = table_read(*state, held, &seed);
            assert_ok(table_load(old, &columns, &seed, &err), &err);
            assert_matches(then, old);

            vd_table_image *now = vd_table_freeze(twin);
            columns = table_read(*state, now, &seed);
            vd_unref(now);
            assert_ok(table_load(twin, &columns, &seed, &err), &err);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        table_test(a_part_follows_the_model_whatever_its_order_and_images),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
