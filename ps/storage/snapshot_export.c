#include "ps/storage/snapshot_export.h"

#include <inttypes.h>
#include <string.h>

#include "common/hash.h"
#include "common/log.h"
#include "ps/storage/checkpoint.h"
#include "ps/storage/image_items.h"
#include "ps/storage/snapshot_file.h"
#include "ps/storage/snapshot_names.h"

typedef struct {
    const char *path;
    vd_snapshot_listing listing;
} task_folder;

typedef struct {
    const char *state_dir;
    vd_arena *arena;
    vd_snapshot_owner owner;
    VD_VEC(task_folder) tasks;
    vd_error *err;
} archive;

/* The header of any part says whose the folders are, and how many. */
static vd_code find_owner(archive *a)
{
    vd_file_names names;
    VD_TRY(vd_list_folder(a->arena, a->state_dir, &names, a->err));
    vd_error_set(a->err, VD_NOT_FOUND, "%s holds no snapshots", a->state_dir);
    for (size_t i = 0; i < names.count; i++) {
        const char *folder = vd_arena_format(a->arena, "%s/%s", a->state_dir, names.items[i]);
        vd_snapshot_listing listing;
        vd_error ignored;
        if (vd_snapshot_scan(a->arena, folder, &listing, &ignored) != VD_OK)
            continue;
        for (size_t k = 0; k < listing.parts.count; k++) {
            const char *path = vd_snapshot_path(a->arena, folder, &listing.parts.items[k]);
            vd_snapshot_label label;
            if (vd_snapshot_file_label(a->arena, path, &label, a->err) == VD_OK) {
                a->owner = label.owner;
                return label.owner.tasks > 0 ? VD_OK
                                             : vd_file_damaged(a->err, path, "it counts no tasks");
            }
        }
    }
    return a->err->code;
}

static vd_code scan_tasks(archive *a)
{
    for (int i = 0; i < a->owner.tasks; i++) {
        task_folder task = {vd_snapshot_folder(a->arena, a->state_dir, a->owner.job, i)};
        VD_TRY(
            vd_error_wrap(a->err, vd_snapshot_scan(a->arena, task.path, &task.listing, a->err),
                          "The snapshots have a part on each of %d tasks, whose folders must all "
                          "be here",
                          a->owner.tasks));
        VD_ARENA_PUSH(a->arena, &a->tasks, task);
    }
    return VD_OK;
}

static bool is_whole(const archive *a, const vd_snapshot *snapshot)
{
    bool is_marked = false;
    for (size_t i = 0; i < a->tasks.count; i++) {
        const vd_snapshot *part = vd_snapshot_find(&a->tasks.items[i].listing, snapshot->id);
        if (!part || part->epoch != snapshot->epoch || part->step != snapshot->step)
            return false;
        is_marked |= part->whole;
    }
    return is_marked;
}

static vd_code export_part(const archive *a, int index, uint64_t id, const vd_save *save)
{
    const task_folder *task = &a->tasks.items[index];
    vd_snapshot_owner owner = a->owner;
    owner.index = index;
    vd_image *loaded;
    VD_TRY(vd_snapshot_load(task->path, &owner, vd_snapshot_find(&task->listing, id), NULL, &loaded,
                            a->err));
    /* Only a table that has been installed can be read. */
    vd_store *store = vd_store_new();
    vd_image_assign(loaded, store);
    vd_image *image = vd_image_take(store);
    vd_code rc = vd_save_write(save, index, image, a->err);
    vd_unref(image);
    vd_unref(store);
    vd_unref(loaded);
    return rc;
}

static vd_code export_parts(const archive *a, uint64_t id, const char *prefix)
{
    vd_save save = {NULL, prefix, vd_random_id()};
    vd_code rc = VD_OK;
    for (int i = 0; i < a->owner.tasks && rc == VD_OK; i++)
        rc = export_part(a, i, id, &save);
    if (rc == VD_OK)
        return vd_save_merge(&save, a->owner.tasks, a->err);
    vd_save_abandon(&save);
    return rc;
}

static vd_code export_newest(archive *a, const char *prefix, int64_t *step)
{
    VD_TRY(find_owner(a));
    VD_TRY(scan_tasks(a));
    vd_code rc = vd_fail(a->err, VD_NOT_FOUND, "%s holds no whole snapshot", a->state_dir);
    for (size_t k = 0; a->tasks.count && k < a->tasks.items[0].listing.parts.count; k++) {
        const vd_snapshot *snapshot = &a->tasks.items[0].listing.parts.items[k];
        if (!is_whole(a, snapshot))
            continue;
        if (rc == VD_DATA_LOSS)
            vd_log("export", "%s. Using the previous snapshot, of step %" PRId64, a->err->message,
                   snapshot->step);
        *step = snapshot->step;
        rc = export_parts(a, snapshot->id, prefix);
        if (rc != VD_DATA_LOSS)
            break;
    }
    return rc;
}

vd_code vd_export_snapshot(const char *state_dir, const char *prefix, int64_t *step, vd_error *err)
{
    archive a = {state_dir, vd_arena_new(), .err = err};
    vd_code rc = export_newest(&a, prefix, step);
    vd_unref(a.arena);
    return rc;
}
