/* Copies the body of a library function into a graph. For lower.c. */
#ifndef VD_COMMON_GRAPH_FUNCTION_H
#define VD_COMMON_GRAPH_FUNCTION_H

#include "common/graph/signature.h"

typedef struct {
    vd_graph *graph;
    const vd_signatures *signatures;
    vd_arena *scratch; /* Owns everything below that is not part of the graph. */
    int64_t budget;    /* How much more the graph may grow, in nodes and edges. */
    vd_error *err;
} vd_inliner;

typedef VD_VEC(vd_dtype) vd_dtypes;

/* A function with values for its attrs. */
typedef struct {
    const Tensorflow__FunctionDef *def;
    vd_node bindings; /* Only its attrs are used. */
    vd_dtypes inputs, outputs;
} vd_function;

typedef struct {
    vd_output value;
    bool guarded; /* It arrives no sooner than the pivot would, and is dead if that is. */
} vd_argument;

typedef struct {
    vd_output *results; /* One for each output. They arrive after the effects. */
    vd_node *effects;   /* Runs after the nodes that must run, or NULL if there are none. */
    bool has_flow;      /* The body has its own Switch or Enter nodes. */
} vd_inlined;

/* Whether vd_graph_lower replaces this node. */
bool vd_is_functional(const vd_inliner *in, const vd_node *node);

/* With a NULL `callee`, opens the function that is the caller's op. */
VD_NODISCARD vd_code vd_function_open(vd_inliner *in, const vd_node *caller,
                                      const Tensorflow__NameAttrList *callee, vd_function *out);

/* For each output, whether it is simply the input at the same position. */
const bool *vd_function_invariants(vd_inliner *in, const vd_function *function);

/* Adds the body as "CALLER/_PART/NODE", given one argument for each input. Nothing in it runs
 * before `pivot`, or at all if that is dead. The pivot may be NULL. */
VD_NODISCARD vd_code vd_function_inline(vd_inliner *in, const vd_function *function,
                                        const vd_node *caller, const char *part,
                                        const vd_argument *arguments, vd_node *pivot,
                                        vd_inlined *out);

/* Adds "CALLER/_ROLE" or "CALLER/_ROLE_NUMBER" on the caller's device. A type sets the attr T, and
 * `input` may have a NULL node. */
vd_node *vd_add_plumbing(vd_inliner *in, const vd_node *caller, const char *role, int64_t number,
                         const char *op, vd_dtype type, vd_output input);

/* An Identity that is placed beside its input. `after` may be NULL. */
vd_node *vd_add_forwarder(vd_inliner *in, const vd_node *caller, const char *role, int64_t number,
                          vd_dtype type, vd_output input, vd_node *after);

/* A node whose control edges say that `value` has arrived, and are dead if it is. */
vd_node *vd_arrival_of(vd_inliner *in, const vd_node *caller, const char *role, int64_t number,
                       vd_dtype type, vd_output value);

enum { VD_UNNUMBERED = -1 };

#endif
