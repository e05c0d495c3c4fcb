/* Callers are expanded in the order of their ids, so those in a body come up later in the same
 * sweep. An expanded caller stays as a NoOp that carries its control edges, and the users of its
 * outputs are rewired at the end.
 *
 * Every body hangs off a pivot, which gives it its frame and its deadness. A loop has a variable
 * of its own for that, the token, which also makes an iteration wait for the effects of the last.
 */
#include "common/graph/lower.h"

#include "common/graph/attr.h"
#include "common/graph/function.h"
#include "common/graph/marks.h"
#include "common/graph/topology.h"

enum { MAX_CALL_DEPTH = 100, MAX_GROWTH = 1 << 22, DEFAULT_PARALLEL_ITERATIONS = 10 };

typedef struct {
    int depth;
    bool conditional; /* Its outputs may be dead, or in a frame that no pivot stands for. */
    bool is_root, is_lowered;
    const vd_output *results;
    size_t result_count;
} node_state;

typedef struct {
    vd_inliner in;
    VD_VEC(node_state) states;
    vd_node *caller; /* The one being expanded. */
} lowering;

static void track_new_nodes(lowering *l, bool conditional)
{
    int depth = l->states.items[l->caller->id].depth + 1;
    while (l->states.count < l->in.graph->nodes.count)
        VD_PUSH(&l->states, (node_state){depth, conditional});
}

static vd_node *add(lowering *l, const char *role, int64_t number, const char *op, vd_dtype type,
                    vd_output input)
{
    return vd_add_plumbing(&l->in, l->caller, role, number, op, type, input);
}

static void add_control(lowering *l, vd_node *node, vd_node *source)
{
    if (source)
        vd_node_add_control(l->in.graph, node, source);
}

static void *allocate(lowering *l, size_t count, size_t size)
{
    return vd_arena_alloc(l->in.scratch, count, size);
}

static vd_code open_function(lowering *l, const Tensorflow__NameAttrList *callee, size_t inputs,
                             vd_function *out)
{
    VD_TRY(vd_function_open(&l->in, l->caller, callee, out));
    if (out->inputs.count != inputs)
        return vd_fail(l->in.err, VD_INVALID_ARGUMENT,
                       "Function '%s' takes %zu inputs but is given %zu", out->def->signature->name,
                       out->inputs.count, inputs);
    return VD_OK;
}

static vd_code get_func(lowering *l, const char *attr, const Tensorflow__NameAttrList **out)
{
    *out = vd_node_func(l->caller, attr);
    return *out ? VD_OK : vd_fail(l->in.err, VD_INVALID_ARGUMENT, "Attr '%s' is missing", attr);
}

static vd_code inline_body(lowering *l, const vd_function *function, const char *part,
                           const vd_argument *arguments, vd_node *pivot, vd_inlined *out)
{
    track_new_nodes(l, false);
    VD_TRY(vd_function_inline(&l->in, function, l->caller, part, arguments, pivot, out));
    track_new_nodes(l, out->has_flow);
    return VD_OK;
}

/* What everything in the expansion waits for, or NULL. `types` are those of the last inputs. */
static vd_node *add_entry(lowering *l, const vd_dtypes *types)
{
    vd_node *caller = l->caller;
    const vd_output *inputs = caller->inputs.items;
    size_t skipped = caller->inputs.count - types->count;
    for (size_t i = 0; l->states.items[caller->id].conditional && i < types->count; i++)
        if (l->states.items[inputs[skipped + i].node->id].conditional)
            add_control(l, caller,
                        vd_arrival_of(&l->in, caller, "input", (int64_t)i, types->items[i],
                                      inputs[skipped + i]));
    if (caller->controls.count <= 1)
        return caller->controls.count ? caller->controls.items[0] : NULL;
    vd_node *entry = add(l, "entry", VD_UNNUMBERED, "NoOp", VD_NO_TYPE, (vd_output){0});
    for (size_t i = 0; i < caller->controls.count; i++)
        add_control(l, entry, caller->controls.items[i]);
    return entry;
}

