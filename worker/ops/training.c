/* The optimizers' Apply ops: each rule of ps/rules.h, dense and sparse, for references and
 * resources. The inputs are the variable and its slots, then the rule's hyperparameters in order,
 * with the gradient and any indices somewhere among them. */
#include "worker/ops/state.h"

typedef struct {
    int gradient, indices; /* Input positions; -1 for no indices. */
    bool option;
} layout;

static vd_code prepare_apply(vd_kernel *kernel, vd_error *err)
{
    (void)err;
    const vd_signature *signature = kernel->node->signature;
    layout *at = kernel->state = vd_arena_alloc(kernel->arena, 1, sizeof *at);
    at->indices = -1;
    for (int i = 0; i < kernel->n_in; i++) {
        const char *name = signature->inputs.items[i].name;
        if (strcmp(name, "grad") == 0 || strcmp(name, "delta") == 0)
            at->gradient = i;
        else if (strcmp(name, "indices") == 0)
            at->indices = i;
    }
    /* A rule's option is on when the row's one bool attr is not at its default. */
    for (size_t i = 0; i < signature->attrs.count; i++)
        if (signature->attrs.items[i].kind == VD_ATTR_BOOL)
            at->option = kernel->attr[i].b != signature->attrs.items[i].fallback.b;
    return VD_OK;
}

static vd_code apply(vd_call *c)
{
    const layout *at = c->kernel->state;
    vd_update update;
    VD_TRY(vd_input_update(c, c->variant, &update));
    update.hyper.option = at->option;
    double *next = update.hyper.values;
    for (int i = 1 + update.rule->slots; i < c->n_in; i++)
        if (i != at->gradient && i != at->indices)
            VD_TRY(vd_input_hyper(c, i, next++));
    if (at->indices < 0)
        VD_TRY(vd_update_dense(&update, &c->in[at->gradient], 1, c->err));
    else
        VD_TRY(vd_update_rows(&update, c->in[at->gradient], c->in[at->indices], c->err));
    return vd_forward_ref(c);
}

/* The slots of each rule, given the type of a port. */
#define NO_SLOTS(V) ""
#define ACCUM(V) "accum: " V ", "
#define MEAN(V) "m: " V ", "
#define MOMENTS(V) MEAN(V) "v: " V ", "
#define AMSGRAD(V) MOMENTS(V) "vhat: " V ", "
#define DUAL(V) "gradient_accumulator: " V ", gradient_squared_accumulator: " V ", "
#define ADADELTA(V) ACCUM(V) "accum_update: " V ", "
#define RMS(V) "ms: " V ", mom: " V ", "
#define CENTERED(V) "mg: " V ", " RMS(V)
#define FTRL(V) ACCUM(V) "linear: " V ", "

#define ROW(name, ports, attrs, rule)                                                              \
    {                                                                                              \
        name, ports, "T: type(floats|halves)" attrs, apply, VD_OP_WRITES, &vd_rule_##rule,         \
            .prepare = prepare_apply                                                               \
    }
#define RESOURCE(name, rule, slots, inputs, attrs)                                                 \
    ROW("Resource" name, "var: resource, " slots("resource") inputs " ->", attrs, rule)
#define BOTH(name, rule, slots, inputs, attrs)                                                     \
    ROW(name, "var: ref T, " slots("ref T") inputs " -> out: ref T", attrs, rule),                 \
        RESOURCE(name, rule, slots, inputs, attrs)

#define GRAD "grad: T"
#define SPARSE_GRAD "grad: T, indices: Tindices"
#define INDICES ", Tindices: type(index)"
#define ALL_FOUR(name, rule, slots, before, after, attrs)                                          \
    BOTH("Apply" name, rule, slots, before GRAD after, attrs),                                     \
        BOTH("SparseApply" name, rule, slots, before SPARSE_GRAD after, INDICES attrs)

#define NESTEROV ", use_nesterov: bool = false"
#define UPDATE_SLOTS ", update_slots: bool = true"
#define SCALED_LINEAR ", multiply_linear_by_lr: bool = false"
#define ADAM_INPUTS "beta1_power: T, beta2_power: T, lr: T, beta1: T, beta2: T, epsilon: T, " GRAD
#define RMS_INPUTS "lr: T, rho: T, momentum: T, epsilon: T, "
#define PENALTIES "lr: T, l1: T, l2: T"

const vd_op vd_training_ops[] = {
    BOTH("ApplyGradientDescent", sgd, NO_SLOTS, "alpha: T, delta: T", ""),
    BOTH("ApplyProximalGradientDescent", proximal_sgd, NO_SLOTS, "alpha: T, l1: T, l2: T, delta: T",
         ""),
    BOTH("SparseApplyProximalGradientDescent", proximal_sgd, NO_SLOTS,
         "alpha: T, l1: T, l2: T, " SPARSE_GRAD, INDICES),
    ALL_FOUR("Momentum", momentum, ACCUM, "lr: T, ", ", momentum: T", NESTEROV),
    RESOURCE("ApplyKerasMomentum", keras_momentum, ACCUM, "lr: T, " GRAD ", momentum: T", NESTEROV),
    RESOURCE("SparseApplyKerasMomentum", keras_momentum, ACCUM,
             "lr: T, " SPARSE_GRAD ", momentum: T", INDICES NESTEROV),
    BOTH("ApplyAdam", adam, MOMENTS, ADAM_INPUTS, NESTEROV),
    RESOURCE("ApplyAdamWithAmsgrad", amsgrad, AMSGRAD, ADAM_INPUTS, ""),
    BOTH("ApplyAdaMax", adamax, MOMENTS,
         "beta1_power: T, lr: T, beta1: T, beta2: T, epsilon: T, " GRAD, ""),
    ALL_FOUR("Adagrad", adagrad, ACCUM, "lr: T, ", "", UPDATE_SLOTS),
    ALL_FOUR("AdagradV2", adagrad_v2, ACCUM, "lr: T, epsilon: T, ", "", UPDATE_SLOTS),
    ALL_FOUR("AdagradDA", adagrad_da, DUAL, "", ", " PENALTIES ", global_step: int64", ""),
    ALL_FOUR("ProximalAdagrad", proximal_adagrad, ACCUM, PENALTIES ", ", "", ""),
    ALL_FOUR("Adadelta", adadelta, ADADELTA, "lr: T, rho: T, epsilon: T, ", "", ""),
    ALL_FOUR("RMSProp", rmsprop, RMS, RMS_INPUTS, "", ""),
    ALL_FOUR("CenteredRMSProp", centered_rmsprop, CENTERED, RMS_INPUTS, "", ""),
    ALL_FOUR("Ftrl", ftrl, FTRL, "", ", " PENALTIES ", lr_power: T", SCALED_LINEAR),
    ALL_FOUR("FtrlV2", ftrl_v2, FTRL, "", ", " PENALTIES ", l2_shrinkage: T, lr_power: T",
             SCALED_LINEAR),
    BOTH("ApplyAddSign", add_sign, MEAN, "lr: T, alpha: T, sign_decay: T, beta: T, " GRAD, ""),
    BOTH("ApplyPowerSign", power_sign, MEAN, "lr: T, logbase: T, sign_decay: T, beta: T, " GRAD,
         ""),
    {0},
};
