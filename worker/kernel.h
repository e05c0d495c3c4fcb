/* Making a kernel from a node, and running it once. */
#ifndef VD_WORKER_KERNEL_H
#define VD_WORKER_KERNEL_H

#include "worker/op.h"

/* `node` is bound to a signature from the op table. It, `env` and `arena` outlive the kernel. */
VD_NODISCARD vd_code vd_kernel_init(vd_kernel *kernel, const vd_node *node,
                                    const vd_environment *env, vd_arena *arena, vd_error *err);
void vd_kernel_release(vd_kernel *kernel);

/* `in` holds references that the call takes over; `out` is all NULL. */
static inline vd_call vd_call_begin(const vd_kernel *kernel, vd_tensor **in, vd_tensor **out,
                                    vd_error *err)
{
    return (vd_call){.kernel = kernel,
                     .attr = kernel->attr,
                     .variant = kernel->op->variant,
                     .pool = kernel->env->pool,
                     .n_in = kernel->n_in,
                     .n_out = kernel->n_out,
                     .in = in,
                     .out = out,
                     .err = err};
}

/* Replaces input `i`, a VD_REF, by the value of its variable. */
VD_NODISCARD vd_code vd_call_dereference(vd_call *c, int i);

/* Gives input `i` the type of its port, reading the variable if it is a reference, or fails. */
VD_NODISCARD vd_code vd_call_settle_input(vd_call *c, int i);

/* Settles the inputs and runs the kernel. */
VD_NODISCARD vd_code vd_call_run(vd_call *c);

/* Releases the inputs and scratch memory, and the outputs too unless `rc` is VD_OK. */
void vd_call_end(vd_call *c, vd_code rc);

#endif
