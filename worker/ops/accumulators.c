/* The conditional accumulator ops, which SyncReplicasOptimizer is built on. */
#include "ps/accumulator.h"
#include "worker/ops/state.h"

enum { DTYPE }; /* The first attr of every row that has any. */

static void *create_accumulator(const void *spec, const char *container, const char *name)
{
    return vd_accumulator_new(spec, container, name);
}

static vd_code prepare_accumulator(vd_kernel *kernel, vd_error *err)
{
    enum { SHAPE = DTYPE + 1, REDUCTION_TYPE, CONTAINER, SHARED_NAME, MEAN = 0 };
    static const vd_state_maker maker = {create_accumulator};
    const vd_attr *attr = kernel->attr;
    vd_accumulator_spec *spec = vd_arena_alloc(kernel->arena, 1, sizeof *spec);
    *spec =
        (vd_accumulator_spec){attr[DTYPE].type, *attr[SHAPE].shape,
                              *(const bool *)kernel->op->variant, attr[REDUCTION_TYPE].i == MEAN};
    return vd_declare_state(kernel, &maker, spec, &attr[CONTAINER], attr[SHARED_NAME].count, err);
}

/* For the ops that move gradients, whose input 1 is a scalar: a step or a number of gradients. */
static vd_code input_accumulator(vd_call *c, vd_accumulator **accumulator, int64_t *number)
{
    VD_TRY(vd_input_resource(c, 0, &vd_accumulator_class, accumulator));
    const vd_accumulator_spec *spec = vd_accumulator_spec_of(*accumulator);
    if (spec->dtype != c->attr[DTYPE].type || spec->is_sparse != *(const bool *)c->variant)
        return vd_invalid(c, "Signature mismatch: the accumulator holds %s gradients of type %s",
                          spec->is_sparse ? "sparse" : "dense", vd_dtype_name(spec->dtype));
    VD_TRY(vd_input_rank(c, 1, 0, 0));
    return vd_input_int(c, 1, number);
}

static vd_code apply_gradient(vd_call *c)
{
    enum { HAS_KNOWN_SHAPE = DTYPE + 1 };
    vd_accumulator *accumulator;
    int64_t step;
    VD_TRY(input_accumulator(c, &accumulator, &step));
    vd_gradient gradient = {c->in[2]};
    vd_shape shape = {-1};
    if (*(const bool *)c->variant) {
        gradient = (vd_gradient){c->in[3], c->in[2]};
        if (c->attr[HAS_KNOWN_SHAPE].b) {
            shape.rank = 0;
            for (int64_t d = 0; d < c->in[4]->count; d++)
                VD_TRY(vd_shape_push(&shape, vd_tensor_index(c->in[4], d), c->err));
        }
    }
    return vd_accumulator_add(accumulator, step, gradient, &shape, c->kernel->env->buffers, c->err);
}

static vd_code output_taken(vd_call *c, const vd_accumulator *accumulator, vd_gradient taken)
{
    if (!taken.indices) {
        c->out[0] = taken.values;
        return VD_OK;
    }
    c->out[0] = taken.indices;
    c->out[1] = taken.values;
    const vd_shape *declared = &vd_accumulator_spec_of(accumulator)->shape;
    vd_shape shape = taken.values->shape;
    shape.dims[0] = declared->rank > 0 ? declared->dims[0] : -1;
    VD_TRY(vd_output_new(c, 2, VD_SHAPE(shape.rank)));
    vd_elements_copy(VD_I64, c->out[2]->data, shape.dims, shape.rank);
    return VD_OK;
}

static void finish_taking(vd_waiter *waiter, vd_code rc)
{
    if (rc == VD_OK)
        rc = output_taken(waiter->context, (vd_accumulator *)waiter->monitor,
                          ((vd_accumulator_request *)waiter)->result);
    vd_call_finish(waiter->context, rc);
}

static vd_code take_gradient(vd_call *c)
{
    vd_accumulator *accumulator;
    int64_t required;
    VD_TRY(input_accumulator(c, &accumulator, &required));
    vd_accumulator_request *request = vd_call_wait(c, sizeof *request);
    request->waiter.wake = finish_taking;
    request->required = required;
    request->buffers = c->kernel->env->buffers;
    vd_accumulator_take(accumulator, request);
    return VD_OK;
}

static vd_code set_step(vd_call *c)
{
    vd_accumulator *accumulator;
    VD_TRY(vd_input_resource(c, 0, &vd_accumulator_class, &accumulator));
    VD_TRY(vd_input_rank(c, 1, 0, 0));
    vd_accumulator_set_step(accumulator, vd_tensor_index(c->in[1], 0));
    return VD_OK;
}

static vd_code count_gradients(vd_call *c)
{
    vd_accumulator *accumulator;
    VD_TRY(vd_input_resource(c, 0, &vd_accumulator_class, &accumulator));
    c->out[0] = vd_tensor_scalar(VD_I32, &(int32_t){(int32_t)vd_accumulator_count(accumulator)});
    return VD_OK;
}

static const bool dense = false, sparse = true;

#define TYPE "dtype: type(floats|halves)"
#define DECLARE(kind)                                                                              \
    TYPE ", shape: shape, reduction_type: enum(MEAN|SUM) = MEAN, " VD_STATE_NAME_ATTRS,            \
        vd_output_declared, VD_OP_INSPECTS, &kind, prepare_accumulator, vd_release_declared
#define USE(name, ports, ...) VD_STATE_ROWS(name, "Resource" name, "handle: ", ports, __VA_ARGS__)

const vd_op vd_accumulators_ops[] = {
    VD_STATE_ROWS("ConditionalAccumulator", "ResourceConditionalAccumulator", "-> handle: ", "",
                  DECLARE(dense)),
    USE("AccumulatorApplyGradient", ", local_step: int64, gradient: dtype ->", TYPE, apply_gradient,
        VD_OP_STATEFUL, &dense),
    USE("AccumulatorTakeGradient", ", num_required: int32 -> average: dtype", TYPE, take_gradient,
        VD_OP_STATEFUL, &dense, VD_WAITS),
    USE("AccumulatorSetGlobalStep", ", new_global_step: int64 ->", "", set_step, VD_OP_STATEFUL),
    USE("AccumulatorNumAccumulated", " -> num_accumulated: int32", "", count_gradients,
        VD_OP_STATEFUL),
    {"SparseConditionalAccumulator", "-> handle: ref string", DECLARE(sparse)},
    {"SparseAccumulatorApplyGradient",
     "handle: ref string, local_step: int64, gradient_indices: int64, gradient_values: dtype, "
     "gradient_shape: int64 ->",
     TYPE ", has_known_shape: bool", apply_gradient, VD_OP_STATEFUL, &sparse},
    {"SparseAccumulatorTakeGradient",
     "handle: ref string, num_required: int32 -> indices: int64, values: dtype, shape: int64", TYPE,
     take_gradient, VD_OP_STATEFUL, &sparse, VD_WAITS},
    {0},
};
