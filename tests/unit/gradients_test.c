/* Every gradient rule against central differences, and every static shape on the way against the
 * real one. Each case runs with its shapes known, with only their ranks known, and with neither. */
#include <math.h>

#include "api/gradients/rules.h"
#include "tests/support/client.h"
#include "tests/support/op_spec.h"

/* Inputs, beside those of op_spec.h: p is positive, s is float32 for the ops that have no float64
 * form, and v and r are a resource and a reference variable. */
typedef struct {
    const char *op, *inputs, *attrs;
    varden_output *(*build)(varden_graph *g, varden_output **x); /* In place of one node. */
    bool needs_rank;
} gradient_case;

static void scale_by_second(varden_graph *g, varden_output *const *arguments,
                            varden_output **results, void *context)
{
    (void)arguments;
    varden_output **x = context;
    results[0] = varden_mul(g, VD_CALL(g, "Sin", x[1]), x[2]);
    results[1] = x[2];
}

static void square_first(varden_graph *g, varden_output *const *arguments, varden_output **results,
                         void *context)
{
    (void)arguments;
    varden_output **x = context;
    results[0] = varden_mul(g, x[1], x[1]);
    results[1] = varden_gather(g, x[1], VD_INT32S(g, 2, 2, 0));
}

static varden_output *branches(varden_graph *g, varden_output **x)
{
    varden_output *results[2];
    varden_cond(g, NULL, x[0], scale_by_second, square_first, x, 2, results);
    return varden_mul(g, varden_add(g, results[0], x[1]), results[1]);
}

static void inner_cond(varden_graph *g, varden_output *const *arguments, varden_output **results,
                       void *context)
{
    (void)arguments;
    varden_output **x = context;
    results[0] = results[1] = branches(g, (varden_output *[]){x[3], VD_CALL(g, "Cos", x[1]), x[2]});
}

static varden_output *nested_branches(varden_graph *g, varden_output **x)
{
    varden_output *results[2];
    varden_cond(g, NULL, x[0], inner_cond, square_first, x, 2, results);
    return varden_mul(g, results[0], results[1]);
}

static varden_output *gathered_twice(varden_graph *g, varden_output **x)
{
    return varden_mul(g, varden_gather(g, x[0], x[1]), varden_gather(g, x[0], x[2]));
}

static varden_output *gathered_and_read(varden_graph *g, varden_output **x)
{
    return varden_mul(g, varden_gather(g, x[0], x[1]), x[0]);
}

/* Only the weights vary here. The gradients of rows show in the tests of tables. */
static varden_output *pooled(varden_graph *g, varden_output **x)
{
    varden_output *table = varden_table(g, "t", 3, varden_init_normal(g, 0, 1), NULL, 0);
    varden_output *ids = varden_reshape(g, VD_INT32S(g, 5, 7, 5, 1, 7, 2), VARDEN_INTS(2, 3));
    varden_output *weights = VD_CALL(g, "Exp", x[0]);
    return varden_add(g, varden_table_pool(g, table, ids, NULL, weights, VARDEN_POOL_SUM),
                      varden_table_pool(g, table, ids, NULL, weights, VARDEN_POOL_MEAN));
}

static varden_output *one_piece(varden_graph *g, varden_output **x)
{
    return varden_op_output(op_spec_node(g, "Split", 2, x, "num_split=3"), 1);
}

/* Lgamma has no gradient, and its input here is constant. */
static varden_output *stopped(varden_graph *g, varden_output **x)
{
    varden_output *one = varden_div(g, x[0], x[0]), *lone = VD_CALL(g, "Lgamma", one);
    return varden_add(g, x[0], VD_CALL(g, "StopGradient", lone));
}

static varden_output *dropped(varden_graph *g, varden_output **x)
{
    return varden_dropout(g, x[0], 0.5, 1, x[1], x[2]);
}

/* The gradient is right only for labels that add up to 1. */
static varden_output *dense_labels(varden_graph *g, varden_output **x)
{
    return VD_CALL(g, "SoftmaxCrossEntropyWithLogits", x[0], varden_softmax(g, x[1]));
}

static varden_output *normalized_by_population(varden_graph *g, varden_output **x)
{
    x[3] = FLOATS(g, 0.5F, -1);
    x[4] = FLOATS(g, 2, 0.5F);
    return varden_op_output(op_spec_node(g, "FusedBatchNormV3", 5, x, "is_training=false"), 0);
}

#define POOL "ksize=1,3,2,1 strides=1,2,1,1 padding="

