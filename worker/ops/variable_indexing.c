/* Gathering from and scattering into a variable. These run under its lock and take no reference to
 * the value, so they cost nothing in proportion to it, unless a reader holds it during a write. */
#include "worker/ops/indexing.h"
#include "worker/ops/slice_spec.h"
#include "worker/ops/state.h"

static vd_code gather_locked(vd_call *c, vd_var *var)
{
    enum { BATCH_DIMS };
    int64_t batch_dims = c->attr[BATCH_DIMS].i;
    if (batch_dims < 0)
        return vd_invalid(c, "batch_dims is negative");
    return vd_gather(c, var->value, c->in[1], batch_dims, batch_dims);
}

static vd_code gather(vd_call *c)
{
    return vd_with_variable(c, vd_output_type(c, 0), gather_locked);
}

static vd_code gather_nd_locked(vd_call *c, vd_var *var)
{
    const vd_shape *from = &var->value->shape, *by = &c->in[1]->shape;
    vd_rows chosen;
    VD_TRY(vd_rows_for_gather_nd(c, from, c->in[1], false, &chosen));
    vd_shape shape = {0};
    VD_TRY(vd_shape_extend(&shape, by, 0, by->rank - 1, c->err));
    VD_TRY(vd_shape_extend(&shape, from, (int)by->dims[by->rank - 1], from->rank, c->err));
    VD_TRY(vd_output_new(c, 0, &shape));
    return vd_rows_output(c, var->value, chosen);
}

static vd_code gather_nd(vd_call *c)
{
    return vd_with_variable(c, vd_output_type(c, 0), gather_nd_locked);
}

static bool has_integer_zero(const vd_tensor *tensor)
{
    vd_dtype dtype = tensor->dtype;
    if (dtype == VD_F32 || dtype == VD_F64 || dtype == VD_F16 || dtype == VD_BF16)
        return false;
    size_t size = vd_dtype_size(dtype);
    for (int64_t i = 0; i < tensor->count; i++)
        if (memcmp((const char *)tensor->data + i * size, &(uint64_t){0}, size) == 0)
            return true;
    return false;
}

static vd_code write_rows(vd_call *c, vd_var *var, const vd_tensor *updates, vd_rows chosen)
{
    if (updates->count > 0) {
        VD_TRY(vd_tensor_unshare(c->kernel->env->buffers, &var->value, c->err));
        vd_rows_scatter(*(const vd_scatter_mode *)c->variant, var->value, updates, chosen);
    }
    return vd_forward_ref(c);
}

static vd_code scatter_locked(vd_call *c, vd_var *var)
{
    const vd_shape *shape = &var->value->shape;
    const vd_tensor *indices = c->in[1];
    vd_tensor *updates = c->in[2];
    if (shape->rank == 0)
        return vd_invalid(c, "params must be at least 1-D, got shape []");
    vd_shape wanted = indices->shape;
    VD_TRY(vd_shape_extend(&wanted, shape, 1, shape->rank, c->err));
    if (updates->shape.rank > 0 && !vd_shape_equal(&updates->shape, &wanted))
        return vd_invalid(c,
                          "Must have updates.shape = indices.shape + params.shape[1:] or "
                          "updates.shape = [], got updates.shape %s, indices.shape %s, "
                          "params.shape %s",
                          VD_SHAPE_TEXT(&updates->shape), VD_SHAPE_TEXT(&indices->shape),
                          VD_SHAPE_TEXT(shape));
    if (*(const vd_scatter_mode *)c->variant == VD_SCATTER_DIV && indices->count > 0 &&
        has_integer_zero(updates))
        return vd_invalid(c, "updates must not contain 0");
    vd_rows chosen = {NULL, indices->count, vd_shape_product(shape, 1, shape->rank)};
    VD_TRY(vd_indices_within(c, "indices", indices, shape->dims[0], &chosen.rows));
    if (updates->shape.rank < wanted.rank) {
        VD_TRY(vd_temporary(c, updates->dtype, &wanted, &updates));
        vd_elements_fill(updates->dtype, updates->data, c->in[2]->data, updates->count);
    }
    return write_rows(c, var, updates, chosen);
}

