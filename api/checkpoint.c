/* Saving and restoring. Each task writes and reads the variables that it holds, so no value crosses
 * the network. The master decides where variables live, so a first step asks; the nodes for that
 * layout are then built once, and found again by name. */
#include "ps/storage/checkpoint.h"
#include "api/builder.h"
#include "common/graph/marks.h"
#include "common/hash.h"

/* What one task holds: plain variables and parts of split ones, or else parts of tables. */
typedef VD_VEC(const vd_variable *) shard;

typedef struct {
    varden_session *session;
    varden_graph *g;
    vd_arena *arena;
    VD_VEC(shard) shards;
    uint64_t layout; /* A hash of the variables and their shards. */
    uint64_t id;     /* Names the scratch folder. */
    varden_status status;
} checkpoint_job;

static varden_output *task_of(checkpoint_job *job, const vd_variable *variable)
{
    varden_graph *g = job->g;
    const char *name = vd_arena_format(job->arena, "varden_task_of/%s", variable->name);
    varden_output *task = varden_find_output(g, name);
    if (task)
        return task;
    vd_scope *outer = vd_scope_enter(g);
    vd_scope_colocate(g, variable->handle);
    vd_scope_control(g, variable->handle->op);
    task = vd_finish(varden_build(g, "VardenTaskName", name));
    g->scope = outer;
    return task;
}

static vd_code list_leaves(checkpoint_job *job, size_t count, varden_output *const *variables,
                           shard *leaves)
{
    vd_error *err = &job->status.error;
    VD_TRY(vd_api_graph_error(job->g, err));
    vd_list_or(job->g, VARDEN_GLOBAL_VARIABLES, &count, &variables);
    if (count == 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "There are no variables to save or restore");
    for (size_t i = 0; i < count; i++) {
        vd_variable *variable;
        VD_TRY(vd_api_variable(variables[i], &variable, err));
        VD_TRY(vd_api_check_reachable(job->g, vd_leaf(variable, 0)->handle->op, "fetchable", err));
        for (int k = 0; k < vd_leaf_count(variable); k++)
            VD_ARENA_PUSH(job->arena, leaves, vd_leaf(variable, k));
    }
    return VD_OK;
}

static vd_code find_shards(checkpoint_job *job, size_t count, varden_output *const *variables)
{
    shard leaves = {0};
    VD_TRY(list_leaves(job, count, variables, &leaves));
    varden_output **probes = vd_arena_alloc(job->arena, leaves.count, sizeof *probes);
    varden_tensor **tasks = vd_arena_alloc(job->arena, leaves.count, sizeof *tasks);
    for (size_t i = 0; i < leaves.count; i++)
        probes[i] = task_of(job, leaves.items[i]);
    VD_TRY((vd_code)varden_session_run(job->session, VARDEN_NONE, NULL, leaves.count, probes, tasks,
                                       VARDEN_NONE, &job->status));
    vd_map numbers = {0}, seen = {0};
    for (size_t i = 0; i < leaves.count; i++) {
        const vd_variable *leaf = leaves.items[i];
        const char *task = varden_tensor_string(tasks[i], 0, NULL);
        const char *key =
            vd_arena_format(job->arena, "%d%s", leaf->table != NULL, task ? task : "");
        size_t *number = vd_map_get_text(&numbers, key);
        if (!number) {
            number = vd_arena_copy(job->arena, &job->shards.count, sizeof *number);
            vd_map_put_text(&numbers, key, number);
            VD_ARENA_PUSH(job->arena, &job->shards, (shard){0});
        }
        if (!vd_map_put(&seen, &leaf, sizeof leaf, (void *)leaf))
            VD_ARENA_PUSH(job->arena, &job->shards.items[*number], leaf);
        job->layout = vd_hash_text(leaf->name, job->layout + *number);
        varden_tensor_free(tasks[i]);
    }
    vd_map_clear(&numbers, NULL);
    vd_map_clear(&seen, NULL);
    return VD_OK;
}

static bool is_of_tables(const shard *s)
{
    return s->items[0]->table != NULL;
}

