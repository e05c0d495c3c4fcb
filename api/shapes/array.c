/* The shapes of the ops that make tensors or move their elements. */
#include "api/shapes/rules.h"

static vd_code check_sizes(const vd_shape *shape, vd_error *err)
{
    for (int d = 0; d < shape->rank; d++)
        if (shape->dims[d] < -1)
            return vd_mismatch(err, "%" PRId64 " is not a size", shape->dims[d]);
    return VD_OK;
}

static vd_code held_by(varden_op *op, size_t input, vd_error *err)
{
    *vd_out_shape(op, 0) = vd_shape_held_by(op, input);
    return check_sizes(vd_out_shape(op, 0), err);
}

static vd_code held_by_first(varden_op *op, vd_error *err)
{
    return held_by(op, 0, err);
}

static vd_code held_by_second(varden_op *op, vd_error *err)
{
    return held_by(op, 1, err);
}

static vd_code one_for_each_axis(varden_op *op, vd_error *err)
{
    (void)err;
    *vd_out_shape(op, 0) = *VD_SHAPE(vd_in_shape(op, 0)->rank);
    return VD_OK;
}

/* The product of the sizes but that of axis `skipped`, or -1. */
static int64_t volume(const vd_shape *shape, int skipped)
{
    int64_t product = shape->rank < 0 ? -1 : 1;
    for (int d = 0; d < shape->rank; d++)
        if (d != skipped)
            product = vd_size_product(product, shape->dims[d]);
    return product;
}

static vd_code reshape(varden_op *op, vd_error *err)
{
    VD_TRY(held_by(op, 1, err));
    vd_shape *out = vd_out_shape(op, 0);
    int open = -1;
    for (int d = 0; d < out->rank; d++) {
        if (out->dims[d] < 0 && open >= 0 && vd_known_ints(op, 1, -1))
            return vd_mismatch(err, "Only one size may be -1");
        if (out->dims[d] < 0)
            open = d;
    }
    int64_t count = volume(vd_in_shape(op, 0), -1), fixed = volume(out, open);
    if (count < 0 || fixed < 0 || (open >= 0 && fixed == 0))
        return VD_OK;
    if (open >= 0 ? count % fixed != 0 : count != fixed)
        return vd_mismatch(err, "Cannot reshape %" PRId64 " elements to %s", count,
                           VD_SHAPE_TEXT(out));
    if (open >= 0)
        out->dims[open] = count / fixed;
    return VD_OK;
}

static vd_code insert_axis(const vd_shape *in, int64_t at, int64_t size, vd_shape *out,
                           vd_error *err)
{
    int axis;
    if (in->rank < 0)
        return VD_OK;
    VD_TRY(vd_static_axis(at, in->rank + 1, &axis, err));
    *out = *in;
    out->rank = axis;
    VD_TRY(vd_shape_push(out, size, err));
    return vd_shape_extend(out, in, axis, in->rank, err);
}

static vd_code expand_dims(varden_op *op, vd_error *err)
{
    const vd_tensor *axis = vd_known_ints(op, 1, 1);
    if (!axis)
        return VD_OK;
    return insert_axis(vd_in_shape(op, 0), vd_tensor_index(axis, 0), 1, vd_out_shape(op, 0), err);
}

static vd_code squeeze(varden_op *op, vd_error *err)
{
    vd_shape in = *vd_in_shape(op, 0), *out = vd_out_shape(op, 0);
    const Tensorflow__AttrValue__ListValue *axes = vd_node_list(op->node, "squeeze_dims");
    if (in.rank < 0 || (axes->n_i == 0 && !vd_shape_is_known(&in)))
        return VD_OK;
    bool listed[VD_MAX_RANK] = {0};
    for (size_t i = 0; i < axes->n_i; i++) {
        int axis;
        VD_TRY(vd_static_axis(axes->i[i], in.rank, &axis, err));
        VD_TRY(vd_unify_size(&in.dims[axis], 1, err));
        listed[axis] = true;
    }
    out->rank = 0;
    for (int d = 0; d < in.rank; d++)
        if (axes->n_i ? !listed[d] : in.dims[d] != 1)
            out->dims[out->rank++] = in.dims[d];
    return VD_OK;
}

static vd_code transpose(varden_op *op, vd_error *err)
{
    const vd_shape *in = vd_in_shape(op, 0);
    const vd_tensor *order = vd_known_ints(op, 1, in->rank);
    vd_shape *out = vd_out_shape(op, 0);
    *out = vd_shape_of_rank(in->rank);
    for (int d = 0; order && d < in->rank; d++) {
        int axis;
        VD_TRY(vd_static_axis(vd_tensor_index(order, d), in->rank, &axis, err));
        out->dims[d] = in->dims[axis];
    }
    return VD_OK;
}

