/* Where nodes run changes nothing: seeded random graphs, with branches, loops, variables and
 * gradients, give the same bits under random placements as on a single task. */
#include <math.h>

#include "api/internal.h"
#include "common/digest.h"
#include "common/philox.h"
#include "tests/support/client_cluster.h"

enum { SEEDS = 9, PLACEMENTS = 2, VARIABLES = 3, STATEMENTS = 24, DEEPEST = 3, STEPS = 3 };

/* Every value is a float matrix of one shape, so any can go anywhere. */
typedef struct {
    client *c;
    vd_philox_reader shape, placement; /* Apart, so that placing does not change the graph. */
    bool is_placed;
    int64_t side;
    int depth;
    vd_outputs values; /* Those that the current branch or loop can see. */
    varden_output *variables[VARIABLES];
} generator;

static int below(generator *r, size_t limit)
{
    return (int)vd_philox_below(&r->shape, limit);
}

static varden_output *any_value(generator *r)
{
    size_t count = r->values.count, reach = below(r, 2) ? count : VD_MIN(count, (size_t)3);
    return r->values.items[count - 1 - (size_t)below(r, reach)];
}

static void push_any_device(generator *r)
{
    static const char *const devices[] = {"/job:ps/task:0/cpu:0",     "/job:ps/task:1/cpu:0",
                                          "/job:ps/task:1/cpu:1",     "/job:worker/task:0/cpu:1",
                                          "/job:worker/task:1/cpu:0", ""};
    uint64_t pick = vd_philox_below(&r->placement, VD_COUNT(devices));
    varden_push_device(r->c->g, r->is_placed ? devices[pick] : "");
}

static varden_output *expression(generator *r);

static void add_statements(generator *r, int count)
{
    for (int i = 0; i < count; i++) {
        push_any_device(r);
        varden_output *value = expression(r);
        varden_pop(r->c->g);
        VD_ARENA_PUSH(r->c->arena, &r->values, value);
    }
}

/* A few statements that can see `argument`, if there is one, and end with the block. */
static varden_output *block(generator *r, varden_output *argument)
{
    size_t visible = r->values.count;
    if (argument)
        VD_ARENA_PUSH(r->c->arena, &r->values, argument);
    r->depth++;
    add_statements(r, 1 + below(r, 3));
    r->depth--;
    varden_output *result = r->values.items[r->values.count - 1];
    r->values.count = visible;
    return result;
}

static void branch(varden_graph *g, varden_output *const *in, varden_output **out, void *r)
{
    (void)g, (void)in;
    out[0] = block(r, NULL);
}

static void has_turns(varden_graph *g, varden_output *const *in, varden_output **out, void *r)
{
    push_any_device(r);
    out[0] = varden_less(g, FLOAT(g, 0), in[0]);
    varden_pop(g);
}

static void turn(varden_graph *g, varden_output *const *in, varden_output **out, void *r)
{
    push_any_device(r);
    out[0] = varden_sub(g, in[0], FLOAT(g, 1));
    varden_pop(g);
    out[1] = block(r, in[1]);
}

static varden_output *expression(generator *r)
{
    static const char *const unary[] = {"Neg", "Sin", "Softmax", "Identity"};
    static const char *const binary[] = {"AddV2", "Sub", "Mul", "Maximum", "MatMul"};
    varden_graph *g = r->c->g;
    varden_output *x = any_value(r), *y = any_value(r), *results[2];
    switch (below(r, r->depth < DEEPEST ? 7 : 5)) {
    case 0:
        return varden_call(g, unary[below(r, VD_COUNT(unary))], 1, &x);
    case 1: {
        varden_output *rows = varden_argmax(g, x, 1);
        return varden_gather(g, r->variables[below(r, VARIABLES)], rows);
    }
    case 2: {
        varden_push_control(g, VARDEN_OPS(varden_output_op(varden_identity(g, NULL, y))));
        varden_output *later = varden_scale(g, x, -0.5);
        varden_pop(g);
        return later;
    }
    case 5: {
        varden_output *left = varden_sum(g, x, VARDEN_NONE), *right = varden_sum(g, y, VARDEN_NONE);
        varden_cond(g, NULL, varden_less(g, left, right), branch, branch, r, 1, results);
        return results[0];
    }
    case 6: {
        varden_output *turns = FLOAT(g, below(r, 4));
        varden_while_loop(g, NULL, has_turns, turn, r, VARDEN_OUTPUTS(turns, x), results);
        return varden_call(g, "StopGradient", 1, &results[1]);
    }
    default: { /* Squashed, so that no value overflows. */
        varden_output *both =
            varden_call(g, binary[below(r, VD_COUNT(binary))], VARDEN_OUTPUTS(x, y));
        return varden_call(g, "Tanh", 1, &both);
    }
    }
}

