#include "common/graph/missing_ops.h"

typedef struct {
    const vd_graph *graph;
    const vd_signatures *signatures;
    vd_missing_ops *missing;
    vd_map used; /* Functions, in the order in which they were met. */
} search;

static bool use_function(search *s, const char *name)
{
    void *function = vd_map_get_text(&s->graph->functions, name);
    if (function)
        vd_map_put_text(&s->used, name, function);
    return function != NULL;
}

static void use_op(search *s, const char *op, const char *node)
{
    if (!vd_map_get_text(s->signatures, op) && !use_function(s, op) &&
        !vd_map_get_text(s->missing, op))
        vd_map_put_text(s->missing, op, (void *)node);
}

static void use_attr(search *s, const Tensorflow__AttrValue *value, const char *node)
{
    if (value && value->value_case == TENSORFLOW__ATTR_VALUE__VALUE_FUNC && value->func &&
        value->func->name[0])
        use_op(s, value->func->name, node);
    if (value && value->value_case == TENSORFLOW__ATTR_VALUE__VALUE_LIST && value->list)
        for (size_t i = 0; i < value->list->n_func; i++)
            use_op(s, value->list->func[i]->name, node);
}

/* Attrs with an underscore are hints, such as the name of a function's gradient. */
static bool is_hint(const char *attr)
{
    return attr[0] == '_';
}

void vd_missing_ops_find(const vd_graph *graph, const vd_signatures *signatures,
                         vd_missing_ops *missing)
{
    search s = {graph, signatures, missing};
    for (size_t n = 0; n < graph->nodes.count; n++) {
        const vd_node *node = graph->nodes.items[n];
        use_op(&s, node->op, node->name);
        for (size_t i = 0; i < node->attrs.count; i++)
            if (!is_hint(node->attrs.items[i].name))
                use_attr(&s, node->attrs.items[i].value, node->name);
    }
    for (vd_map_entry *e = s.used.first; e; e = vd_map_next(e)) {
        const Tensorflow__FunctionDef *function = vd_map_value(e);
        for (size_t n = 0; n < function->n_node_def; n++) {
            const Tensorflow__NodeDef *node = function->node_def[n];
            use_op(&s, node->op, node->name);
            for (size_t i = 0; i < node->n_attr; i++)
                if (!is_hint(node->attr[i]->key))
                    use_attr(&s, node->attr[i]->value, node->name);
        }
    }
    vd_map_clear(&s.used, NULL);
}

vd_code vd_missing_ops_report(const vd_missing_ops *missing, vd_error *err)
{
    const vd_map_entry *first = missing->first;
    if (!first)
        return VD_OK;
    vd_error_set(err, VD_NOT_FOUND, "Op type not registered '%s' (node '%s') in varden",
                 vd_map_key(first), (const char *)vd_map_value(first));
    const char *separator = ", which also lacks ";
    for (const vd_map_entry *e = vd_map_next(first); e; e = vd_map_next(e)) {
        vd_error_append(err, "%s'%s' (node '%s')", separator, vd_map_key(e),
                        (const char *)vd_map_value(e));
        separator = ", ";
    }
    vd_error_append(err, ". Feed the outputs of such a node, or place it on a stock TensorFlow "
                         "task; `varden ops` lists the ops that varden has.");
    return VD_NOT_FOUND;
}

vd_code vd_graph_check_ops(const vd_graph *graph, const vd_signatures *signatures, vd_error *err)
{
    vd_missing_ops missing = {0};
    vd_missing_ops_find(graph, signatures, &missing);
    vd_code rc = vd_missing_ops_report(&missing, err);
    vd_map_clear(&missing, NULL);
    return rc;
}
