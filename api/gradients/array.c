/* The gradients of the ops that make tensors or move their elements. */
#include "api/gradients/rules.h"

static varden_output *as_int32(varden_graph *g, varden_output *x)
{
    return varden_cast(g, x, VARDEN_INT32);
}

static varden_output *columns(varden_graph *g, varden_output *first, varden_output *second)
{
    varden_op_builder *builder = VD_BEGIN(g, "Pack", first, second);
    varden_attr_int(builder, "axis", 1);
    return vd_finish(builder);
}

static void reshape(const vd_backward *b)
{
    b->dx[0].values = vd_reshape_like(b->g, b->dy, b->x[0]);
}

static void transpose(const vd_backward *b)
{
    varden_graph *g = b->g;
    varden_output *order = VD_CALL(g, "FloorMod", as_int32(g, b->x[1]), vd_rank_of(g, b->x[0]));
    b->dx[0].values = VD_CALL(g, "Transpose", b->dy, VD_CALL(g, "InvertPermutation", order));
}

static void reverse(const vd_backward *b)
{
    b->dx[0].values = VD_CALL(b->g, "ReverseV2", b->dy, b->x[1]);
}

static void concat(const vd_backward *b)
{
    varden_graph *g = b->g;
    size_t count = b->op->node->inputs.count - 1;
    varden_output **shapes = VD_GRAPH_ARRAY(g, varden_output *, count);
    for (size_t i = 0; i < count; i++)
        shapes[i] = vd_shape_of(g, b->x[i]);
    varden_op_builder *builder = VD_BEGIN(g, "ConcatOffset", as_int32(g, b->x[count]));
    varden_build_inputs(builder, count, shapes);
    varden_op *offsets = varden_build_finish(builder);
    for (size_t i = 0; i < count; i++)
        b->dx[i].values = VD_CALL(g, "Slice", b->dy, varden_op_output(offsets, (int)i), shapes[i]);
}

/* Begins an op whose first input is the gradients of all the outputs. */
static varden_op_builder *rejoin(const vd_backward *b, const char *type)
{
    size_t count = (size_t)b->op->node->output_count;
    varden_output **pieces = VD_GRAPH_ARRAY(b->g, varden_output *, count);
    for (size_t i = 0; i < count; i++)
        pieces[i] = vd_gradient_dense(b->g, (vd_gradient){b->dys[i]}, &b->op->outputs[i]);
    varden_op_builder *builder = varden_build(b->g, type, NULL);
    varden_build_inputs(builder, count, pieces);
    return builder;
}

static void split(const vd_backward *b)
{
    bool is_even = vd_op_is(b->op, "Split");
    varden_output *whole = b->dy;
    if (b->op->node->output_count > 1) {
        varden_op_builder *builder = rejoin(b, "ConcatV2");
        varden_build_input(builder, b->x[is_even ? 0 : 2]);
        whole = vd_finish(builder);
    }
    b->dx[is_even ? 1 : 0].values = whole;
}

static void unpack(const vd_backward *b)
{
    varden_op_builder *builder = rejoin(b, "Pack");
    vd_copy_attrs(builder, b->op);
    b->dx[0].values = vd_finish(builder);
}

static void pack(const vd_backward *b)
{
    size_t count = b->op->node->inputs.count;
    varden_op_builder *builder = VD_BEGIN(b->g, "Unpack", b->dy);
    vd_copy_attrs(builder, b->op);
    varden_attr_int(builder, "num", (int64_t)count);
    varden_op *pieces = varden_build_finish(builder);
    for (size_t i = 0; i < count; i++)
        b->dx[i].values = varden_op_output(pieces, (int)i);
}

static void slice(const vd_backward *b)
{
    varden_graph *g = b->g;
    varden_output *before = as_int32(g, b->x[1]);
    varden_output *end = varden_add(g, before, vd_shape_of(g, b->y));
    varden_output *after = varden_sub(g, vd_shape_of(g, b->x[0]), end);
    b->dx[0].values = VD_CALL(g, "Pad", b->dy, columns(g, before, after));
}

static void strided_slice(const vd_backward *b)
{
    varden_output *shape =
        varden_cast(b->g, vd_shape_of(b->g, b->x[0]), varden_output_dtype(b->x[1]));
    b->dx[0].values = VD_BACKWARD(b, "StridedSliceGrad", shape, b->x[1], b->x[2], b->x[3], b->dy);
}

static void pad(const vd_backward *b)
{
    varden_graph *g = b->g;
    varden_output *margins = as_int32(g, b->x[1]), *zero = vd_int32(g, 0);
    varden_output *before = VD_CALL(g, "GatherV2", margins, zero, vd_int32(g, 1));
    b->dx[0].values = VD_CALL(g, "Slice", b->dy, before, vd_shape_of(g, b->x[0]));
}

