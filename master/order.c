/* Makes a read that finds its variable uninitialized wait for an assignment in the same step,
 * where that cannot deadlock. The executor does the waiting: see marks.h.
 *
 * We look for cycles in the graph of what needs what. Besides the nodes it has a vertex for each
 * variable, which its reads need and which needs its assignments, and one for each loop, which its
 * exits need and which needs all that is in it. An assignment on a cycle with its own variable may
 * be waiting for a read of it, and so opens no gate. */
#include "master/components.h"
#include "master/stages.h"

enum { MOST_NAMES_SHOWN = 24 };

typedef struct {
    bool is_assigned, is_read, can_open, always_waits;
    int gate;
} variable_use;

typedef struct {
    vd_graph *graph;
    const vd_topology *topology;
    vd_variables variables;
    variable_use *uses;
    vd_digraph needs;
    int first_variable, first_frame; /* Among the vertices. */
    const int *component;
    const char **cycles; /* By component: its text, "" if it has none, or NULL if not known yet. */
    vd_path_finder finder;
} ordering;

/* The variable that the node gives a value once per step, or -1. */
static int assigned_by(const ordering *o, const vd_node *node)
{
    if (!vd_node_has(node, VD_OP_INITIALIZES) || o->topology->frame[node->id] != 0 ||
        !vd_location_of(node)->is_varden)
        return -1;
    return vd_variable_at(&o->variables, node->inputs.items[0]);
}

/* The variable whose value the node uses through that input, if the step assigns it, or -1. */
static int read_by(const ordering *o, const vd_node *node, size_t input)
{
    vd_output source = node->inputs.items[input];
    int variable = vd_variable_at(&o->variables, source);
    if (variable < 0 || !o->uses[variable].is_assigned || !node->signature ||
        vd_node_has(source.node, VD_OP_INITIALIZES) ||
        vd_site_of(node) != vd_site_of(o->variables.all.items[variable].node))
        return -1;
    bool takes_handle = vd_is_handle(node->input_ports[input]);
    bool ignores_value = vd_node_has(node, VD_OP_HANDLE_ONLY) ||
                         (input == 0 && vd_node_has(node, VD_OP_INITIALIZES));
    return takes_handle && ignores_value ? -1 : variable;
}

static void add_needs(ordering *o, const vd_node *node)
{
    const vd_topology *t = o->topology;
    int id = node->id, assigned = assigned_by(o, node);
    for (size_t i = 0; i < vd_source_count(node); i++)
        vd_digraph_add(&o->needs, id, vd_source_at(node, i)->id);
    for (size_t i = 0; i < node->inputs.count; i++) {
        int variable = read_by(o, node, i);
        if (variable >= 0) {
            o->uses[variable].is_read = true;
            vd_digraph_add(&o->needs, id, o->first_variable + variable);
        }
    }
    if (assigned >= 0)
        vd_digraph_add(&o->needs, o->first_variable + assigned, id);
    if (t->flow[id] == VD_FLOW_EXIT)
        vd_digraph_add(&o->needs, id, o->first_frame + t->frame[id]);
    if (t->output_frame[id] != 0)
        vd_digraph_add(&o->needs, o->first_frame + t->output_frame[id], id);
}

static bool opens_gate(const ordering *o, const vd_node *node, int variable)
{
    return variable >= 0 && o->uses[variable].is_read &&
           o->component[node->id] != o->component[o->first_variable + variable];
}

static void mark_assignments(ordering *o, size_t member_count)
{
    int *gate_counts = vd_arena_alloc(o->topology->arena, member_count, sizeof *gate_counts);
    for (size_t n = 0; n < o->graph->nodes.count; n++) {
        vd_node *node = o->graph->nodes.items[n];
        int variable = assigned_by(o, node);
        if (!opens_gate(o, node, variable))
            continue;
        variable_use *use = &o->uses[variable];
        if (!use->can_open)
            use->gate = gate_counts[vd_location_of(node)->member]++;
        use->can_open = true;
        use->always_waits |= vd_node_bool(node, VD_MARK_INITIALIZER, false);
        vd_node_set_int(o->graph, node, VD_MARK_OPENS_GATE, use->gate);
    }
}

static bool is_variable(const ordering *o, int vertex)
{
    return vertex >= o->first_variable && vertex < o->first_frame;
}

static const char *name_at(const ordering *o, int vertex)
{
    return o->variables.all.items[vertex - o->first_variable].name;
}

