/* Walks a graph backward from one output. Nodes are numbered in the order they were made, which
 * puts each after its inputs, a loop's back edges aside. */
#include "api/parts.h"

typedef VD_VEC(vd_gradient) terms;

typedef struct {
    varden_graph *g;
    vd_arena *arena;
    size_t node_count;
    bool *depends; /* By node: whether it is or follows one of the xs. */
    terms **sums;  /* By node and output: the terms of its gradient, or NULL if it has none. */
} walk;

static bool can_vary(const varden_output *output)
{
    vd_dtype type = output->variable ? output->variable->dtype : output->dtype;
    return type == VD_F32 || type == VD_F64 || type == VD_F16 || type == VD_BF16 ||
           type == VD_RESOURCE || type == VD_VARIANT;
}

static bool carries_gradient(const walk *w, const varden_output *output)
{
    return w->depends[output->source.node->id] && can_vary(output);
}

/* All reads of a variable lead back to its handle. */
static varden_output *origin(varden_output *x)
{
    return x->variable ? x->variable->handle : x;
}

static void mark_dependents(walk *w)
{
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t n = 0; n < w->node_count; n++) {
            const varden_op *op = w->g->ops.items[n];
            for (size_t i = 0; !w->depends[n] && i < op->node->inputs.count; i++)
                if (carries_gradient(w, vd_op_input(op, i)))
                    changed = w->depends[n] = true;
        }
    }
}

static void contribute(walk *w, const varden_output *to, vd_gradient term)
{
    if (!term.values || !carries_gradient(w, to))
        return;
    terms **sums = &w->sums[to->source.node->id];
    if (!*sums)
        *sums = vd_arena_alloc(w->arena, (size_t)to->source.node->output_count, sizeof **sums);
    VD_ARENA_PUSH(w->arena, &(*sums)[to->source.index], term);
}

/* Gives a gradient what is known of the shape of what it is the gradient of. */
static varden_output *shaped_as(varden_output *gradient, const varden_output *x)
{
    vd_shape merged;
    if (gradient &&
        vd_shape_merge(&gradient->shape, x->variable ? &x->variable->shape : &x->shape, &merged))
        gradient->shape = merged;
    return gradient;
}

varden_output *vd_gradient_dense(varden_graph *g, vd_gradient gradient, varden_output *x)
{
    if (!vd_usable(g, x))
        return NULL;
    varden_output *dense = gradient.values;
    if (gradient.rows) {
        dense = VD_CALL(g, "UnsortedSegmentSum", dense, gradient.rows, vd_row_count(g, x));
    } else if (!dense) {
        varden_dtype type = (varden_dtype)(x->variable ? x->variable->dtype : x->dtype);
        dense = VD_CALL(g, "Fill", vd_shape_of(g, x), varden_scalar(g, type, 0));
    }
    return shaped_as(dense, x);
}

/* Adds up the terms, and leaves the sum as the only one. */
static vd_gradient total(walk *w, varden_output *x)
{
    terms *sum = w->sums[x->source.node->id];
    if (!sum || sum[x->source.index].count == 0)
        return (vd_gradient){0};
    sum += x->source.index;
    if (sum->count == 1)
        return sum->items[0];
    varden_graph *g = w->g;
    bool all_sparse = true;
    for (size_t i = 0; i < sum->count; i++)
        all_sparse = all_sparse && sum->items[i].rows;
    varden_output **values = vd_arena_alloc(w->arena, sum->count, sizeof *values);
    varden_output **rows = vd_arena_alloc(w->arena, sum->count, sizeof *rows);
    for (size_t i = 0; i < sum->count; i++) {
        vd_gradient term = sum->items[i];
        values[i] = all_sparse ? term.values : vd_gradient_dense(g, term, x);
        rows[i] = all_sparse ? varden_cast(g, term.rows, VARDEN_INT64) : NULL;
    }
    sum->items[0] = all_sparse ? (vd_gradient){varden_concat(g, sum->count, values, 0),
                                               varden_concat(g, sum->count, rows, 0)}
                               : (vd_gradient){varden_call(g, "AddN", sum->count, values)};
    sum->count = 1;
    return sum->items[0];
}

static const vd_gradient_rule *find_rule(const char *op)
{
    for (const vd_gradient_rule *const *family = vd_gradient_families; *family; family++)
        for (const vd_gradient_rule *rule = *family; rule->op; rule++)
            if (strcmp(rule->op, op) == 0)
                return rule;
    return NULL;
}

static void refuse(varden_graph *g, const varden_op *op)
{
    const vd_region *loop = vd_op_is(op, "Exit") ? vd_op_input(op, 0)->op->region : NULL;
    if (loop)
        vd_build_fail(g, VD_UNIMPLEMENTED, "No gradient is defined for while loop '%s'",
                      loop->name);
    else
        vd_build_fail(g, VD_UNIMPLEMENTED, "No gradient is defined for %s node '%s'", op->node->op,
                      op->node->name);
}