/* Leaves the caller as a NoOp that follows `ran`. It also waits for the results, unless the
 * function has said which of its nodes matter and the step did not ask for the caller itself. */
static void retire_caller(lowering *l, const vd_output *results, const vd_dtypes *types,
                          vd_node *ran, bool has_effects)
{
    vd_node *caller = l->caller;
    node_state *state = &l->states.items[caller->id];
    state->is_lowered = true;
    state->results = results;
    state->result_count = types->count;
    bool is_target = vd_node_bool(caller, VD_MARK_TARGET, false);
    caller->op = "NoOp";
    caller->inputs.count = caller->controls.count = caller->attrs.count = 0;
    if (is_target)
        vd_node_set_bool(l->in.graph, caller, VD_MARK_TARGET, true);
    add_control(l, caller, ran);
    for (size_t i = 0; (state->is_root || !has_effects) && i < types->count; i++)
        add_control(
            l, caller,
            vd_arrival_of(&l->in, caller, "output", (int64_t)i, types->items[i], results[i]));
}

static vd_code lower_call(lowering *l, const Tensorflow__NameAttrList *callee)
{
    vd_function function;
    VD_TRY(open_function(l, callee, l->caller->inputs.count, &function));
    vd_argument *arguments = allocate(l, function.inputs.count, sizeof *arguments);
    for (size_t i = 0; i < function.inputs.count; i++)
        arguments[i].value = l->caller->inputs.items[i];
    vd_node *entry = add_entry(l, &function.inputs);
    vd_inlined body;
    VD_TRY(inline_body(l, &function, "call", arguments, entry, &body));
    retire_caller(l, body.results, &function.outputs, body.effects ? body.effects : entry,
                  body.effects != NULL);
    return VD_OK;
}

static bool same_types(const vd_dtypes *a, const vd_dtypes *b)
{
    return a->count == b->count &&
           (a->count == 0 || memcmp(a->items, b->items, a->count * sizeof *a->items) == 0);
}

/* `ways` is 0 for a Switch on a bool. */
static vd_node *add_switch(lowering *l, int64_t number, vd_dtype type, vd_output value,
                           vd_node *selector, size_t ways)
{
    vd_node *node = add(l, "switch", number, ways ? "_SwitchN" : "Switch", type, value);
    vd_node_add_input(l->in.graph, node, selector, 0);
    if (ways)
        vd_node_set_int(l->in.graph, node, "num_outs", (int64_t)ways);
    return node;
}

static vd_node *add_merge(lowering *l, int64_t number, vd_dtype type, size_t ways)
{
    vd_node *node = add(l, "merge", number, "Merge", type, (vd_output){0});
    vd_node_set_int(l->in.graph, node, "N", (int64_t)ways);
    return node;
}

