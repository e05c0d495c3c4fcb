/* Named lists of outputs. */
#include <regex.h>

#include "api/builder.h"

const vd_outputs *vd_api_collection(const varden_graph *graph, const char *name)
{
    static varden_output *const nothing[1];
    static const vd_outputs empty = {(varden_output **)nothing};
    const vd_outputs *members = vd_map_get_text(&graph->collections, name);
    return members ? members : &empty;
}

void vd_list_or(const varden_graph *g, const char *collection, size_t *count,
                varden_output *const **outputs)
{
    if (*outputs)
        return;
    const vd_outputs *members = vd_api_collection(g, collection);
    *count = members->count;
    *outputs = members->items;
}

static bool is_named(varden_graph *g, const char *collection)
{
    if (!collection)
        vd_build_fail(g, VD_INVALID_ARGUMENT, "NULL was passed for the name of a collection");
    return collection && vd_build_ok(g);
}

static bool holds_variables(const char *collection)
{
    return strcmp(collection, VARDEN_GLOBAL_VARIABLES) == 0 ||
           strcmp(collection, VARDEN_LOCAL_VARIABLES) == 0 ||
           strcmp(collection, VARDEN_TRAINABLE_VARIABLES) == 0;
}

void varden_collection_add(varden_graph *graph, const char *collection, varden_output *output)
{
    if (!is_named(graph, collection) || !vd_usable(graph, output))
        return;
    if (holds_variables(collection) &&
        !vd_variable_of(graph, output, "add to a collection of variables"))
        return;
    vd_outputs *members = vd_map_get_text(&graph->collections, collection);
    if (!members) {
        members = VD_GRAPH_ARRAY(graph, vd_outputs, 1);
        vd_map_put_text(&graph->collections, collection, members);
    }
    VD_ARENA_PUSH(graph->nodes->arena, members, output);
}

size_t varden_collection(varden_graph *graph, const char *collection, const char *scope,
                         varden_output *const **outputs)
{
    *outputs = VD_GRAPH_ARRAY(graph, varden_output *, 0);
    if (!is_named(graph, collection))
        return 0;
    const vd_outputs *members = vd_api_collection(graph, collection);
    if (!scope) {
        *outputs = members->items;
        return members->count;
    }
    regex_t pattern;
    int problem = regcomp(&pattern, scope, REG_EXTENDED);
    if (problem) {
        char reason[128];
        regerror(problem, &pattern, reason, sizeof reason);
        vd_build_fail(graph, VD_INVALID_ARGUMENT, "Scope '%s' is not a regular expression: %s",
                      scope, reason);
        return 0;
    }
    varden_output **matches = VD_GRAPH_ARRAY(graph, varden_output *, members->count);
    size_t count = 0;
    for (size_t i = 0; i < members->count; i++) {
        regmatch_t leftmost;
        if (regexec(&pattern, varden_output_name(members->items[i]), 1, &leftmost, 0) == 0 &&
            leftmost.rm_so == 0)
            matches[count++] = members->items[i];
    }
    regfree(&pattern);
    *outputs = matches;
    return count;
}
