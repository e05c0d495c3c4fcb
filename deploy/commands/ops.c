#include <ctype.h>
#include <limits.h>
#include <stdio.h>

#include "common/formats/data_file.h"
#include "common/graph/graph_def.h"
#include "common/graph/missing_ops.h"
#include "common/wire/unpack.h"
#include "deploy/command.h"
#include "worker/op_table.h"

static int by_key(const void *a, const void *b)
{
    return strcmp(vd_map_key(*(vd_map_entry *const *)a), vd_map_key(*(vd_map_entry *const *)b));
}

/* With `has_nodes`, the values are the names of nodes. */
static void print_sorted(const vd_map *ops, bool has_nodes)
{
    vd_map_entry **entries = vd_alloc(vd_map_count(ops), sizeof *entries);
    size_t count = 0;
    for (vd_map_entry *entry = ops->first; entry; entry = vd_map_next(entry))
        entries[count++] = entry;
    qsort(entries, count, sizeof *entries, by_key);
    for (size_t i = 0; i < count; i++) {
        if (has_nodes)
            printf("%s (node %s)\n", vd_map_key(entries[i]),
                   (const char *)vd_map_value(entries[i]));
        else
            puts(vd_map_key(entries[i]));
    }
    free(entries);
}

/* The three messages carry no mark, and one often parses as another. But then its "ops" are
 * whole submessages, which start with a tag and not with a letter. */
static bool is_plausible(const Tensorflow__GraphDef *def)
{
    for (size_t i = 0; def && i < def->n_node; i++)
        if (!isalpha((unsigned char)def->node[i]->op[0]) && def->node[i]->op[0] != '_')
            return false;
    return def && def->n_node;
}

static bool is_text(const vd_data_file *file)
{
    for (size_t i = 0; i < file->size; i++)
        if (iscntrl(file->bytes[i]) && !isspace(file->bytes[i]))
            return false;
    return file->size;
}

static vd_code import(vd_graph *graph, const vd_data_file *file, vd_error *err)
{
    vd_arena *arena = graph->arena;
    Tensorflow__GraphDef *def;
    Tensorflow__MetaGraphDef *meta;
    Tensorflow__SavedModel *saved;
    vd_error ignored;
    vd_code rc =
        vd_unpack(arena, &tensorflow__graph_def__descriptor, file->bytes, file->size, &def, err);
    if (rc == VD_OK && is_plausible(def))
        return vd_graph_import(graph, def, arena, err);
    if (vd_unpack(arena, &tensorflow__meta_graph_def__descriptor, file->bytes, file->size, &meta,
                  &ignored) == VD_OK &&
        is_plausible(meta->graph_def))
        return vd_graph_import(graph, meta->graph_def, arena, err);
    if (vd_unpack(arena, &tensorflow__saved_model__descriptor, file->bytes, file->size, &saved,
                  &ignored) == VD_OK &&
        saved->n_meta_graphs && is_plausible(saved->meta_graphs[0]->graph_def))
        return saved->n_meta_graphs == 1
                   ? vd_graph_import(graph, saved->meta_graphs[0]->graph_def, arena, err)
                   : vd_fail(err, VD_UNIMPLEMENTED,
                             "this SavedModel has %zu graphs: export and check each on its own",
                             saved->n_meta_graphs);
    if (is_text(file))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "this is text, and only binary graphs are read: write it with "
                       "tf.io.write_graph(..., as_text=False), or give a checkpoint's .meta file");
    if (rc == VD_OK)
        rc = vd_fail(err, VD_INVALID_ARGUMENT, "it has no nodes");
    return vd_error_wrap(err, rc, "not a GraphDef, MetaGraphDef or SavedModel");
}

static vd_code judge(const vd_graph *graph, const vd_signatures *signatures, vd_error *err)
{
    vd_missing_ops missing = {0};
    vd_missing_ops_find(graph, signatures, &missing);
    print_sorted(&missing, true);
    size_t count = vd_map_count(&missing);
    vd_map_clear(&missing, NULL);
    if (count)
        return vd_fail(err, VD_NOT_FOUND,
                       "varden lacks %zu of its ops: feed their outputs, or place them on a stock "
                       "TensorFlow task",
                       count);
    printf("varden has every op of these %zu nodes.\n", graph->nodes.count);
    return VD_OK;
}

static vd_code check(const char *path, const vd_signatures *signatures, vd_error *err)
{
    vd_data_file file;
    VD_TRY(vd_data_file_read(path, INT_MAX, &file, err)); /* No message is larger. */
    vd_graph *graph = vd_graph_new();
    vd_code rc = import(graph, &file, err);
    if (rc == VD_OK)
        rc = judge(graph, signatures, err);
    vd_graph_free(graph);
    free(file.bytes);
    return vd_error_wrap(err, rc, "%s", path);
}

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    const char *path = NULL;
    const vd_flag flags[] = {
        {"check", NULL, "GRAPH",
         "List the missing ops of a binary GraphDef, MetaGraphDef or SavedModel", .text = &path},
    };
    vd_parse_flags(arguments, flags, VD_COUNT(flags));
    vd_op_table *table = vd_op_table_new();
    vd_code rc = VD_OK;
    if (path)
        rc = check(path, &table->signatures, err);
    else
        print_sorted(&table->signatures, false);
    vd_unref(table);
    return rc;
}

const vd_command vd_command_ops = {
    .name = "ops",
    .summary = "List the ops that varden has, or check a graph against them",
    .example = "varden ops --check model.ckpt.meta",
    .run = run,
};
