/* A part gets its name only once its bytes are on the disk, and older ones go only once the mark of
 * a newer one is. So a crash or a failure at any point leaves the newest whole snapshot in place.
 */
#include "ps/storage/snapshots.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/clock.h"
#include "ps/storage/snapshot_file.h"
#include "ps/storage/snapshot_names.h"

static const vd_time lock_patience = 2 * VD_SECOND, lock_pause = 10 * VD_MILLISECOND;

struct vd_snapshots {
    vd_arena *arena; /* Of the next two. */
    const char *path;
    vd_snapshot_owner owner;
    int lock;
    pthread_mutex_t mutex; /* Held while names are read or changed. */
};

/* The folder as it is, with the mutex held. */
typedef struct {
    vd_snapshots *folder;
    vd_arena *arena;
    vd_snapshot_listing listing;
} visit;

/* `leave` follows, whatever this returns. */
static vd_code enter(vd_snapshots *folder, visit *v, vd_error *err)
{
    *v = (visit){folder, vd_arena_new()};
    pthread_mutex_lock(&folder->mutex);
    return vd_snapshot_scan(v->arena, folder->path, &v->listing, err);
}

static vd_code leave(visit *v, vd_code rc)
{
    pthread_mutex_unlock(&v->folder->mutex);
    vd_unref(v->arena);
    return rc;
}

static const char *path_of(const visit *v, const vd_snapshot *snapshot)
{
    return vd_snapshot_path(v->arena, v->folder->path, snapshot);
}

static vd_code rename_durably(const visit *v, const char *from, const char *to, vd_error *err)
{
    if (rename(from, to) != 0)
        return vd_file_error(err, "rename", from);
    return vd_sync_folder(v->folder->path, err);
}

static vd_code find(const visit *v, uint64_t id, vd_snapshot *snapshot, vd_error *err)
{
    const vd_snapshot *found = vd_snapshot_find(&v->listing, id);
    if (!found)
        return vd_fail(err, VD_NOT_FOUND, "%s has no snapshot %" PRIu64, v->folder->path, id);
    *snapshot = *found;
    return VD_OK;
}

static vd_code take_lock(vd_snapshots *folder, vd_error *err)
{
    const char *path = vd_arena_format(folder->arena, "%s/lock", folder->path);
    folder->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (folder->lock < 0)
        return vd_file_error(err, "open", path);
    for (vd_time deadline = vd_now() + lock_patience; flock(folder->lock, LOCK_EX | LOCK_NB) != 0;
         usleep(lock_pause / VD_MICROSECOND)) {
        if (errno != EWOULDBLOCK && errno != EINTR)
            return vd_file_error(err, "lock", path);
        if (vd_now() >= deadline)
            return vd_fail(err, VD_UNAVAILABLE,
                           "%s is in use by another process: is task %s:%d still running?",
                           folder->path, folder->owner.job, folder->owner.index);
    }
    return VD_OK;
}

/* Damage is left for a load to find and report. */
static vd_code adopt(const visit *v, vd_error *err)
{
    const vd_snapshots *folder = v->folder;
    for (size_t i = 0; i < v->listing.parts.count; i++)
        if (vd_snapshot_check_label(folder->path, &folder->owner, &v->listing.parts.items[i],
                                    err) == VD_FAILED_PRECONDITION)
            return VD_FAILED_PRECONDITION;
    for (size_t i = 0; i < v->listing.drafts.count; i++)
        unlink(v->listing.drafts.items[i]);
    /* An earlier incarnation may have died between a rename and its sync. */
    return vd_sync_folder(folder->path, err);
}

static vd_code prepare(vd_snapshots *folder, vd_error *err)
{
    VD_TRY(vd_make_folder(folder->path, err));
    VD_TRY(take_lock(folder, err));
    visit v;
    vd_code rc = enter(folder, &v, err);
    return leave(&v, rc == VD_OK ? adopt(&v, err) : rc);
}

vd_code vd_snapshots_open(const char *state_dir, const vd_snapshot_owner *owner, vd_snapshots **out,
                          vd_error *err)
{
    if (!*state_dir)
        return vd_fail(err, VD_INVALID_ARGUMENT, "The folder for snapshots has an empty name");
    vd_snapshots *folder = VD_NEW(vd_snapshots);
    vd_arena *arena = vd_arena_new();
    *folder = (vd_snapshots){arena, vd_snapshot_folder(arena, state_dir, owner->job, owner->index),
                             *owner, -1};
    folder->owner.job = vd_arena_strdup(arena, owner->job);
    pthread_mutex_init(&folder->mutex, NULL);
    vd_code rc = prepare(folder, err);
    if (rc == VD_OK)
        *out = folder;
    else
        vd_snapshots_close(folder);
    return rc;
}

void vd_snapshots_close(vd_snapshots *folder)
{
    if (!folder)
        return;
    if (folder->lock >= 0)
        close(folder->lock);
    pthread_mutex_destroy(&folder->mutex);
    vd_unref(folder->arena);
    free(folder);
}

