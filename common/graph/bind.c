/* Checks a node against its op's signature. */
#include "common/graph/attr.h"
#include "common/graph/signature.h"
#include "common/wire/tensor_proto.h"

#define KIND(name) TENSORFLOW__ATTR_VALUE__VALUE_##name

/* A few bytes of attr can ask for a million outputs, so nodes with many share one allowance. */
enum { WIDE = 64, MAX_WIDE_OUTPUTS = 4 * VD_MAX_PORTS };

/* One value, or a list of them, as arrays of which the attr's kind uses one. */
typedef Tensorflow__AttrValue__ListValue values;

static size_t count_of(const values *v, vd_attr_kind kind)
{
    const size_t counts[] = {v->n_i,    v->n_f,     v->n_b,      v->n_s,   v->n_s,
                             v->n_type, v->n_shape, v->n_tensor, v->n_func};
    return counts[kind];
}

static values as_list(Tensorflow__AttrValue *v)
{
    Tensorflow__AttrValue__ValueCase is = v->value_case;
    return (values){.n_i = is == KIND(I),
                    .i = &v->i,
                    .n_f = is == KIND(F),
                    .f = &v->f,
                    .n_b = is == KIND(B),
                    .b = &v->b,
                    .n_s = is == KIND(S),
                    .s = &v->s,
                    .n_type = is == KIND(TYPE),
                    .type = &v->type,
                    .n_shape = is == KIND(SHAPE),
                    .shape = &v->shape,
                    .n_tensor = is == KIND(TENSOR),
                    .tensor = &v->tensor,
                    .n_func = is == KIND(FUNC),
                    .func = &v->func};
}

static vd_code check_type(const vd_attr_spec *spec, vd_dtype dtype, vd_error *err)
{
    bool known = dtype != VD_REF && vd_dtype_size(dtype) > 0;
    if (known && (!spec->allowed_types || spec->allowed_types >> dtype & 1))
        return VD_OK;
    vd_error_set(err, VD_INVALID_ARGUMENT, "%s is not supported", vd_dtype_name(dtype));
    const char *separator = "; allowed values: ";
    for (int d = 0; d < VD_REF; d++) {
        if (spec->allowed_types >> d & 1) {
            vd_error_append(err, "%s%s", separator, vd_dtype_name((vd_dtype)d));
            separator = ", ";
        }
    }
    return VD_INVALID_ARGUMENT;
}

static vd_code choose(const vd_attr_spec *spec, vd_attr *attr, vd_error *err)
{
    for (attr->i = 0; attr->i < (int64_t)spec->choices.count; attr->i++)
        if (strcmp(spec->choices.items[attr->i], attr->s) == 0)
            return VD_OK;
    vd_error_set(err, VD_INVALID_ARGUMENT, "'%s' is not one of", attr->s);
    for (size_t i = 0; i < spec->choices.count; i++)
        vd_error_append(err, "%s '%s'", i ? "," : "", spec->choices.items[i]);
    return VD_INVALID_ARGUMENT;
}

static vd_code decode_item(vd_arena *arena, const vd_attr_spec *spec, const values *v, size_t i,
                           vd_attr *attr, vd_error *err)
{
    switch (spec->kind) {
    case VD_ATTR_INT:
        attr->i = v->i[i];
        break;
    case VD_ATTR_FLOAT:
        attr->f = v->f[i];
        break;
    case VD_ATTR_BOOL:
        attr->b = v->b[i];
        break;
    case VD_ATTR_STRING:
    case VD_ATTR_ENUM:
        attr->count = v->s[i].len;
        attr->s = vd_arena_strndup(arena, (const char *)v->s[i].data, attr->count);
        return spec->kind == VD_ATTR_ENUM ? choose(spec, attr, err) : VD_OK;
    case VD_ATTR_TYPE:
        attr->type = (vd_dtype)v->type[i];
        return check_type(spec, attr->type, err);
    case VD_ATTR_SHAPE: {
        vd_shape *shape = vd_arena_alloc(arena, 1, sizeof *shape);
        attr->shape = shape;
        return vd_shape_from_proto(v->shape[i], shape, err);
    }
    case VD_ATTR_TENSOR:
        attr->tensor = v->tensor[i];
        break;
    case VD_ATTR_FUNC:
        attr->func = v->func[i];
        break;
    }
    return VD_OK;
}

static vd_code decode(vd_arena *arena, const vd_node *node, const vd_attr_spec *spec, vd_attr *attr,
                      vd_error *err)
{
    const Tensorflow__AttrValue *value = vd_node_attr(node, spec->name);
    if (!value) {
        *attr = spec->fallback;
        return spec->has_default ? VD_OK : vd_fail(err, VD_INVALID_ARGUMENT, "it is missing");
    }
    if (!spec->is_list) {
        values one = as_list((Tensorflow__AttrValue *)value);
        if (count_of(&one, spec->kind) == 0)
            return vd_fail(err, VD_INVALID_ARGUMENT, "its value is of the wrong kind");
        return decode_item(arena, spec, &one, 0, attr, err);
    }
    if (value->value_case != KIND(LIST) && value->value_case != KIND(_NOT_SET))
        return vd_fail(err, VD_INVALID_ARGUMENT, "its value is not a list");
    const values *list = vd_node_list(node, spec->name);
    attr->count = count_of(list, spec->kind);
    vd_attr *items = vd_arena_alloc(arena, attr->count, sizeof *items);
    attr->items = items;
    for (size_t i = 0; i < attr->count; i++)
        VD_TRY(decode_item(arena, spec, list, i, &items[i], err));
    return VD_OK;
}

