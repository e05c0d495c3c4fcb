/* Short forms of the general ops. Those of neural networks are in nn.c. */
#include "api/parts.h"
#include "common/initial.h"
#include <inttypes.h>

varden_output *varden_placeholder(varden_graph *graph, const char *name, varden_dtype dtype,
                                  int rank, const int64_t *dims)
{
    varden_op_builder *b = varden_build(graph, "Placeholder", name);
    varden_attr_type(b, "dtype", dtype);
    varden_attr_shape(b, "shape", rank, dims);
    return vd_finish(b);
}

varden_output *varden_constant(varden_graph *graph, varden_dtype dtype, int rank,
                               const int64_t *dims, const void *data)
{
    varden_status status;
    varden_tensor *value = varden_tensor_new(dtype, rank, dims, data, &status);
    vd_build_check(graph, status.error.code, &status.error);
    varden_op_builder *b = varden_build(graph, "Const", NULL);
    varden_attr_type(b, "dtype", dtype);
    varden_attr_tensor(b, "value", value);
    varden_tensor_free(value);
    return vd_finish(b);
}

varden_output *varden_scalar(varden_graph *graph, varden_dtype dtype, double value)
{
    _Alignas(double) char element[sizeof(double)];
    vd_error err;
    if (vd_element_from_double((vd_dtype)dtype, value, element, &err) != VD_OK)
        return vd_build_fail(graph, err.code, "%s", err.message);
    return varden_constant(graph, dtype, VARDEN_NONE, element);
}

varden_output *vd_scalar_like(varden_graph *g, const varden_output *x, double value)
{
    return vd_usable(g, x) ? varden_scalar(g, (varden_dtype)x->dtype, value) : NULL;
}

varden_output *vd_int32(varden_graph *g, int value)
{
    return varden_scalar(g, VARDEN_INT32, value);
}

varden_output *vd_int64(varden_graph *g, int64_t value)
{
    return varden_constant(g, VARDEN_INT64, VARDEN_NONE, &value);
}

varden_output *vd_index_vector(varden_graph *g, vd_dtype dtype, size_t count, const int64_t *values)
{
    if (count && !values)
        return vd_build_fail(g, VD_INVALID_ARGUMENT, "NULL was passed for %zu sizes", count);
    int64_t length = (int64_t)count;
    if (dtype == VD_I64)
        return varden_constant(g, VARDEN_INT64, 1, &length, values);
    int32_t *narrow = VD_GRAPH_ARRAY(g, int32_t, count);
    for (size_t i = 0; i < count; i++) {
        if (values[i] < INT32_MIN || values[i] > INT32_MAX)
            return vd_build_fail(g, VD_INVALID_ARGUMENT, "%" PRId64 " does not fit in an int32",
                                 values[i]);
        narrow[i] = (int32_t)values[i];
    }
    return varden_constant(g, VARDEN_INT32, 1, &length, narrow);
}

varden_output *vd_shape_of(varden_graph *g, varden_output *x)
{
    if (!vd_usable(g, x))
        return NULL;
    const vd_shape *shape = x->variable ? &x->variable->shape : &x->shape;
    if (vd_shape_is_known(shape))
        return vd_index_vector(g, VD_I32, (size_t)shape->rank, shape->dims);
    return VD_CALL(g, x->dtype == VD_RESOURCE ? "VariableShape" : "Shape", x);
}

varden_output *varden_identity(varden_graph *graph, const char *name, varden_output *x)
{
    return vd_finish(vd_begin(graph, "Identity", name, 1, &x));
}

varden_op *varden_group(varden_graph *graph, size_t count, varden_op *const *ops)
{
    varden_op_builder *b = varden_build(graph, "NoOp", "group");
    for (size_t i = 0; i < count; i++)
        varden_build_control(b, ops ? ops[i] : NULL);
    return varden_build_finish(b);
}

#define BINARY(name, type)                                                                         \
    varden_output *varden_##name(varden_graph *graph, varden_output *x, varden_output *y)          \
    {                                                                                              \
        return VD_CALL(graph, type, x, y);                                                         \
    }