static vd_code concat(varden_op *op, vd_error *err)
{
    size_t count = op->node->inputs.count - 1;
    int rank = -1, axis;
    for (size_t i = 0; i < count; i++)
        rank = VD_MAX(rank, vd_in_shape(op, i)->rank);
    vd_shape *out = vd_out_shape(op, 0);
    *out = vd_shape_of_rank(rank);
    const vd_tensor *along = vd_known_ints(op, count, 1);
    if (rank < 0 || !along)
        return VD_OK;
    VD_TRY(vd_static_axis(vd_tensor_index(along, 0), rank, &axis, err));
    out->dims[axis] = 0;
    for (size_t i = 0; i < count; i++) {
        vd_shape piece;
        VD_TRY(vd_in_shape_of_rank(op, i, rank, &piece, err));
        out->dims[axis] = vd_size_sum(out->dims[axis], piece.dims[axis]);
        for (int d = 0; d < rank; d++)
            if (d != axis)
                VD_TRY(vd_unify_size(&out->dims[d], piece.dims[d], err));
    }
    return VD_OK;
}

static vd_code split(varden_op *op, vd_error *err)
{
    bool is_even = vd_op_is(op, "Split");
    int pieces = op->node->output_count, axis;
    const vd_shape *in = vd_in_shape(op, is_even ? 1 : 0);
    const vd_tensor *along = vd_known_ints(op, is_even ? 0 : 2, 1);
    const vd_tensor *sizes = is_even ? NULL : vd_known_ints(op, 1, pieces);
    if (in->rank < 0 || !along || pieces == 0)
        return VD_OK;
    VD_TRY(vd_static_axis(vd_tensor_index(along, 0), in->rank, &axis, err));
    int64_t whole = in->dims[axis];
    if (is_even && whole > 0 && whole % pieces)
        return vd_mismatch(err, "Cannot split %" PRId64 " evenly into %d", whole, pieces);
    int64_t share = is_even && whole >= 0 ? whole / pieces : -1;
    for (int i = 0; i < pieces; i++) {
        *vd_out_shape(op, i) = *in;
        vd_out_shape(op, i)->dims[axis] = sizes ? VD_MAX(vd_tensor_index(sizes, i), -1) : share;
    }
    return VD_OK;
}

static vd_code pack(varden_op *op, vd_error *err)
{
    VD_TRY(vd_shape_of_all(op, err));
    vd_shape each = *vd_out_shape(op, 0);
    return insert_axis(&each, vd_node_int(op->node, "axis", 0), (int64_t)op->node->inputs.count,
                       vd_out_shape(op, 0), err);
}

static vd_code unpack(varden_op *op, vd_error *err)
{
    vd_shape in = *vd_in_shape(op, 0), each = in;
    if (in.rank < 0)
        return VD_OK;
    VD_TRY(vd_static_axis(vd_node_int(op->node, "axis", 0), in.rank, &each.rank, err));
    VD_TRY(vd_unify_size(&in.dims[each.rank], op->node->output_count, err));
    VD_TRY(vd_shape_extend(&each, &in, each.rank + 1, in.rank, err));
    for (int i = 0; i < op->node->output_count; i++)
        *vd_out_shape(op, i) = each;
    return VD_OK;
}

static vd_code slice(varden_op *op, vd_error *err)
{
    vd_shape in, *out = vd_out_shape(op, 0);
    VD_TRY(held_by(op, 2, err));
    if (out->rank < 0)
        return VD_OK;
    VD_TRY(vd_in_shape_of_rank(op, 0, out->rank, &in, err));
    const vd_tensor *begin = vd_known_ints(op, 1, in.rank);
    for (int d = 0; begin && d < in.rank; d++) {
        int64_t first = vd_tensor_index(begin, d);
        if (first < 0 || (in.dims[d] >= 0 && VD_MAX(out->dims[d], 0) > in.dims[d] - first))
            return vd_mismatch(err, "The slice does not fit along axis %d", d);
        if (out->dims[d] < 0 && in.dims[d] >= 0 && vd_known_ints(op, 2, -1))
            out->dims[d] = in.dims[d] - first;
    }
    return VD_OK;
}