vd_code vd_node_decode_attrs(vd_arena *arena, const vd_node *node, const vd_signature *signature,
                             const vd_attr **out, vd_error *err)
{
    vd_attr *attrs = vd_arena_alloc(arena, signature->attrs.count, sizeof *attrs);
    for (size_t i = 0; i < signature->attrs.count; i++) {
        const vd_attr_spec *spec = &signature->attrs.items[i];
        vd_code rc = decode(arena, node, spec, &attrs[i], err);
        if (rc != VD_OK) {
            vd_error_wrap(err, rc, "Attr '%s' of %s node '%s'", spec->name, node->op, node->name);
            return rc;
        }
    }
    *out = attrs;
    return VD_OK;
}

int64_t vd_port_width(const vd_signature *signature, const vd_port_spec *port, const vd_attr *attrs)
{
    if (vd_has_type_list(signature, port))
        return (int64_t)attrs[port->type_attr].count;
    return port->count_attr >= 0 ? attrs[port->count_attr].i : 1;
}

/* -1 if there are too many ports, or a negative number of one. */
static int total_width(const vd_signature *signature, const vd_port_specs *specs,
                       const vd_attr *attrs)
{
    int total = 0;
    for (size_t i = 0; i < specs->count; i++) {
        int64_t width = vd_port_width(signature, &specs->items[i], attrs);
        if (width < 0 || width > VD_MAX_PORTS - total)
            return -1;
        total += (int)width;
    }
    return total;
}

static const vd_port *expand(vd_arena *arena, const vd_signature *signature,
                             const vd_port_specs *specs, const vd_attr *attrs, int total)
{
    vd_port *ports = vd_arena_alloc(arena, (size_t)total, sizeof *ports), *next = ports;
    for (size_t i = 0; i < specs->count; i++) {
        const vd_port_spec *spec = &specs->items[i];
        for (int64_t k = 0; k < vd_port_width(signature, spec, attrs); k++, next++) {
            *next = (vd_port){spec->dtype, spec->is_ref};
            if (vd_has_type_list(signature, spec))
                next->dtype = attrs[spec->type_attr].items[k].type;
            else if (spec->type_attr >= 0)
                next->dtype = attrs[spec->type_attr].type;
        }
    }
    return ports;
}

vd_code vd_node_bind(vd_graph *graph, vd_node *node, const vd_signature *signature, vd_error *err)
{
    const vd_attr *attrs;
    VD_TRY(vd_node_decode_attrs(graph->arena, node, signature, &attrs, err));
    int inputs = total_width(signature, &signature->inputs, attrs);
    int outputs = total_width(signature, &signature->outputs, attrs);
    if (inputs < 0 || outputs < 0)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "%s node '%s' must have from 0 to %d inputs, and as many outputs", node->op,
                       node->name, VD_MAX_PORTS);
    if ((size_t)inputs != node->inputs.count)
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s node '%s' takes %d inputs but has %zu",
                       node->op, node->name, inputs, node->inputs.count);
    if (outputs > WIDE) {
        if (outputs > MAX_WIDE_OUTPUTS - graph->wide_outputs)
            return vd_fail(err, VD_RESOURCE_EXHAUSTED,
                           "With the %d of %s node '%s', the graph has more than %d outputs",
                           outputs, node->op, node->name, MAX_WIDE_OUTPUTS);
        graph->wide_outputs += outputs;
    }
    node->signature = signature;
    node->input_ports = expand(graph->arena, signature, &signature->inputs, attrs, inputs);
    node->output_ports = expand(graph->arena, signature, &signature->outputs, attrs, outputs);
    node->output_count = outputs;
    return VD_OK;
}

vd_code vd_node_check_inputs(const vd_node *node, vd_error *err)
{
    for (size_t i = 0; i < node->inputs.count; i++) {
        vd_output source = node->inputs.items[i];
        if (!source.node->signature)
            continue;
        if (source.index >= source.node->output_count)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Node '%s' uses output %d of node '%s', which has %d outputs",
                           node->name, source.index, source.node->name, source.node->output_count);
        vd_port given = source.node->output_ports[source.index], wanted = node->input_ports[i];
        if (wanted.is_ref && !given.is_ref)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Input %zu of %s node '%s' must be a variable, but '%s' (%s) is not a "
                           "variable",
                           i, node->op, node->name, source.node->name, source.node->op);
        if (given.dtype != wanted.dtype)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Input %zu of node %s was passed %s from %s:%d incompatible with "
                           "expected %s",
                           i, node->name, vd_dtype_name(given.dtype), source.node->name,
                           source.index, vd_dtype_name(wanted.dtype));
    }
    return VD_OK;
}
