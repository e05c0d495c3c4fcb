/* What an op is made of: one row in its family's table, and one kernel function.
 *
 * Before a kernel runs, the row has been used to check the node's attrs and the number and types
 * of its inputs. Shapes and values are the kernel's to check: they come from peers. */
#ifndef VD_WORKER_OP_H
#define VD_WORKER_OP_H

#include "common/file_root.h"
#include "common/graph/signature.h"
#include "common/pool.h"
#include "common/tensor.h"
#include "ps/store.h"

typedef struct vd_kernel vd_kernel;
typedef struct vd_call vd_call;

/* How to run an op. The flags in signature.h go in the same field. */
enum {
    /* Costs next to nothing whatever the size of its inputs, so any thread may run it. */
    VD_OP_INSTANT = VD_OP_FIRST_KERNEL_FLAG << 0,
    /* The kernel sees half and bfloat16 inputs and outputs as float. */
    VD_OP_WIDENS = VD_OP_FIRST_KERNEL_FLAG << 1,
};

typedef struct {
    const char *name;
    const char *ports, *attrs; /* In the notation of signature.h. */

    /* Sets every output, or fails. May run on several threads at once for one kernel. NULL for
     * the ops that the executor or a graph pass carries out itself. */
    vd_code (*run)(vd_call *c);
    unsigned flags;
    const void *variant; /* Tells apart the rows that share a kernel. */

    /* Optional. `prepare` runs once per node, to check attrs and set kernel->state. `release`
     * runs if that succeeded. */
    vd_code (*prepare)(vd_kernel *kernel, vd_error *err);
    void (*release)(vd_kernel *kernel);

    /* For ops that wait: see vd_call_defer. `cancel` finishes the call soon, unless that is
     * already under way; `explain` appends what the call waits for, as in "room in queue 'q'".
     * Either may be called just after vd_call_finish, while `c` is still valid. */
    void (*cancel)(vd_call *c);
    void (*explain)(vd_call *c, vd_error *text);
} vd_op;

/* A family is `const vd_op vd_NAME_ops[]`, ended by an empty row and named in ops/families.h. */
#define VD_FAMILY(name) extern const vd_op vd_##name##_ops[];
#include "worker/ops/families.h"
#undef VD_FAMILY

/* What the kernels of one session on one task share. */
typedef struct {
    const char *job;     /* Also the name of the default container. */
    const char *task;    /* "/job:ps/replica:0/task:0". */
    uint64_t seed;       /* The cluster seed. */
    vd_store *shared;    /* The task's state, or the session's own if it is isolated. */
    vd_store *private;   /* What ends with the session, by node name: random streams, say. */
    vd_pool *pool;       /* For vd_parallel_for. */
    vd_buffers *buffers; /* For vd_tensor_new. */
    const vd_file_root *files;
} vd_environment;

/* A node, ready to run. Only what `state` points to may change after `prepare`. */
struct vd_kernel {
    const vd_op *op;
    const vd_node *node;
    const vd_attr *attr; /* In the order of the row's attrs. */
    const vd_environment *env;
    vd_arena *arena; /* Lives as long as the kernel. For `prepare` only. */
    void *state;
    int n_in, n_out;
    bool widens;
};

/* One run of a kernel. Its inputs, outputs and scratch memory are released for it, also on failure,
 * so a kernel may return at any point. A `ref` port carries a VD_REF handle; at any other input a
 * reference has been replaced by the variable's value. */
struct vd_call {
    const vd_kernel *kernel;
    const vd_attr *attr;
    const void *variant;
    vd_pool *pool;
    int n_in, n_out;
    vd_tensor **in;
    vd_tensor **out; /* Start NULL; each holds a reference. */
    vd_error *err;
    void *waiter; /* The kernel's own, while it is deferred. */

    VD_VEC(void *) held;
    bool deferred;
    void (*finished)(vd_call *c, vd_code rc);
};

/* In a row with `cancel`, a kernel may return vd_call_defer(c) and arrange for exactly one
 * vd_call_finish, from any thread and even before it returns. `c` stays valid until then. Finishing
 * runs no kernel, so it is safe while holding a lock. */
static inline vd_code vd_call_defer(vd_call *c)
{
    c->deferred = true;
    return VD_OK;
}

static inline void vd_call_finish(vd_call *c, vd_code rc)
{
    c->finished(c, rc);
}

#define vd_invalid(c, ...) vd_fail((c)->err, VD_INVALID_ARGUMENT, __VA_ARGS__)

/* Outputs. Each sets c->out[i], which has the type that the row gives it. */

vd_dtype vd_output_type(const vd_call *c, int i);

/* Its elements are not initialized. */
VD_NODISCARD vd_code vd_output_new(vd_call *c, int i, const vd_shape *shape);
VD_NODISCARD vd_code vd_output_zeros(vd_call *c, int i, const vd_shape *shape);

/* Like vd_output_new, but may be the very tensor of an input with that type and shape that nobody
 * else holds. For kernels that read an element of an input only to write the same one. */
VD_NODISCARD vd_code vd_output_reusing(vd_call *c, int i, const vd_shape *shape);

/* The elements of input `k` for the kernel to change: a copy, unless nobody else holds them. */
VD_NODISCARD vd_code vd_output_writable(vd_call *c, int i, int k);

/* Shares the elements of `tensor`, under `shape` (checked to have as many) unless that is NULL. */
VD_NODISCARD vd_code vd_output_share(vd_call *c, int i, vd_tensor *tensor, const vd_shape *shape);

/* Memory that lasts until the call ends. Not initialized. */
VD_NODISCARD vd_code vd_temporary(vd_call *c, vd_dtype dtype, const vd_shape *shape,
                                  vd_tensor **out);
VD_NODISCARD vd_code vd_scratch(vd_call *c, int64_t count, size_t size, void *out_pointer);

/* Hands the call a reference to release when it ends, and returns `object`. */
void *vd_call_hold(vd_call *c, void *object);

/* Inputs. Errors name the input as the row does. */

const char *vd_input_name(const vd_call *c, int i);
VD_NODISCARD vd_code vd_input_rank(vd_call *c, int i, int least, int most);
VD_NODISCARD vd_code vd_inputs_alike(vd_call *c, int i, int k);

/* These read int32 or int64: one element, all elements, and a vector as a fully known shape. */
VD_NODISCARD vd_code vd_input_int(vd_call *c, int i, int64_t *value);
VD_NODISCARD vd_code vd_input_ints(vd_call *c, int i, const int64_t **values);
VD_NODISCARD vd_code vd_input_shape(vd_call *c, int i, vd_shape *shape);

/* Turns an axis in [-rank, rank) into one in [0, rank). */
VD_NODISCARD vd_code vd_resolve_axis(vd_call *c, int64_t axis, int rank, int *resolved);

/* The state that a resource or `ref` input names, valid until the call ends. `out_pointer` is the
 * address of a pointer to the struct of `class`; a NULL class accepts any. */
VD_NODISCARD vd_code vd_input_resource(vd_call *c, int i, const vd_class *class, void *out_pointer);

#endif
