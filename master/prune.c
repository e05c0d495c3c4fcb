#include "master/stages.h"

/* What takes the place of a tensor: a feed, or else another tensor. */
typedef struct {
    int slot;
    const char *name;
    vd_output from;
    vd_node *receiver; /* Made when the feed is first used. */
} override;

typedef struct {
    const vd_graph *graph;
    const vd_pass_context *context;
    vd_graph *pruned;
    vd_map overrides;
    vd_node **copies;                  /* By the id of the original. */
    vd_node **likenesses;              /* The same. */
    VD_VEC(const vd_node *) originals; /* In the order in which they were copied. */
    vd_error *err;
} pruning;

enum { NOT_FED = -1 };

static override *override_of(const pruning *p, vd_output tensor)
{
    return vd_map_get(&p->overrides, (int[]){tensor.node->id, tensor.index}, 2 * sizeof(int));
}

/* A bound likeness of a node of the session's graph, or an unbound one if we cannot bind it.
 * Made once, since a step may feed or fetch each of a node's thousands of outputs. */
static vd_node inspect(const pruning *p, const vd_node *node)
{
    if (p->likenesses[node->id])
        return *p->likenesses[node->id];
    vd_node likeness = *node;
    const vd_signature *signature = vd_map_get_text(p->context->signatures, node->op);
    vd_error ignored;
    if (!signature || vd_node_bind(p->pruned, &likeness, signature, &ignored) != VD_OK)
        likeness.signature = NULL;
    p->likenesses[node->id] = vd_arena_copy(p->pruned->arena, &likeness, sizeof likeness);
    return likeness;
}

static vd_code find_fetch(const pruning *p, const char *name, vd_output *out)
{
    if (!vd_graph_find_output(p->graph, name, out))
        return vd_fail(p->err, VD_NOT_FOUND, "FetchOutputs node %s: not found", name);
    vd_node node = inspect(p, out->node);
    if (node.signature && node.output_count == 0)
        return vd_fail(p->err, VD_INVALID_ARGUMENT,
                       "Tried to fetch data for '%s', which produces no output. To run it, make it "
                       "a target.",
                       name);
    if (node.signature && out->index >= node.output_count)
        return vd_fail(p->err, VD_INVALID_ARGUMENT,
                       "FetchOutputs %s: output index too large, must be < %d", name,
                       node.output_count);
    return VD_OK;
}

static vd_code add_override(pruning *p, const char *name, int slot, vd_output from)
{
    vd_output tensor;
    if (!vd_graph_find_output(p->graph, name, &tensor))
        return vd_fail(p->err, VD_NOT_FOUND, "FeedInputs: unable to find feed output %s", name);
    vd_node node = inspect(p, tensor.node);
    if (node.signature && tensor.index >= node.output_count)
        return vd_fail(p->err, VD_INVALID_ARGUMENT, "FeedInputs: %s should have output index < %d",
                       name, node.output_count);
    if (override_of(p, tensor))
        return vd_fail(p->err, VD_INVALID_ARGUMENT, "Endpoint \"%s\" fed more than once.", name);
    override entry = {slot, name, from};
    vd_map_put(&p->overrides, (int[]){tensor.node->id, tensor.index}, 2 * sizeof(int),
               vd_arena_copy(p->pruned->arena, &entry, sizeof entry));
    return VD_OK;
}

/* Makes every connection skip the other connections on its way. */
static vd_code shorten_connections(pruning *p)
{
    size_t limit = vd_map_count(&p->overrides);
    for (vd_map_entry *e = p->overrides.first; e; e = vd_map_next(e)) {
        override *first = vd_map_value(e), *last = first, *next;
        if (first->slot != NOT_FED)
            continue;
        for (size_t steps = 0; (next = override_of(p, last->from)) && next->slot == NOT_FED;
             last = next)
            if (++steps > limit)
                return vd_fail(p->err, VD_INVALID_ARGUMENT,
                               "The tensor connection to %s would create a cycle", first->name);
        for (; first != last; first = next) {
            next = override_of(p, first->from);
            first->from = last->from;
        }
    }
    return VD_OK;
}

