/* Reverse-mode differentiation. An op's rule builds its inputs' gradients from its outputs'. */
#ifndef VD_API_GRADIENTS_RULES_H
#define VD_API_GRADIENTS_RULES_H

#include "api/builder.h"

/* Dense, or with `rows` the values of those rows alone, which may repeat. No `values` is zero. */
typedef struct {
    varden_output *values, *rows;
} vd_gradient;

/* Like varden_gradients, but leaves gradients zero or sparse where it can. None of `xs` is a
 * whole: see vd_leaves. */
void vd_backpropagate(varden_graph *g, varden_output *y, size_t count, varden_output *const *xs,
                      vd_gradient *gradients);

/* The whole gradient of `x`, which may be a variable. */
varden_output *vd_gradient_dense(varden_graph *g, vd_gradient gradient, varden_output *x);

/* What a rule works with. Gradients that nobody wants are never run, so it may set them all. */
typedef struct {
    varden_graph *g;
    const varden_op *op;
    const char *variant;
    varden_output **x, *y;    /* The op's inputs, and its first output. */
    varden_output *dy, **dys; /* Dense. In `dys`, NULL is zero; `dy` is the first, never NULL. */
    vd_gradient *dx;          /* Start zero. */
} vd_backward;

typedef struct {
    const char *op;
    void (*backward)(const vd_backward *b); /* NULL if no gradient passes. */
    const char *variant;                    /* Tells apart the rows that share a function. */
} vd_gradient_rule;

/* Each ends with an empty row, as the list of them does with NULL. */
extern const vd_gradient_rule vd_flow_gradients[], vd_math_gradients[], vd_array_gradients[],
    vd_nn_gradients[], vd_table_gradients[];
extern const vd_gradient_rule *const vd_gradient_families[];

/* A node with the attrs of the op that is being differentiated. */
varden_op *vd_backward_op(const vd_backward *b, const char *type, size_t count,
                          varden_output *const *inputs);
#define VD_BACKWARD(b, type, ...)                                                                  \
    varden_op_output(vd_backward_op(b, type, VARDEN_OUTPUTS(__VA_ARGS__)), 0)

/* The gradient of `x`, given that of what it was broadcast to beside `other`. */
varden_output *vd_unbroadcast(varden_graph *g, varden_output *gradient, varden_output *x,
                              varden_output *other);

varden_output *vd_reshape_like(varden_graph *g, varden_output *value, varden_output *x);
varden_output *vd_rank_of(varden_graph *g, varden_output *x);

/* Sums over `axes`, keeping them with size 1. */
varden_output *vd_sum_keeping(varden_graph *g, varden_output *x, varden_output *axes);

/* Sizes [first, first + count) of an int32 shape. A count of -1 takes the rest. */
varden_output *vd_shape_part(varden_graph *g, varden_output *shape, int64_t first, int64_t count);

/* The number of rows of a value or variable, as an int32 scalar. */
varden_output *vd_row_count(varden_graph *g, varden_output *x);

/* The sparse gradient of a table's part outside the branch that `capture` brings it into. */
vd_gradient vd_table_leave_branch(varden_graph *g, const varden_op *capture, vd_gradient inside);

/* Fails the graph: the op has no gradient when `condition` holds. */
void vd_no_gradient(const vd_backward *b, const char *condition);

#endif
