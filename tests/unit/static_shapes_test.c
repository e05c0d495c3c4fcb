/* What the builder knows of shapes that are only partly given, and the mismatches that it finds.
 * gradients_test.c compares static shapes with real ones. */
#include "api/shapes/rules.h"
#include "tests/support/client.h"
#include "tests/support/op_spec.h"

typedef struct {
    const char *op, *inputs, *attrs;
    const char *outcome; /* The last output's shape, or a part of the error. */
} shape_case;

#define WINDOW "ksize=1,3,3,1 strides=1,2,2,1 padding="

static const shape_case inferred[] = {
    {"AddV2", "f?,1 f3", NULL, "[?,3]"},
    {"AddV2", "f?,4 f5,?", NULL, "[5,4]"},
    {"Less", "f1 f?", NULL, "[?]"},
    {"Mul", "f* f3", NULL, "<unknown>"},
    {"AddN", "f?,2 f* f3,?", NULL, "[3,2]"},
    {"MatMul", "f?,784 f784,10", NULL, "[?,10]"},
    {"MatMul", "f* f5,?", "transpose_b=true", "[?,5]"},
    {"BatchMatMulV2", "f7,1,2,? f3,4,5", NULL, "[7,3,2,5]"},
    {"Mean", "f?,3,4 i1=-2", NULL, "[?,4]"},
    {"ArgMax", "f?,10 i=1", NULL, "[?]"},
    {"Range", "i=2 i=9 i=3", NULL, "[3]"},
    {"Reshape", "f?,7,7 i2=-1,49", NULL, "[?,49]"},
    {"Reshape", "f4,6 i3=2,-1,3", NULL, "[2,4,3]"},
    {"ConcatV2", "f?,2 f3,5 i=1", NULL, "[3,7]"},
    {"ConcatV2", "f?,2 f* i=0", NULL, "[?,2]"},
    {"Split", "i=1 f?,6", "num_split=3", "[?,2]"},
    {"Pack", "f?,2 f3,?", "axis=-1", "[3,2,2]"},
    {"Shape", "f?,?,3", NULL, "[3]"},
    {"Size", "f*", NULL, "[]"},
    {"OneHot", "i2=0,1 i=5 f f", NULL, "[2,5]"},
    {"Where", "f?,2,3", NULL, "[?,3]"},
    {"Unique", "f7", NULL, "[7]"},
    {"Merge", "f2,3 f2,4", NULL, "[]"},
    {"IdentityN", "f2 f?,3", NULL, "[?,3]"},
    {"RandomUniform", "i2=2,3", "dtype=float", "[2,3]"},
    {"BiasAdd", "f?,? f10", NULL, "[?,10]"},
    {"SparseSoftmaxCrossEntropyWithLogits", "f?,10 i2=0,1", NULL, "[2,10]"},
    {"Conv2D", "f?,28,28,1 f5,5,1,64", "strides=1,1,1,1 padding=SAME", "[?,28,28,64]"},
    {"Conv2D", "f?,3,9,? f3,3,3,8", "strides=1,1,2,2 padding=VALID data_format=NCHW", "[?,8,4,?]"},
    {"MaxPool", "f?,28,7,64", WINDOW "SAME", "[?,14,4,64]"},
    {"MatrixBandPart", "f3,3 l=0 l=0", NULL, "<unknown>"},
};