static vd_node *add_slot(pruning *p, const char *role, const char *op, int slot, const char *tensor)
{
    const char *name = vd_arena_format(p->pruned->arena, "_%s_%d", role, slot);
    while (vd_graph_find(p->graph, name))
        name = vd_arena_format(p->pruned->arena, "%s_", name);
    vd_node *node = vd_graph_add(p->pruned, name, op);
    node->device = vd_arena_strdup(p->pruned->arena,
                                   p->context->cluster->members.items[p->context->local].text);
    vd_node_set_int(p->pruned, node, VD_MARK_SLOT, slot);
    vd_node_set_text(p->pruned, node, "tensor_name", tensor);
    return node;
}

static vd_node *copy_of(pruning *p, const vd_node *original)
{
    if (!p->copies[original->id]) {
        p->copies[original->id] = vd_graph_add_copy(p->pruned, original);
        p->copies[original->id]->signature = NULL; /* Lowering may yet change its inputs. */
        VD_PUSH(&p->originals, original);
    }
    return p->copies[original->id];
}

static vd_output value_of(pruning *p, vd_output tensor)
{
    override *entry = override_of(p, tensor);
    if (entry && entry->slot == NOT_FED) {
        tensor = entry->from;
        entry = override_of(p, tensor);
    }
    if (!entry)
        return (vd_output){copy_of(p, tensor.node), tensor.index};
    if (!entry->receiver) {
        vd_node producer = inspect(p, tensor.node);
        entry->receiver = add_slot(p, "feed", "_Recv", entry->slot, entry->name);
        vd_dtype type = vd_port_of((vd_output){&producer, tensor.index}).dtype;
        if (type != VD_NO_TYPE)
            vd_node_set_type(p->pruned, entry->receiver, "tensor_type", type);
    }
    return (vd_output){entry->receiver, 0};
}

/* What to wait for in place of `original`: a placeholder that is fed has nothing to run. */
static vd_node *completion_of(pruning *p, vd_node *original)
{
    vd_output tensor = {original, 0};
    bool is_placeholder =
        vd_node_is(original, "Placeholder") || vd_node_is(original, "PlaceholderV2");
    return is_placeholder && override_of(p, tensor) ? value_of(p, tensor).node
                                                    : copy_of(p, original);
}

static vd_code add_roots(pruning *p, const vd_step_spec *step)
{
    for (size_t i = 0; i < step->fetches.count; i++) {
        vd_output tensor;
        VD_TRY(find_fetch(p, step->fetches.items[i], &tensor));
        tensor = value_of(p, tensor);
        vd_node_add_input(p->pruned, add_slot(p, "fetch", "_Send", (int)i, step->fetches.items[i]),
                          tensor.node, tensor.index);
    }
    vd_code rc = VD_OK;
    for (size_t i = 0; i < step->targets.count; i++) {
        const char *name = step->targets.items[i];
        vd_output target;
        if (vd_graph_find_output(p->graph, name + (name[0] == '^'), &target))
            vd_node_set_bool(p->pruned, completion_of(p, target.node), VD_MARK_TARGET, true);
        else if (rc == VD_OK)
            rc = vd_fail(p->err, VD_NOT_FOUND, "PruneForTargets: Some target nodes not found: %s",
                         name);
        else
            vd_error_append(p->err, " %s", name);
    }
    return rc;
}

static void copy_sources(pruning *p)
{
    for (size_t n = 0; n < p->originals.count; n++) {
        const vd_node *original = p->originals.items[n];
        vd_node *copy = p->copies[original->id];
        for (size_t i = 0; i < original->inputs.count; i++) {
            vd_output source = value_of(p, original->inputs.items[i]);
            vd_node_add_input(p->pruned, copy, source.node, source.index);
        }
        for (size_t i = 0; i < original->controls.count; i++)
            vd_node_add_control(p->pruned, copy, completion_of(p, original->controls.items[i]));
    }
}

