/* Strongly connected components of a directed graph, and paths in them. Linear, and without
 * recursion. All memory comes from the graph's arena. */
#ifndef VD_MASTER_COMPONENTS_H
#define VD_MASTER_COMPONENTS_H

#include "common/arena.h"

typedef struct vd_arc {
    int to;
    const struct vd_arc *next;
} vd_arc;

typedef struct {
    vd_arena *arena;
    size_t count;
    const vd_arc **arcs; /* A list for each vertex. */
} vd_digraph;

void vd_digraph_init(vd_digraph *graph, vd_arena *arena, size_t count);
void vd_digraph_add(vd_digraph *graph, int from, int to);

/* For each vertex, one vertex of its component: the same for all of them. */
const int *vd_strong_components(const vd_digraph *graph);

typedef struct {
    const vd_digraph *graph;
    const int *component;
    int *queue, *previous, *visit;
    int search;
} vd_path_finder;

void vd_path_finder_init(vd_path_finder *finder, const vd_digraph *graph, const int *component);

/* The way from `start`, which is left out, to the nearest other vertex of its component in
 * [first, end). Returns its length, or 0. It is valid until the next search. */
size_t vd_shortest_path(vd_path_finder *finder, int start, int first, int end, const int **path);

#endif
