/* What the op families over ps/ share. A reference and a resource handle are both a vd_handle, so
 * one kernel serves both forms of an op. */
#ifndef VD_WORKER_OPS_STATE_H
#define VD_WORKER_OPS_STATE_H

#include "ps/monitor.h"
#include "ps/update.h"
#include "worker/op.h"

/* How a node makes the state that it names, from a `spec` of its own kind. */
typedef struct {
    void *(*create)(const void *spec, const char *container, const char *name);
    /* Optional. Sees whichever state has the name, new or not, and may refuse it. */
    vd_code (*adopt)(const void *spec, void *resource, vd_error *err);
} vd_state_maker;

/* The `prepare`, `run` and `release` of a node whose only output names state. `spec` lasts as long
 * as the kernel. `names` are the two VD_STATE_NAME_ATTRS: an empty container is the job's, and an
 * empty name the node's. Only `is_shared` state outlives the session. */
VD_NODISCARD vd_code vd_declare_state(vd_kernel *kernel, const vd_state_maker *maker,
                                      const void *spec, const vd_attr names[2], bool is_shared,
                                      vd_error *err);
vd_code vd_output_declared(vd_call *c);
void vd_release_declared(vd_kernel *kernel);

/* A new handle to `resource`, of the kind that the kernel's first output carries. */
vd_tensor *vd_handle_to(const vd_kernel *kernel, void *resource);

/* A variable of either class, valid until the call ends. */
VD_NODISCARD vd_code vd_input_var(vd_call *c, int i, vd_var **var);

/* The device in the handle at input `i`, which vd_input_resource has accepted. */
const char *vd_input_device(const vd_call *c, int i);

/* Runs `body` with the variable at input 0 locked and known to hold a value of type `dtype`. */
VD_NODISCARD vd_code vd_with_variable(vd_call *c, vd_dtype dtype,
                                      vd_code (*body)(vd_call *c, vd_var *var));

/* Fills `update`, all but its hyperparameters, taking the variable and slots from input 0 on. */
VD_NODISCARD vd_code vd_input_update(vd_call *c, const vd_rule *rule, vd_update *update);

/* A scalar of any floating type, or an int64 one. */
VD_NODISCARD vd_code vd_input_hyper(vd_call *c, int i, double *value);

/* Defers the call, and returns a zeroed request of `size` bytes whose waking finishes it. The
 * kernel submits the request and returns VD_OK. Its row ends with VD_WAITS. */
void *vd_call_wait(vd_call *c, size_t size);
void vd_cancel_wait(vd_call *c);
void vd_explain_wait(vd_call *c, vd_error *text);
#define VD_WAITS .cancel = vd_cancel_wait, .explain = vd_explain_wait

/* The reference form of an update outputs its first input; the resource form has no output. */
static inline vd_code vd_forward_ref(vd_call *c)
{
    if (c->n_out)
        c->out[0] = vd_ref(c->in[0]);
    return VD_OK;
}

#define VD_OP_WRITES (VD_OP_STATEFUL | VD_OP_UPDATES)
#define VD_OP_INSPECTS (VD_OP_STATEFUL | VD_OP_HANDLE_ONLY | VD_OP_INSTANT)
#define VD_STATE_NAME_ATTRS "container: string = '', shared_name: string = ''"
#define VD_NUMBER_TYPES "type(floats|halves|ints)"

/* The two rows of an op on a queue or the like, whose handle's type goes between two halves of the
 * ports: a reference to its name in the older form, and a resource in the newer. */
#define VD_STATE_ROWS(ref_name, resource_name, before, after, ...)                                 \
    {ref_name, before "ref string" after, __VA_ARGS__},                                            \
    {                                                                                              \
        resource_name, before "resource" after, __VA_ARGS__                                        \
    }

#endif