static vd_code scatter(vd_call *c)
{
    return vd_with_variable(c, c->in[2]->dtype, scatter_locked);
}

static vd_code scatter_nd_locked(vd_call *c, vd_var *var)
{
    enum { BAD_INDICES_POLICY };
    vd_rows chosen;
    VD_TRY(vd_rows_for_scatter_nd(c, &var->value->shape, c->in[1], &c->in[2]->shape,
                                  vd_ignores_bad_indices(&c->attr[BAD_INDICES_POLICY]), &chosen));
    return write_rows(c, var, c->in[2], chosen);
}

static vd_code scatter_nd(vd_call *c)
{
    return vd_with_variable(c, c->in[2]->dtype, scatter_nd_locked);
}

static vd_code assign_slice_locked(vd_call *c, vd_var *var)
{
    VD_TRY(vd_tensor_unshare(c->kernel->env->buffers, &var->value, c->err));
    VD_TRY(vd_slice_assign(c, var->value, c->in[4]));
    return vd_forward_ref(c);
}

static vd_code assign_slice(vd_call *c)
{
    return vd_with_variable(c, c->in[4]->dtype, assign_slice_locked);
}

#define INDICES "Tindices: type(index)"
#define MODE(mode) (&(const vd_scatter_mode){VD_SCATTER_##mode})
#define REF_SCATTER "ref: ref T, indices: Tindices, updates: T -> output_ref: ref T"
#define SCATTER_ROWS(name, mode, types)                                                            \
    {"Scatter" name, REF_SCATTER, INDICES ", T: " types, scatter, VD_OP_WRITES, MODE(mode)},       \
    {                                                                                              \
        "ResourceScatter" name, "resource: resource, indices: Tindices, updates: dtype ->",        \
            INDICES ", dtype: " types, scatter, VD_OP_WRITES, MODE(mode)                           \
    }
#define ND_ROW(name, ports, mode, types)                                                           \
    {                                                                                              \
        name, ports, VD_BAD_INDICES_ATTR ", " INDICES ", T: " types, scatter_nd, VD_OP_WRITES,     \
            MODE(mode)                                                                             \
    }
#define ALL_ROWS(name, mode, types)                                                                \
    SCATTER_ROWS(name, mode, types), ND_ROW("ScatterNd" name, REF_SCATTER, mode, types),           \
        ND_ROW("ResourceScatterNd" name, "ref: resource, indices: Tindices, updates: T ->", mode,  \
               types)
#define SLICE "begin: Index, end: Index, strides: Index, value: T ->"

const vd_op vd_variable_indexing_ops[] = {
    {"ResourceGather", "resource: resource, indices: Tindices -> output: dtype",
     "batch_dims: int = 0, dtype: type, " INDICES, gather, VD_OP_STATEFUL},
    {"ResourceGatherNd", "resource: resource, indices: Tindices -> output: dtype",
     "dtype: type, " INDICES, gather_nd, VD_OP_STATEFUL},
    ALL_ROWS("Update", UPDATE, "type"),
    ALL_ROWS("Add", ADD, VD_NUMBER_TYPES),
    ALL_ROWS("Sub", SUB, VD_NUMBER_TYPES),
    ALL_ROWS("Min", MIN, VD_NUMBER_TYPES),
    ALL_ROWS("Max", MAX, VD_NUMBER_TYPES),
    SCATTER_ROWS("Mul", MUL, VD_NUMBER_TYPES),
    SCATTER_ROWS("Div", DIV, VD_NUMBER_TYPES),
    {"StridedSliceAssign", "ref: ref T, " SLICE " output_ref: ref T", VD_SLICE_ATTRS, assign_slice,
     VD_OP_WRITES},
    {"ResourceStridedSliceAssign", "ref: resource, " SLICE, VD_SLICE_ATTRS, assign_slice,
     VD_OP_WRITES},
    {0},
};
