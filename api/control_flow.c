/* Conds and while loops, as Switch, Merge, Enter, Exit and NextIteration nodes.
 *
 * Each op belongs to a region: a branch, a loop, or the outside. A value from an enclosing region
 * is captured through a Switch or a constant Enter; any other use across regions is refused. The
 * control scopes around a cond or loop apply to its predicate or its initial values, which
 * everything inside follows. */
#include "api/op_builder.h"

bool vd_region_encloses(const vd_region *outer, const vd_region *inner)
{
    while (inner && inner != outer)
        inner = inner->outer;
    return inner == outer;
}

static bool is_visible(varden_graph *g, const vd_region *region, const varden_op *op)
{
    if (vd_region_encloses(op->region, region))
        return true;
    vd_error err;
    return vd_build_check(g, vd_api_check_reachable(g, op, "usable here", &err), &err);
}

static varden_output *enter(varden_graph *g, vd_region *loop, varden_output *value, bool is_ref,
                            bool is_constant)
{
    varden_op_builder *b = VD_BEGIN(g, is_ref ? "RefEnter" : "Enter", value);
    varden_attr_string(b, "frame_name", loop->name);
    varden_attr_bool(b, "is_constant", is_constant);
    varden_output *inside = vd_finish(b);
    if (inside)
        inside->op->region = loop;
    return inside;
}

static varden_output *switch_into(varden_graph *g, vd_region *branch, varden_output *value,
                                  bool is_ref)
{
    varden_op *op =
        varden_build_finish(VD_BEGIN(g, is_ref ? "RefSwitch" : "Switch", value, branch->predicate));
    if (op)
        op->region = branch;
    return varden_op_output(op, branch->taken_if);
}

static const char *prefix_of(varden_graph *g, const vd_region *region)
{
    return vd_arena_format(g->nodes->arena, "%s/", region->name);
}

varden_output *vd_capture(varden_graph *g, vd_region *region, varden_output *output)
{
    if (!vd_usable(g, output) || !is_visible(g, region, output->op))
        return NULL;
    if (output->op->region == region)
        return output;
    const void *key[] = {region, output};
    varden_output *inside = vd_map_get(&g->captures, key, sizeof key);
    if (inside)
        return inside;

    vd_scope *outer = vd_scope_enter(g);
    vd_scope_region(g, region->outer);
    g->scope->prefix = prefix_of(g, region);
    /* Beside its source, so that a branch not taken moves no data between tasks. */
    vd_scope_colocate(g, output);
    bool is_ref = output->source.node->output_ports[output->source.index].is_ref;
    inside = region->sibling ? switch_into(g, region, output, is_ref)
                             : enter(g, region, output, is_ref, true);
    g->scope = outer;
    if (!inside)
        return NULL;
    inside->constant = output->constant;
    if (is_ref || output->dtype == VD_RESOURCE)
        inside->variable = output->variable;
    vd_map_put(&g->captures, key, sizeof key, inside);
    return inside;
}

bool vd_is_capture(const varden_op *op)
{
    if (!op->region || op->node->inputs.count == 0)
        return false;
    bool comes_from_outside = vd_op_input(op, 0)->op->region == op->region->outer;
    return comes_from_outside &&
           (op->region->sibling || vd_node_bool(op->node, "is_constant", false));
}

/* A control edge cannot enter a loop, so a value that follows the op does. */
varden_op *vd_capture_control(varden_graph *g, vd_region *region, varden_op *op)
{
    if (!is_visible(g, region, op))
        return NULL;
    if (op->region == region)
        return op;
    vd_scope *outer = vd_scope_enter(g);
    vd_scope_region(g, op->region);
    vd_scope_control(g, op);
    varden_output *token = varden_scalar(g, VARDEN_BOOL, 1);
    vd_scope_region(g, region);
    varden_output *arrival = varden_identity(g, NULL, token);
    g->scope = outer;
    return varden_output_op(arrival);
}

/* Enters the name scope of a new cond or loop, and returns its unique full name. */
static const char *open_name(varden_graph *g, const char *name)
{
    vd_arena *arena = g->nodes->arena;
    const char *wanted = vd_arena_format(arena, "%s%s", g->scope->prefix, name);
    const char *full = wanted;
    while (vd_map_get_text(&g->taken_names, full))
        full = vd_arena_format(arena, "%s_%d", wanted, ++g->nodes->next_suffix);
    vd_map_put_text(&g->taken_names, full, g);
    g->scope->prefix = vd_arena_format(arena, "%s/", full);
    return full;
}

