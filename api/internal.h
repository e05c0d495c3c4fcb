/* What stands behind the opaque types of varden.h, for the files that run graphs. Those that build
 * them also use builder.h. */
#ifndef VD_API_INTERNAL_H
#define VD_API_INTERNAL_H

#include "api/varden.h"
#include "common/graph/graph.h"
#include "common/tensor.h"
#include "worker/op_table.h"

struct varden_status {
    vd_error error;
};

/* Ends a public call: gives `status` (or NULL) the outcome. `err` is read only on failure. */
varden_code vd_api_report(varden_status *status, vd_code rc, const vd_error *err);

/* A varden_tensor is a vd_tensor, and varden_tensor_free is vd_unref. */
static inline vd_tensor *vd_api_tensor(const varden_tensor *tensor)
{
    return (vd_tensor *)tensor;
}

static inline varden_tensor *vd_public_tensor(vd_tensor *tensor)
{
    return (varden_tensor *)tensor;
}

typedef struct vd_region vd_region; /* A branch of a cond, or the inside of a loop. */
typedef struct vd_scope vd_scope;

typedef struct vd_variable vd_variable;
typedef struct vd_table_hooks vd_table_hooks; /* See api/parts.h. */

/* A plain variable, which has a node of its own, or a whole: a split variable or a table, which is
 * a list of parts (common/layout.h). Each part is a plain variable, and is in no collection. Users
 * see only wholes, which have no `handle`, `is_initialized` or `initial`.
 *
 * `is_initialized`, `initial` and `initializer` are NULL for a variable node from varden_build. */
struct vd_variable {
    const char *name;
    vd_dtype dtype;
    vd_shape shape;
    bool is_ref;
    varden_output *handle; /* The output of the variable's own node. */
    varden_output *value;  /* What the user holds. Fetching it reads the variable. */
    varden_output *is_initialized, *initial;
    varden_op *initializer; /* Reads other variables as they are, unless the step sets them too. */

    int part_count; /* 0 unless this is a whole. */
    vd_variable **parts;
    vd_variable *whole; /* NULL unless this is a part, as the next two are 0. */
    int index;
    int64_t first_row;
    const vd_table_hooks *table; /* NULL unless this is a table or a part of one. */
};

/* The plain variables that hold a variable's value: its parts, or else itself alone. */
static inline int vd_leaf_count(const vd_variable *variable)
{
    return variable->part_count ? variable->part_count : 1;
}

static inline vd_variable *vd_leaf(const vd_variable *variable, int index)
{
    return variable->part_count ? variable->parts[index] : (vd_variable *)variable;
}

struct varden_output {
    varden_op *op;
    vd_output source;
    const char *name; /* As a feed or fetch. */
    vd_dtype dtype;
    vd_shape shape;
    vd_variable *variable;     /* Set on a variable's `handle` and `value`. */
    const vd_tensor *constant; /* The value, if it is known without running. */
};

struct varden_op {
    varden_graph *graph;
    vd_node *node;
    vd_region *region; /* Where its outputs can be used. NULL outside all conds and loops. */
    varden_output *outputs;
};

typedef VD_VEC(varden_output *) vd_outputs;
typedef VD_VEC(varden_op *) vd_ops;

/* Everything that hangs from it lives in the arena of `nodes`. */
struct varden_graph {
    vd_graph *nodes;
    size_t complete; /* The nodes before this one never change, and use no later one. */
    vd_error error;  /* The first failure in building, or VD_OK. */
    vd_op_table *table;
    vd_ops ops; /* By node id. */
    vd_scope *scope;
    vd_map collections; /* Name to vd_outputs. */
    vd_map taken_names; /* Of conds, loops and optimizers. */
    vd_map captures;    /* A region and an outside output, to the output that stands for it. */
    int open_loops;
    const char *variable_job;
    varden_spread spread;
};

/* The graph's first failure in building, if any. */
VD_NODISCARD vd_code vd_api_graph_error(const varden_graph *graph, vd_error *err);

/* Refuses an op that is NULL, of another graph, or made inside a cond or loop. `use` is
 * "fetchable", "feedable" or "runnable". For an output, pass varden_output_op(output). */
VD_NODISCARD vd_code vd_api_check_reachable(const varden_graph *graph, const varden_op *op,
                                            const char *use, vd_error *err);

/* The members of a collection, never NULL. Those of VARDEN_GLOBAL_VARIABLES all have a `variable`,
 * but one that the user added may lack an initializer. */
const vd_outputs *vd_api_collection(const varden_graph *graph, const char *name);

/* The `variable` of an output, or an error saying that it is not a variable. */
VD_NODISCARD vd_code vd_api_variable(const varden_output *output, vd_variable **out, vd_error *err);

/* Defined with the sessions. */

varden_graph *vd_session_graph(const varden_session *session);

typedef struct {
    uint64_t epoch;           /* The one that the caller was in, or 0. It gets the cluster's. */
    int64_t step, timeout_ms; /* The furthest that the caller saw, and 0 for no limit. */
    int64_t lost;             /* How many steps were undone when the epoch began. */
    bool ran;
} vd_initialization;

/* What varden_session_initialize does. */
VD_NODISCARD vd_code vd_api_initialize(varden_session *session, vd_initialization *job,
                                       vd_error *err);

/* Makes the session forget the tasks that it has met, so that it accepts those that have restarted,
 * its master included. No other thread may be using it. */
VD_NODISCARD vd_code vd_api_renew(varden_session *session, int64_t timeout_ms, vd_error *err);

#endif
