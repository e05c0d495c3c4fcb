/* Ops that pick or place elements by index. */
#include <inttypes.h>

#include "worker/ops/indexing.h"
#include "worker/ops/window.h"

static vd_code gather(vd_call *c)
{
    return vd_gather(c, c->in[0], c->in[1], 0, 0);
}

static vd_code gather_v2(vd_call *c)
{
    int64_t axis, batch_dims = c->attr[0].i;
    VD_TRY(vd_input_rank(c, 2, 0, 0));
    VD_TRY(vd_input_int(c, 2, &axis));
    return vd_gather(c, c->in[0], c->in[1], axis, batch_dims);
}

static vd_code gather_nd(vd_call *c)
{
    const vd_tensor *params = c->in[0], *indices = c->in[1];
    vd_rows rows;
    VD_TRY(
        vd_rows_for_gather_nd(c, &params->shape, indices, vd_ignores_bad_indices(c->attr), &rows));
    vd_shape shape = indices->shape;
    int depth = (int)shape.dims[--shape.rank];
    VD_TRY(vd_shape_extend(&shape, &params->shape, depth, params->shape.rank, c->err));
    VD_TRY(vd_output_new(c, 0, &shape));
    return vd_rows_output(c, params, rows);
}

static vd_code scatter_into_output(vd_call *c, vd_scatter_mode mode, int indices)
{
    const vd_tensor *updates = c->in[indices + 1];
    vd_rows rows;
    /* Only variables take a vector as a list of rows. */
    if (c->out[0]->count > 0)
        VD_TRY(vd_input_rank(c, indices, 2, VD_MAX_RANK));
    VD_TRY(vd_rows_for_scatter_nd(c, &c->out[0]->shape, c->in[indices], &updates->shape,
                                  vd_ignores_bad_indices(c->attr), &rows));
    vd_rows_scatter(mode, c->out[0], updates, rows);
    return VD_OK;
}

static vd_code scatter_nd(vd_call *c)
{
    vd_shape shape;
    VD_TRY(vd_input_rank(c, 2, 1, 1));
    VD_TRY(vd_input_shape(c, 2, &shape));
    VD_TRY(vd_output_zeros(c, 0, &shape));
    return scatter_into_output(c, VD_SCATTER_ADD, 0);
}

static vd_code tensor_scatter(vd_call *c)
{
    VD_TRY(vd_output_writable(c, 0, 0));
    return scatter_into_output(c, *(const vd_scatter_mode *)c->variant, 1);
}

static vd_code one_hot(vd_call *c)
{
    enum { INDICES, DEPTH, ON, OFF };
    for (int i = DEPTH; i <= OFF; i++)
        VD_TRY(vd_input_rank(c, i, 0, 0));
    const vd_shape *from = &c->in[INDICES]->shape;
    int64_t depth = vd_tensor_index(c->in[DEPTH], 0), given = c->attr[0].i;
    if (given < -1 || given > from->rank)
        return vd_invalid(c, "Expected axis to be -1 or between [0, %d).  But received: %" PRId64,
                          from->rank + 1, given);
    if (depth < 0)
        return vd_invalid(c, "depth must be non-negative, but got: %" PRId64, depth);
    int axis = given < 0 ? from->rank : (int)given;
    vd_shape shape = *from;
    VD_TRY(vd_shape_insert(&shape, axis, depth, c->err));
    VD_TRY(vd_output_new(c, 0, &shape));
    vd_window all = vd_window_of(c->out[0]);
    vd_window_fill(c->pool, &all, c->in[OFF]->data);

    const int64_t *hot;
    VD_TRY(vd_indices_widen(c, c->in[INDICES], &hot));
    int64_t inner = vd_shape_product(from, axis, from->rank);
    for (int64_t i = 0; i < c->in[INDICES]->count; i++) {
        int64_t at = (i / inner * depth + hot[i]) * inner + i % inner;
        if (hot[i] >= 0 && hot[i] < depth)
            vd_elements_copy(all.dtype, vd_tensor_at(c->out[0], at), c->in[ON]->data, 1);
    }
    return VD_OK;
}

/* Checks that `data` has a row for each index, and gives the shape of no such rows. */
static vd_code rows_shape(vd_call *c, int data, int indices, vd_shape *shape)
{
    const vd_shape *whole = &c->in[data]->shape, *by = &c->in[indices]->shape;
    vd_shape start = *whole;
    start.rank = VD_MIN(whole->rank, by->rank);
    if (!vd_shape_equal(&start, by))
        return vd_invalid(c, "data.shape must start with %s.shape, got %s and %s",
                          vd_input_name(c, indices), VD_SHAPE_TEXT(whole), VD_SHAPE_TEXT(by));
    *shape = *VD_SHAPE(0);
    return vd_shape_extend(shape, whole, by->rank, whole->rank, c->err);
}