static void apply_rule(walk *w, const varden_op *op)
{
    const vd_gradient_rule *rule = find_rule(op->node->op);
    if (!rule)
        refuse(w->g, op);
    if (!rule || !rule->backward)
        return;
    size_t inputs = op->node->inputs.count;
    vd_backward b = {.g = w->g,
                     .op = op,
                     .variant = rule->variant,
                     .x = vd_arena_alloc(w->arena, inputs, sizeof *b.x),
                     .y = &op->outputs[0],
                     .dys = vd_arena_alloc(w->arena, op->node->output_count, sizeof *b.dys),
                     .dx = vd_arena_alloc(w->arena, inputs, sizeof *b.dx)};
    for (size_t i = 0; i < inputs; i++)
        b.x[i] = vd_op_input(op, i);
    for (int k = 0; k < op->node->output_count; k++) {
        vd_gradient sum = total(w, &op->outputs[k]);
        b.dys[k] = sum.values ? vd_gradient_dense(w->g, sum, &op->outputs[k]) : NULL;
    }
    bool is_capture = vd_is_capture(op); /* Its first output may be another branch's. */
    b.dy = b.dys[0] || is_capture ? b.dys[0] : vd_gradient_dense(w->g, (vd_gradient){0}, b.y);
    if (!vd_build_ok(w->g))
        return;
    rule->backward(&b);
    for (size_t i = 0; i < inputs; i++)
        contribute(w, b.x[i], b.dx[i]);
}

static bool has_varying_input(const walk *w, const varden_op *op)
{
    for (size_t i = 0; i < op->node->inputs.count; i++)
        if (carries_gradient(w, vd_op_input(op, i)))
            return true;
    return false;
}

/* Such a gradient cannot be made dense. */
static bool takes_table_into_branch(const varden_op *op)
{
    const vd_variable *variable = vd_is_capture(op) ? vd_op_input(op, 0)->variable : NULL;
    return variable && variable->table && op->region->sibling;
}

/* A gradient is built in its op's branch and on its op's device. But the ops around the caller's
 * own region are differentiated inside it, and no work is added to a variable's task. */
static void step_back(walk *w, const varden_op *op)
{
    varden_graph *g = w->g;
    bool surrounds = vd_region_encloses(op->region, g->scope->region);
    if (surrounds && vd_is_capture(op)) {
        for (int k = 0; k < op->node->output_count; k++)
            contribute(w, vd_op_input(op, 0), total(w, &op->outputs[k]));
        return;
    }
    vd_scope *outer = vd_scope_enter(g);
    vd_scope_name(g, op->node->name);
    if (!surrounds)
        vd_scope_region(g, op->region);
    if (op->node->device[0] && !vd_node_attr(op->node, "_class"))
        g->scope->device = op->node->device;
    if (takes_table_into_branch(op))
        contribute(w, vd_op_input(op, 0),
                   vd_table_leave_branch(g, op, total(w, &op->outputs[op->region->taken_if])));
    else
        apply_rule(w, op);
    g->scope = outer;
}

static bool are_differentiable(varden_graph *g, size_t count, varden_output *const *outputs)
{
    if (!vd_all_usable(g, count, outputs))
        return false;
    for (size_t i = 0; i < count; i++) {
        vd_error err;
        if (!can_vary(outputs[i]))
            vd_build_fail(g, VD_INVALID_ARGUMENT, "A gradient needs floats, but '%s' is %s",
                          varden_output_name(outputs[i]), vd_dtype_name(outputs[i]->dtype));
        else if (!vd_region_encloses(outputs[i]->op->region, g->scope->region))
            vd_build_check(g, vd_api_check_reachable(g, outputs[i]->op, "usable here", &err), &err);
    }
    return vd_build_ok(g);
}

void vd_backpropagate(varden_graph *g, varden_output *y, size_t count, varden_output *const *xs,
                      vd_gradient *gradients)
{
    if (!are_differentiable(g, 1, &y) || !are_differentiable(g, count, xs))
        return;
    walk w = {g, vd_arena_new(), g->ops.count};
    w.depends = vd_arena_alloc(w.arena, w.node_count, sizeof *w.depends);
    w.sums = vd_arena_alloc(w.arena, w.node_count, sizeof *w.sums);
    for (size_t i = 0; i < count; i++)
        w.depends[origin(xs[i])->source.node->id] = true;
    mark_dependents(&w);

    vd_scope *outer = vd_scope_enter(g);
    vd_scope_name(g, "gradients");
    vd_scope_region(g, g->scope->region); /* Controls would make each rule read variables anew. */
    varden_output *one = vd_scalar_like(g, y, 1);
    contribute(&w, y,
               (vd_gradient){y->shape.rank ? VD_CALL(g, "Fill", vd_shape_of(g, y), one) : one});
    for (int n = y->source.node->id; n >= 0 && vd_build_ok(g); n--)
        if (w.sums[n] && has_varying_input(&w, g->ops.items[n]))
            step_back(&w, g->ops.items[n]);
    for (size_t i = 0; i < count; i++)
        gradients[i] = total(&w, origin(xs[i]));
    g->scope = outer;
    vd_unref(w.arena);
}

void varden_gradients(varden_graph *graph, varden_output *y, size_t count, varden_output *const *xs,
                      varden_output **gradients)
{
    vd_outputs leaves = vd_leaves(graph, count, xs);
    vd_gradient *found = VD_GRAPH_ARRAY(graph, vd_gradient, leaves.count);
    vd_backpropagate(graph, y, leaves.count, leaves.items, found);
    varden_output **dense = VD_GRAPH_ARRAY(graph, varden_output *, leaves.count);
    for (size_t i = 0; i < count && vd_build_ok(graph); i++)
        if (xs[i]->variable)
            vd_dense_variable_of(graph, xs[i], "take the whole gradient of");
    for (size_t i = 0; i < leaves.count; i++)
        dense[i] = vd_gradient_dense(graph, found[i], leaves.items[i]);
    for (size_t i = 0; i < count; i++) {
        if (!vd_build_ok(graph)) {
            gradients[i] = NULL;
            continue;
        }
        const vd_variable *whole = vd_whole_of(xs[i]);
        gradients[i] = whole ? vd_join_parts(graph, NULL, whole, dense) : *dense;
        dense += whole ? whole->part_count : 1;
    }
}