static vd_code pad(varden_op *op, vd_error *err)
{
    (void)err;
    const vd_shape *in = vd_in_shape(op, 0);
    const vd_tensor *margins = vd_known_ints(op, 1, 2 * in->rank);
    vd_shape *out = vd_out_shape(op, 0);
    *out = vd_shape_of_rank(in->rank);
    for (int d = 0; margins && d < in->rank; d++)
        out->dims[d] = vd_size_sum(in->dims[d], vd_size_sum(vd_tensor_index(margins, 2 * d),
                                                            vd_tensor_index(margins, 2 * d + 1)));
    return VD_OK;
}

static vd_code tile(varden_op *op, vd_error *err)
{
    vd_shape in, *out = vd_out_shape(op, 0);
    VD_TRY(held_by(op, 1, err));
    if (out->rank < 0)
        return VD_OK;
    VD_TRY(vd_in_shape_of_rank(op, 0, out->rank, &in, err));
    for (int d = 0; d < in.rank; d++)
        out->dims[d] = vd_size_product(in.dims[d], out->dims[d]);
    return VD_OK;
}

static vd_code gather(varden_op *op, vd_error *err)
{
    const varden_output *source = vd_op_input(op, 0);
    const vd_shape *in = source->variable ? &source->variable->shape : &source->shape;
    const vd_shape *indices = vd_in_shape(op, 1);
    bool has_axis = vd_op_is(op, "GatherV2");
    const vd_tensor *along = has_axis ? vd_known_ints(op, 2, 1) : NULL;
    if (in->rank < 0 || indices->rank < 0 || (has_axis && !along) ||
        (source->dtype == VD_RESOURCE && !source->variable) ||
        vd_node_int(op->node, "batch_dims", 0))
        return VD_OK;
    int axis;
    VD_TRY(vd_static_axis(along ? vd_tensor_index(along, 0) : 0, in->rank, &axis, err));
    vd_shape *out = vd_out_shape(op, 0);
    *out = *in;
    out->rank = axis;
    VD_TRY(vd_shape_extend(out, indices, 0, indices->rank, err));
    return vd_shape_extend(out, in, axis + 1, in->rank, err);
}

static vd_code gather_nd(varden_op *op, vd_error *err)
{
    const vd_shape *in = vd_in_shape(op, 0), *indices = vd_in_shape(op, 1);
    int64_t depth = indices->rank > 0 ? indices->dims[indices->rank - 1] : -1;
    if (in->rank < 0 || depth < 0)
        return VD_OK;
    if (depth > in->rank)
        return vd_mismatch(err, "An index has more parts than the input has axes");
    vd_shape *out = vd_out_shape(op, 0);
    *out = *indices;
    out->rank--;
    return vd_shape_extend(out, in, (int)depth, in->rank, err);
}

static vd_code one_hot(varden_op *op, vd_error *err)
{
    const vd_tensor *depth = vd_known_ints(op, 1, 1);
    return insert_axis(vd_in_shape(op, 0), vd_node_int(op->node, "axis", -1),
                       depth ? VD_MAX(vd_tensor_index(depth, 0), -1) : -1, vd_out_shape(op, 0),
                       err);
}

static vd_code where(varden_op *op, vd_error *err)
{
    (void)err;
    *vd_out_shape(op, 0) = *VD_SHAPE(-1, vd_in_shape(op, 0)->rank);
    return VD_OK;
}

static vd_code unique(varden_op *op, vd_error *err)
{
    *vd_out_shape(op, 0) = *VD_SHAPE(-1);
    return vd_in_shape_of_rank(op, 0, 1, vd_out_shape(op, 1), err);
}

const vd_shape_rule vd_array_shapes[] = {
    {"ZerosLike OnesLike ReverseV2 InvertPermutation RandomShuffle ", vd_shape_unchanged},
    {"Fill RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal "
     "StatelessRandomUniform StatelessRandomNormal StatelessTruncatedNormal VardenRandomInit ",
     held_by_first},
    {"BroadcastTo ", held_by_second},
    {"Shape ", one_for_each_axis},
    {"Reshape ", reshape},
    {"ExpandDims ", expand_dims},
    {"Squeeze ", squeeze},
    {"Transpose ", transpose},
    {"ConcatV2 ", concat},
    {"Split SplitV ", split},
    {"Pack ", pack},
    {"Unpack ", unpack},
    {"Slice ", slice},
    {"Pad PadV2 MirrorPad ", pad},
    {"Tile ", tile},
    {"Gather GatherV2 ResourceGather ", gather},
    {"GatherNd ", gather_nd},
    {"OneHot ", one_hot},
    {"Where ", where},
    {"Unique ", unique},
    {0},
};
