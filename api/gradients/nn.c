/* The gradients of the ops of neural networks. */
#include "api/gradients/rules.h"

static void from_input(const vd_backward *b)
{
    b->dx[0].values = VD_BACKWARD(b, b->variant, b->dy, b->x[0]);
}

static void from_output(const vd_backward *b)
{
    b->dx[0].values = VD_BACKWARD(b, b->variant, b->dy, b->y);
}

static void bias_add(const vd_backward *b)
{
    b->dx[0].values = b->dy;
    b->dx[1].values = VD_BACKWARD(b, "BiasAddGrad", b->dy);
}

static varden_output *row_sums(varden_graph *g, varden_output *x)
{
    return vd_sum_keeping(g, x, vd_int32(g, -1));
}

static void softmax(const vd_backward *b)
{
    varden_graph *g = b->g;
    varden_output *expected = row_sums(g, varden_mul(g, b->dy, b->y));
    b->dx[0].values = varden_mul(g, varden_sub(g, b->dy, expected), b->y);
}

static void log_softmax(const vd_backward *b)
{
    varden_graph *g = b->g;
    varden_output *total = row_sums(g, b->dy);
    b->dx[0].values = varden_sub(g, b->dy, varden_mul(g, total, VD_CALL(g, "Exp", b->y)));
}

static void refuse_later_outputs(const vd_backward *b)
{
    for (int i = 1; i < b->op->node->output_count; i++)
        if (b->dys[i])
            vd_no_gradient(b, "an output other than its first is used");
}

static varden_output *as_column(varden_graph *g, varden_output *vector)
{
    return VD_CALL(g, "ExpandDims", vector, vd_int32(g, -1));
}

/* The op's second output is each loss's gradient. */
static void sparse_cross_entropy(const vd_backward *b)
{
    refuse_later_outputs(b);
    b->dx[0].values = varden_mul(b->g, &b->op->outputs[1], as_column(b->g, b->dy));
}

static void cross_entropy(const vd_backward *b)
{
    varden_graph *g = b->g;
    sparse_cross_entropy(b);
    b->dx[0].values = vd_unbroadcast(g, b->dx[0].values, b->x[0], b->x[1]);
    varden_output *logits = VD_CALL(g, "BroadcastTo", b->x[0], vd_shape_of(g, &b->op->outputs[1]));
    varden_output *surprise = VD_CALL(g, "Neg", VD_CALL(g, "LogSoftmax", logits));
    b->dx[1].values =
        vd_unbroadcast(g, varden_mul(g, surprise, as_column(g, b->dy)), b->x[1], b->x[0]);
}

static void l2_loss(const vd_backward *b)
{
    b->dx[0].values = varden_mul(b->g, b->x[0], b->dy);
}

static void conv2d(const vd_backward *b)
{
    varden_output *images = b->x[0], *filters = b->x[1];
    b->dx[0].values =
        VD_BACKWARD(b, "Conv2DBackpropInput", vd_shape_of(b->g, images), filters, b->dy);
    b->dx[1].values =
        VD_BACKWARD(b, "Conv2DBackpropFilter", images, vd_shape_of(b->g, filters), b->dy);
}

static void max_pool(const vd_backward *b)
{
    b->dx[0].values = VD_BACKWARD(b, "MaxPoolGrad", b->x[0], b->y, b->dy);
}

static void avg_pool(const vd_backward *b)
{
    b->dx[0].values = VD_BACKWARD(b, "AvgPoolGrad", vd_shape_of(b->g, b->x[0]), b->dy);
}

static void lrn(const vd_backward *b)
{
    b->dx[0].values = VD_BACKWARD(b, "LRNGrad", b->dy, b->x[0], b->y);
}

/* As in TensorFlow, none passes through the batch statistics or to the population's. */
static void batch_norm(const vd_backward *b)
{
    varden_output *saved = b->op->outputs;
    bool is_training = vd_node_bool(b->op->node, "is_training", true);
    varden_op *op =
        vd_backward_op(b, "FusedBatchNormGradV3",
                       VARDEN_OUTPUTS(b->dy, b->x[0], b->x[1], is_training ? &saved[3] : b->x[3],
                                      is_training ? &saved[4] : b->x[4], &saved[5]));
    for (int i = 0; i < 3; i++)
        b->dx[i].values = varden_op_output(op, i);
}

const vd_gradient_rule vd_nn_gradients[] = {
    {"BiasAdd", bias_add},
    {"Relu", from_output, "ReluGrad"},
    {"Relu6", from_output, "Relu6Grad"},
    {"Elu", from_output, "EluGrad"},
    {"Selu", from_output, "SeluGrad"},
    {"LeakyRelu", from_input, "LeakyReluGrad"},
    {"Softplus", from_input, "SoftplusGrad"},
    {"Softsign", from_input, "SoftsignGrad"},
    {"Softmax", softmax},
    {"LogSoftmax", log_softmax},
    {"SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy},
    {"SoftmaxCrossEntropyWithLogits", cross_entropy},
    {"L2Loss", l2_loss},
    {"Conv2D", conv2d},
    {"MaxPool", max_pool},
    {"AvgPool", avg_pool},
    {"LRN", lrn},
    {"FusedBatchNormV3", batch_norm},
    {0},
};
