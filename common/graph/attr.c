#include "common/graph/attr.h"

#include "common/wire/tensor_proto.h"
#include "common/wire/unpack.h"

#define KIND(name) TENSORFLOW__ATTR_VALUE__VALUE_##name

/* From the end, because the last of a map's repeated keys counts. */
static vd_named_attr *find(const vd_node *node, const char *name)
{
    for (size_t i = node->attrs.count; i-- > 0;)
        if (strcmp(node->attrs.items[i].name, name) == 0)
            return &node->attrs.items[i];
    return NULL;
}

const Tensorflow__AttrValue *vd_node_attr(const vd_node *node, const char *name)
{
    const vd_named_attr *attr = find(node, name);
    return attr ? attr->value : NULL;
}

static const Tensorflow__AttrValue *of_kind(const vd_node *node, const char *name,
                                            Tensorflow__AttrValue__ValueCase kind)
{
    const Tensorflow__AttrValue *value = vd_node_attr(node, name);
    return value && value->value_case == kind ? value : NULL;
}

int64_t vd_node_int(const vd_node *node, const char *name, int64_t fallback)
{
    const Tensorflow__AttrValue *value = of_kind(node, name, KIND(I));
    return value ? value->i : fallback;
}

bool vd_node_bool(const vd_node *node, const char *name, bool fallback)
{
    const Tensorflow__AttrValue *value = of_kind(node, name, KIND(B));
    return value ? value->b : fallback;
}

vd_dtype vd_node_type(const vd_node *node, const char *name, vd_dtype fallback)
{
    const Tensorflow__AttrValue *value = of_kind(node, name, KIND(TYPE));
    return value ? (vd_dtype)value->type : fallback;
}

const Tensorflow__NameAttrList *vd_node_func(const vd_node *node, const char *name)
{
    const Tensorflow__AttrValue *value = of_kind(node, name, KIND(FUNC));
    return value ? value->func : NULL;
}

const Tensorflow__AttrValue__ListValue *vd_node_list(const vd_node *node, const char *name)
{
    static const Tensorflow__AttrValue__ListValue empty = TENSORFLOW__ATTR_VALUE__LIST_VALUE__INIT;
    const Tensorflow__AttrValue *value = of_kind(node, name, KIND(LIST));
    return value && value->list ? value->list : &empty;
}

const char *vd_node_text(vd_arena *arena, const vd_node *node, const char *name,
                         const char *fallback)
{
    const Tensorflow__AttrValue *value = of_kind(node, name, KIND(S));
    return value ? vd_arena_strndup(arena, (const char *)value->s.data, value->s.len) : fallback;
}

void vd_node_set(vd_graph *graph, vd_node *node, const char *name,
                 const Tensorflow__AttrValue *value)
{
    vd_named_attr *attr = find(node, name);
    if (attr)
        attr->value = value;
    else
        VD_ARENA_PUSH(graph->arena, &node->attrs, (vd_named_attr){name, value});
}

static Tensorflow__AttrValue *set_new(vd_graph *graph, vd_node *node, const char *name,
                                      Tensorflow__AttrValue__ValueCase kind)
{
    Tensorflow__AttrValue *value =
        vd_message_new(graph->arena, &tensorflow__attr_value__descriptor);
    value->value_case = kind;
    vd_node_set(graph, node, name, value);
    return value;
}

static ProtobufCBinaryData bytes_of(vd_graph *graph, const char *text)
{
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)vd_arena_strdup(graph->arena, text)};
}

void vd_node_set_int(vd_graph *graph, vd_node *node, const char *name, int64_t value)
{
    set_new(graph, node, name, KIND(I))->i = value;
}

void vd_node_set_float(vd_graph *graph, vd_node *node, const char *name, float value)
{
    set_new(graph, node, name, KIND(F))->f = value;
}

void vd_node_set_bool(vd_graph *graph, vd_node *node, const char *name, bool value)
{
    set_new(graph, node, name, KIND(B))->b = value;
}

void vd_node_set_type(vd_graph *graph, vd_node *node, const char *name, vd_dtype value)
{
    set_new(graph, node, name, KIND(TYPE))->type = (Tensorflow__DataType)value;
}

void vd_node_set_text(vd_graph *graph, vd_node *node, const char *name, const char *value)
{
    set_new(graph, node, name, KIND(S))->s = bytes_of(graph, value);
}

void vd_node_set_shape(vd_graph *graph, vd_node *node, const char *name, const vd_shape *value)
{
    set_new(graph, node, name, KIND(SHAPE))->shape = vd_shape_to_proto(graph->arena, value);
}

vd_code vd_node_set_tensor(vd_graph *graph, vd_node *node, const char *name, vd_tensor *value,
                           vd_error *err)
{
    Tensorflow__TensorProto *proto;
    VD_TRY(vd_tensor_to_proto(graph->arena, value, &proto, err));
    set_new(graph, node, name, KIND(TENSOR))->tensor = proto;
    return VD_OK;
}

Tensorflow__AttrValue__ListValue *vd_node_set_list(vd_graph *graph, vd_node *node, const char *name)
{
    return set_new(graph, node, name, KIND(LIST))->list =
               vd_message_new(graph->arena, &tensorflow__attr_value__list_value__descriptor);
}

void vd_node_set_ints(vd_graph *graph, vd_node *node, const char *name, const int64_t *values,
                      size_t count)
{
    Tensorflow__AttrValue__ListValue *list = vd_node_set_list(graph, node, name);
    list->n_i = count;
    list->i = vd_arena_copy(graph->arena, values, count * sizeof *values);
}

void vd_node_set_types(vd_graph *graph, vd_node *node, const char *name, const vd_dtype *values,
                       size_t count)
{
    Tensorflow__AttrValue__ListValue *list = vd_node_set_list(graph, node, name);
    list->n_type = count;
    list->type = vd_arena_alloc(graph->arena, count, sizeof *list->type);
    for (size_t i = 0; i < count; i++)
        list->type[i] = (Tensorflow__DataType)values[i];
}

void vd_node_set_texts(vd_graph *graph, vd_node *node, const char *name, const char *const *values,
                       size_t count)
{
    Tensorflow__AttrValue__ListValue *list = vd_node_set_list(graph, node, name);
    list->n_s = count;
    list->s = vd_arena_alloc(graph->arena, count, sizeof *list->s);
    for (size_t i = 0; i < count; i++)
        list->s[i] = bytes_of(graph, values[i]);
}