vd_code vd_snapshots_list(vd_snapshots *folder, vd_snapshot **out, size_t *count, vd_error *err)
{
    visit v;
    vd_code rc = enter(folder, &v, err);
    if (rc == VD_OK) {
        *count = v.listing.parts.count;
        *out = vd_alloc(*count + 1, sizeof **out);
        for (size_t i = 0; i < *count; i++)
            (*out)[i] = v.listing.parts.items[i];
    }
    return leave(&v, rc);
}

static vd_code publish(const visit *v, const vd_snapshot *snapshot, const char *draft,
                       vd_error *err)
{
    if (vd_snapshot_find(&v->listing, snapshot->id))
        return vd_fail(err, VD_ALREADY_EXISTS, "%s has a snapshot %" PRIu64 " already",
                       v->folder->path, snapshot->id);
    vd_code rc = rename_durably(v, draft, path_of(v, snapshot), err);
    if (rc != VD_OK)
        unlink(path_of(v, snapshot));
    return rc;
}

static vd_code write_part(vd_snapshots *folder, vd_draft *draft, const vd_snapshot *snapshot,
                          const vd_image *image, vd_error *err)
{
    vd_draft_bypass_cache(draft);
    VD_TRY(vd_snapshot_file_write(draft, &folder->owner, snapshot, image, err));
    VD_TRY(vd_draft_close(draft, err));
    visit v;
    vd_code rc = enter(folder, &v, err);
    if (rc == VD_OK)
        rc = publish(&v, snapshot, draft->path, err);
    if (rc != VD_OK)
        unlink(draft->path);
    return leave(&v, rc);
}

vd_code vd_snapshots_write(vd_snapshots *folder, const vd_snapshot *snapshot, const vd_image *image,
                           vd_error *err)
{
    vd_snapshot written = {snapshot->id, snapshot->step, snapshot->epoch};
    vd_arena *arena = vd_arena_new();
    vd_draft draft;
    vd_code rc = vd_draft_open(arena, vd_snapshot_path(arena, folder->path, &written), &draft, err);
    if (rc == VD_OK)
        rc = write_part(folder, &draft, &written, image, err);
    vd_draft_abandon(&draft);
    vd_unref(arena);
    return rc;
}

static vd_code mark_whole(const visit *v, uint64_t id, vd_error *err)
{
    vd_snapshot snapshot;
    VD_TRY(find(v, id, &snapshot, err));
    const char *from = path_of(v, &snapshot);
    snapshot.whole = true;
    VD_TRY(rename_durably(v, from, path_of(v, &snapshot), err));
    bool has_spare = false;
    for (size_t i = 0; i < v->listing.parts.count; i++) {
        const vd_snapshot *other = &v->listing.parts.items[i];
        if (other->id >= id)
            continue;
        if (other->whole && !has_spare)
            has_spare = true;
        else
            unlink(path_of(v, other)); /* If this fails, the next mark tries again. */
    }
    return VD_OK;
}

vd_code vd_snapshots_mark_whole(vd_snapshots *folder, uint64_t id, vd_error *err)
{
    visit v;
    vd_code rc = enter(folder, &v, err);
    return leave(&v, rc == VD_OK ? mark_whole(&v, id, err) : rc);
}

void vd_snapshots_discard(vd_snapshots *folder, uint64_t id)
{
    visit v;
    vd_error ignored;
    vd_snapshot snapshot;
    if (enter(folder, &v, &ignored) == VD_OK && find(&v, id, &snapshot, &ignored) == VD_OK &&
        !snapshot.whole)
        unlink(path_of(&v, &snapshot));
    leave(&v, VD_OK);
}

vd_code vd_snapshots_load(vd_snapshots *folder, uint64_t id, vd_buffers *buffers, vd_image **out,
                          vd_error *err)
{
    visit v;
    vd_snapshot snapshot;
    vd_code rc = enter(folder, &v, err);
    VD_TRY(leave(&v, rc == VD_OK ? find(&v, id, &snapshot, err) : rc));
    return vd_snapshot_load(folder->path, &folder->owner, &snapshot, buffers, out, err);
}

static vd_code set_aside(const visit *v, uint64_t id, vd_error *err)
{
    const vd_snapshot *snapshot = vd_snapshot_find(&v->listing, id);
    if (!snapshot)
        return VD_OK;
    for (size_t i = 0; i < v->listing.damaged.count; i++)
        unlink(v->listing.damaged.items[i]);
    return rename_durably(v, path_of(v, snapshot),
                          vd_snapshot_damaged_path(v->arena, v->folder->path, snapshot), err);
}

vd_code vd_snapshots_set_aside(vd_snapshots *folder, uint64_t id, vd_error *err)
{
    visit v;
    vd_code rc = enter(folder, &v, err);
    return leave(&v, rc == VD_OK ? set_aside(&v, id, err) : rc);
}