static bool is_predicate(varden_graph *g, const varden_output *value, const char *name)
{
    if (vd_usable(g, value) && (value->dtype != VD_BOOL || value->shape.rank > 0))
        vd_build_fail(g, VD_INVALID_ARGUMENT,
                      "The predicate of '%s' must be a bool scalar, but '%s' is %s of shape %s",
                      name, value->name, vd_dtype_name(value->dtype), VD_SHAPE_TEXT(&value->shape));
    return vd_build_ok(g);
}

/* Calls back inside `region`, and returns results that follow the effects that it made. */
static varden_output **build_part(varden_graph *g, vd_region *region, varden_body *body,
                                  varden_output *const *arguments, void *context, size_t count)
{
    varden_output **results = VD_GRAPH_ARRAY(g, varden_output *, count);
    if (!vd_build_ok(g))
        return results;
    size_t first_effect = region->effects.count;
    vd_scope *outer = vd_scope_enter(g);
    vd_scope_region(g, region);
    vd_scope *own = g->scope;
    body(g, arguments, results, context);
    if (g->scope != own)
        vd_build_fail(g, VD_INVALID_ARGUMENT, "A callback of '%s' left a scope pushed",
                      region->name);
    g->scope = own;

    if (region->effects.count > first_effect)
        vd_scope_control(g, varden_group(g, region->effects.count - first_effect,
                                         region->effects.items + first_effect));
    for (size_t i = 0; i < count; i++) {
        if (!results[i])
            vd_build_fail(g, VD_INVALID_ARGUMENT, "A callback of '%s' did not set result %zu",
                          region->name, i);
        results[i] = varden_identity(g, "result", results[i]);
    }
    g->scope = outer;
    return results;
}

/* What waits for the effects of an inner region is itself an effect of the one around it. */
static void pass_on_effects(varden_graph *g, const vd_region *region, varden_output *result)
{
    if (result && region->outer && region->effects.count)
        VD_ARENA_PUSH(g->nodes->arena, &region->outer->effects, result->op);
}

static void open_branch(varden_graph *g, vd_region *branch)
{
    vd_scope *outer = vd_scope_enter(g);
    vd_scope_region(g, branch);
    branch->pivot = varden_output_op(
        varden_identity(g, branch->taken_if ? "if_true" : "if_false", branch->predicate));
    g->scope = outer;
}

static bool can_build(varden_graph *g, const char *name, varden_body *first, varden_body *second,
                      size_t count, varden_output *const *results)
{
    if (!first || !second || !results || count == 0)
        vd_build_fail(g, VD_INVALID_ARGUMENT, "'%s' needs two callbacks and at least one result",
                      name);
    return vd_build_ok(g);
}

static void clear(size_t count, varden_output **results)
{
    for (size_t i = 0; results && i < count; i++)
        results[i] = NULL;
}

static void build_cond(varden_graph *g, const char *name, varden_output *predicate,
                       varden_body *const bodies[2], void *context, size_t count,
                       varden_output **results)
{
    predicate = varden_identity(g, "predicate", predicate);
    vd_scope_region(g, g->scope->region);
    vd_region *branches = VD_GRAPH_ARRAY(g, vd_region, 2);
    varden_output **values[2];
    for (int taken_if = 1; taken_if >= 0; taken_if--) {
        vd_region *branch = &branches[taken_if];
        *branch = (vd_region){g->scope->region, name, &branches[!taken_if], predicate, taken_if};
        open_branch(g, branch);
        values[taken_if] = build_part(g, branch, bodies[taken_if], NULL, context, count);
    }
    for (size_t i = 0; i < count && vd_build_ok(g); i++) {
        varden_output *no = values[0][i], *yes = values[1][i];
        if (no->dtype != yes->dtype)
            vd_build_fail(g, VD_INVALID_ARGUMENT,
                          "Result %zu of cond '%s' is %s if true, but %s if false", i, name,
                          vd_dtype_name(yes->dtype), vd_dtype_name(no->dtype));
        results[i] = vd_merge_branches(g, no, yes);
    }
    pass_on_effects(g, branches[0].effects.count ? &branches[0] : &branches[1], results[0]);
}

