/* Setting the attrs of a node that is being described. */
#include "api/op_builder.h"
#include "common/wire/tensor_proto.h"

static const vd_attr_spec *find_spec(const vd_signature *signature, const char *name)
{
    for (size_t i = 0; i < signature->attrs.count; i++)
        if (strcmp(signature->attrs.items[i].name, name) == 0)
            return &signature->attrs.items[i];
    return NULL;
}

/* The graph's own copy of `name`, or NULL if the attr cannot be set. */
static const char *accept(varden_op_builder *b, const char *name, bool has_value)
{
    if (!vd_builder_is_open(b))
        return NULL;
    if (name && has_value)
        return vd_arena_strdup(b->graph->nodes->arena, name);
    vd_build_fail(b->graph, VD_INVALID_ARGUMENT, "Attr '%s' of %s node '%s' is NULL",
                  name ? name : "", b->draft.op, b->draft.name);
    return NULL;
}

static bool parse_shape(varden_op_builder *b, const char *name, int rank, const int64_t *dims,
                        vd_shape *shape)
{
    vd_error err;
    vd_code rc = vd_api_shape(rank, dims, shape, &err);
    vd_error_wrap(&err, rc, "Attr '%s' of %s node '%s'", name, b->draft.op, b->draft.name);
    return vd_build_check(b->graph, rc, &err);
}

void varden_attr_int(varden_op_builder *builder, const char *name, int64_t value)
{
    const char *key = accept(builder, name, true);
    if (key)
        vd_node_set_int(builder->graph->nodes, &builder->draft, key, value);
}

void varden_attr_float(varden_op_builder *builder, const char *name, float value)
{
    const char *key = accept(builder, name, true);
    if (key)
        vd_node_set_float(builder->graph->nodes, &builder->draft, key, value);
}

void varden_attr_bool(varden_op_builder *builder, const char *name, bool value)
{
    const char *key = accept(builder, name, true);
    if (key)
        vd_node_set_bool(builder->graph->nodes, &builder->draft, key, value);
}

void varden_attr_type(varden_op_builder *builder, const char *name, varden_dtype value)
{
    const char *key = accept(builder, name, true);
    if (key)
        vd_node_set_type(builder->graph->nodes, &builder->draft, key, (vd_dtype)value);
}

void varden_attr_string(varden_op_builder *builder, const char *name, const char *value)
{
    const char *key = accept(builder, name, value);
    if (key)
        vd_node_set_text(builder->graph->nodes, &builder->draft, key, value);
}

void varden_attr_shape(varden_op_builder *builder, const char *name, int rank, const int64_t *dims)
{
    const char *key = accept(builder, name, true);
    vd_shape shape;
    if (key && parse_shape(builder, name, rank, dims, &shape))
        vd_node_set_shape(builder->graph->nodes, &builder->draft, key, &shape);
}

void varden_attr_tensor(varden_op_builder *builder, const char *name, varden_tensor *value)
{
    const char *key = accept(builder, name, value);
    if (!key)
        return;
    vd_error err;
    vd_code rc =
        vd_node_set_tensor(builder->graph->nodes, &builder->draft, key, vd_api_tensor(value), &err);
    vd_build_check(builder->graph, rc, &err);
}

void varden_attr_ints(varden_op_builder *builder, const char *name, size_t count,
                      const int64_t *values)
{
    const char *key = accept(builder, name, values || !count);
    if (key)
        vd_node_set_ints(builder->graph->nodes, &builder->draft, key, values, count);
}

void varden_attr_floats(varden_op_builder *builder, const char *name, size_t count,
                        const float *values)
{
    const char *key = accept(builder, name, values || !count);
    if (!key)
        return;
    vd_graph *nodes = builder->graph->nodes;
    Tensorflow__AttrValue__ListValue *list = vd_node_set_list(nodes, &builder->draft, key);
    list->n_f = count;
    list->f = vd_arena_copy(nodes->arena, values, count * sizeof *values);
}

void varden_attr_types(varden_op_builder *builder, const char *name, size_t count,
                       const varden_dtype *values)
{
    const char *key = accept(builder, name, values || !count);
    if (!key)
        return;
    vd_dtype *types = VD_GRAPH_ARRAY(builder->graph, vd_dtype, count);
    for (size_t i = 0; i < count; i++)
        types[i] = (vd_dtype)values[i];
    vd_node_set_types(builder->graph->nodes, &builder->draft, key, types, count);
}

void varden_attr_strings(varden_op_builder *builder, const char *name, size_t count,
                         const char *const *values)
{
    bool has_all = true;
    for (size_t i = 0; i < count; i++)
        has_all = has_all && values && values[i];
    const char *key = accept(builder, name, has_all);
    if (key)
        vd_node_set_texts(builder->graph->nodes, &builder->draft, key, values, count);
}

void varden_attr_shapes(varden_op_builder *builder, const char *name, size_t count,
                        const int *ranks, const int64_t *const *dims)
{
    const char *key = accept(builder, name, (ranks && dims) || !count);
    if (!key)
        return;
    vd_graph *nodes = builder->graph->nodes;
    Tensorflow__AttrValue__ListValue *list = vd_node_set_list(nodes, &builder->draft, key);
    list->shape = vd_arena_alloc(nodes->arena, count, sizeof *list->shape);
    vd_shape shape;
    for (size_t i = 0; i < count && parse_shape(builder, name, ranks[i], dims[i], &shape); i++)
        list->shape[list->n_shape++] = vd_shape_to_proto(nodes->arena, &shape);
}

void vd_copy_attrs(varden_op_builder *builder, const varden_op *original)
{
    for (size_t i = 0; vd_builder_is_open(builder) && i < original->node->attrs.count; i++) {
        const vd_named_attr *attr = &original->node->attrs.items[i];
        if (find_spec(builder->signature, attr->name))
            vd_node_set(builder->graph->nodes, &builder->draft, attr->name, attr->value);
    }
}