/* A way from `start` to another variable of its component and back. "" if it is alone there. */
static const char *describe_cycle(ordering *o, int start)
{
    const int *path;
    size_t length = vd_shortest_path(&o->finder, start, o->first_variable, o->first_frame, &path);
    if (length == 0)
        return "";
    int other = path[length - 1], shown = 0;
    vd_error text;
    vd_error_set(&text, VD_OK, "The initializers form a cycle: %s needs %s", name_at(o, start),
                 name_at(o, other));
    length = vd_shortest_path(&o->finder, other, start, start + 1, &path);
    for (size_t i = 0; i < length; i++) {
        if (is_variable(o, path[i]) && shown++ < MOST_NAMES_SHOWN)
            vd_error_append(&text, ", which needs %s", name_at(o, path[i]));
    }
    if (shown > MOST_NAMES_SHOWN)
        vd_error_append(&text, ", and so on");
    return vd_arena_strdup(o->topology->arena, text.message);
}

static void mark_reads(ordering *o, vd_node *node)
{
    VD_VEC(int64_t) waits = {0};
    for (size_t i = 0; i < node->inputs.count; i++) {
        int variable = read_by(o, node, i);
        if (variable < 0)
            continue;
        const variable_use *use = &o->uses[variable];
        int component = o->component[o->first_variable + variable];
        if (use->can_open) {
            VD_PUSH(&waits, (int64_t)i);
            VD_PUSH(&waits, use->gate);
            VD_PUSH(&waits, use->always_waits);
        } else if (o->component[node->id] == component) {
            if (!o->cycles[component])
                o->cycles[component] = describe_cycle(o, o->first_variable + variable);
            if (o->cycles[component][0])
                vd_node_set_text(o->graph, node, VD_MARK_INIT_CYCLE, o->cycles[component]);
        }
    }
    if (waits.count > 0)
        vd_node_set_ints(o->graph, node, VD_MARK_AWAITS_GATES, waits.items, waits.count);
    free(waits.items);
}

static void order_reads(vd_graph *graph, const vd_topology *topology, size_t member_count)
{
    vd_arena *arena = topology->arena;
    size_t count = graph->nodes.count;
    ordering o = {graph, topology, .first_variable = (int)count};
    vd_variables_trace(graph, topology, &o.variables);
    o.uses = vd_arena_alloc(arena, o.variables.all.count, sizeof *o.uses);
    bool any = false;
    for (size_t n = 0; n < count; n++) {
        int variable = assigned_by(&o, graph->nodes.items[n]);
        if (variable >= 0)
            any = o.uses[variable].is_assigned = true;
    }
    if (!any)
        return;

    o.first_frame = o.first_variable + (int)o.variables.all.count;
    size_t vertices = (size_t)o.first_frame + topology->frames.count;
    vd_digraph_init(&o.needs, arena, vertices);
    for (size_t n = 0; n < count; n++)
        add_needs(&o, graph->nodes.items[n]);
    for (int f = 1; (size_t)f < topology->frames.count; f++)
        vd_digraph_add(&o.needs, o.first_frame + topology->frames.items[f].parent,
                       o.first_frame + f);
    o.component = vd_strong_components(&o.needs);
    o.cycles = vd_arena_alloc(arena, vertices, sizeof *o.cycles);
    vd_path_finder_init(&o.finder, &o.needs, o.component);
    mark_assignments(&o, member_count);
    for (size_t n = 0; n < count; n++)
        mark_reads(&o, graph->nodes.items[n]);
}

/* Where a node's values end up. */
enum { IN_ASSIGNMENT = 1, ELSEWHERE = 2 };

static unsigned destiny_through(const vd_topology *t, const vd_edge *edge,
                                const unsigned *destinies)
{
    const vd_node *user = edge->target;
    if (edge->input == VD_CONTROL)
        return 0;
    if (vd_node_has(user, VD_OP_INITIALIZES))
        return IN_ASSIGNMENT;
    bool has_effect =
        vd_node_has(user, VD_OP_STATEFUL | VD_OP_UPDATES) && !vd_node_has(user, VD_OP_RANDOM);
    if (has_effect || vd_is_slot(user) || t->flow[user->id] == VD_FLOW_NEXT_ITERATION)
        return ELSEWHERE;
    return destinies[user->id];
}

static void mark_initial_values(vd_graph *graph, const vd_topology *t)
{
    unsigned *destinies = vd_arena_alloc(t->arena, graph->nodes.count, sizeof *destinies);
    for (size_t n = graph->nodes.count; n-- > 0;) {
        vd_node *node = t->order[n];
        for (size_t e = t->first_edge[node->id]; e < t->first_edge[node->id + 1]; e++)
            destinies[node->id] |= destiny_through(t, &t->edges[e], destinies);
        if (destinies[node->id] == IN_ASSIGNMENT && vd_node_has(node, VD_OP_RANDOM))
            vd_node_set_bool(graph, node, VD_MARK_INITIAL_VALUE, true);
    }
}

void vd_order_initializers(vd_graph *graph, const vd_topology *topology, const vd_cluster *cluster)
{
    order_reads(graph, topology, cluster->members.count);
    mark_initial_values(graph, topology);
}
