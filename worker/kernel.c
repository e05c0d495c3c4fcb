#include "worker/kernel.h"

#include "common/handle.h"
#include "common/string_bytes.h"
#include "ps/var.h"
#include "worker/op_table.h"

static bool is_half(vd_dtype dtype)
{
    return dtype == VD_F16 || dtype == VD_BF16;
}

static bool any_half(const vd_port *ports, int count)
{
    for (int i = 0; i < count; i++)
        if (is_half(ports[i].dtype))
            return true;
    return false;
}

vd_code vd_kernel_init(vd_kernel *kernel, const vd_node *node, const vd_environment *env,
                       vd_arena *arena, vd_error *err)
{
    *kernel = (vd_kernel){.op = vd_op_of(node->signature),
                          .node = node,
                          .env = env,
                          .arena = arena,
                          .n_in = (int)node->inputs.count,
                          .n_out = node->output_count};
    kernel->widens =
        kernel->op->flags & VD_OP_WIDENS &&
        (any_half(node->input_ports, kernel->n_in) || any_half(node->output_ports, kernel->n_out));
    VD_TRY(vd_node_decode_attrs(arena, node, node->signature, &kernel->attr, err));
    return kernel->op->prepare ? kernel->op->prepare(kernel, err) : VD_OK;
}

void vd_kernel_release(vd_kernel *kernel)
{
    if (kernel->op->release)
        kernel->op->release(kernel);
}

static void replace(vd_tensor **slot, vd_tensor *tensor)
{
    vd_unref(*slot);
    *slot = tensor;
}

/* Older ops name their queue or accumulator by a reference to [container, name]. */
static vd_code names_of(vd_call *c, const vd_resource *resource, vd_tensor **out)
{
    VD_TRY(vd_tensor_new(NULL, VD_STRING, VD_SHAPE(2), out, c->err));
    vd_string *names = (*out)->data;
    vd_string_set(&names[0], resource->container, strlen(resource->container));
    vd_string_set(&names[1], resource->name, strlen(resource->name));
    return VD_OK;
}

vd_code vd_call_dereference(vd_call *c, int i)
{
    vd_resource *resource;
    VD_TRY(vd_input_resource(c, i, NULL, &resource));
    vd_var *var = vd_as_var(resource);
    vd_tensor *value;
    if (!var)
        VD_TRY(names_of(c, resource, &value));
    else if (!(value = vd_var_snapshot(var)))
        return vd_var_uninitialized(var, (*(vd_handle **)c->in[i]->data)->device, c->err);
    replace(&c->in[i], value);
    return VD_OK;
}

vd_code vd_call_settle_input(vd_call *c, int i)
{
    vd_port port = c->kernel->node->input_ports[i];
    if (c->in[i]->dtype == VD_REF && !port.is_ref)
        VD_TRY(vd_call_dereference(c, i));
    vd_dtype wanted = port.is_ref ? VD_REF : port.dtype;
    if (c->in[i]->dtype != wanted)
        return vd_invalid(c, "Input %d (%s) should be %s, but is %s", i, vd_input_name(c, i),
                          vd_dtype_name(wanted), vd_dtype_name(c->in[i]->dtype));
    return VD_OK;
}

static vd_code convert(vd_call *c, vd_tensor **slot, vd_dtype dtype)
{
    const vd_tensor *from = *slot;
    vd_tensor *to;
    VD_TRY(vd_tensor_new(c->kernel->env->buffers, dtype, &from->shape, &to, c->err));
    if (dtype == VD_F32)
        vd_widen_halves(from->dtype, to->data, from->data, from->count);
    else
        vd_narrow_halves(dtype, to->data, from->data, from->count);
    replace(slot, to);
    return VD_OK;
}

static vd_code run_widened(vd_call *c)
{
    for (int i = 0; i < c->n_in; i++)
        if (is_half(c->in[i]->dtype))
            VD_TRY(convert(c, &c->in[i], VD_F32));
    VD_TRY(c->kernel->op->run(c));
    const vd_port *ports = c->kernel->node->output_ports;
    for (int i = 0; i < c->n_out; i++)
        if (is_half(ports[i].dtype) && c->out[i]->dtype == VD_F32)
            VD_TRY(convert(c, &c->out[i], ports[i].dtype));
    return VD_OK;
}

vd_code vd_call_run(vd_call *c)
{
    const vd_port *ports = c->kernel->node->input_ports;
    for (int i = 0; i < c->n_in; i++)
        if (c->in[i]->dtype != (ports[i].is_ref ? VD_REF : ports[i].dtype))
            VD_TRY(vd_call_settle_input(c, i));
    const vd_kernel *kernel = c->kernel;
    vd_code rc = kernel->widens ? run_widened(c) : kernel->op->run(c);
    /* The outputs of an op that waits are not this thread's to look at. */
    for (int i = 0; rc == VD_OK && !kernel->op->cancel && i < kernel->n_out; i++)
        if (kernel->node->output_ports[i].dtype == VD_STRING && c->out[i])
            rc = vd_count_strings(c->out[i], c->err);
    return rc;
}

void vd_call_end(vd_call *c, vd_code rc)
{
    for (int i = 0; i < c->n_in; i++)
        replace(&c->in[i], NULL);
    for (int i = 0; rc != VD_OK && i < c->n_out; i++)
        replace(&c->out[i], NULL);
    for (size_t i = 0; i < c->held.count; i++)
        vd_unref(c->held.items[i]);
    free(c->held.items);
}
