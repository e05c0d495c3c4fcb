/* The shapes of the ops of neural networks. */
#include "api/shapes/rules.h"

static bool text_is(const varden_op *op, const char *attr, const char *value)
{
    return strcmp(vd_node_text(op->graph->nodes->arena, op->node, attr, ""), value) == 0;
}

static vd_code bias_add(varden_op *op, vd_error *err)
{
    vd_shape bias, *out = vd_out_shape(op, 0);
    VD_TRY(vd_in_shape_of_rank(op, 1, 1, &bias, err));
    *out = *vd_in_shape(op, 0);
    if (out->rank < 0)
        return VD_OK;
    if (out->rank < 2)
        return vd_mismatch(err, "Input 0 must have rank 2 or more");
    int channels = text_is(op, "data_format", "NCHW") ? 1 : out->rank - 1;
    return vd_unify_size(&out->dims[channels], bias.dims[0], err);
}

/* Labels are classes, or rows that may be broadcast. */
static vd_code cross_entropy(varden_op *op, vd_error *err)
{
    vd_shape logits, labels;
    VD_TRY(vd_in_shape_of_rank(op, 0, 2, &logits, err));
    bool is_sparse = vd_op_is(op, "SparseSoftmaxCrossEntropyWithLogits");
    VD_TRY(vd_in_shape_of_rank(op, 1, is_sparse ? 1 : 2, &labels, err));
    for (int d = 0; d < labels.rank; d++) {
        if (!is_sparse && logits.dims[d] == 1)
            logits.dims[d] = labels.dims[d];
        else if (is_sparse || labels.dims[d] != 1)
            VD_TRY(vd_unify_size(&logits.dims[d], labels.dims[d], err));
    }
    *vd_out_shape(op, 0) = *VD_SHAPE(logits.dims[0]);
    *vd_out_shape(op, 1) = logits;
    return VD_OK;
}

/* An attr with a positive number for each axis of the images, or else ones. */
static vd_code per_axis(const varden_op *op, const char *name, int64_t values[4], vd_error *err)
{
    const Tensorflow__AttrValue__ListValue *list = vd_node_list(op->node, name);
    for (size_t d = 0; d < 4; d++) {
        values[d] = list->n_i == 4 ? list->i[d] : 1;
        if (values[d] < 1 || (list->n_i && list->n_i != 4))
            return vd_mismatch(err, "Attr '%s' must be four positive numbers", name);
    }
    return VD_OK;
}

/* Moves a window, with a size for each axis, along all of them. */
static vd_code slide(varden_op *op, const int64_t window[4], vd_error *err)
{
    vd_shape *out = vd_out_shape(op, 0);
    int64_t strides[4], dilations[4];
    VD_TRY(vd_in_shape_of_rank(op, 0, 4, out, err));
    VD_TRY(per_axis(op, "strides", strides, err));
    VD_TRY(per_axis(op, "dilations", dilations, err));
    const Tensorflow__AttrValue__ListValue *margins = vd_node_list(op->node, "explicit_paddings");
    bool is_same = text_is(op, "padding", "SAME");
    for (int d = 0; d < 4; d++) {
        int64_t size = out->dims[d];
        if (margins->n_i == 8)
            size = vd_size_sum(size, vd_size_sum(margins->i[2 * d], margins->i[2 * d + 1]));
        int64_t span = is_same ? 1 : vd_size_sum(vd_size_product(window[d] - 1, dilations[d]), 1);
        if (size > 0 && span > size)
            return vd_mismatch(err, "A window of %" PRId64 " does not fit in a size of %" PRId64,
                               span, size);
        out->dims[d] = size < 0 || span < 0 ? -1 : size ? (size - span) / strides[d] + 1 : 0;
    }
    return VD_OK;
}

static vd_code conv2d(varden_op *op, vd_error *err)
{
    vd_shape filters;
    VD_TRY(vd_in_shape_of_rank(op, 1, 4, &filters, err));
    int channels = text_is(op, "data_format", "NCHW") ? 1 : 3, height = channels == 1 ? 2 : 1;
    int64_t window[4] = {1, 1, 1, 1};
    window[height] = filters.dims[0];
    window[height + 1] = filters.dims[1];
    VD_TRY(slide(op, window, err));
    int64_t *depth = &vd_out_shape(op, 0)->dims[channels];
    if (*depth >= 0 && filters.dims[2] > 0 && *depth % filters.dims[2])
        return vd_mismatch(err,
                           "The images have %" PRId64 " channels, but the filters take %" PRId64,
                           *depth, filters.dims[2]);
    *depth = filters.dims[3];
    return VD_OK;
}

static vd_code pool(varden_op *op, vd_error *err)
{
    int64_t window[4];
    VD_TRY(per_axis(op, "ksize", window, err));
    return slide(op, window, err);
}

static vd_code images_unchanged(varden_op *op, vd_error *err)
{
    return vd_in_shape_of_rank(op, 0, 4, vd_out_shape(op, 0), err);
}

const vd_shape_rule vd_nn_shapes[] = {
    {"Relu Relu6 LeakyRelu Elu Selu Softplus Softsign Softmax LogSoftmax FusedBatchNorm "
     "FusedBatchNormV2 FusedBatchNormV3 ",
     vd_shape_unchanged},
    {"ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad SoftsignGrad ",
     vd_shape_of_all},
    {"BiasAdd ", bias_add},
    {"SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits ", cross_entropy},
    {"Conv2D ", conv2d},
    {"MaxPool AvgPool ", pool},
    {"LRN ", images_unchanged},
    {0},
};