/* "20000 2 9000,11000:0,2", as tf.train.Saver names a part of a partitioned variable. */
static const char *slice_of(vd_arena *arena, const vd_variable *part)
{
    const vd_shape *whole = &part->whole->shape;
    const char *sizes = "", *extents = "";
    for (int d = 0; d < whole->rank; d++) {
        sizes = vd_arena_format(arena, "%s%lld ", sizes, (long long)whole->dims[d]);
        extents =
            vd_arena_format(arena, "%s%s%lld,%lld", extents, d ? ":" : "",
                            (long long)(d ? 0 : part->first_row), (long long)part->shape.dims[d]);
    }
    return vd_arena_format(arena, "%s%s", sizes, extents);
}

/* Begins a SaveV2 or RestoreV2. */
static varden_op_builder *begin_transfer(checkpoint_job *job, const char *type, const shard *s,
                                         varden_output *prefix)
{
    varden_graph *g = job->g;
    const char **names = vd_arena_alloc(job->arena, s->count, sizeof *names);
    const char **specs = vd_arena_alloc(job->arena, s->count, sizeof *specs);
    varden_dtype *dtypes = vd_arena_alloc(job->arena, s->count, sizeof *dtypes);
    for (size_t i = 0; i < s->count; i++) {
        const vd_variable *leaf = s->items[i];
        names[i] = leaf->whole ? leaf->whole->name : leaf->name;
        specs[i] = leaf->whole ? slice_of(job->arena, leaf) : "";
        dtypes[i] = (varden_dtype)leaf->dtype;
    }
    int64_t count = (int64_t)s->count;
    varden_output *keys = varden_constant(g, VARDEN_STRING, 1, &count, names);
    varden_output *slices = varden_constant(g, VARDEN_STRING, 1, &count, specs);
    varden_op_builder *b = VD_BEGIN(g, type, prefix, keys, slices);
    varden_attr_types(b, "dtypes", s->count, dtypes);
    return b;
}

static varden_output *read_tables(checkpoint_job *job, const shard *s, varden_output *prefix)
{
    varden_output **handles = vd_arena_alloc(job->arena, s->count, sizeof *handles);
    int64_t *widths = vd_arena_alloc(job->arena, s->count, sizeof *widths);
    int64_t *shards = vd_arena_alloc(job->arena, s->count, sizeof *shards);
    for (size_t i = 0; i < s->count; i++) {
        const vd_variable *table = s->items[i]->whole;
        handles[i] = s->items[i]->handle;
        widths[i] = table->shape.dims[table->shape.rank - 1];
        shards[i] = table->part_count;
    }
    varden_op_builder *b = VD_BEGIN(job->g, "VardenReadTables", prefix);
    varden_build_inputs(b, s->count, handles);
    varden_attr_ints(b, "widths", s->count, widths);
    varden_attr_ints(b, "shards", s->count, shards);
    return vd_finish(b);
}

/* Gives a value for each member of a shard, in a scope on the shard's task. */
typedef void shard_values(checkpoint_job *job, const shard *s, varden_output *prefix,
                          varden_output **values);

/* Builds every shard's values, and makes later nodes wait until all tasks have theirs. */
static varden_output ***all_values_first(checkpoint_job *job, shard_values *build,
                                         varden_output *prefix)
{
    varden_graph *g = job->g;
    varden_output ***values = vd_arena_alloc(job->arena, job->shards.count, sizeof *values);
    varden_op **ready = vd_arena_alloc(job->arena, job->shards.count, sizeof *ready);
    for (size_t k = 0; k < job->shards.count; k++) {
        const shard *s = &job->shards.items[k];
        vd_scope_colocate(g, s->items[0]->handle);
        values[k] = vd_arena_alloc(job->arena, s->count, sizeof **values);
        build(job, s, prefix, values[k]);
        varden_op **ops = vd_arena_alloc(job->arena, s->count, sizeof *ops);
        for (size_t i = 0; i < s->count; i++)
            ops[i] = varden_output_op(values[k][i]);
        ready[k] = varden_group(g, s->count, ops);
    }
    vd_scope_control(g, varden_group(g, job->shards.count, ready));
    return values;
}

static void current_values(checkpoint_job *job, const shard *s, varden_output *prefix,
                           varden_output **values)
{
    (void)prefix;
    for (size_t i = 0; i < s->count; i++)
        values[i] =
            is_of_tables(s) ? s->items[i]->handle : varden_read(job->g, s->items[i]->handle);
}

