/* What the trainer shares with the optimizers. */
#ifndef VD_API_OPTIMIZER_H
#define VD_API_OPTIMIZER_H

#include "api/gradients/rules.h"

typedef enum { VD_SGD, VD_MOMENTUM, VD_ADAGRAD, VD_ADAM, VD_FTRL } vd_optimizer_kind;

struct varden_optimizer {
    varden_graph *graph;
    vd_optimizer_kind kind;
    const char *name; /* Unique in the graph. */
    varden_output *rate;
    double slot_start;   /* Of the first slot. Any other starts at zero. */
    double constants[3]; /* Momentum; Adam's betas and epsilon; or FTRL's l1, l2 and power. */
};

/* The plain variables that a step trains, each once: a whole is there as its parts. */
typedef struct {
    size_t count;
    vd_variable **variables;
    vd_gradient *gradients;
    varden_op *ready; /* Done when the loss and all the gradients are. */
} vd_descent;

/* Takes the gradients for varden_minimize's arguments. False if the graph has failed. */
bool vd_descent_of(varden_graph *g, const varden_optimizer *optimizer, varden_output *loss,
                   size_t count, varden_output *const *variables, vd_descent *descent);

/* "sgd" and so on, as the `rule` attr of varden's own ops has it. */
const char *vd_optimizer_rule(const varden_optimizer *optimizer);

/* The slots of a variable, which are made on first use. */
vd_outputs vd_optimizer_slots(const varden_optimizer *optimizer, const vd_variable *variable);

/* The scalars of the update rule, in the order of its Apply op. `step` counts from 0. */
vd_outputs vd_optimizer_scalars(const varden_optimizer *optimizer, varden_output *step,
                                vd_dtype dtype);

/* Updates each variable on its own, after descent->ready. */
varden_op *vd_optimizer_apply(const varden_optimizer *optimizer, const vd_descent *descent,
                              varden_output *step);

/* Makes the nodes of the current scope follow the variable's shared read, so that a step that
 * fetches it sees it as it was. */
void vd_scope_after_read(varden_graph *g, const vd_variable *variable);

/* Moves a variable's moving average toward it. `decay` is a scalar. */
varden_op *vd_update_average(varden_graph *g, const vd_variable *variable, varden_output *decay);

/* Whether `decay` is a share. If not, the graph fails. */
bool vd_is_decay(varden_graph *g, const char *name, double decay);

#endif