static const gradient_case cases[] = {
    {"Identity", "f3"},
    {"Snapshot", "f3"},
    {"StopGradient", "p3", .build = stopped},
    {"ReadVariableOp", "v2,2"},
    {"Merge", "b=1 f3 f3", .build = branches},
    {"Switch", "b=0 f3 f3", .build = branches},
    {"Switch", "b=1 v3 v3", .build = branches},
    {"Switch", "b=0 v3 v3", .build = branches},
    {"RefSwitch", "b=1 r3 r3", .build = branches},
    {"RefSwitch", "b=0 r3 r3", .build = branches},
    {"Merge", "b=1 f3 v3 b=1", .build = nested_branches},
    {"Merge", "b=1 v3 f3 b=0", .build = nested_branches},
    {"Merge", "b=0 f3 v3 b=1", .build = nested_branches},

    {"Neg", "f3"},
    {"Abs", "f4"},
    {"Square", "f3"},
    {"Sqrt", "p3"},
    {"Rsqrt", "p3"},
    {"Reciprocal", "f3"},
    {"Tanh", "f3"},
    {"Sigmoid", "f3"},
    {"Exp", "f3"},
    {"Expm1", "f3"},
    {"Log", "p3"},
    {"Log1p", "p3"},
    {"Sin", "f3"},
    {"Cos", "f3"},
    {"Erf", "f3"},
    {"Cast", "f3", "DstT=double"},
    {"Cast", "s3", "DstT=double"},
    {"Sign", "f3"},
    {"Floor", "f3"},
    {"Ceil", "f3"},
    {"Round", "f3"},
    {"AddN", "f2 f2 f2"},
    {"Add", "f2,1 f3"},
    {"AddV2", "f2,3 f"},
    {"AddV2", "f1,3 f2,3"},
    {"Sub", "f3 f2,1,1"},
    {"Mul", "f2,1,2 f3,1"},
    {"Mul", "f2,0 f1"},
    {"Mul", "f8 l=3 l=1", .build = dropped},
    {"Div", "f2,3 f3"},
    {"RealDiv", "f f3"},
    {"DivNoNan", "f2,1 f1,2"},
    {"Maximum", "f2,3 f3"},
    {"Minimum", "f2,1 f3"},
    {"Pow", "p2,3 f3"},
    {"SquaredDifference", "f2,3 f2,1"},
    {"Select", "b2=1,0 f2,3 f2,3"},
    {"SelectV2", "b2,1=0,1 f3 f"},
    {"MatMul", "f2,3 f3,4"},
    {"MatMul", "f3,2 f3,4", "transpose_a=true"},
    {"MatMul", "f2,3 f4,3", "transpose_b=true"},
    {"MatMul", "f3,2 f4,3", "transpose_a=true transpose_b=true"},
    {"BatchMatMul", "f2,3,2 f2,3,1", "adj_x=true"},
    {"BatchMatMulV2", "f2,1,2,3 f3,1,3", "adj_y=true"},
    {"Sum", "f2,3,2 i2=0,-1"},
    {"Sum", "f2,3 l=1", "keep_dims=true"},
    {"Sum", "f2,3 i2=0,1"},
    {"Sum", "f2 i0="},
    {"Mean", "f2,3,2 i=1"},
    {"Mean", "f2,3 i2=1,0"},
    {"Max", "f2,3 i=-1"},
    {"Min", "f2,3 i1=0", "keep_dims=true"},
    {"Cumsum", "f2,3 i=1"},
    {"Cumsum", "f3,2 i=0", "exclusive=true reverse=true"},
    {"UnsortedSegmentSum", "f2,2,3 i2,2=2,-4,0,2 i=4"},

    {"ZerosLike", "f2"},
    {"OnesLike", "f2"},
    {"Reshape", "f2,3 i2=-1,2"},
    {"ExpandDims", "f2,3 i=-2"},
    {"Squeeze", "f1,2,1"},
    {"Squeeze", "f1,2,1", "squeeze_dims=-1"},
    {"Transpose", "f2,3,4 l3=1,2,0"},
    {"ReverseV2", "f2,3 i1=1"},
    {"ConcatV2", "f2,1 f2,3 f2,0 i=-1"},
    {"Split", "i=1 f2,4", "num_split=2"},
    {"Split", "i=0 f2", "num_split=1"},
    {"Split", "i=0 f6", .build = one_piece},
    {"SplitV", "f5,2 l2=2,3 i=0", "num_split=2"},
    {"Pack", "f2,3 f2,3", "axis=-2"},
    {"Unpack", "f2,3", "num=3 axis=1"},
    {"Slice", "f3,4 l2=1,1 l2=-1,2"},
    {"StridedSlice", "f3,5 i2=1,4 i2=2,0 i2=1,-2", "shrink_axis_mask=1"},
    {"Pad", "f2,3 i2,2=1,0,2,1"},
    {"Tile", "f2,3 i2=2,3"},
    {"Fill", "i2=2,3 f"},
    {"BroadcastTo", "f3,1 i3=2,3,2"},
    {"Gather", "f4,2 i3=3,0,3"},
    {"GatherV2", "f4,2 l2,2=1,1,0,3 i=0"},
    {"GatherV2", "f2,3,2 i2,2=2,0,2,1 i=1"},
    {"GatherV2", "f2,3 i=2 i=-1", .needs_rank = true},
    {"GatherV2", "r4,2 i2=1,1 l2=1,3", .build = gathered_twice},
    {"VardenTableLookup", "s2,3", .build = pooled},
    {"VardenTablePool", "s2,3", .build = pooled},
    {"ResourceGather", "v4,2 i2=1,1 l2=1,3", .build = gathered_twice},
    {"ResourceGather", "v3,2 i3=1,1,0", .build = gathered_and_read},
    {"GatherNd", "f2,3,2 i3,2=0,1,1,2,0,1"},

    {"BiasAdd", "f2,2,3 f3"},
    {"BiasAdd", "f2,3,1,2 f3", "data_format=NCHW"},
    {"Relu", "f6"},
    {"Relu6", "f6"},
    {"Elu", "f6"},
    {"Selu", "f6"},
    {"LeakyRelu", "f6", "alpha=0.25"},
    {"Softplus", "f3"},
    {"Softsign", "f3"},
    {"Softmax", "f2,2,3"},
    {"LogSoftmax", "f2,3"},
    {"SparseSoftmaxCrossEntropyWithLogits", "f2,3 l2=2,0"},
    {"SoftmaxCrossEntropyWithLogits", "f2,3 f2,3", .build = dense_labels},
    {"L2Loss", "f2,3"},
    {"Conv2D", "f2,4,3,2 f3,2,2,3", "strides=1,2,1,1 padding=SAME"},
    {"Conv2D", "f1,5,4,1 f2,2,1,2", "strides=1,1,1,1 dilations=1,2,1,1 padding=VALID"},
    {"Conv2D", "f1,3,3,1 f2,2,1,2",
     "strides=1,2,2,1 padding=EXPLICIT explicit_paddings=0,0,1,2,0,1,0,0"},
    {"MaxPool", "f1,5,3,2", POOL "SAME"},
    {"MaxPool", "f1,5,3,2", POOL "VALID"},
    {"AvgPool", "f1,4,3,2", POOL "SAME"},
    {"LRN", "s1,2,1,5", "depth_radius=1 bias=1.5 alpha=0.5 beta=0.75"},
    {"FusedBatchNormV3", "s2,2,1,2 s2 s2 s0 s0"},
    {"FusedBatchNormV3", "s2,2,1,2 s2 s2", .build = normalized_by_population},
};

