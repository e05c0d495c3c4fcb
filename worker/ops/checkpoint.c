/* The ops behind tf.train.Saver. */
#include "worker/ops/checkpoint.h"

#include <string.h>
#include <unistd.h>

#include "common/formats/bundle.h"

enum { PREFIX, NAMES, SLICES, FIRST_TENSOR };

static vd_code text_at(vd_call *c, int input, int64_t i, const char **text)
{
    const vd_string *string = (const vd_string *)c->in[input]->data + i;
    *text = vd_string_text(string);
    if (strlen(*text) != string->size)
        return vd_invalid(c, "%s has a NUL byte after '%s'", vd_input_name(c, input), *text);
    return VD_OK;
}

vd_code vd_input_prefix(vd_call *c, int input, int64_t i, const char **prefix)
{
    VD_TRY(text_at(c, input, i, prefix));
    return vd_confine_prefix(c->kernel->env->files, vd_call_hold(c, vd_arena_new()), *prefix,
                             prefix, c->err);
}

/* Checks the three inputs that SaveV2 and RestoreV2 share, and gives each item its name and slice.
 */
static vd_code read_request(vd_call *c, int count, const char **prefix, vd_bundle_item **out)
{
    if (c->in[PREFIX]->count != 1)
        return vd_invalid(c, "Input prefix should have a single element, got %lld instead",
                          (long long)c->in[PREFIX]->count);
    VD_TRY(vd_input_prefix(c, PREFIX, 0, prefix));
    for (int input = NAMES; input <= SLICES; input++) {
        VD_TRY(vd_input_rank(c, input, 1, 1));
        if (c->in[input]->count != count)
            return vd_invalid(c, "%s has %lld elements, but there are %d tensors",
                              vd_input_name(c, input), (long long)c->in[input]->count, count);
    }
    vd_arena *arena = vd_call_hold(c, vd_arena_new());
    vd_bundle_item *items = *out = vd_arena_alloc(arena, (size_t)count, sizeof *items);
    for (int i = 0; i < count; i++) {
        const char *spec;
        VD_TRY(text_at(c, NAMES, i, &items[i].name));
        VD_TRY(text_at(c, SLICES, i, &spec));
        if (*spec) {
            vd_bundle_slice *slice = vd_arena_alloc(arena, 1, sizeof *slice);
            VD_TRY(vd_bundle_slice_parse(spec, slice, c->err));
            items[i].slice = slice;
        }
    }
    return VD_OK;
}

static vd_code save(vd_call *c)
{
    int count = c->n_in - FIRST_TENSOR;
    const char *prefix;
    vd_bundle_item *items;
    VD_TRY(read_request(c, count, &prefix, &items));
    for (int i = 0; i < count; i++)
        items[i].tensor = c->in[FIRST_TENSOR + i];
    return vd_bundle_write(prefix, items, (size_t)count, c->err);
}

/* Restores the item `first`, and in the same pass any slices of its tensor that follow it. */
static vd_code restore_run(vd_call *c, const vd_bundle *bundle, const vd_bundle_item *items,
                           int first, int *count)
{
    vd_buffers *buffers = c->kernel->env->buffers;
    const char *name = items[first].name;
    *count = 1;
    if (!items[first].slice)
        return vd_bundle_read(bundle, buffers, name, NULL, &c->out[first], c->err);
    while (first + *count < c->n_out && items[first + *count].slice &&
           strcmp(items[first + *count].name, name) == 0)
        ++*count;
    vd_bundle_slice *slices;
    VD_TRY(vd_scratch(c, *count, sizeof *slices, &slices));
    for (int k = 0; k < *count; k++)
        slices[k] = *items[first + k].slice;
    return vd_bundle_read_slices(bundle, buffers, name, slices, (size_t)*count, &c->out[first],
                                 c->err);
}