varden_output *vd_merge_branches(varden_graph *g, varden_output *a, varden_output *b)
{
    if (!vd_usable(g, a) || !vd_usable(g, b))
        return NULL;
    vd_scope *outer = vd_scope_enter(g);
    vd_scope_region(g, a->op->region->outer);
    varden_op_builder *builder = VD_BEGIN(g, "Merge", a, b);
    if (builder)
        builder->joins_branches = true;
    varden_output *merged = vd_finish(builder);
    g->scope = outer;
    return merged;
}

void varden_cond(varden_graph *graph, const char *name, varden_output *predicate,
                 varden_body *if_true, varden_body *if_false, void *context, size_t count,
                 varden_output **results)
{
    vd_scope *outer = vd_scope_enter(graph);
    name = open_name(graph, name ? name : "cond");
    if (can_build(graph, name, if_true, if_false, count, results) &&
        is_predicate(graph, predicate, name))
        build_cond(graph, name, predicate, (varden_body *[]){if_false, if_true}, context, count,
                   results);
    graph->scope = outer;
    if (!vd_build_ok(graph))
        clear(count, results);
}

static void close_back_edge(varden_graph *g, const vd_region *loop, size_t i, varden_output *merge,
                            varden_output *next)
{
    if (next->dtype != merge->dtype || !vd_shape_merge(&next->shape, &merge->shape, NULL))
        vd_build_fail(g, VD_INVALID_ARGUMENT,
                      "Value %zu of while loop '%s' starts as %s of shape %s, but the body makes "
                      "it %s of shape %s",
                      i, loop->name, vd_dtype_name(merge->dtype), VD_SHAPE_TEXT(&merge->shape),
                      vd_dtype_name(next->dtype), VD_SHAPE_TEXT(&next->shape));
    varden_output *back = VD_CALL(g, "NextIteration", next);
    if (back)
        merge->source.node->inputs.items[1] = back->source;
}

static void build_loop(varden_graph *g, vd_region *loop, varden_body *condition, varden_body *body,
                       void *context, size_t count, varden_output *const *initial,
                       varden_output **results)
{
    varden_output **merges = VD_GRAPH_ARRAY(g, varden_output *, count);
    varden_output **arguments = VD_GRAPH_ARRAY(g, varden_output *, count);
    varden_op **switches = VD_GRAPH_ARRAY(g, varden_op *, count);
    for (size_t i = 0; i < count; i++)
        merges[i] = enter(g, loop, initial[i], false, false);
    vd_scope_region(g, loop);
    for (size_t i = 0; i < count; i++)
        merges[i] = VD_CALL(g, "Merge", merges[i], merges[i]);
    loop->pivot = varden_output_op(merges[0]);
    varden_output *predicate = build_part(g, loop, condition, merges, context, 1)[0];
    if (!is_predicate(g, predicate, loop->name))
        return;

    predicate = VD_CALL(g, "LoopCond", predicate);
    for (size_t i = 0; i < count; i++) {
        switches[i] = varden_build_finish(VD_BEGIN(g, "Switch", merges[i], predicate));
        arguments[i] = varden_identity(g, NULL, varden_op_output(switches[i], 1));
    }
    loop->pivot = varden_output_op(arguments[0]);
    varden_output **next = build_part(g, loop, body, arguments, context, count);
    for (size_t i = 0; i < count && vd_build_ok(g); i++) {
        close_back_edge(g, loop, i, merges[i], next[i]);
        results[i] = VD_CALL(g, "Exit", varden_op_output(switches[i], 0));
        if (results[i])
            results[i]->op->region = loop->outer;
    }
    if (vd_build_ok(g))
        pass_on_effects(g, loop, results[0]);
}

void varden_while_loop(varden_graph *graph, const char *name, varden_body *condition,
                       varden_body *body, void *context, size_t count,
                       varden_output *const *initial, varden_output **results)
{
    vd_scope *outer = vd_scope_enter(graph);
    vd_region *loop = VD_GRAPH_ARRAY(graph, vd_region, 1);
    *loop = (vd_region){outer->region, open_name(graph, name ? name : "while")};
    graph->open_loops++;
    if (can_build(graph, loop->name, condition, body, count, results) &&
        vd_all_usable(graph, count, initial))
        build_loop(graph, loop, condition, body, context, count, initial, results);
    graph->open_loops--;
    graph->scope = outer;
    if (!vd_build_ok(graph))
        clear(count, results);
    else if (graph->open_loops == 0)
        graph->complete = graph->ops.count;
}