typedef enum { KNOWN, RANKS_KNOWN, UNKNOWN, KNOWLEDGE_LEVELS } knowledge;

enum { MOST_ELEMENTS = 64 };

typedef struct {
    varden_output *placeholder, *x;
    vd_shape shape;
    int64_t count;
    double values[MOST_ELEMENTS];
} input;

typedef struct {
    client *c;
    knowledge level;
    bool is_single;
    size_t count;
    input inputs[OP_SPEC_MOST_INPUTS];
    varden_op *initializer;
} trial;

/* Distinct, and away from zero, halves and whole numbers, where some ops have kinks. */
static double sample(size_t position)
{
    double size =
        0.15 + 0.3 * fmod((double)position * 0.6180339887, 1) + (double)(position % 3 == 2);
    return position * 7 % 5 < 2 ? -size : size;
}

static void feed(const trial *t, const input *in)
{
    float singles[MOST_ELEMENTS];
    for (int64_t i = 0; i < in->count; i++)
        singles[i] = (float)in->values[i];
    client_feed(t->c, in->placeholder, in->shape.rank, in->shape.dims,
                t->is_single ? (const void *)singles : in->values);
}

static varden_output *make_input(varden_graph *g, char kind, const vd_shape *shape, void *context)
{
    trial *t = context;
    input *in = &t->inputs[t->count++];
    *in = (input){.shape = *shape, .count = vd_shape_product(shape, 0, shape->rank)};
    assert_true(in->count <= MOST_ELEMENTS);
    for (int64_t i = 0; i < in->count; i++) {
        double value = sample((size_t)i + 101 * t->count);
        in->values[i] = kind == 'p' ? fabs(value) : value;
    }
    vd_shape told = *shape;
    for (int d = 0; t->level != KNOWN && d < told.rank; d++)
        told.dims[d] = -1;
    t->is_single = kind == 's';
    in->x = in->placeholder =
        varden_placeholder(g, NULL, t->is_single ? VARDEN_FLOAT32 : VARDEN_FLOAT64,
                           t->level == UNKNOWN ? -1 : told.rank, told.dims);
    if (kind == 'v' || kind == 'r')
        in->x = varden_variable_from(g, vd_arena_format(t->c->arena, "v%zu", t->count), in->x,
                                     kind == 'r' ? VARDEN_REFERENCE : 0);
    feed(t, in);
    return in->x;
}