/* An If is a Case whose branches are else and then. */
static vd_code lower_branches(lowering *l, const Tensorflow__NameAttrList *const *callees,
                              size_t count, bool is_if)
{
    vd_graph *graph = l->in.graph;
    vd_node *caller = l->caller;
    if (caller->inputs.count == 0 || count == 0)
        return vd_fail(l->in.err, VD_INVALID_ARGUMENT, "It needs a selector and a branch");
    vd_function *branches = allocate(l, count, sizeof *branches);
    for (size_t b = 0; b < count; b++) {
        VD_TRY(open_function(l, callees[b], caller->inputs.count - 1, &branches[b]));
        if (!same_types(&branches[b].outputs, &branches[0].outputs))
            return vd_fail(l->in.err, VD_INVALID_ARGUMENT,
                           "Branches '%s' and '%s' return different types", callees[0]->name,
                           callees[b]->name);
    }
    const vd_dtypes *inputs = &branches[0].inputs, *outputs = &branches[0].outputs;
    vd_dtype selector_type = is_if ? VD_BOOL : VD_I32;
    size_t ways = is_if ? 0 : count;

    vd_node *selector =
        add(l, "selector", VD_UNNUMBERED, is_if ? "ToBool" : "Identity",
            is_if ? vd_node_type(caller, "Tcond", VD_BOOL) : VD_I32, caller->inputs.items[0]);
    add_control(l, selector, add_entry(l, inputs));
    vd_node *fork =
        add_switch(l, VD_UNNUMBERED, selector_type, (vd_output){selector}, selector, ways);
    vd_node *join = add_merge(l, VD_UNNUMBERED, selector_type, count);
    vd_argument *arguments = allocate(l, inputs->count, sizeof *arguments);
    for (size_t i = 0; i < inputs->count; i++)
        arguments[i] = (vd_argument){{add_switch(l, (int64_t)i, inputs->items[i],
                                                 caller->inputs.items[i + 1], selector, ways)},
                                     true};
    vd_output *results = allocate(l, outputs->count, sizeof *results);
    for (size_t i = 0; i < outputs->count; i++)
        results[i].node = add_merge(l, (int64_t)i, outputs->items[i], count);

    bool has_effects = false;
    for (size_t b = 0; b < count; b++) {
        const char *part =
            is_if ? (b ? "then" : "else") : vd_arena_format(l->in.scratch, "branch%zu", b);
        vd_node *pivot =
            add(l, "pivot", (int64_t)b, "Identity", selector_type, (vd_output){fork, (int)b});
        for (size_t i = 0; i < inputs->count; i++)
            arguments[i].value.index = (int)b;
        vd_inlined body;
        VD_TRY(inline_body(l, &branches[b], part, arguments, pivot, &body));
        for (size_t i = 0; i < outputs->count; i++)
            vd_node_add_input(graph, results[i].node, body.results[i].node, body.results[i].index);
        if (body.effects)
            pivot = vd_add_forwarder(&l->in, caller, "ran", (int64_t)b, selector_type,
                                     (vd_output){pivot}, body.effects);
        vd_node_add_input(graph, join, pivot, 0);
        has_effects |= body.effects != NULL;
    }
    retire_caller(l, results, outputs, join, has_effects);
    return VD_OK;
}

static vd_node *add_enter(lowering *l, int64_t number, vd_dtype type, vd_output value,
                          bool is_constant, vd_node *entry)
{
    vd_graph *graph = l->in.graph;
    vd_node *node = add(l, "enter", number, "Enter", type, value);
    int64_t parallel = vd_node_int(l->caller, "parallel_iterations", DEFAULT_PARALLEL_ITERATIONS);
    vd_node_set_text(graph, node, "frame_name", l->caller->name);
    vd_node_set_bool(graph, node, "is_constant", is_constant);
    vd_node_set_int(graph, node, "parallel_iterations", parallel);
    add_control(l, node, entry);
    return node;
}

typedef struct {
    int64_t number;
    vd_dtype type;
    vd_node *merge, *fork;
} loop_variable;

static loop_variable begin_variable(lowering *l, int64_t number, vd_dtype type, vd_output initial,
                                    vd_node *entry, vd_node *proceed)
{
    vd_node *merge = add_merge(l, number, type, 2);
    vd_node_add_input(l->in.graph, merge, add_enter(l, number, type, initial, false, entry), 0);
    return (loop_variable){number, type, merge,
                           add_switch(l, number, type, (vd_output){merge}, proceed, 0)};
}

/* Returns the Exit. */
static vd_node *end_variable(lowering *l, const loop_variable *v, vd_output next, vd_node *after)
{
    vd_node *back = add(l, "next", v->number, "NextIteration", v->type, next);
    add_control(l, back, after);
    vd_node_add_input(l->in.graph, v->merge, back, 0);
    return add(l, "exit", v->number, "Exit", v->type, (vd_output){v->fork, 0});
}

static vd_code add_token(lowering *l, vd_node *entry, vd_node *proceed, loop_variable *token)
{
    vd_node *start = add(l, "token", VD_UNNUMBERED, "Const", VD_NO_TYPE, (vd_output){0});
    add_control(l, start, entry);
    vd_node_set_type(l->in.graph, start, "dtype", VD_BOOL);
    *token = begin_variable(l, VD_UNNUMBERED, VD_BOOL, (vd_output){start}, NULL, proceed);
    vd_tensor *value = vd_tensor_scalar(VD_BOOL, &(bool){true});
    vd_code rc = vd_node_set_tensor(l->in.graph, start, "value", value, l->in.err);
    vd_unref(value);
    return rc;
}

