/* The coordinator's calls to the tasks that hold state, all at once. For one thread, which blocks.
 */
#ifndef VD_MASTER_HOLDERS_H
#define VD_MASTER_HOLDERS_H

#include "worker/state_service.h"

typedef struct {
    const vd_member *member;
    const Varden__V1__InspectResponse *state; /* As of vd_holders_inspect. It has a record. */
    const void *request;                      /* Its own for the next call, or NULL. */
    bool is_skipped;                          /* In the next call. */
    void *response;
    vd_error outcome;
} vd_holder;

typedef struct {
    vd_keeper *local;
    vd_patience patience;
    bool may_be_starting;
    vd_arena *arena; /* Holds the rest, and is its owner's to release. */
    VD_VEC(vd_holder) all;
} vd_holders;

#define VD_EACH_HOLDER(h, holders)                                                                 \
    for (vd_holder * (h) = (holders)->all.items;                                                   \
         (h) < (holders)->all.items + (holders)->all.count; (h)++)

void vd_holders_add(vd_holders *holders, int member);

/* Adds those that vd_state_holders names. */
void vd_holders_add_all(vd_holders *holders);

/* Sends `request` to each that has none of its own, waits for all, and gives the first failure. */
VD_NODISCARD vd_code vd_holders_ask(vd_holders *holders, vd_state_method method,
                                    const void *request, vd_error *err);

/* The same for one of them. */
VD_NODISCARD vd_code vd_holders_ask_one(vd_holders *holders, vd_holder *holder,
                                        vd_state_method method, const void *request, vd_error *err);

VD_NODISCARD vd_code vd_holders_inspect(vd_holders *holders, vd_error *err);

/* Clean-ups, which give up soon and whose failure does not matter. */
void vd_holders_drop_image(vd_holders *holders, uint64_t image);
void vd_holders_give_up(vd_holders *holders, uint64_t snapshot, uint64_t epoch, bool is_damaged);

/* The rest reads what was inspected. */

/* The epoch that all are in, or 0. */
uint64_t vd_holders_epoch(const vd_holders *holders);

bool vd_holders_keep_snapshots(const vd_holders *holders);

/* The newest part below that id which any of them has marked whole, or NULL. */
const Varden__V1__SnapshotPart *vd_holders_newest_whole(const vd_holders *holders, uint64_t below);

/* Its own part of the snapshot that `snapshot` is a part of, or NULL. */
const Varden__V1__SnapshotPart *vd_holder_part(const vd_holder *h,
                                               const Varden__V1__SnapshotPart *snapshot);

/* The one that keeps the pace of the latest run, or NULL. */
vd_holder *vd_holders_pacer(const vd_holders *holders);

#endif
