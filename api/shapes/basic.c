/* The shapes of constants, placeholders, control flow and the ops on variables. */
#include "api/shapes/rules.h"
#include "common/wire/tensor_proto.h"

static vd_code constant(varden_op *op, vd_error *err)
{
    const Tensorflow__TensorProto *proto = vd_node_attr(op->node, "value")->tensor;
    varden_output *out = &op->outputs[0];
    if ((vd_dtype)proto->dtype != out->dtype)
        return vd_mismatch(err, "Its value is %s, but its dtype is %s",
                           vd_dtype_name((vd_dtype)proto->dtype), vd_dtype_name(out->dtype));
    VD_TRY(vd_shape_from_proto(proto->tensor_shape, &out->shape, err));
    enum { MOST_KEPT = 1024 };
    bool is_index = out->dtype == VD_I32 || out->dtype == VD_I64;
    if (!is_index || vd_shape_product(&out->shape, 0, out->shape.rank) > MOST_KEPT)
        return VD_OK;
    vd_tensor *value;
    VD_TRY(vd_tensor_from_proto(NULL, proto, &value, err));
    vd_arena_keep(op->graph->nodes->arena, value);
    out->constant = value;
    vd_unref(value);
    return VD_OK;
}

static vd_code from_attr(varden_op *op, vd_error *err)
{
    const Tensorflow__AttrValue *shape = vd_node_attr(op->node, "shape");
    return shape ? vd_shape_from_proto(shape->shape, vd_out_shape(op, 0), err) : VD_OK;
}

static vd_code each_unchanged(varden_op *op, vd_error *err)
{
    (void)err;
    for (int i = 0; i < op->node->output_count; i++)
        *vd_out_shape(op, i) = *vd_in_shape(op, (size_t)i);
    return VD_OK;
}

static vd_code scalar(varden_op *op, vd_error *err)
{
    (void)err;
    *vd_out_shape(op, 0) = *VD_SCALAR;
    return VD_OK;
}

static vd_code branch(varden_op *op, vd_error *err)
{
    vd_shape predicate;
    *vd_out_shape(op, 0) = *vd_out_shape(op, 1) = *vd_in_shape(op, 0);
    return vd_in_shape_of_rank(op, 1, 0, &predicate, err);
}

/* Only what all the inputs have in common. */
static vd_code merge(varden_op *op, vd_error *err)
{
    (void)err;
    vd_shape *out = vd_out_shape(op, 0);
    for (size_t i = 0; i < op->node->inputs.count; i++) {
        const vd_shape *in = vd_in_shape(op, i);
        if (i == 0)
            *out = *in;
        if (in->rank != out->rank)
            out->rank = -1;
        for (int d = 0; d < out->rank; d++)
            if (in->dims[d] != out->dims[d])
                out->dims[d] = -1;
    }
    *vd_out_shape(op, 1) = *VD_SCALAR;
    return VD_OK;
}

static vd_shape variable_shape(const varden_op *op)
{
    const varden_output *handle = vd_op_input(op, 0);
    if (handle->variable)
        return handle->variable->shape;
    return handle->dtype == VD_RESOURCE ? vd_shape_of_rank(-1) : handle->shape;
}

static vd_code read_variable(varden_op *op, vd_error *err)
{
    (void)err;
    *vd_out_shape(op, 0) = variable_shape(op);
    return VD_OK;
}

static vd_code assign(varden_op *op, vd_error *err)
{
    bool may_change = vd_op_is(op, "Assign") && !vd_node_bool(op->node, "validate_shape", true);
    vd_shape shape = may_change ? vd_shape_of_rank(-1) : variable_shape(op);
    VD_TRY(vd_unify_shape(&shape, vd_in_shape(op, 1), err));
    if (op->node->output_count)
        *vd_out_shape(op, 0) = shape;
    return VD_OK;
}

const vd_shape_rule vd_basic_shapes[] = {
    {"Const ", constant},
    {"Placeholder PlaceholderV2 PlaceholderWithDefault TemporaryVariable ", from_attr},
    {"Identity RefIdentity Snapshot StopGradient PreventGradient CheckNumerics Enter RefEnter Exit "
     "RefExit NextIteration RefNextIteration LoopCond ScatterUpdate ScatterAdd ScatterSub "
     "ApplyGradientDescent ApplyMomentum ApplyAdagrad ApplyAdam ",
     vd_shape_unchanged},
    {"IdentityN ", each_unchanged},
    {"IsVariableInitialized VarIsInitializedOp CountUpTo ResourceCountUpTo Rank Size L2Loss ",
     scalar},
    {"Switch RefSwitch ", branch},
    {"Merge RefMerge ", merge},
    {"ReadVariableOp ", read_variable},
    {"Assign AssignAdd AssignSub AssignVariableOp AssignAddVariableOp AssignSubVariableOp ",
     assign},
    {0},
};
