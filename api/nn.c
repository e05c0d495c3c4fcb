/* Short forms of the ops of neural networks. */
#include <inttypes.h>

#include "api/builder.h"
#include "common/hash.h"

varden_output *varden_bias_add(varden_graph *graph, varden_output *x, varden_output *bias)
{
    return VD_CALL(graph, "BiasAdd", x, bias);
}

varden_output *varden_relu(varden_graph *graph, varden_output *x)
{
    return VD_CALL(graph, "Relu", x);
}

varden_output *varden_softmax(varden_graph *graph, varden_output *logits)
{
    return VD_CALL(graph, "Softmax", logits);
}

static varden_output *slide(varden_op_builder *b, int stride, varden_padding padding)
{
    varden_attr_ints(b, "strides", VARDEN_INTS(1, stride, stride, 1));
    varden_attr_string(b, "padding", padding == VARDEN_SAME ? "SAME" : "VALID");
    return vd_finish(b);
}

varden_output *varden_conv2d(varden_graph *graph, varden_output *images, varden_output *filters,
                             int stride, varden_padding padding)
{
    return slide(VD_BEGIN(graph, "Conv2D", images, filters), stride, padding);
}

varden_output *varden_max_pool(varden_graph *graph, varden_output *images, int window, int stride,
                               varden_padding padding)
{
    varden_op_builder *b = VD_BEGIN(graph, "MaxPool", images);
    varden_attr_ints(b, "ksize", VARDEN_INTS(1, window, window, 1));
    return slide(b, stride, padding);
}

varden_output *varden_lrn(varden_graph *graph, varden_output *images, int radius, float bias,
                          float alpha, float beta)
{
    varden_op_builder *b = VD_BEGIN(graph, "LRN", images);
    varden_attr_int(b, "depth_radius", radius);
    varden_attr_float(b, "bias", bias);
    varden_attr_float(b, "alpha", alpha);
    varden_attr_float(b, "beta", beta);
    return vd_finish(b);
}

varden_output *varden_cross_entropy(varden_graph *graph, varden_output *logits,
                                    varden_output *labels)
{
    return VD_CALL(graph, "SparseSoftmaxCrossEntropyWithLogits", logits, labels);
}

varden_output *varden_l2_loss(varden_graph *graph, varden_output *x)
{
    return VD_CALL(graph, "L2Loss", x);
}

/* Adding the replica to a scrambled seed keeps the layers' streams apart. */
static varden_output *dropout_key(varden_graph *g, uint64_t seed, varden_output *step,
                                  varden_output *replica)
{
    int64_t stream = (int64_t)(vd_hash(&seed, sizeof seed, 0) >> 2);
    return VD_CALL(g, "Pack", varden_add(g, vd_int64(g, stream), replica), step);
}

varden_output *varden_dropout(varden_graph *graph, varden_output *x, double rate, uint64_t seed,
                              varden_output *step, varden_output *replica)
{
    if (!(rate >= 0 && rate < 1))
        return vd_build_fail(graph, VD_INVALID_ARGUMENT,
                             "A dropout rate must be at least 0 and below 1, not %g", rate);
    vd_scope *outer = vd_scope_enter(graph);
    vd_scope_name(graph, "dropout");
    varden_output *shape = vd_shape_of(graph, x);
    varden_output *noise =
        VD_CALL(graph, "StatelessRandomUniform", shape, dropout_key(graph, seed, step, replica));
    varden_output *kept =
        VD_CALL(graph, "GreaterEqual", noise, varden_scalar(graph, VARDEN_FLOAT32, rate));
    varden_output *mask = varden_cast(graph, kept, varden_output_dtype(x));
    varden_output *result = varden_mul(graph, x, varden_scale(graph, mask, 1 / (1 - rate)));
    graph->scope = outer;
    return result;
}

varden_output *varden_exponential_decay(varden_graph *graph, double rate, varden_output *step,
                                        int64_t period, double factor, bool staircase)
{
    if (period <= 0)
        return vd_build_fail(graph, VD_INVALID_ARGUMENT,
                             "The period of a decay must be positive, not %" PRId64, period);
    vd_scope *outer = vd_scope_enter(graph);
    vd_scope_name(graph, "decay");
    varden_output *steps = varden_cast(graph, step, VARDEN_FLOAT64);
    varden_output *periods = varden_div(graph, steps, vd_scalar_like(graph, steps, (double)period));
    if (staircase)
        periods = VD_CALL(graph, "Floor", periods);
    varden_output *share = VD_CALL(graph, "Pow", vd_scalar_like(graph, steps, factor), periods);
    varden_output *result = varden_cast(graph, varden_scale(graph, share, rate), VARDEN_FLOAT32);
    graph->scope = outer;
    return result;
}
