/* Constants, placeholders, and the ops that pass values through. */
#include "common/wire/tensor_proto.h"
#include "worker/op.h"

static vd_code prepare_constant(vd_kernel *kernel, vd_error *err)
{
    enum { DTYPE, VALUE };
    vd_dtype given = (vd_dtype)kernel->attr[VALUE].tensor->dtype;
    if (given != kernel->attr[DTYPE].type)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Type mismatch between value (%s) and dtype (%s)",
                       vd_dtype_name(given), vd_dtype_name(kernel->attr[DTYPE].type));
    vd_tensor *value;
    VD_TRY(vd_tensor_from_proto(kernel->env->buffers, kernel->attr[VALUE].tensor, &value, err));
    vd_arena_keep(kernel->arena, value);
    kernel->state = value;
    vd_unref(value);
    return VD_OK;
}

static vd_code constant(vd_call *c)
{
    c->out[0] = vd_ref(c->kernel->state);
    return VD_OK;
}

/* A placeholder that is fed has been replaced before it can run. */
static vd_code placeholder(vd_call *c)
{
    enum { DTYPE, SHAPE };
    vd_error_set(c->err, VD_INVALID_ARGUMENT,
                 "You must feed a value for placeholder tensor '%s' with dtype %s",
                 c->kernel->node->name, vd_dtype_name(c->attr[DTYPE].type));
    if (c->attr[SHAPE].shape->rank > 0)
        vd_error_append(c->err, " and shape %s", VD_SHAPE_TEXT(c->attr[SHAPE].shape));
    return VD_INVALID_ARGUMENT;
}

static vd_code identity(vd_call *c)
{
    for (int i = 0; i < c->n_out; i++)
        c->out[i] = vd_ref(c->in[i]);
    return VD_OK;
}

#define PASSES (VD_OP_INSTANT | VD_OP_HANDLE_ONLY)
#define IDENTITY(name)                                                                             \
    {                                                                                              \
        name, "input: T -> output: T", "T: type", identity, PASSES                                 \
    }

const vd_op vd_basic_ops[] = {
    {"Const", "-> output: dtype", "dtype: type, value: tensor", constant, VD_OP_INSTANT,
     .prepare = prepare_constant},
    {"Placeholder", "-> output: dtype", "dtype: type, shape: shape = ?", placeholder,
     VD_OP_INSTANT},
    {"PlaceholderV2", "-> output: dtype", "dtype: type, shape: shape", placeholder, VD_OP_INSTANT},
    {"PlaceholderWithDefault", "input: dtype -> output: dtype", "dtype: type, shape: shape",
     identity, PASSES},
    {"NoOp", "->", "", identity, VD_OP_INSTANT},
    IDENTITY("Identity"),
    IDENTITY("Snapshot"),
    IDENTITY("StopGradient"),
    IDENTITY("PreventGradient"),
    {"IdentityN", "input: T -> output: T", "T: list(type)", identity, PASSES},
    {"RefIdentity", "input: ref T -> output: ref T", "T: type", identity, PASSES},
    {0},
};