static vd_code open_loop(lowering *l, vd_function *cond, vd_function *body)
{
    const Tensorflow__NameAttrList *callee;
    VD_TRY(get_func(l, "cond", &callee));
    VD_TRY(open_function(l, callee, l->caller->inputs.count, cond));
    VD_TRY(get_func(l, "body", &callee));
    VD_TRY(open_function(l, callee, l->caller->inputs.count, body));
    if (cond->outputs.count != 1)
        return vd_fail(l->in.err, VD_INVALID_ARGUMENT, "Its cond must return one value, not %zu",
                       cond->outputs.count);
    if (!same_types(&body->inputs, &body->outputs))
        return vd_fail(l->in.err, VD_INVALID_ARGUMENT,
                       "Its body must return the types that it takes");
    return VD_OK;
}

static vd_code lower_while(lowering *l)
{
    vd_function cond, body;
    VD_TRY(open_loop(l, &cond, &body));
    const vd_dtypes *types = &body.inputs;
    const vd_output *initial = l->caller->inputs.items;
    const bool *invariant = vd_function_invariants(&l->in, &body);
    vd_node *entry = add_entry(l, types);
    vd_node *proceed = add(l, "proceed", VD_UNNUMBERED, "LoopCond", VD_NO_TYPE, (vd_output){0});
    loop_variable token, *variables = allocate(l, types->count, sizeof *variables);
    VD_TRY(add_token(l, entry, proceed, &token));

    vd_argument *tested = allocate(l, types->count, sizeof *tested);
    vd_argument *passed = allocate(l, types->count, sizeof *passed);
    for (size_t i = 0; i < types->count; i++) {
        if (invariant[i]) {
            tested[i].value.node = passed[i].value.node =
                add_enter(l, (int64_t)i, types->items[i], initial[i], true, entry);
        } else {
            variables[i] =
                begin_variable(l, (int64_t)i, types->items[i], initial[i], entry, proceed);
            tested[i] = (vd_argument){{variables[i].merge}, body.def->n_control_ret == 0};
            passed[i] = (vd_argument){{variables[i].fork, 1}, true};
        }
    }

    vd_inlined test, step;
    VD_TRY(inline_body(l, &cond, "cond", tested, token.merge, &test));
    vd_node *truth =
        add(l, "test", VD_UNNUMBERED, "ToBool", cond.outputs.items[0], test.results[0]);
    vd_node_add_input(l->in.graph, proceed, truth, 0);
    vd_node *pivot =
        add(l, "pivot", VD_UNNUMBERED, "Identity", VD_BOOL, (vd_output){token.fork, 1});
    VD_TRY(inline_body(l, &body, "body", passed, pivot, &step));

    bool has_effects = test.effects || step.effects;
    vd_node *ran = end_variable(l, &token, (vd_output){pivot}, step.effects);
    vd_output *results = allocate(l, types->count, sizeof *results);
    for (size_t i = 0; i < types->count; i++)
        results[i].node = invariant[i] ? vd_add_forwarder(&l->in, l->caller, "exit", (int64_t)i,
                                                          types->items[i], initial[i], ran)
                                       : end_variable(l, &variables[i], step.results[i], NULL);
    retire_caller(l, results, types, ran, has_effects);
    return VD_OK;
}

static bool is_op(const vd_node *node, const char *op, const char *other_form)
{
    return vd_node_is(node, op) || vd_node_is(node, other_form);
}