static vd_code dynamic_partition(vd_call *c)
{
    vd_shape shape;
    const int64_t *part;
    int64_t count = c->in[1]->count, *next, *rows;
    VD_TRY(rows_shape(c, 0, 1, &shape));
    VD_TRY(vd_indices_within(c, "partitions", c->in[1], c->n_out, &part));
    VD_TRY(vd_scratch(c, c->n_out + 1, sizeof *next, &next));
    VD_TRY(vd_scratch(c, count, sizeof *rows, &rows));
    vd_elements_zero(VD_I64, next, c->n_out + 1);
    for (int64_t i = 0; i < count; i++)
        next[part[i] + 1]++;
    for (int p = 0; p < c->n_out; p++) {
        shape.dims[0] = next[p + 1];
        VD_TRY(vd_output_new(c, p, &shape));
        next[p + 1] += next[p];
    }
    for (int64_t i = 0; i < count; i++)
        rows[next[part[i]]++] = i;
    for (int p = 0; p < c->n_out; p++) {
        int64_t size = c->out[p]->shape.dims[0], width = vd_shape_product(&shape, 1, shape.rank);
        vd_rows_take(c->pool, c->out[p], c->in[0], (vd_rows){rows + next[p] - size, size, width});
    }
    return VD_OK;
}

/* A later index overrides an earlier one, and a row that none names is zero. */
static vd_code dynamic_stitch(vd_call *c)
{
    int parts = c->n_in / 2;
    if (parts == 0)
        return vd_invalid(c, "DynamicStitchOp: Must have some inputs");
    vd_shape shape, other;
    int64_t last = -1;
    VD_TRY(rows_shape(c, parts, 0, &shape));
    for (int p = 0; p < parts; p++) {
        VD_TRY(rows_shape(c, parts + p, p, &other));
        if (!vd_shape_equal(&shape, &other))
            return vd_invalid(c, "Need data[0].shape[%d:] = data[%d].shape[%d:], got %s and %s",
                              c->in[0]->shape.rank, p, c->in[p]->shape.rank,
                              VD_SHAPE_TEXT(&c->in[parts]->shape),
                              VD_SHAPE_TEXT(&c->in[parts + p]->shape));
        for (int64_t i = 0; i < c->in[p]->count; i++)
            last = VD_MAX(last, ((const int32_t *)c->in[p]->data)[i]);
    }
    shape.dims[0] = last + 1;
    VD_TRY(vd_output_zeros(c, 0, &shape));
    for (int p = 0; p < parts; p++) {
        vd_rows rows = {NULL, c->in[p]->count, vd_shape_product(&shape, 1, shape.rank)};
        VD_TRY(vd_indices_within(c, "indices", c->in[p], last + 1, &rows.rows));
        vd_rows_scatter(VD_SCATTER_UPDATE, c->out[0], c->in[parts + p], rows);
    }
    return VD_OK;
}

#define ND_ATTRS(types) VD_BAD_INDICES_ATTR ", Tindices: type(index|int16|uint16), " types
#define SUMMABLE "T: type(floats|halves|ints|bool)"
#define TENSOR_SCATTER(types, mode)                                                                \
    "tensor: T, indices: Tindices, updates: T -> output: T", ND_ATTRS(types), tensor_scatter, 0,   \
        (const vd_scatter_mode[])                                                                  \
    {                                                                                              \
        mode                                                                                       \
    }
#define STITCH "indices: N*int32, data: N*T -> merged: T", "N: int, T: type", dynamic_stitch

const vd_op vd_array_gather_ops[] = {
    {"Gather", "params: Tparams, indices: Tindices -> output: Tparams",
     "Tparams: type, Tindices: type(index)", gather},
    {"GatherV2", "params: Tparams, indices: Tindices, axis: Taxis -> output: Tparams",
     "batch_dims: int = 0, Tparams: type, Tindices: type(index|int16), Taxis: type(index)",
     gather_v2},
    {"GatherNd", "params: Tparams, indices: Tindices -> output: Tparams", ND_ATTRS("Tparams: type"),
     gather_nd},
    {"ScatterNd", "indices: Tindices, updates: T, shape: Tindices -> output: T", ND_ATTRS(SUMMABLE),
     scatter_nd},
    {"ScatterNdNonAliasingAdd", TENSOR_SCATTER(SUMMABLE, VD_SCATTER_ADD)},
    {"TensorScatterUpdate", TENSOR_SCATTER("T: type", VD_SCATTER_UPDATE)},
    {"TensorScatterAdd", TENSOR_SCATTER(SUMMABLE, VD_SCATTER_ADD)},
    {"TensorScatterSub", TENSOR_SCATTER("T: type(floats|halves|ints)", VD_SCATTER_SUB)},
    {"TensorScatterMin", TENSOR_SCATTER(SUMMABLE, VD_SCATTER_MIN)},
    {"TensorScatterMax", TENSOR_SCATTER(SUMMABLE, VD_SCATTER_MAX)},
    {"OneHot", "indices: TI, depth: int32, on_value: T, off_value: T -> output: T",
     "axis: int = -1, T: type, TI: type(index|int8|uint8) = int64", one_hot},
    {"DynamicPartition", "data: T, partitions: int32 -> outputs: num_partitions*T",
     "num_partitions: int, T: type", dynamic_partition},
    {"DynamicStitch", STITCH},
    {"ParallelDynamicStitch", STITCH},
    {0},
};
