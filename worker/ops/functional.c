/* The ops that call functions, which lowering replaces, and the small ops that go with them. */
#include "worker/op.h"

static bool is_nonzero(const vd_tensor *scalar)
{
    switch (scalar->dtype) {
    case VD_F32:
        return *(const float *)scalar->data != 0;
    case VD_F64:
        return *(const double *)scalar->data != 0;
    case VD_F16:
    case VD_BF16:
        return (*(const uint16_t *)scalar->data & 0x7fff) != 0;
    case VD_STRING:
        return ((const vd_string *)scalar->data)->size > 0;
    default:
        return memcmp(scalar->data, &(uint64_t){0}, vd_dtype_size(scalar->dtype)) != 0;
    }
}

/* A scalar is true unless it is zero or "", and any other tensor unless it is empty. */
static vd_code to_bool(vd_call *c)
{
    vd_tensor *input = c->in[0];
    bool is_scalar = input->shape.rank == 0;
    if (is_scalar && input->dtype == VD_BOOL)
        return vd_output_share(c, 0, input, NULL);
    if (is_scalar && (input->dtype == VD_RESOURCE || input->dtype == VD_VARIANT))
        return vd_invalid(c, "%s cannot be converted to a boolean", vd_dtype_name(input->dtype));
    VD_TRY(vd_output_new(c, 0, VD_SCALAR));
    *(bool *)c->out[0]->data = is_scalar ? is_nonzero(input) : input->count > 0;
    return VD_OK;
}

/* Stands for a value that only the other branch computes. Nothing reads it. */
static vd_code fake_param(vd_call *c)
{
    enum { DTYPE, SHAPE };
    vd_shape shape = *c->attr[SHAPE].shape;
    shape.rank = VD_MAX(shape.rank, 0);
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = VD_MAX(shape.dims[i], 0);
    return vd_output_zeros(c, 0, &shape);
}

#define SIGNATURE "Tin: list(type), Tout: list(type), "
#define CALL "args: Tin -> output: Tout", SIGNATURE "f: func"
#define IF                                                                                         \
    "cond: Tcond, input: Tin -> output: Tout",                                                     \
        SIGNATURE "Tcond: type, then_branch: func, else_branch: func"
#define CASE "branch_index: int32, input: Tin -> output: Tout", SIGNATURE "branches: list(func)"
#define WHILE                                                                                      \
    "input: T -> output: T", "T: list(type), cond: func, body: func, parallel_iterations: int = "  \
                             "10"

const vd_op vd_functional_ops[] = {
    {"PartitionedCall", CALL},
    {"StatefulPartitionedCall", CALL, NULL, VD_OP_STATEFUL},
    {"StatelessIf", IF},
    {"If", IF, NULL, VD_OP_STATEFUL},
    {"StatelessCase", CASE},
    {"Case", CASE, NULL, VD_OP_STATEFUL},
    {"StatelessWhile", WHILE},
    {"While", WHILE, NULL, VD_OP_STATEFUL},
    {"ToBool", "input: T -> output: bool", "T: type", to_bool, VD_OP_INSTANT},
    {"FakeParam", "-> output: dtype", "dtype: type, shape: shape", fake_param},
    {0},
};
