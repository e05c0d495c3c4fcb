/* The helpers that kernels use for their inputs and outputs. */
#include "worker/op.h"

#include <inttypes.h>

#include "common/handle.h"
#include "common/string_bytes.h"
#include "ps/var.h"

vd_dtype vd_output_type(const vd_call *c, int i)
{
    vd_dtype dtype = c->kernel->node->output_ports[i].dtype;
    return c->kernel->widens && (dtype == VD_F16 || dtype == VD_BF16) ? VD_F32 : dtype;
}

/* An op that takes any one type makes its strings by copying those of its inputs, perhaps a great
 * many times. */
static vd_code check_string_output(vd_call *c, const vd_shape *shape)
{
    const vd_signature *signature = c->kernel->node->signature;
    const vd_port_spec *port = signature->outputs.items;
    if (port->type_attr < 0 || signature->attrs.items[port->type_attr].is_list)
        return VD_OK;
    int64_t count;
    VD_TRY(vd_shape_count(shape, &count, c->err));
    for (int k = 0; k < c->n_in; k++)
        VD_TRY(vd_check_string_copies(c->kernel->env->buffers, c->in[k], count, c->err));
    return VD_OK;
}

vd_code vd_output_new(vd_call *c, int i, const vd_shape *shape)
{
    if (vd_output_type(c, i) == VD_STRING)
        VD_TRY(check_string_output(c, shape));
    return vd_tensor_new(c->kernel->env->buffers, vd_output_type(c, i), shape, &c->out[i], c->err);
}

vd_code vd_output_zeros(vd_call *c, int i, const vd_shape *shape)
{
    VD_TRY(vd_output_new(c, i, shape));
    vd_elements_zero(c->out[i]->dtype, c->out[i]->data, c->out[i]->count);
    return VD_OK;
}

vd_code vd_output_reusing(vd_call *c, int i, const vd_shape *shape)
{
    vd_dtype dtype = vd_output_type(c, i);
    /* Strings that grew in place would escape the memory limit. */
    for (int k = 0; dtype != VD_STRING && k < c->n_in; k++) {
        vd_tensor *input = c->in[k];
        if (input->dtype == dtype && vd_tensor_is_exclusive(input) &&
            vd_shape_equal(&input->shape, shape)) {
            c->out[i] = vd_ref(input);
            return VD_OK;
        }
    }
    return vd_output_new(c, i, shape);
}

vd_code vd_output_writable(vd_call *c, int i, int k)
{
    if (!vd_tensor_is_exclusive(c->in[k]))
        return vd_tensor_clone(c->kernel->env->buffers, c->in[k], &c->out[i], c->err);
    c->out[i] = vd_ref(c->in[k]);
    return VD_OK;
}

vd_code vd_output_share(vd_call *c, int i, vd_tensor *tensor, const vd_shape *shape)
{
    if (!shape || vd_shape_equal(shape, &tensor->shape)) {
        c->out[i] = vd_ref(tensor);
        return VD_OK;
    }
    int64_t count;
    VD_TRY(vd_shape_count(shape, &count, c->err));
    if (count != tensor->count)
        return vd_invalid(c,
                          "Input to reshape is a tensor with %" PRId64
                          " values, but the requested shape has %" PRId64,
                          tensor->count, count);
    c->out[i] = vd_tensor_view(tensor, 0, shape);
    return VD_OK;
}

void *vd_call_hold(vd_call *c, void *object)
{
    VD_PUSH(&c->held, object);
    return object;
}

vd_code vd_temporary(vd_call *c, vd_dtype dtype, const vd_shape *shape, vd_tensor **out)
{
    VD_TRY(vd_tensor_new(c->kernel->env->buffers, dtype, shape, out, c->err));
    vd_call_hold(c, *out);
    return VD_OK;
}

vd_code vd_scratch(vd_call *c, int64_t count, size_t size, void *out_pointer)
{
    vd_tensor *bytes;
    VD_TRY(vd_temporary(c, VD_U8, VD_SHAPE(count, (int64_t)size), &bytes));
    *(void **)out_pointer = bytes->data;
    return VD_OK;
}

const char *vd_input_name(const vd_call *c, int i)
{
    const vd_signature *signature = c->kernel->node->signature;
    const vd_port_spec *port = signature->inputs.items;
    for (int64_t end = 0; (end += vd_port_width(signature, port, c->attr)) <= i;)
        port++;
    return port->name;
}