static vd_code restore(vd_call *c)
{
    const char *prefix;
    vd_bundle_item *items;
    vd_bundle *bundle;
    VD_TRY(read_request(c, c->n_out, &prefix, &items));
    VD_TRY(vd_bundle_open(prefix, &bundle, c->err));
    vd_call_hold(c, bundle);
    for (int i = 0; i < c->n_out; i++) {
        vd_bundle_info info;
        VD_TRY(vd_bundle_describe(bundle, items[i].name, &info, c->err));
        if (info.dtype != vd_output_type(c, i))
            return vd_invalid(
                c, "tensor_name = %s; expected dtype %s does not equal original dtype %s",
                info.name, vd_dtype_name(vd_output_type(c, i)), vd_dtype_name(info.dtype));
    }
    for (int i = 0, count; i < c->n_out; i += count)
        VD_TRY(restore_run(c, bundle, items, i, &count));
    return VD_OK;
}

static vd_code merge(vd_call *c)
{
    enum { PARTS, DESTINATION };
    enum { DELETE_OLD_DIRS, ALLOW_MISSING_FILES };
    VD_TRY(vd_input_rank(c, PARTS, 1, 1));
    VD_TRY(vd_input_rank(c, DESTINATION, 0, 0));
    const char *prefix, *part;
    VD_TRY(vd_input_prefix(c, DESTINATION, 0, &prefix));
    vd_arena *arena = vd_call_hold(c, vd_arena_new());
    VD_VEC(const char *) parts = {0};
    for (int64_t i = 0; i < c->in[PARTS]->count; i++) {
        VD_TRY(vd_input_prefix(c, PARTS, i, &part));
        if (vd_bundle_exists(part))
            VD_ARENA_PUSH(arena, &parts, part);
        else if (!c->attr[ALLOW_MISSING_FILES].b)
            return vd_invalid(c,
                              "allow_missing_files was set to false and %s did not exist. All "
                              "tasks that hold variables must share a file system",
                              part);
    }
    if (parts.count == 0)
        return vd_invalid(c, "At least one prefix checkpoint file must exist, but none existed");
    VD_TRY(vd_bundle_merge(parts.items, parts.count, prefix, c->err));
    /* A folder that still holds something, such as the result, stays. */
    for (size_t i = 0; i < parts.count && c->attr[DELETE_OLD_DIRS].b; i++)
        rmdir(vd_folder_of(arena, parts.items[i]));
    return VD_OK;
}

static vd_code sharded_name(vd_call *c)
{
    for (int i = 0; i < c->n_in; i++)
        VD_TRY(vd_input_rank(c, i, 0, 0));
    char shard[16] = "?????", suffix[40];
    if (c->n_in == 3)
        snprintf(shard, sizeof shard, "%05d", *(const int32_t *)c->in[1]->data);
    const char *base = vd_string_text(c->in[0]->data);
    size_t length = strlen(base);
    size_t added = (size_t)snprintf(suffix, sizeof suffix, "-%s-of-%05d", shard,
                                    *(const int32_t *)c->in[c->n_in - 1]->data);
    VD_TRY(vd_output_new(c, 0, VD_SCALAR));
    vd_string *name = c->out[0]->data;
    vd_string_set(name, NULL, length + added);
    memcpy(stpcpy(name->data, base), suffix, added);
    return VD_OK;
}

/* Lets a client learn where the master put a variable, and so group variables into shards. */
static vd_code task_name(vd_call *c)
{
    const char *task = c->kernel->env->task;
    VD_TRY(vd_output_new(c, 0, VD_SCALAR));
    vd_string_set(c->out[0]->data, task, strlen(task));
    return VD_OK;
}

#define REQUEST "prefix: string, tensor_names: string, shape_and_slices: string"

const vd_op vd_checkpoint_ops[] = {
    {"SaveV2", REQUEST ", tensors: dtypes ->", "dtypes: list(type)", save, VD_OP_STATEFUL},
    {"RestoreV2", REQUEST " -> tensors: dtypes", "dtypes: list(type)", restore, VD_OP_STATEFUL},
    {"MergeV2Checkpoints", "checkpoint_prefixes: string, destination_prefix: string ->",
     "delete_old_dirs: bool = true, allow_missing_files: bool = false", merge, VD_OP_STATEFUL},
    {"ShardedFilename", "basename: string, shard: int32, num_shards: int32 -> filename: string", "",
     sharded_name},
    {"ShardedFilespec", "basename: string, num_shards: int32 -> filename: string", "",
     sharded_name},
    {"VardenTaskName", "-> name: string", "", task_name, VD_OP_STATEFUL | VD_OP_INSTANT},
    {0},
};
