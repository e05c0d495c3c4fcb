#include "worker/keeper.h"

#include "common/wire/unpack.h"

enum { MAX_IMAGES = 8 };
#define IMAGE_LIFE (60 * VD_SECOND)

typedef struct {
    vd_image *image;
    int64_t step;
    vd_time used;
} held_image;

static void free_held(void *value)
{
    if (value)
        vd_unref(((held_image *)value)->image);
    free(value);
}

int vd_state_holders(const vd_task_config *config, int *count)
{
    const vd_cluster *cluster = config->cluster;
    int first = vd_cluster_job(cluster, "ps", count);
    return first >= 0 ? first
                      : vd_cluster_job(cluster,
                                       cluster->members.items[config->coordinator].name.job, count);
}

vd_code vd_keeper_new(vd_worker *worker, vd_keeper **out, vd_error *err)
{
    const vd_task_config *config = &worker->config;
    vd_snapshots *folder = NULL;
    int count, first = vd_state_holders(config, &count);
    if (config->server.state_dir && config->member >= first && config->member < first + count) {
        vd_snapshot_owner owner = {worker->self->name.job, worker->self->name.task, count,
                                   config->seed};
        VD_TRY(vd_snapshots_open(config->server.state_dir, &owner, &folder, err));
    }
    *out = VD_NEW(vd_keeper);
    **out = (vd_keeper){worker, vd_ledger_of(worker->env.shared, worker->env.task),
                        vd_pace_of(worker->env.shared), folder, PTHREAD_MUTEX_INITIALIZER};
    return VD_OK;
}

void vd_keeper_free(vd_keeper *keeper)
{
    if (!keeper)
        return;
    vd_map_clear(&keeper->images, free_held);
    vd_snapshots_close(keeper->folder);
    vd_unref(keeper->ledger);
    vd_unref(keeper->pace);
    free(keeper->record);
    free(keeper);
}

/* Removes the image that has gone unused longest, if that is since `before`. */
static held_image *remove_stalest(vd_keeper *keeper, vd_time before)
{
    vd_map_entry *stalest = NULL;
    for (vd_map_entry *e = keeper->images.first; e; e = vd_map_next(e)) {
        const held_image *held = vd_map_value(e);
        if (held->used < before) {
            before = held->used;
            stalest = e;
        }
    }
    if (!stalest)
        return NULL;
    held_image *held = vd_map_value(stalest);
    vd_map_erase(&keeper->images, stalest);
    return held;
}

void vd_keeper_tick(vd_keeper *keeper, vd_time now)
{
    vd_pace_tick(keeper->pace);
    pthread_mutex_lock(&keeper->mutex);
    held_image *unused = remove_stalest(keeper, now - IMAGE_LIFE);
    pthread_mutex_unlock(&keeper->mutex);
    free_held(unused);
}

void vd_keeper_hold(vd_keeper *keeper, uint64_t id, vd_image *image, int64_t step)
{
    held_image *held = VD_NEW(held_image);
    *held = (held_image){image, step, vd_now()};
    pthread_mutex_lock(&keeper->mutex);
    held_image *displaced = vd_map_put(&keeper->images, &id, sizeof id, held);
    if (vd_map_count(&keeper->images) > MAX_IMAGES)
        displaced = remove_stalest(keeper, VD_NEVER);
    pthread_mutex_unlock(&keeper->mutex);
    free_held(displaced);
}

void vd_keeper_drop_loaded(vd_keeper *keeper)
{
    pthread_mutex_lock(&keeper->mutex);
    for (vd_map_entry *e = keeper->images.first; e;) {
        held_image *held = vd_map_value(e);
        bool is_loaded = held->step == VD_LOADED_IMAGE;
        e = is_loaded ? vd_map_erase(&keeper->images, e) : vd_map_next(e);
        if (is_loaded)
            free_held(held);
    }
    pthread_mutex_unlock(&keeper->mutex);
}

vd_code vd_keeper_image(vd_keeper *keeper, uint64_t id, vd_image **image, int64_t *step,
                        vd_error *err)
{
    pthread_mutex_lock(&keeper->mutex);
    held_image *held = vd_map_get(&keeper->images, &id, sizeof id);
    if (held) {
        held->used = vd_now();
        *image = vd_ref(held->image);
        if (step)
            *step = held->step;
    }
    pthread_mutex_unlock(&keeper->mutex);
    return held ? VD_OK
                : vd_fail(err, VD_ABORTED, "%s no longer holds that image of its state",
                          keeper->worker->self->text);
}

void vd_keeper_drop(vd_keeper *keeper, uint64_t id)
{
    pthread_mutex_lock(&keeper->mutex);
    held_image *held = vd_map_remove(&keeper->images, &id, sizeof id);
    pthread_mutex_unlock(&keeper->mutex);
    free_held(held);
}

typedef struct {
    vd_keeper *keeper;
    const Varden__V1__EpochRecord *record;
    vd_image *image;
} entry;

static void install(void *context)
{
    const entry *e = context;
    vd_keeper *keeper = e->keeper;
    if (e->image)
        vd_image_install(e->image, keeper->worker->env.shared);
    pthread_mutex_lock(&keeper->mutex);
    keeper->record_size = varden__v1__epoch_record__get_packed_size(e->record);
    keeper->record = vd_realloc(keeper->record, keeper->record_size + 1, 1);
    varden__v1__epoch_record__pack(e->record, keeper->record);
    pthread_mutex_unlock(&keeper->mutex);
}

vd_code vd_keeper_enter(vd_keeper *keeper, uint64_t from, const Varden__V1__EpochRecord *record,
                        vd_image *image, int64_t step, vd_error *err)
{
    entry e = {keeper, record, image};
    if (from == record->epoch && !image) {
        VD_TRY(vd_ledger_check_epoch(keeper->ledger, from, err));
        install(&e);
        return VD_OK;
    }
    return vd_ledger_turn_over(keeper->ledger, from, (vd_ledger_state){record->epoch, step},
                               install, &e, err);
}

Varden__V1__EpochRecord *vd_keeper_record(vd_keeper *keeper, uint64_t epoch, vd_arena *arena)
{
    const ProtobufCMessageDescriptor *type = &varden__v1__epoch_record__descriptor;
    Varden__V1__EpochRecord *record = NULL;
    vd_error err;
    pthread_mutex_lock(&keeper->mutex);
    bool is_known =
        keeper->record &&
        vd_unpack(arena, type, keeper->record, keeper->record_size, &record, &err) == VD_OK &&
        record->epoch == epoch;
    pthread_mutex_unlock(&keeper->mutex);
    if (!is_known) {
        record = vd_message_new(arena, type);
        record->epoch = epoch;
    }
    return record;
}
