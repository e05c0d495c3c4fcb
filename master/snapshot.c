#include "master/snapshot.h"

#include <inttypes.h>

#include "common/hash.h"
#include "common/log.h"

vd_code vd_capture_cluster(vd_holders *holders, int64_t least, int64_t multiple,
                           vd_capture *capture, vd_error *err)
{
    *capture = (vd_capture){0, -1};
    Varden__V1__RunMark unpaced = VARDEN__V1__RUN_MARK__INIT;
    Varden__V1__TakeRequest take = VARDEN__V1__TAKE_REQUEST__INIT;
    take.mark = &unpaced;
    if (!(unpaced.epoch = vd_holders_epoch(holders)))
        return vd_fail(err, VD_ABORTED, "The ps tasks are not in one epoch");
    vd_holder *pacer = vd_holders_pacer(holders);
    if (pacer) {
        Varden__V1__HoldRequest hold = VARDEN__V1__HOLD_REQUEST__INIT;
        hold.least = least;
        hold.multiple = multiple;
        VD_TRY(vd_holders_ask_one(holders, pacer, VD_STATE_HOLD, &hold, err));
        if (!(take.mark = ((Varden__V1__HoldResponse *)pacer->response)->mark))
            return VD_OK;
    }
    take.image = vd_random_id();
    vd_code rc = vd_holders_ask(holders, VD_STATE_TAKE, &take, err);
    if (pacer) {
        Varden__V1__ReleaseRequest release = VARDEN__V1__RELEASE_REQUEST__INIT;
        release.mark = take.mark;
        vd_error moved;
        if (vd_holders_ask_one(holders, pacer, VD_STATE_RELEASE, &release, &moved) != VD_OK &&
            rc == VD_OK)
            rc = (*err = moved).code;
    } else if (rc == VD_OK && (rc = vd_holders_inspect(holders, err)) == VD_OK &&
               vd_holders_pacer(holders)) {
        rc = vd_fail(err, VD_ABORTED, "Training began before every ps had answered");
    }
    if (rc != VD_OK)
        vd_holders_drop_image(holders, take.image);
    else
        *capture = (vd_capture){take.image, pacer ? take.mark->step : -1};
    return rc;
}

static uint64_t next_id(const vd_holders *holders)
{
    uint64_t id = 0;
    VD_EACH_HOLDER (h, holders)
        if (h->state->n_parts)
            id = VD_MAX(id, h->state->parts[0]->id);
    return id + 1;
}

static vd_code mark_whole(vd_holders *holders, uint64_t snapshot, vd_error *err)
{
    Varden__V1__SettleRequest settle = VARDEN__V1__SETTLE_REQUEST__INIT;
    settle.snapshot = snapshot;
    settle.epoch = vd_holders_epoch(holders);
    settle.verdict = VARDEN__V1__SETTLE_REQUEST__VERDICT__WHOLE;
    return vd_holders_ask(holders, VD_STATE_SETTLE, &settle, err);
}

/* A ps that missed the last mark would prune the snapshot that the others keep as their spare. */
static vd_code finish_marking(vd_holders *holders, vd_error *err)
{
    const Varden__V1__SnapshotPart *newest = vd_holders_newest_whole(holders, UINT64_MAX);
    if (!newest)
        return VD_OK;
    VD_EACH_HOLDER (h, holders) {
        const Varden__V1__SnapshotPart *own = vd_holder_part(h, newest);
        h->is_skipped = !own || own->whole;
    }
    return mark_whole(holders, newest->id, err);
}

vd_code vd_persist_cluster(vd_holders *holders, const vd_capture *capture, uint64_t *snapshot,
                           vd_error *err)
{
    Varden__V1__PersistRequest persist = VARDEN__V1__PERSIST_REQUEST__INIT;
    persist.image = capture->image;
    persist.snapshot = *snapshot = next_id(holders);
    persist.epoch = vd_holders_epoch(holders);
    const char *self = holders->local->worker->self->text;
    vd_code rc = finish_marking(holders, err);
    if (rc == VD_OK)
        rc = vd_holders_ask(holders, VD_STATE_PERSIST, &persist, err);
    if (rc != VD_OK) {
        vd_holders_drop_image(holders, capture->image);
        vd_holders_give_up(holders, *snapshot, persist.epoch, false);
        vd_log(self, "snapshot %" PRIu64 " failed, so the previous snapshot stands: %s", *snapshot,
               err->message);
    } else if ((rc = mark_whole(holders, *snapshot, err)) != VD_OK) {
        vd_log(self, "snapshot %" PRIu64 " is written, but not marked whole on every ps: %s",
               *snapshot, err->message);
    } else if (capture->step >= 0) {
        vd_log(self, "snapshot %" PRIu64 " holds step %" PRId64, *snapshot, capture->step);
    } else {
        vd_log(self, "snapshot %" PRIu64 " is whole", *snapshot);
    }
    return rc;
}
