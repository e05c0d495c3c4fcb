#include "master/components.h"

enum { UNASSIGNED = -1 };

void vd_digraph_init(vd_digraph *graph, vd_arena *arena, size_t count)
{
    *graph = (vd_digraph){arena, count, vd_arena_alloc(arena, count, sizeof *graph->arcs)};
}

void vd_digraph_add(vd_digraph *graph, int from, int to)
{
    vd_arc arc = {to, graph->arcs[from]};
    graph->arcs[from] = vd_arena_copy(graph->arena, &arc, sizeof arc);
}

static int *per_vertex(const vd_digraph *graph)
{
    return vd_arena_alloc(graph->arena, graph->count, sizeof(int));
}

/* Tarjan's algorithm. `trail` is the path from the root, and `open` has the vertices that have been
 * reached but are in no component yet. */
typedef struct {
    const vd_arc **unexplored;
    int *number, *lowest, *component, *trail, *open;
    int numbered, trail_length, open_count;
} search;

static void enter(search *s, int vertex)
{
    s->number[vertex] = s->lowest[vertex] = ++s->numbered;
    s->component[vertex] = UNASSIGNED;
    s->trail[s->trail_length++] = s->open[s->open_count++] = vertex;
}

static void leave(search *s, int vertex)
{
    if (--s->trail_length > 0) {
        int *above = &s->lowest[s->trail[s->trail_length - 1]];
        *above = VD_MIN(*above, s->lowest[vertex]);
    }
    while (s->lowest[vertex] == s->number[vertex] && s->component[vertex] == UNASSIGNED)
        s->component[s->open[--s->open_count]] = vertex;
}

const int *vd_strong_components(const vd_digraph *graph)
{
    search s = {vd_arena_copy(graph->arena, graph->arcs, graph->count * sizeof *graph->arcs),
                per_vertex(graph),
                per_vertex(graph),
                per_vertex(graph),
                per_vertex(graph),
                per_vertex(graph)};
    for (int root = 0; (size_t)root < graph->count; root++) {
        if (!s.number[root])
            enter(&s, root);
        while (s.trail_length > 0) {
            int vertex = s.trail[s.trail_length - 1];
            const vd_arc *arc = s.unexplored[vertex];
            if (!arc) {
                leave(&s, vertex);
                continue;
            }
            s.unexplored[vertex] = arc->next;
            if (!s.number[arc->to])
                enter(&s, arc->to);
            else if (s.component[arc->to] == UNASSIGNED)
                s.lowest[vertex] = VD_MIN(s.lowest[vertex], s.number[arc->to]);
        }
    }
    return s.component;
}

void vd_path_finder_init(vd_path_finder *finder, const vd_digraph *graph, const int *component)
{
    *finder =
        (vd_path_finder){graph, component, per_vertex(graph), per_vertex(graph), per_vertex(graph)};
}

static size_t trace_back(vd_path_finder *finder, int start, int goal, const int **path)
{
    size_t length = 0;
    int *end = finder->queue + finder->graph->count;
    for (int vertex = goal; vertex != start; vertex = finder->previous[vertex])
        *(end - ++length) = vertex;
    *path = end - length;
    return length;
}

size_t vd_shortest_path(vd_path_finder *finder, int start, int first, int end, const int **path)
{
    size_t queued = 0;
    finder->queue[queued++] = start;
    finder->visit[start] = ++finder->search;
    for (size_t done = 0; done < queued; done++) {
        int vertex = finder->queue[done];
        for (const vd_arc *arc = finder->graph->arcs[vertex]; arc; arc = arc->next) {
            if (finder->visit[arc->to] == finder->search ||
                finder->component[arc->to] != finder->component[start])
                continue;
            finder->visit[arc->to] = finder->search;
            finder->previous[arc->to] = vertex;
            if (arc->to >= first && arc->to < end)
                return trace_back(finder, start, arc->to, path);
            finder->queue[queued++] = arc->to;
        }
    }
    return 0;
}
