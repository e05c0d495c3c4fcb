/* Making tables, and what the calls for variables do with one. A part has four nodes: its handle,
 * its initializer, its check and its digest. A look-up adds one, and so does an update. */

#include "api/optimizer.h"
#include "api/parts.h"
#include "common/graph/marks.h"
#include "common/layout.h"
#include "ps/tables/table.h"

struct varden_table_options {
    vd_table_spec spec;
};

typedef struct {
    vd_variable whole;
    vd_table_spec spec;
    const char *distribution;
    varden_output **digests; /* By part. */
} table;

static const table *table_of(const vd_variable *variable)
{
    return (const table *)(variable->whole ? variable->whole : variable);
}

varden_table_options *varden_table_defaults(varden_graph *graph)
{
    return VD_GRAPH_ARRAY(graph, varden_table_options, 1);
}

void varden_table_options_set_shards(varden_table_options *options, int shards)
{
    options->spec.shards = shards;
}

void varden_table_options_set_admission(varden_table_options *options, int64_t updates)
{
    options->spec.admit_after = updates;
}

void varden_table_options_set_max_age(varden_table_options *options, int64_t steps)
{
    options->spec.max_age = steps;
}

void varden_table_options_set_capacity(varden_table_options *options, int64_t rows)
{
    options->spec.capacity = rows;
}

static varden_op_builder *begin_with_spec(varden_graph *g, const char *type, const char *name,
                                          const vd_variable *part)
{
    const table *t = table_of(part);
    varden_op_builder *b = vd_begin(g, type, name, 1, &part->handle);
    varden_attr_int(b, "width", t->spec.width);
    varden_attr_int(b, "shards", t->spec.shards);
    varden_attr_int(b, "part", part->index);
    varden_attr_string(b, "key", t->whole.name);
    varden_attr_string(b, "distribution", t->distribution);
    varden_attr_float(b, "offset", t->spec.offset);
    varden_attr_float(b, "scale", t->spec.scale);
    varden_attr_int(b, "admit_after", t->spec.admit_after);
    varden_attr_int(b, "max_age", t->spec.max_age);
    varden_attr_int(b, "capacity", t->spec.capacity);
    return b;
}

static varden_output *is_initialized(varden_graph *g, const vd_variable *part)
{
    return vd_finish(begin_with_spec(g, "VardenTableIsInitialized", "is_initialized", part));
}

static varden_op *update(const varden_optimizer *optimizer, const vd_variable *part,
                         vd_gradient gradient, varden_output *step, varden_op *ready)
{
    varden_graph *g = optimizer->graph;
    if (!gradient.rows)
        return vd_build_fail(g, VD_INVALID_ARGUMENT,
                             "Table '%s' can be trained only through its look-ups", part->name);
    vd_scope *outer = vd_scope_beside(g, part);
    vd_scope_control(g, ready);
    varden_op_builder *b =
        VD_BEGIN(g, "VardenTableApply", part->handle, gradient.rows, gradient.values,
                 varden_cast(g, optimizer->rate, VARDEN_FLOAT32));
    g->scope = outer;
    varden_build_inputs(b, step != NULL, &step);
    float constants[VD_COUNT(optimizer->constants)];
    for (size_t i = 0; i < VD_COUNT(constants); i++)
        constants[i] = (float)optimizer->constants[i];
    varden_attr_string(b, "rule", vd_optimizer_rule(optimizer));
    varden_attr_floats(b, "constants", VD_COUNT(constants), constants);
    varden_attr_float(b, "slot_start", (float)optimizer->slot_start);
    return varden_build_finish(b);
}

static vd_code digest(varden_session *session, const vd_variable *variable, vd_digest *out,
                      vd_error *err)
{
    const table *t = table_of(variable);
    size_t count = (size_t)t->whole.part_count;
    varden_tensor **values = vd_alloc(count, sizeof *values);
    vd_named_digest *items = vd_alloc(count, sizeof *items);
    varden_status status;
    vd_code rc = (vd_code)varden_session_run(session, VARDEN_NONE, NULL, count, t->digests, values,
                                             VARDEN_NONE, &status);
    if (rc != VD_OK)
        *err = status.error;
    for (size_t k = 0; k < count; k++) {
        if (rc == VD_OK)
            items[k] = (vd_named_digest){t->whole.parts[k]->name,
                                         vd_digest_tensor(vd_api_tensor(values[k]))};
        varden_tensor_free(values[k]);
    }
    if (rc == VD_OK)
        *out = vd_digest_all(items, count);
    free(values);
    free(items);
    return rc;
}