static void add_stand_in(pruning *p, const vd_node *original)
{
    if (p->copies[original->id])
        return;
    vd_node *node = copy_of(p, original);
    node->op = "NoOp";
    vd_node_set_bool(p->pruned, node, VD_MARK_STAND_IN,
                     vd_holds_state(vd_map_get_text(p->context->signatures, original->op)));

    /* It would have been placed with the state that it uses. */
    vd_node likeness = inspect(p, original);
    for (size_t i = 0; likeness.signature && i < original->inputs.count; i++) {
        if (vd_is_handle(likeness.input_ports[i])) {
            const char *class = vd_arena_format(p->pruned->arena, VD_COLOCATION_PREFIX "%s",
                                                original->inputs.items[i].node->name);
            vd_node_set_texts(p->pruned, node, "_class", &class, 1);
            break;
        }
    }
}

static void add_stand_ins(pruning *p)
{
    for (size_t n = 0; n < p->originals.count; n++) {
        const Tensorflow__AttrValue__ListValue *class =
            vd_node_list(p->copies[p->originals.items[n]->id], "_class");
        for (size_t i = 0; i < class->n_s; i++) {
            const vd_node *target = vd_colocation_target(p->graph, class, i);
            if (target)
                add_stand_in(p, target);
        }
    }
}

/* The session's order makes later passes, and their messages, independent of how we got here. */
static void restore_order(pruning *p)
{
    vd_node **nodes = p->pruned->nodes.items;
    size_t count = 0;
    for (size_t i = 0; i < p->pruned->nodes.count; i++)
        if (!vd_graph_find(p->graph, nodes[i]->name))
            nodes[count++] = nodes[i];
    for (size_t i = 0; i < p->graph->nodes.count; i++)
        if (p->copies[i])
            nodes[count++] = p->copies[i];
    for (size_t i = 0; i < count; i++)
        nodes[i]->id = (int)i;
}

static vd_code prune(pruning *p, const vd_step_spec *step)
{
    if (step->fetches.count == 0 && step->targets.count == 0)
        return vd_fail(p->err, VD_INVALID_ARGUMENT,
                       "Must specify at least one target to fetch or execute.");
    for (size_t i = 0; i < step->feeds.count; i++)
        VD_TRY(add_override(p, step->feeds.items[i], (int)i, (vd_output){0}));
    for (size_t i = 0; i < VD_MIN(step->connect_from.count, step->connect_to.count); i++) {
        vd_output from;
        VD_TRY(find_fetch(p, step->connect_from.items[i], &from));
        VD_TRY(add_override(p, step->connect_to.items[i], NOT_FED, from));
    }
    VD_TRY(shorten_connections(p));
    VD_TRY(add_roots(p, step));
    copy_sources(p);
    add_stand_ins(p);
    restore_order(p);
    return vd_spread(p->graph, p->context->cluster, p->pruned, p->err);
}

vd_code vd_prune(const vd_graph *graph, const vd_step_spec *step, const vd_pass_context *context,
                 vd_graph **out, vd_error *err)
{
    pruning p = {graph, context, vd_graph_derive(graph), .err = err};
    p.copies = vd_alloc(graph->nodes.count, sizeof *p.copies);
    p.likenesses = vd_alloc(graph->nodes.count, sizeof *p.likenesses);
    vd_code rc = prune(&p, step);
    if (rc == VD_OK)
        *out = p.pruned;
    else
        vd_graph_free(p.pruned);
    vd_map_clear(&p.overrides, NULL);
    free(p.originals.items);
    free(p.copies);
    free(p.likenesses);
    return rc;
}