static vd_code expand(lowering *l)
{
    const vd_node *caller = l->caller;
    const Tensorflow__NameAttrList *callees[2] = {0};
    if (l->states.items[caller->id].depth >= MAX_CALL_DEPTH)
        return vd_fail(l->in.err, VD_INVALID_ARGUMENT,
                       "Functions are nested more than %d deep; recursion is not supported",
                       MAX_CALL_DEPTH);
    if (is_op(caller, "While", "StatelessWhile"))
        return lower_while(l);
    if (is_op(caller, "If", "StatelessIf")) {
        VD_TRY(get_func(l, "else_branch", &callees[0]));
        VD_TRY(get_func(l, "then_branch", &callees[1]));
        return lower_branches(l, callees, 2, true);
    }
    if (is_op(caller, "Case", "StatelessCase")) {
        const Tensorflow__AttrValue__ListValue *list = vd_node_list(caller, "branches");
        return lower_branches(l, (const Tensorflow__NameAttrList *const *)list->func, list->n_func,
                              false);
    }
    if (is_op(caller, "PartitionedCall", "StatefulPartitionedCall"))
        VD_TRY(get_func(l, "f", &callees[0]));
    return lower_call(l, callees[0]);
}

static vd_code survey(lowering *l)
{
    const vd_graph *graph = l->in.graph;
    vd_topology t;
    vd_code rc = vd_topology_build(graph, &t, l->in.err);
    for (size_t n = 0; n < graph->nodes.count; n++)
        VD_PUSH(&l->states, (node_state){0});
    for (size_t n = 0; rc == VD_OK && n < graph->nodes.count; n++) {
        const vd_node *node = t.order[n];
        node_state *state = &l->states.items[node->id];
        vd_flow flow = t.flow[node->id];
        state->is_root = vd_is_root(&t, node);
        state->conditional = flow == VD_FLOW_SWITCH || flow == VD_FLOW_ENTER ||
                             (flow == VD_FLOW_RECV && !vd_node_attr(node, VD_MARK_SLOT));
        for (size_t i = 0; i < vd_source_count(node); i++)
            state->conditional |= l->states.items[vd_source_at(node, i)->id].conditional;
    }
    vd_unref(t.arena);
    return rc;
}

/* A result is a node that is newer than its caller, so each step here goes one body deeper. */
static vd_code rewire(const lowering *l, vd_node *node)
{
    for (size_t i = 0; i < node->inputs.count; i++) {
        vd_output *input = &node->inputs.items[i];
        while (l->states.items[input->node->id].is_lowered) {
            const node_state *state = &l->states.items[input->node->id];
            if ((size_t)input->index >= state->result_count)
                return vd_fail(l->in.err, VD_INVALID_ARGUMENT,
                               "Node '%s' uses output %d of node '%s', which has %zu outputs",
                               node->name, input->index, input->node->name, state->result_count);
            *input = state->results[input->index];
        }
    }
    return VD_OK;
}

static vd_code lower_all(lowering *l)
{
    vd_graph *graph = l->in.graph;
    VD_TRY(survey(l));
    for (size_t n = 0; n < graph->nodes.count; n++) {
        l->caller = graph->nodes.items[n];
        if (!vd_is_functional(&l->in, l->caller))
            continue;
        vd_code rc = expand(l);
        if (rc != VD_OK)
            return vd_error_wrap(l->in.err, rc, "%s node '%.200s'", l->caller->op, l->caller->name);
        track_new_nodes(l, false);
    }
    bool *keep = allocate(l, graph->nodes.count, sizeof *keep);
    for (size_t n = 0; n < graph->nodes.count; n++) {
        VD_TRY(rewire(l, graph->nodes.items[n]));
        keep[n] = l->states.items[n].is_root;
    }
    vd_graph_sweep(graph, keep);
    return VD_OK;
}

vd_code vd_graph_lower(vd_graph *graph, const vd_signatures *signatures, vd_error *err)
{
    lowering l = {{graph, signatures, .budget = MAX_GROWTH, .err = err}};
    size_t first = 0;
    while (first < graph->nodes.count && !vd_is_functional(&l.in, graph->nodes.items[first]))
        first++;
    if (first == graph->nodes.count)
        return VD_OK;
    l.in.scratch = vd_arena_new();
    vd_code rc = lower_all(&l);
    vd_unref(l.in.scratch);
    free(l.states.items);
    return rc;
}