/* A sum of the elements with unequal weights, so that a misplaced gradient shows. */
static varden_output *weighted_sum(const trial *t, varden_output *y, size_t salt)
{
    varden_graph *g = t->c->g;
    const vd_tensor *real = vd_api_tensor(client_fetch(t->c, y));
    if (!vd_shape_merge(&y->shape, &real->shape, NULL) ||
        (t->level == KNOWN && !vd_shape_is_known(&y->shape) && !vd_op_is(y->op, "StridedSlice")))
        fail_msg("'%s' has the static shape %s, but is %s", y->name, VD_SHAPE_TEXT(&y->shape),
                 VD_SHAPE_TEXT(&real->shape));
    double weights[MOST_ELEMENTS];
    assert_true(real->count <= MOST_ELEMENTS);
    for (int64_t i = 0; i < real->count; i++)
        weights[i] = sample((size_t)i + 13 * salt);
    varden_output *w =
        varden_constant(g, VARDEN_FLOAT64, real->shape.rank, real->shape.dims, weights);
    return varden_sum(g, varden_mul(g, varden_cast(g, y, VARDEN_FLOAT64), w), VARDEN_NONE);
}

static varden_output *build_loss(trial *t, const gradient_case *test)
{
    varden_graph *g = t->c->g;
    varden_output *x[OP_SPEC_MOST_INPUTS];
    size_t count = op_spec_inputs(g, test->inputs, make_input, t, x);
    varden_op *op = test->build ? NULL : op_spec_node(g, test->op, count, x, test->attrs);
    varden_output *y = test->build ? test->build(g, x) : varden_op_output(op, 0);
    t->initializer = varden_global_variables_initializer(g);
    client_run(t->c, t->initializer);
    varden_output *loss = weighted_sum(t, y, 0);
    bool has_pieces = op && (strncmp(test->op, "Split", 5) == 0 || vd_op_is(op, "Unpack"));
    for (int k = 1; has_pieces && k < varden_op_output_count(op); k++)
        loss = varden_add(g, loss, weighted_sum(t, varden_op_output(op, k), (size_t)k));

    bool has_op = false;
    for (size_t n = 0; n < g->ops.count; n++)
        has_op = has_op || vd_op_is(g->ops.items[n], test->op);
    assert_true(has_op);
    return loss;
}

static double loss_with(const trial *t, varden_output *loss, input *in, int64_t i, double value)
{
    in->values[i] = value;
    feed(t, in);
    if (in->x != in->placeholder)
        client_run(t->c, t->initializer);
    return client_number(t->c, loss);
}

static void check(client *c, const gradient_case *test, knowledge level)
{
    client_clear(c);
    trial t = {c, level};
    varden_output *loss = build_loss(&t, test);
    varden_output *xs[OP_SPEC_MOST_INPUTS], *gradients[OP_SPEC_MOST_INPUTS];
    for (size_t k = 0; k < t.count; k++)
        xs[k] = t.inputs[k].x;
    varden_gradients(c->g, loss, t.count, xs, gradients);
    double step = t.is_single ? 1e-2 : 1e-6, tolerance = t.is_single ? 2e-3 : 1e-7;
    for (size_t k = 0; k < t.count; k++) {
        input *in = &t.inputs[k];
        varden_tensor *gradient = client_fetch(c, gradients[k]);
        assert_true(vd_shape_equal(&vd_api_tensor(gradient)->shape, &in->shape));
        for (int64_t i = 0; i < in->count; i++) {
            double at = in->values[i], got = tensor_element(gradient, i);
            double rise =
                loss_with(&t, loss, in, i, at + step) - loss_with(&t, loss, in, i, at - step);
            loss_with(&t, loss, in, i, at);
            if (!(fabs(rise / (2 * step) - got) <= tolerance * fmax(1, fabs(got))))
                fail_msg("%s(%s), level %d: element %d of input %zu has slope %.9g, not %.9g",
                         test->op, test->inputs, (int)level, (int)i, k, rise / (2 * step), got);
        }
    }
}