static void add_variables(generator *r, int seed)
{
    varden_graph *g = r->c->g;
    for (int i = 0; i < VARIABLES; i++) {
        const char *name = vd_arena_format(r->c->arena, "v%d_%d", seed, i);
        unsigned flags = below(r, 2) ? VARDEN_REFERENCE : 0;
        push_any_device(r);
        r->variables[i] =
            i && below(r, 2)
                ? varden_variable_from(g, name, varden_call(g, "Cos", 1, &r->variables[i - 1]),
                                       flags)
                : varden_variable(g, name, VARDEN_FLOAT32, VARDEN_INTS(r->side, r->side),
                                  varden_init_normal(g, 0, 1), flags);
        varden_pop(g);
        VD_ARENA_PUSH(r->c->arena, &r->values, r->variables[i]);
    }
}

/* Trains for some steps, and gives a digest of the variables and of values along the way.
 * Placement 0 asks for no device. */
static vd_digest outcome(client *c, int seed, int placement)
{
    client_clear(c);
    varden_graph *g = c->g;
    generator r = {
        c, {{(uint64_t)seed}}, {{(uint64_t)seed, 0, 1 + (uint64_t)placement}}, placement > 0};
    r.side = seed % 8 ? 3 : 70;
    add_variables(&r, seed);
    add_statements(&r, STATEMENTS);
    varden_output *loss = varden_l2_loss(g, r.variables[0]), *fetches[2 + VARIABLES];
    for (int i = 0; i < 4; i++)
        loss = varden_add(g, loss, varden_l2_loss(g, any_value(&r)));
    /* These get a step of their own: a value outside the loss would race with the update. */
    fetches[0] = loss;
    fetches[1] = any_value(&r);
    memcpy(fetches + 2, r.variables, sizeof r.variables);
    varden_op *step =
        varden_minimize(g, varden_momentum(g, FLOAT(g, 0.01), 0.5), loss, VARDEN_NONE);
    client_run(c, varden_global_variables_initializer(g));

    vd_named_digest seen[STEPS * (1 + VD_COUNT(fetches))];
    size_t count = 0;
    for (int s = 0; s < STEPS; s++) {
        varden_tensor *values[1 + VD_COUNT(fetches)];
        assert_succeeds(c, varden_session_run(c->session, VARDEN_NONE, NULL, 1, &loss, values, 1,
                                              &step, c->status));
        assert_succeeds(c, varden_session_run(c->session, VARDEN_NONE, NULL, VD_COUNT(fetches),
                                              fetches, values + 1, VARDEN_NONE, c->status));
        assert_true(isfinite(tensor_element(values[0], 0)));
        for (size_t i = 0; i < VD_COUNT(values); i++, count++) {
            seen[count] = (vd_named_digest){vd_arena_format(c->arena, "%zu", count),
                                            vd_digest_tensor(vd_api_tensor(values[i]))};
            varden_tensor_free(values[i]);
        }
    }
    return vd_digest_all(seen, count);
}

/* VARDEN_SEEDS sets the number of graphs. */
static void any_placement_gives_the_single_task_result(void **state)
{
    client *alone = client_of(state, "worker", 0);
    client *placed[PLACEMENTS] = {client_of(state, "worker", 0), client_of(state, "ps", 1)};
    alone->target = "";
    varden_session_options_set_seed(alone->options, 1);
    const char *seeds = getenv("VARDEN_SEEDS");
    for (int seed = 0; seed < (seeds ? strtol(seeds, NULL, 10) : SEEDS); seed++) {
        vd_digest wanted = outcome(alone, seed, 0);
        for (int p = 0; p < PLACEMENTS; p++) {
            vd_digest got = outcome(placed[p], seed, 1 + p);
            if (got.high != wanted.high || got.low != wanted.low)
                fail_msg("graph %d differs under placement %d", seed, 1 + p);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_cluster_test(any_placement_gives_the_single_task_result, "ps=2,worker=2"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