static void saved_values(checkpoint_job *job, const shard *s, varden_output *prefix,
                         varden_output **values)
{
    if (is_of_tables(s)) {
        varden_output *all = read_tables(job, s, prefix);
        for (size_t i = 0; i < s->count; i++)
            values[i] = all;
        return;
    }
    varden_op *restore = varden_build_finish(begin_transfer(job, "RestoreV2", s, prefix));
    for (size_t i = 0; i < s->count; i++) {
        const vd_variable *variable = s->items[i];
        varden_output *saved = /* Named for the error that a wrong shape gives. */
            varden_identity(job->g, vd_arena_format(job->arena, "saved/%s", variable->name),
                            varden_op_output(restore, (int)i));
        varden_op_builder *b = VD_BEGIN(job->g, "EnsureShape", saved);
        varden_attr_shape(b, "shape", variable->shape.rank, variable->shape.dims);
        values[i] = vd_finish(b);
    }
}

/* The shards go to a folder of their own, and only merging them touches `prefix`. */
static vd_ops build_save(checkpoint_job *job, varden_output *prefix, varden_output *scratch)
{
    varden_graph *g = job->g;
    size_t count = job->shards.count;
    varden_output ***values = all_values_first(job, current_values, prefix);
    varden_output **parts = vd_arena_alloc(job->arena, count, sizeof *parts);
    vd_ops saves = {0}, merge = {0};
    for (size_t k = 0; k < count; k++) {
        const shard *s = &job->shards.items[k];
        vd_scope_colocate(g, s->items[0]->handle);
        parts[k] = count == 1 ? prefix
                              : VD_CALL(g, "ShardedFilename", scratch, vd_int32(g, (int)k),
                                        vd_int32(g, (int)count));
        varden_op_builder *b = is_of_tables(s) ? VD_BEGIN(g, "VardenSaveTables", parts[k])
                                               : begin_transfer(job, "SaveV2", s, parts[k]);
        varden_build_inputs(b, s->count, values[k]);
        VD_ARENA_PUSH(job->arena, &saves, varden_build_finish(b));
    }
    if (count == 1)
        return saves;
    varden_op_builder *b = varden_build(g, "Pack", NULL);
    varden_build_inputs(b, count, parts);
    varden_output *list = vd_finish(b);
    vd_scope_control(g, varden_group(g, count, saves.items));
    VD_ARENA_PUSH(job->arena, &merge,
                  varden_build_finish(VD_BEGIN(g, "MergeV2Checkpoints", list, prefix)));
    return merge;
}

static vd_ops build_restore(checkpoint_job *job, varden_output *prefix, varden_output *scratch)
{
    (void)scratch;
    varden_graph *g = job->g;
    varden_output ***values = all_values_first(job, saved_values, prefix);
    vd_ops restored = {0};
    for (size_t k = 0; k < job->shards.count; k++) {
        const shard *s = &job->shards.items[k];
        if (is_of_tables(s)) {
            vd_scope_colocate(g, s->items[0]->handle);
            VD_ARENA_PUSH(job->arena, &restored,
                          varden_build_finish(VD_BEGIN(g, "VardenInstallTables", values[k][0])));
            continue;
        }
        varden_op **assignments = vd_arena_alloc(job->arena, s->count, sizeof *assignments);
        for (size_t i = 0; i < s->count; i++) {
            const vd_variable *variable = s->items[i];
            vd_scope_colocate(g, variable->handle);
            varden_op_builder *b = VD_BEGIN(g, variable->is_ref ? "Assign" : "AssignVariableOp",
                                            variable->handle, values[k][i]);
            varden_attr_bool(b, VD_MARK_INITIALIZER, true);
            assignments[i] = varden_build_finish(b);
        }
        VD_ARENA_PUSH(job->arena, &restored, varden_group(g, s->count, assignments));
    }
    return restored;
}

/* Returns the ops that end the work. */
typedef vd_ops job_builder(checkpoint_job *job, varden_output *prefix, varden_output *scratch);

