/* Update rules: how a gradient changes a variable and its slots, element by element. The formulas,
 * and the order of slots and hyperparameters, are those of TensorFlow's Apply ops. */
#ifndef VD_PS_RULES_H
#define VD_PS_RULES_H

#include "common/dtype.h"
#include "common/error.h"

enum { VD_MAX_SLOTS = 3, VD_MAX_HYPER = 6 };

typedef struct {
    double values[VD_MAX_HYPER]; /* Zero beyond the rule's own. */
    bool option;                 /* Its meaning is given with each rule that has one. */
} vd_hyper;

/* Updates `count` elements of the variable, state[0], and of its slots, in place. */
typedef void vd_rule_loop(void *const *state, const void *gradient, int64_t count,
                          const vd_hyper *hyper);

typedef struct {
    int slots, hypers;
    vd_rule_loop *loop[VD_DTYPE_LIMIT]; /* Half and bfloat16 are widened for the float loop. */
    /* Optional. Refuses what TensorFlow does, which is more in a sparse update. */
    vd_code (*check)(const vd_hyper *hyper, bool is_sparse, vd_error *err);
} vd_rule;

/* Each comment gives: slots / hyperparameters / option. */

/* No slots or hyperparameters. These two also take integers. */
extern const vd_rule vd_rule_add, vd_rule_subtract;
/* / decay. Moves the variable toward the "gradient". */
extern const vd_rule vd_rule_moving_average;
/* / lr */
extern const vd_rule vd_rule_sgd;
/* / lr, l1, l2 */
extern const vd_rule vd_rule_proximal_sgd;
/* accum / lr, momentum / Nesterov's form */
extern const vd_rule vd_rule_momentum, vd_rule_keras_momentum;
/* m, v / beta1_power, beta2_power, lr, beta1, beta2, epsilon / Nesterov's form */
extern const vd_rule vd_rule_adam;
/* m, v, vhat / as for Adam */
extern const vd_rule vd_rule_amsgrad;
/* m, v / beta1_power, lr, beta1, beta2, epsilon */
extern const vd_rule vd_rule_adamax;
/* accum / lr, and in the second epsilon / leave accum as it is */
extern const vd_rule vd_rule_adagrad, vd_rule_adagrad_v2;
/* sum, sum of squares / lr, l1, l2, global_step */
extern const vd_rule vd_rule_adagrad_da;
/* accum / lr, l1, l2 */
extern const vd_rule vd_rule_proximal_adagrad;
/* accum, accum_update / lr, rho, epsilon */
extern const vd_rule vd_rule_adadelta;
/* in the second mg, then ms, mom / lr, rho, momentum, epsilon */
extern const vd_rule vd_rule_rmsprop, vd_rule_centered_rmsprop;
/* accum, linear / lr, l1, l2, in the second l2_shrinkage, lr_power / linear is scaled by lr */
extern const vd_rule vd_rule_ftrl, vd_rule_ftrl_v2;
/* m / lr, alpha or logbase, sign_decay, beta */
extern const vd_rule vd_rule_add_sign, vd_rule_power_sign;

/* What averaging gradients takes, for the four floating types. */
void vd_elements_add(vd_dtype dtype, void *sum, const void *term, int64_t count);
void vd_elements_divide(vd_dtype dtype, void *sum, int64_t count, int64_t divisor);

#endif