/* Each axis is split into copies and the original, and the copies are added up. */
static void tile(const vd_backward *b)
{
    varden_graph *g = b->g;
    varden_output *shape = vd_shape_of(g, b->x[0]);
    varden_output *parted =
        varden_reshape(g, columns(g, as_int32(g, b->x[1]), shape), VARDEN_INTS(-1));
    varden_output *rank = VD_CALL(g, "Size", parted), *zero = vd_int32(g, 0);
    varden_output *copies = VD_CALL(g, "Range", zero, rank, vd_int32(g, 2));
    b->dx[0].values = VD_CALL(g, "Sum", VD_CALL(g, "Reshape", b->dy, parted), copies);
}

static void fill(const vd_backward *b)
{
    b->dx[1].values = varden_sum(b->g, b->dy, VARDEN_NONE);
}

static void broadcast_to(const vd_backward *b)
{
    b->dx[0].values = vd_unbroadcast(b->g, b->dy, b->x[0], b->y);
}

static varden_output *joined(varden_graph *g, varden_output *first, varden_output *second)
{
    return varden_concat(g, VARDEN_OUTPUTS(first, second), 0);
}

static void gather_rows(const vd_backward *b)
{
    varden_graph *g = b->g;
    if (vd_node_int(b->op->node, "batch_dims", 0)) {
        vd_no_gradient(b, "it has batch_dims");
        return;
    }
    varden_output *rows = varden_reshape(g, b->x[1], VARDEN_INTS(-1));
    varden_output *row = vd_shape_part(g, vd_shape_of(g, b->x[0]), 1, -1);
    varden_output *shape = joined(g, vd_shape_of(g, rows), row);
    b->dx[0] = (vd_gradient){VD_CALL(g, "Reshape", b->dy, shape), rows};
}

/* With the axes before and after the gathered one each made into one, it can be put first. */
static void gather_across(const vd_backward *b, int axis)
{
    varden_graph *g = b->g;
    varden_output *shape = vd_shape_of(g, b->x[0]), *zero = vd_int32(g, 0);
    varden_output *rows = varden_reshape(g, b->x[1], VARDEN_INTS(-1));
    varden_output *before = VD_CALL(g, "Prod", vd_shape_part(g, shape, 0, axis), zero);
    varden_output *after = VD_CALL(g, "Prod", vd_shape_part(g, shape, axis + 1, -1), zero);
    varden_output *three = VD_CALL(g, "Pack", before, VD_CALL(g, "Size", rows), after);
    varden_output *swap = VD_INT32S(g, 1, 0, 2);
    varden_output *values = VD_CALL(g, "Transpose", VD_CALL(g, "Reshape", b->dy, three), swap);
    varden_output *size = varden_gather(g, shape, vd_int32(g, axis));
    varden_output *sums = VD_CALL(g, "UnsortedSegmentSum", values, rows, size);
    b->dx[0].values = VD_CALL(g, "Reshape", VD_CALL(g, "Transpose", sums, swap), shape);
}

static void gather(const vd_backward *b)
{
    const vd_tensor *given = b->x[2]->constant;
    int64_t axis = given && given->count == 1 ? vd_tensor_index(given, 0) : VD_MAX_RANK;
    if (axis < 0 && b->x[0]->shape.rank >= 0)
        axis += b->x[0]->shape.rank;
    if (axis < 0 || axis >= VD_MAX_RANK)
        vd_no_gradient(b, "its axis is not known without running");
    else if (axis == 0 || vd_node_int(b->op->node, "batch_dims", 0))
        gather_rows(b);
    else
        gather_across(b, (int)axis);
}

static void gather_nd(const vd_backward *b)
{
    varden_output *shape =
        varden_cast(b->g, vd_shape_of(b->g, b->x[0]), varden_output_dtype(b->x[1]));
    b->dx[0].values = VD_CALL(b->g, "ScatterNd", b->x[1], b->dy, shape);
}

/* Only where no two rows go to one place. */
static void stitch(const vd_backward *b)
{
    size_t count = b->op->node->inputs.count / 2;
    for (size_t i = 0; i < count; i++) {
        if (!vd_op_is(b->x[i]->op, "VardenRouteReads"))
            vd_no_gradient(b, "its indices may repeat");
        b->dx[count + i].values = varden_gather(b->g, b->dy, b->x[i]);
    }
}

const vd_gradient_rule vd_array_gradients[] = {
    {"ZerosLike"},
    {"OnesLike"},
    {"Reshape", reshape},
    {"ExpandDims", reshape},
    {"Squeeze", reshape},
    {"Transpose", transpose},
    {"ReverseV2", reverse},
    {"ConcatV2", concat},
    {"Split", split},
    {"SplitV", split},
    {"Pack", pack},
    {"Unpack", unpack},
    {"Slice", slice},
    {"StridedSlice", strided_slice},
    {"Pad", pad},
    {"Tile", tile},
    {"Fill", fill},
    {"BroadcastTo", broadcast_to},
    {"Gather", gather_rows},
    {"ResourceGather", gather_rows},
    {"GatherV2", gather},
    {"GatherNd", gather_nd},
    {"DynamicStitch", stitch},
    {0},
};