static varden_output *gather(varden_graph *g, const vd_variable *variable, varden_output *ids)
{
    return varden_table_lookup(g, variable->value, ids);
}

static const vd_table_hooks hooks = {gather, is_initialized, update, digest};

static bool add_part(varden_graph *g, table *t, const char *name, int index)
{
    vd_arena *arena = g->nodes->arena;
    varden_op_builder *b = varden_build(g, "VardenTable", vd_part_name(arena, name, index));
    varden_attr_string(b, "shared_name", vd_part_name(arena, t->whole.name, index));
    vd_mark_part(g, b, t->whole.name, index);
    varden_output *handle = vd_finish(b);
    if (!handle)
        return false;
    vd_variable *part = t->whole.parts[index] = handle->variable;
    *part = (vd_variable){vd_part_name(arena, t->whole.name, index),
                          VD_F32,
                          t->whole.shape,
                          .handle = handle,
                          .value = handle,
                          .whole = &t->whole,
                          .index = index,
                          .table = &hooks};
    vd_scope *outer = vd_scope_beside(g, part);
    part->is_initialized = is_initialized(g, part);
    t->digests[index] = vd_finish(vd_begin(g, "VardenTableDigest", "digest", 1, &handle));
    b = begin_with_spec(g, "VardenTableInitialize", "Initializer", part);
    varden_attr_bool(b, VD_MARK_INITIALIZER, true);
    part->initializer = varden_build_finish(b);
    g->scope = outer;
    return vd_build_ok(g);
}

static void add_nodes(varden_graph *g, table *t, const char *name)
{
    vd_variable *whole = &t->whole;
    whole->value = vd_finish(varden_build(g, "VardenTableWhole", name));
    if (!whole->value)
        return;
    whole->value->variable = whole;
    whole->value->shape = whole->shape;
    whole->parts = VD_GRAPH_ARRAY(g, vd_variable *, whole->part_count);
    t->digests = VD_GRAPH_ARRAY(g, varden_output *, whole->part_count);
    varden_op_builder *all =
        varden_build(g, "NoOp", vd_arena_format(g->nodes->arena, "%s/Initializer", name));
    for (int k = 0; k < whole->part_count && add_part(g, t, name, k); k++)
        varden_build_control(all, whole->parts[k]->initializer);
    whole->initializer = varden_build_finish(all);
}

static vd_code describe(table *t, int64_t width, const varden_initializer *initializer,
                        unsigned flags, vd_error *err)
{
    if (flags & ~(unsigned)VARDEN_NOT_TRAINABLE)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Its only flag can be VARDEN_NOT_TRAINABLE");
    if (!initializer)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Its initializer is NULL");
    vd_recipe recipe = vd_recipe_for(initializer, VD_SHAPE(width));
    t->distribution = recipe.distribution ? recipe.distribution : "uniform";
    t->spec.offset = (float)recipe.offset;
    t->spec.scale = recipe.distribution ? (float)recipe.scale : 0;
    t->spec.width = width;
    if (t->spec.shards == 0)
        t->spec.shards = VD_DEFAULT_TABLE_SHARDS;
    return vd_table_check_spec(&t->spec, err);
}

varden_output *varden_table(varden_graph *graph, const char *name, int64_t width,
                            varden_initializer *initializer, const varden_table_options *options,
                            unsigned flags)
{
    const char *full = vd_new_variable_name(graph, name, 0);
    if (!full)
        return NULL;
    table *t = VD_GRAPH_ARRAY(graph, table, 1);
    if (options)
        t->spec = options->spec;
    vd_error err;
    vd_code rc = describe(t, width, initializer, flags, &err);
    if (!vd_build_check(graph, vd_error_wrap(&err, rc, "Table '%s'", full), &err))
        return NULL;
    t->whole = (vd_variable){full, VD_F32, *VD_SHAPE(-1, width), .part_count = (int)t->spec.shards,
                             .table = &hooks};
    vd_scope *outer = vd_scope_enter(graph);
    vd_scope_region(graph, NULL); /* A table exists whichever branch runs. */
    add_nodes(graph, t, name);
    graph->scope = outer;
    if (!vd_build_ok(graph))
        return NULL;
    varden_collection_add(graph, VARDEN_GLOBAL_VARIABLES, t->whole.value);
    if (!(flags & VARDEN_NOT_TRAINABLE))
        varden_collection_add(graph, VARDEN_TRAINABLE_VARIABLES, t->whole.value);
    return t->whole.value;
}