vd_code vd_input_rank(vd_call *c, int i, int least, int most)
{
    const vd_shape *shape = &c->in[i]->shape;
    if (shape->rank >= least && shape->rank <= most)
        return VD_OK;
    static const char *const kinds[] = {"scalar", "vector", "matrix"};
    if (least == most && most < (int)VD_COUNT(kinds))
        return vd_invalid(c, "%s must be a %s, but has shape %s: it must be %d-D",
                          vd_input_name(c, i), kinds[most], VD_SHAPE_TEXT(shape), most);
    const char *bound = least == most ? "" : shape->rank < least ? "at least " : "at most ";
    return vd_invalid(c, "%s must be %s%d-dimensional, but has shape %s", vd_input_name(c, i),
                      bound, shape->rank < least ? least : most, VD_SHAPE_TEXT(shape));
}

vd_code vd_inputs_alike(vd_call *c, int i, int k)
{
    if (vd_shape_equal(&c->in[i]->shape, &c->in[k]->shape))
        return VD_OK;
    return vd_invalid(c, "%s and %s must have the same shape, but have %s and %s",
                      vd_input_name(c, i), vd_input_name(c, k), VD_SHAPE_TEXT(&c->in[i]->shape),
                      VD_SHAPE_TEXT(&c->in[k]->shape));
}

static vd_code check_index_type(vd_call *c, int i)
{
    if (c->in[i]->dtype == VD_I32 || c->in[i]->dtype == VD_I64)
        return VD_OK;
    return vd_invalid(c, "%s must be int32 or int64", vd_input_name(c, i));
}

vd_code vd_input_int(vd_call *c, int i, int64_t *value)
{
    VD_TRY(check_index_type(c, i));
    if (c->in[i]->count != 1)
        return vd_invalid(c, "%s must be a scalar, but has shape %s", vd_input_name(c, i),
                          VD_SHAPE_TEXT(&c->in[i]->shape));
    *value = vd_tensor_index(c->in[i], 0);
    return VD_OK;
}

vd_code vd_input_ints(vd_call *c, int i, const int64_t **values)
{
    VD_TRY(check_index_type(c, i));
    const vd_tensor *input = c->in[i];
    int64_t *wide = input->data;
    if (input->dtype == VD_I32) {
        VD_TRY(vd_scratch(c, input->count, sizeof *wide, &wide));
        for (int64_t k = 0; k < input->count; k++)
            wide[k] = ((const int32_t *)input->data)[k];
    }
    *values = wide;
    return VD_OK;
}

vd_code vd_input_shape(vd_call *c, int i, vd_shape *shape)
{
    VD_TRY(check_index_type(c, i));
    VD_TRY(vd_input_rank(c, i, 0, 1));
    shape->rank = 0;
    for (int64_t k = 0; k < c->in[i]->count; k++)
        VD_TRY(vd_shape_push(shape, vd_tensor_index(c->in[i], k), c->err));
    int64_t count;
    return vd_shape_count(shape, &count, c->err);
}

vd_code vd_resolve_axis(vd_call *c, int64_t axis, int rank, int *resolved)
{
    if (axis < -rank || axis >= rank)
        return vd_invalid(c, "Expected axis in the range [%d, %d), but got %" PRId64, -rank, rank,
                          axis);
    *resolved = (int)(axis < 0 ? axis + rank : axis);
    return VD_OK;
}

vd_code vd_input_resource(vd_call *c, int i, const vd_class *class, void *out_pointer)
{
    const vd_tensor *input = c->in[i];
    bool is_handle = (input->dtype == VD_RESOURCE || input->dtype == VD_REF) && input->count > 0;
    const vd_handle *handle = is_handle ? *(vd_handle **)input->data : NULL;
    if (!handle)
        return vd_invalid(c, "%s is not a resource handle", vd_input_name(c, i));

    const vd_environment *env = c->kernel->env;
    vd_resource *found = handle->target;
    if (!found || atomic_load_explicit(&found->removed, memory_order_relaxed)) {
        found = vd_store_find(env->shared, handle->container, handle->type, handle->name);
        if (!found)
            found = vd_store_find(env->private, handle->container, handle->type, handle->name);
        /* A variable that is absent behaves as one that is declared. */
        if (!found && strcmp(handle->type, vd_resource_var_class.name) == 0)
            found = vd_store_intern(
                env->shared, vd_var_new(&vd_resource_var_class, handle->container, handle->name));
        if (!vd_call_hold(c, found))
            return vd_fail(c->err, VD_NOT_FOUND, "Resource %s/%s/%s does not exist.",
                           handle->container, handle->name, handle->type);
    }
    if (class && found->base.class != class)
        return vd_invalid(c, "Trying to access resource '%s' of type %s as a %s", handle->name,
                          found->base.class->name, class->name);
    *(void **)out_pointer = found;
    return VD_OK;
}