static void gradients_match_finite_differences(void **state)
{
    for (size_t i = 0; i < VD_COUNT(cases); i++)
        for (knowledge level = KNOWN; level < KNOWLEDGE_LEVELS; level++)
            if (level != UNKNOWN || !cases[i].needs_rank)
                check(*state, &cases[i], level);
}

static void every_rule_has_a_case(void **state)
{
    (void)state;
    for (const vd_gradient_rule *const *family = vd_gradient_families; *family; family++) {
        for (const vd_gradient_rule *rule = *family; rule->op; rule++) {
            size_t i = 0;
            while (i < VD_COUNT(cases) && strcmp(cases[i].op, rule->op) != 0)
                i++;
            /* That rule serves only split variables, and is tested with them. */
            if (i == VD_COUNT(cases) && strcmp(rule->op, "DynamicStitch") != 0)
                fail_msg("%s has no case", rule->op);
        }
    }
}

static void an_intermediate_value_and_an_unused_one_have_gradients(void **state)
{
    client *c = *state;
    varden_output *x = FLOATS(c->g, 1, 2), *unused = FLOATS(c->g, 5, 6, 7), *gradients[3];
    varden_output *tripled = varden_scale(c->g, x, 3);
    varden_gradients(c->g, varden_mul(c->g, tripled, tripled), VARDEN_OUTPUTS(x, tripled, unused),
                     gradients);
    assert_values(c, gradients[0], 18, 36);
    assert_values(c, gradients[1], 6, 12);
    assert_values(c, gradients[2], 0, 0, 0);
}

static void a_deep_chain_needs_no_stack(void **state)
{
    client *c = *state;
    varden_output *x = FLOAT(c->g, 2), *y = x, *gradient;
    for (int i = 0; i < 30001; i++)
        y = VD_CALL(c->g, "Neg", y);
    varden_gradients(c->g, y, 1, &x, &gradient);
    assert_values(c, gradient, -1);
}

static void below_three(varden_graph *g, varden_output *const *arguments, varden_output **results,
                        void *context)
{
    (void)context;
    results[0] = varden_less(g, arguments[0], FLOAT(g, 3));
}

static void add_context(varden_graph *g, varden_output *const *arguments, varden_output **results,
                        void *context)
{
    results[0] = varden_add(g, arguments[0], context);
}

static void what_has_no_gradient_is_named(void **state)
{
    client *c = *state;
    varden_output *x = FLOAT(c->g, 2), *y, *gradient;
    varden_gradients(c->g, VD_CALL(c->g, "Lgamma", x), 1, &x, &gradient);
    assert_null(gradient);
    assert_build_error(c, VARDEN_UNIMPLEMENTED, "No gradient is defined for Lgamma node 'Lgamma'");

    x = FLOAT(c->g, 2);
    varden_while_loop(c->g, "sum", below_three, add_context, x, VARDEN_OUTPUTS(FLOAT(c->g, 0)), &y);
    varden_gradients(c->g, y, 1, &x, &gradient);
    assert_build_error(c, VARDEN_UNIMPLEMENTED, "No gradient is defined for while loop 'sum'");

    x = vd_int32(c->g, 2);
    varden_gradients(c->g, varden_cast(c->g, x, VARDEN_FLOAT32), 1, &x, &gradient);
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "A gradient needs floats, but 'Const' is int32");
}

static void descend(varden_graph *g, varden_output *const *arguments, varden_output **results,
                    void *context)
{
    varden_output *w = context;
    varden_minimize(g, varden_sgd(g, FLOAT(g, 0.25)), varden_mul(g, w, w), VARDEN_NONE);
    results[0] = varden_add(g, arguments[0], FLOAT(g, 1));
}

static void a_loop_can_hold_a_training_step(void **state)
{
    client *c = *state;
    varden_output *w = varden_variable_from(c->g, "w", FLOAT(c->g, 8), 0), *steps;
    varden_while_loop(c->g, NULL, below_three, descend, w, VARDEN_OUTPUTS(FLOAT(c->g, 0)), &steps);
    client_run(c, varden_global_variables_initializer(c->g));
    assert_values(c, steps, 3);
    assert_values(c, w, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rule_has_a_case),
        client_test(gradients_match_finite_differences),
        client_test(an_intermediate_value_and_an_unused_one_have_gradients),
        client_test(a_deep_chain_needs_no_stack),
        client_test(what_has_no_gradient_is_named),
        client_test(a_loop_can_hold_a_training_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