static const shape_case refused[] = {
    {"AddV2", "f?,3 f4", NULL,
     "AddV2 node 'AddV2': Dimensions must be equal, but are 3 and 4. Its inputs are 'x' [?,3], "},
    {"MatMul", "f?,3 f4,5", NULL, "Dimensions must be equal, but are 3 and 4"},
    {"MatMul", "f3 f3,5", NULL, "Input 0 must have rank 2, but has rank 1"},
    {"BatchMatMulV2", "f3 f3,5", NULL, "rank 2 or more"},
    {"AddN", "f2 f2,1", NULL, "Shapes [2] and [2,1] must be equal"},
    {"Sum", "f2,3 i=2", NULL, "Axis 2 is not in [-2, 2)"},
    {"Reshape", "f2,3 i2=4,-1", NULL, "Cannot reshape 6 elements to [4,?]"},
    {"Reshape", "f2,3 i1=5", NULL, "Cannot reshape 6 elements to [5]"},
    {"Reshape", "f* i2=-1,-1", NULL, "Only one size may be -1"},
    {"Fill", "i1=-3 f", NULL, "-3 is not a size"},
    {"ConcatV2", "f2,3 f3,3 i=1", NULL, "2 and 3"},
    {"Split", "i=0 f5", "num_split=2", "Cannot split 5 evenly into 2"},
    {"Squeeze", "f2,1", "squeeze_dims=0", "2 and 1"},
    {"Unpack", "f2,3", "num=3", "2 and 3"},
    {"Slice", "f4 i1=2 i1=3", NULL, "does not fit along axis 0"},
    {"GatherNd", "f4 i1,2=0,0", NULL, "more parts than the input has axes"},
    {"ExpandDims", "f1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1 i=0", NULL, "16"},
    {"Switch", "f2 b1=1", NULL, "Input 1 must have rank 0"},
    {"BiasAdd", "f?,10 f9", NULL, "10 and 9"},
    {"SparseSoftmaxCrossEntropyWithLogits", "f3,10 i2=0,1", NULL, "3 and 2"},
    {"Conv2D", "f?,8,8,3 f5,5,2,4", "strides=1,1,1,1 padding=SAME",
     "The images have 3 channels, but the filters take 2"},
    {"Conv2D", "f?,8,8,3 f5,5,3,4", "strides=1,0,1,1 padding=SAME", "four positive numbers"},
    {"MaxPool", "f?,2,8,1", WINDOW "VALID", "A window of 3 does not fit in a size of 2"},
};

static varden_output *placeholder(varden_graph *g, char kind, const vd_shape *shape, void *context)
{
    (void)kind, (void)context;
    return varden_placeholder(g, "x", VARDEN_FLOAT32, shape->rank, shape->dims);
}

static varden_op *build(client *c, const shape_case *test)
{
    varden_output *inputs[OP_SPEC_MOST_INPUTS];
    size_t count = op_spec_inputs(c->g, test->inputs, placeholder, NULL, inputs);
    return op_spec_node(c->g, test->op, count, inputs, test->attrs);
}

static void partial_shapes_are_inferred(void **state)
{
    client *c = *state;
    for (size_t i = 0; i < VD_COUNT(inferred); i++) {
        varden_op *op = build(c, &inferred[i]);
        assert_succeeds(c, varden_graph_check(c->g, c->status));
        const varden_output *last = varden_op_output(op, varden_op_output_count(op) - 1);
        assert_string_equal(VD_SHAPE_TEXT(&last->shape), inferred[i].outcome);
    }
}

static void a_mismatch_is_one_error_that_names_the_node(void **state)
{
    client *c = *state;
    for (size_t i = 0; i < VD_COUNT(refused); i++) {
        assert_null(build(c, &refused[i]));
        assert_build_error(c, VARDEN_INVALID_ARGUMENT, refused[i].outcome);
        assert_message(c, vd_arena_format(c->arena, "node '%s'", refused[i].op));
    }
}

static void a_shape_that_is_computed_is_followed(void **state)
{
    varden_graph *g = ((client *)*state)->g;
    varden_output *x = varden_placeholder(g, "x", VARDEN_FLOAT32, VARDEN_INTS(-1, 6));
    varden_output *like = VD_CALL(g, "Fill", VD_CALL(g, "Shape", x), FLOAT(g, 1));
    assert_string_equal(VD_SHAPE_TEXT(&like->shape), "[?,6]");
    varden_output *shape = VD_CALL(g, "Pack", VD_CALL(g, "Rank", x), vd_int32(g, 3));
    varden_output *y = VD_CALL(g, "Reshape", x, shape);
    assert_int_equal(varden_output_rank(y), 2);
    assert_int_equal(varden_output_dim(y, 0), -1);
    assert_int_equal(varden_output_dim(y, -1), 3);
    assert_int_equal(varden_output_dim(y, 2), -1);
}

static void every_rule_is_for_a_real_op(void **state)
{
    client *c = *state;
    const vd_shape_rule *const families[] = {vd_basic_shapes, vd_math_shapes, vd_array_shapes,
                                             vd_nn_shapes};
    for (size_t f = 0; f < VD_COUNT(families); f++) {
        for (const vd_shape_rule *rule = families[f]; rule->ops; rule++) {
            char *rest = vd_arena_strdup(c->arena, rule->ops);
            assert_int_equal(rest[strlen(rest) - 1], ' ');
            for (const char *name; *(name = strsep(&rest, " "));)
                if (!vd_map_get_text(&c->g->table->signatures, name))
                    fail_msg("there is no op %s", name);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(partial_shapes_are_inferred),
        client_test(a_mismatch_is_one_error_that_names_the_node),
        client_test(a_shape_that_is_computed_is_followed),
        client_test(every_rule_is_for_a_real_op),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
