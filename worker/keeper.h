/* A task's side of snapshots and recovery: its folder, the images that it holds for the
 * coordinator, and what it remembers of its epoch. Any thread. */
#ifndef VD_WORKER_KEEPER_H
#define VD_WORKER_KEEPER_H

#include "common/arena.h"
#include "common/map.h"
#include "proto/varden/state.pb-c.h"
#include "ps/ledger.h"
#include "ps/pace.h"
#include "ps/storage/snapshots.h"
#include "worker/worker.h"

typedef struct {
    vd_worker *worker;
    vd_ledger *ledger;
    vd_pace *pace;
    vd_snapshots *folder; /* NULL on a task that keeps none. */

    pthread_mutex_t mutex; /* Guards the rest, and is taken after the ledger's. */
    vd_map images;         /* By id. */
    uint8_t *record;       /* A packed EpochRecord. */
    size_t record_size;
} vd_keeper;

/* The tasks whose state is in snapshots: the job ps, or else the coordinator's. Returns the first
 * of `*count` members. */
int vd_state_holders(const vd_task_config *config, int *count);

/* Opens the task's folder, if it has one. */
VD_NODISCARD vd_code vd_keeper_new(vd_worker *worker, vd_keeper **out, vd_error *err);
void vd_keeper_free(vd_keeper *keeper); /* After vd_worker_stop. Accepts NULL. */

/* Several times a second: gives out overdue turns, and drops images that nobody uses. */
void vd_keeper_tick(vd_keeper *keeper, vd_time now);

/* Stands for the step of an image that comes from the disk. */
enum { VD_LOADED_IMAGE = -1 };

/* Takes over the reference to `image`, which is of `step`. A task holds only a few: one more
 * displaces the one that has gone unused longest. */
void vd_keeper_hold(vd_keeper *keeper, uint64_t id, vd_image *image, int64_t step);

/* A new reference. `step` may be NULL. An id that is not held is VD_ABORTED. */
VD_NODISCARD vd_code vd_keeper_image(vd_keeper *keeper, uint64_t id, vd_image **image,
                                     int64_t *step, vd_error *err);
void vd_keeper_drop(vd_keeper *keeper, uint64_t id);

/* Before a load: each recovery that was cut short would otherwise leave a model in memory. */
void vd_keeper_drop_loaded(vd_keeper *keeper);

/* Enters the epoch of `record` from `from`. Unless `image` is NULL, that takes the place of all
 * that the task holds, as of `step`. Within one epoch, only the record changes. */
VD_NODISCARD vd_code vd_keeper_enter(vd_keeper *keeper, uint64_t from,
                                     const Varden__V1__EpochRecord *record, vd_image *image,
                                     int64_t step, vd_error *err);

/* The record of `epoch`, which lists no members if the task was never given one. */
Varden__V1__EpochRecord *vd_keeper_record(vd_keeper *keeper, uint64_t epoch, vd_arena *arena);

#endif
