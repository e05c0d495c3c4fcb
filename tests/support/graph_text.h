/* Graphs for tests, written a node to a line:
 *
 *     sum AddV2 a b:1 ^c @/job:ps T=double
 *
 * After the name and the op come inputs, a device after @, and attrs. T and dtype default to float.
 * A value is a dtype, an integer, true or false, #1.5 for a scalar tensor, (2,3) for a shape, &f
 * for a function, $T for a placeholder, a [list,of] dtypes, functions or strings, or else a string.
 *
 *     def twice x:float -> y:$T      The nodes up to `end` are this function's body.
 *     ret y sum:z:0                  What it returns.
 *     run sum                        A node that must run.
 *     end
 */
#ifndef VD_TESTS_SUPPORT_GRAPH_TEXT_H
#define VD_TESTS_SUPPORT_GRAPH_TEXT_H

#include "common/graph/graph.h"

/* Fails the test if the graph refuses the nodes. */
void graph_add_text(vd_graph *graph, const char *format, ...) VD_PRINTF(2, 3);

/* Splits at any of `separators`. The words end in a NULL, and live in the arena. */
char **split_words(vd_arena *arena, const char *text, const char *separators, size_t *count);

#endif