static vd_code run_job(checkpoint_job *job, const char *verb, job_builder *build,
                       const char *prefix)
{
    varden_graph *g = job->g;
    vd_arena *arena = job->arena;
    char *scope =
        vd_arena_format(arena, "varden_%s_%016llx", verb, (unsigned long long)job->layout);
    const char *done = vd_arena_format(arena, "%s/done", scope);
    if (!varden_find_op(g, done)) {
        vd_scope_name(g, scope);
        varden_output *to = varden_placeholder(g, "prefix", VARDEN_STRING, VARDEN_NONE);
        vd_ops last = build(job, to, varden_placeholder(g, "scratch", VARDEN_STRING, VARDEN_NONE));
        for (size_t i = 0; i < last.count; i++)
            vd_scope_control(g, last.items[i]);
        varden_build_finish(varden_build(g, "NoOp", "done"));
    }
    VD_TRY(vd_api_graph_error(g, &job->status.error));

    varden_output *feeds[] = {varden_find_output(g, vd_arena_format(arena, "%s/prefix", scope)),
                              varden_find_output(g, vd_arena_format(arena, "%s/scratch", scope))};
    const char *scratch = vd_arena_format(arena, "%s/part", vd_save_folder(arena, prefix, job->id));
    varden_tensor *values[] = {varden_tensor_new(VARDEN_STRING, VARDEN_NONE, &prefix, NULL),
                               varden_tensor_new(VARDEN_STRING, VARDEN_NONE, &scratch, NULL)};
    vd_code rc = (vd_code)varden_session_run(job->session, 2, feeds, values, VARDEN_NONE, NULL,
                                             VARDEN_OPS(varden_find_op(g, done)), &job->status);
    varden_tensor_free(values[0]);
    varden_tensor_free(values[1]);
    return rc;
}

/* Has the task of `leaf` remove the scratch folder, in a step that needs no other task. */
static void abandon_beside(checkpoint_job *job, const vd_variable *leaf, const char *prefix)
{
    varden_graph *g = job->g;
    vd_arena *arena = job->arena;
    const char *scope = vd_arena_format(arena, "varden_abandon/%s", leaf->name);
    const char *done = vd_arena_format(arena, "%s/done", scope);
    if (!varden_find_op(g, done)) {
        *g->scope = (vd_scope){.prefix = "", .device = ""};
        vd_scope_name(g, scope);
        vd_scope_colocate(g, leaf->handle);
        vd_scope_control(g, leaf->handle->op);
        varden_output *to = varden_placeholder(g, "prefix", VARDEN_STRING, VARDEN_NONE);
        varden_output *id = varden_placeholder(g, "id", VARDEN_INT64, VARDEN_NONE);
        varden_build_finish(vd_begin(g, "VardenAbandonSave", "done", VARDEN_OUTPUTS(to, id)));
    }
    varden_output *feeds[] = {varden_find_output(g, vd_arena_format(arena, "%s/prefix", scope)),
                              varden_find_output(g, vd_arena_format(arena, "%s/id", scope))};
    varden_tensor *values[] = {varden_tensor_new(VARDEN_STRING, VARDEN_NONE, &prefix, NULL),
                               varden_tensor_new(VARDEN_INT64, VARDEN_NONE, &job->id, NULL)};
    varden_session_run(job->session, 2, feeds, values, VARDEN_NONE, NULL,
                       VARDEN_OPS(varden_find_op(g, done)), NULL);
    varden_tensor_free(values[0]);
    varden_tensor_free(values[1]);
}

static varden_code transfer(varden_session *session, const char *verb, job_builder *build,
                            const char *prefix, size_t count, varden_output *const *variables,
                            varden_status *status)
{
    varden_graph *g = vd_session_graph(session);
    checkpoint_job job = {
        .session = session, .g = g, .arena = vd_arena_new(), .id = vd_random_id()};
    /* The nodes are used again later, so the caller's scopes must not apply. */
    vd_scope *callers = g->scope;
    g->scope = &(vd_scope){.prefix = "", .device = ""};
    vd_code rc = prefix && *prefix ? find_shards(&job, count, variables)
                                   : vd_fail(&job.status.error, VD_INVALID_ARGUMENT,
                                             "A checkpoint needs a prefix");
    if (rc == VD_OK)
        rc = run_job(&job, verb, build, prefix);
    /* Every task, because the failure may be that they share no file system. */
    if (rc != VD_OK && build == build_save && job.shards.count > 1)
        for (size_t k = 0; k < job.shards.count; k++)
            abandon_beside(&job, job.shards.items[k].items[0], prefix);
    g->scope = callers;
    vd_unref(job.arena);
    return vd_api_report(status, rc, &job.status.error);
}

varden_code varden_save(varden_session *session, const char *prefix, size_t count,
                        varden_output *const *variables, varden_status *status)
{
    return transfer(session, "save", build_save, prefix, count, variables, status);
}

varden_code varden_restore(varden_session *session, const char *prefix, size_t count,
                           varden_output *const *variables, varden_status *status)
{
    return transfer(session, "restore", build_restore, prefix, count, variables, status);
}