BINARY(add, "AddV2")
BINARY(sub, "Sub")
BINARY(mul, "Mul")
BINARY(div, "Div")
BINARY(less, "Less")
BINARY(equal, "Equal")
BINARY(matmul, "MatMul")

varden_output *varden_scale(varden_graph *graph, varden_output *x, double factor)
{
    return varden_mul(graph, x, vd_scalar_like(graph, x, factor));
}

varden_output *varden_cast(varden_graph *graph, varden_output *x, varden_dtype dtype)
{
    if (vd_usable(graph, x) && x->dtype == (vd_dtype)dtype && !x->variable)
        return x;
    varden_op_builder *b = VD_BEGIN(graph, "Cast", x);
    varden_attr_type(b, "DstT", dtype);
    return vd_finish(b);
}

static varden_output *all_axes(varden_graph *g, varden_output *x)
{
    int rank = varden_output_rank(x);
    if (rank < 0)
        return VD_CALL(g, "Range", vd_int32(g, 0), VD_CALL(g, "Rank", x), vd_int32(g, 1));
    int64_t axes[VD_MAX_RANK];
    for (int i = 0; i < rank; i++)
        axes[i] = i;
    return vd_index_vector(g, VD_I32, (size_t)rank, axes);
}

static varden_output *reduce(varden_graph *g, const char *type, varden_output *x, size_t count,
                             const int64_t *axes)
{
    varden_output *result =
        VD_CALL(g, type, x, axes ? vd_index_vector(g, VD_I32, count, axes) : all_axes(g, x));
    if (result && !axes)
        result->shape = *VD_SCALAR;
    return result;
}

varden_output *varden_sum(varden_graph *graph, varden_output *x, size_t count, const int64_t *axes)
{
    return reduce(graph, "Sum", x, count, axes);
}

varden_output *varden_mean(varden_graph *graph, varden_output *x, size_t count, const int64_t *axes)
{
    return reduce(graph, "Mean", x, count, axes);
}

varden_output *varden_argmax(varden_graph *graph, varden_output *x, int axis)
{
    return VD_CALL(graph, "ArgMax", x, vd_int32(graph, axis));
}

varden_output *varden_reshape(varden_graph *graph, varden_output *x, int rank, const int64_t *dims)
{
    if (rank < 0)
        return vd_build_fail(graph, VD_INVALID_ARGUMENT, "Cannot reshape to rank %d", rank);
    return VD_CALL(graph, "Reshape", x, vd_index_vector(graph, VD_I64, (size_t)rank, dims));
}

varden_output *varden_concat(varden_graph *graph, size_t count, varden_output *const *values,
                             int axis)
{
    if (count == 0)
        return vd_build_fail(graph, VD_INVALID_ARGUMENT, "A concat needs at least one value");
    if (count == 1 && values)
        return varden_identity(graph, "concat", values[0]);
    varden_op_builder *b = varden_build(graph, "ConcatV2", "concat");
    varden_build_inputs(b, count, values);
    varden_build_input(b, vd_int32(graph, axis));
    return vd_finish(b);
}

varden_output *varden_gather(varden_graph *graph, varden_output *x, varden_output *indices)
{
    if (!vd_usable(graph, x))
        return NULL;
    const vd_variable *variable = x->variable;
    if (!variable)
        return VD_CALL(graph, "GatherV2", x, indices, vd_int32(graph, 0));
    if (variable->part_count)
        return variable->table ? variable->table->gather(graph, variable, indices)
                               : vd_gather_parts(graph, variable, indices, false);
    vd_scope *outer = vd_scope_enter(graph);
    vd_scope_colocate(graph, x);
    varden_output *rows =
        variable->is_ref ? VD_CALL(graph, "GatherV2", variable->handle, indices, vd_int32(graph, 0))
                         : VD_CALL(graph, "ResourceGather", x, indices);
    graph->scope = outer;
    return rows;
}
