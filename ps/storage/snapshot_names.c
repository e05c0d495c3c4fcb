#include "ps/storage/snapshot_names.h"

#include <inttypes.h>
#include <string.h>

#include "ps/storage/snapshot_file.h"

const char *vd_snapshot_folder(vd_arena *arena, const char *state_dir, const char *job, int index)
{
    return vd_arena_format(arena, "%s/%s-%d", state_dir, job, index);
}

static const char *stem_of(vd_arena *arena, const vd_snapshot *snapshot)
{
    return vd_arena_format(arena, "%08" PRIu64 "-step-%" PRId64 "-epoch-%016" PRIx64, snapshot->id,
                           snapshot->step, snapshot->epoch);
}

const char *vd_snapshot_path(vd_arena *arena, const char *folder, const vd_snapshot *snapshot)
{
    return vd_arena_format(arena, "%s/%s.%s", folder, stem_of(arena, snapshot),
                           snapshot->whole ? "whole" : "written");
}

const char *vd_snapshot_damaged_path(vd_arena *arena, const char *folder,
                                     const vd_snapshot *snapshot)
{
    return vd_arena_format(arena, "%s/%s.damaged", folder, stem_of(arena, snapshot));
}

static const char *after(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

/* What follows the stem, or NULL if the name has none. */
static const char *parse(vd_arena *arena, const char *name, vd_snapshot *snapshot)
{
    char *end;
    *snapshot = (vd_snapshot){strtoull(name, &end, 10)};
    const char *step = after(end, "-step-");
    if (!step)
        return NULL;
    snapshot->step = strtoll(step, &end, 10);
    const char *epoch = after(end, "-epoch-");
    if (!epoch)
        return NULL;
    snapshot->epoch = strtoull(epoch, NULL, 16);
    return after(name, stem_of(arena, snapshot));
}

static int newest_first(const void *a, const void *b)
{
    uint64_t first = ((const vd_snapshot *)a)->id, second = ((const vd_snapshot *)b)->id;
    return (first < second) - (first > second);
}

vd_code vd_snapshot_scan(vd_arena *arena, const char *folder, vd_snapshot_listing *listing,
                         vd_error *err)
{
    vd_file_names names;
    VD_TRY(vd_list_folder(arena, folder, &names, err));
    *listing = (vd_snapshot_listing){0};
    for (size_t i = 0; i < names.count; i++) {
        vd_snapshot snapshot;
        const char *ending = parse(arena, names.items[i], &snapshot);
        if (!ending)
            continue;
        const char *path = vd_arena_format(arena, "%s/%s", folder, names.items[i]);
        snapshot.whole = strcmp(ending, ".whole") == 0;
        if (snapshot.whole || strcmp(ending, ".written") == 0)
            VD_ARENA_PUSH(arena, &listing->parts, snapshot);
        else if (strcmp(ending, ".damaged") == 0)
            VD_ARENA_PUSH(arena, &listing->damaged, path);
        else if (after(ending, ".written.temp"))
            VD_ARENA_PUSH(arena, &listing->drafts, path);
    }
    if (listing->parts.count)
        qsort(listing->parts.items, listing->parts.count, sizeof(vd_snapshot), newest_first);
    return VD_OK;
}

const vd_snapshot *vd_snapshot_find(const vd_snapshot_listing *listing, uint64_t id)
{
    for (size_t i = 0; i < listing->parts.count; i++)
        if (listing->parts.items[i].id == id)
            return &listing->parts.items[i];
    return NULL;
}

static vd_code check_label(vd_arena *arena, const char *path, const vd_snapshot_owner *owner,
                           const vd_snapshot *snapshot, vd_error *err)
{
    vd_snapshot_label found;
    VD_TRY(vd_snapshot_file_label(arena, path, &found, err));
    if (strcmp(found.owner.job, owner->job) != 0 || found.owner.index != owner->index)
        return vd_fail(err, VD_FAILED_PRECONDITION, "%s was written by task %s:%d, not by %s:%d",
                       path, found.owner.job, found.owner.index, owner->job, owner->index);
    if (found.owner.tasks != owner->tasks)
        return vd_fail(
            err, VD_FAILED_PRECONDITION,
            "%s was written by one of %d %s tasks, and now there are %d. To change their "
            "number, export a checkpoint and restore that, with another --state-dir.",
            path, found.owner.tasks, owner->job, owner->tasks);
    if (found.owner.seed != owner->seed)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "%s was written with the seed %" PRIu64 ", not %" PRIu64
                       ". Give that --seed to go on, or another --state-dir to start afresh.",
                       path, found.owner.seed, owner->seed);
    if (found.snapshot.id != snapshot->id || found.snapshot.step != snapshot->step ||
        found.snapshot.epoch != snapshot->epoch)
        return vd_file_damaged(err, path, "it is not the snapshot that its name says");
    return VD_OK;
}

vd_code vd_snapshot_check_label(const char *folder, const vd_snapshot_owner *owner,
                                const vd_snapshot *snapshot, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    vd_code rc =
        check_label(arena, vd_snapshot_path(arena, folder, snapshot), owner, snapshot, err);
    vd_unref(arena);
    return rc;
}

vd_code vd_snapshot_load(const char *folder, const vd_snapshot_owner *owner,
                         const vd_snapshot *snapshot, vd_buffers *buffers, vd_image **out,
                         vd_error *err)
{
    VD_TRY(vd_snapshot_check_label(folder, owner, snapshot, err));
    vd_arena *arena = vd_arena_new();
    vd_code rc =
        vd_snapshot_file_read(vd_snapshot_path(arena, folder, snapshot), buffers, out, err);
    vd_unref(arena);
    return rc;
}
