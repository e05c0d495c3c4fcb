#include "master/recovery.h"

#include <inttypes.h>

#include "common/hash.h"
#include "common/log.h"
#include "common/wire/unpack.h"

typedef Varden__V1__EpochRecord epoch_record;
typedef Varden__V1__SnapshotPart snapshot_part;

static const char *coordinator_of(const vd_holders *holders)
{
    return holders->local->worker->self->text;
}

static const Varden__V1__EpochMember *member_of(const epoch_record *record, const vd_holder *h)
{
    for (size_t i = 0; i < record->n_members; i++)
        if (!strcmp(record->members[i]->task, h->member->text))
            return record->members[i];
    return NULL;
}

/* `known` with the holders added, or with NULL that of a new epoch, which fits a graph's int64. */
static epoch_record *new_record(vd_holders *holders, const epoch_record *known)
{
    epoch_record *record = vd_message_new(holders->arena, &varden__v1__epoch_record__descriptor);
    record->epoch = known ? known->epoch : vd_random_id() >> 1 | 1;
    record->lost = known ? known->lost : 0;
    record->members = vd_messages_new(holders->arena, &varden__v1__epoch_member__descriptor,
                                      holders->all.count + (known ? known->n_members : 0));
    for (; known && record->n_members < known->n_members; record->n_members++)
        record->members[record->n_members] = known->members[record->n_members];
    VD_EACH_HOLDER (h, holders) {
        if (!member_of(record, h)) {
            record->members[record->n_members]->task = h->member->text;
            record->members[record->n_members++]->incarnation = h->state->incarnation;
        }
    }
    return record;
}

/* Those that are in the epoch already only learn of new members. */
static vd_code enter(vd_holders *holders, epoch_record *record, const snapshot_part *snapshot,
                     uint64_t image, bool clears, vd_error *err)
{
    VD_EACH_HOLDER (h, holders) {
        Varden__V1__EnterRequest *request =
            vd_message_new(holders->arena, &varden__v1__enter_request__descriptor);
        request->incarnation = h->state->incarnation;
        request->from = h->state->record->epoch;
        request->record = record;
        request->image = image;
        request->step = snapshot ? vd_holder_part(h, snapshot)->step : 0;
        request->clears = clears;
        h->request = request;
        h->is_skipped =
            request->from == record->epoch && h->state->record->n_members >= record->n_members;
    }
    return vd_holders_ask(holders, VD_STATE_ENTER, NULL, err);
}

/* How far training had got beyond the snapshot, or beyond the start. */
static int64_t count_lost(const vd_holders *holders, const snapshot_part *snapshot,
                          int64_t furthest)
{
    int64_t lost = 0, kept = 0;
    VD_EACH_HOLDER (h, holders) {
        int64_t step = snapshot ? vd_holder_part(h, snapshot)->step : 0;
        kept = VD_MAX(kept, step);
        lost = VD_MAX(lost, h->state->progress - step);
    }
    return VD_MAX(lost, furthest - kept);
}

static vd_code load(vd_holders *holders, const snapshot_part *snapshot, uint64_t image,
                    vd_error *err)
{
    VD_EACH_HOLDER (h, holders)
        if (!vd_holder_part(h, snapshot))
            return vd_fail(err, VD_DATA_LOSS, "the state folder of %s lacks its part",
                           h->member->text);
    Varden__V1__LoadRequest request = VARDEN__V1__LOAD_REQUEST__INIT;
    request.image = image;
    request.snapshot = snapshot->id;
    vd_code rc = vd_holders_ask(holders, VD_STATE_LOAD, &request, err);
    if (rc != VD_OK)
        vd_holders_drop_image(holders, image);
    return rc;
}

/* Nothing is changed until every part has been verified. */
static vd_code load_newest(vd_holders *holders, uint64_t image, const snapshot_part **snapshot,
                           vd_error *err)
{
    for (;;) {
        vd_code rc = load(holders, *snapshot, image, err);
        if (rc != VD_DATA_LOSS)
            return rc;
        vd_error_wrap(err, rc, "snapshot %" PRIu64 ", of step %" PRId64 ", cannot be used",
                      (*snapshot)->id, (*snapshot)->step);
        *snapshot = vd_holders_newest_whole(holders, (*snapshot)->id);
        if (!*snapshot) {
            vd_error_append(err, ". There is no older one. To start afresh, empty the state "
                                 "folder of every ps");
            return rc;
        }
        vd_log(coordinator_of(holders), "%s; trying the previous snapshot", err->message);
    }
}

static vd_code restore(vd_holders *holders, const vd_recovery_request *request,
                       const snapshot_part *snapshot, epoch_record *record, vd_error *err)
{
    uint64_t image = vd_random_id();
    VD_TRY(load_newest(holders, image, &snapshot, err));
    record->lost = count_lost(holders, snapshot, request->step);
    vd_code rc = enter(holders, record, snapshot, image, false, err);
    if (rc != VD_OK) {
        vd_holders_drop_image(holders, image);
        return rc;
    }
    vd_log(coordinator_of(holders),
           "restored snapshot %" PRIu64 ", of step %" PRId64 "; %" PRId64
           " later updates are known to be lost",
           snapshot->id, snapshot->step, record->lost);
    for (const snapshot_part *newer = vd_holders_newest_whole(holders, UINT64_MAX);
         newer && newer->id > snapshot->id; newer = vd_holders_newest_whole(holders, newer->id))
        vd_holders_give_up(holders, newer->id, record->epoch, true);
    return VD_OK;
}

vd_code vd_roll_back(vd_holders *holders, const vd_recovery_request *request, epoch_record **record,
                     vd_error *err)
{
    bool was_reset = false, had_epoch = request->epoch != 0;
    VD_EACH_HOLDER (h, holders) {
        if (!h->state->keeps_snapshots)
            return vd_fail(err, VD_FAILED_PRECONDITION, "%s has no --state-dir, but another ps has",
                           h->member->text);
        was_reset = was_reset || h->state->was_reset;
        had_epoch = had_epoch || h->state->record->epoch;
    }
    if (vd_holders_epoch(holders) || was_reset)
        return vd_share_epoch(holders, record, err);

    *record = new_record(holders, NULL);
    const snapshot_part *snapshot = vd_holders_newest_whole(holders, UINT64_MAX);
    if (snapshot) {
        /* Also for one who accepts loss: a half empty cluster would soon be the newest snapshot. */
        vd_code rc = restore(holders, request, snapshot, *record, err);
        if (rc != VD_DATA_LOSS || !request->accepts_loss)
            return rc;
        vd_log(coordinator_of(holders), "a client accepts the loss: %s", err->message);
        return vd_share_epoch(holders, record, err);
    }
    (*record)->lost = count_lost(holders, NULL, request->step);
    VD_TRY(enter(holders, *record, NULL, 0, had_epoch, err));
    if (had_epoch)
        vd_log(coordinator_of(holders),
               "a ps restarted before the first snapshot, so all start over; %" PRId64
               " updates are known to be lost",
               (*record)->lost);
    return VD_OK;
}

/* Another holder that knew an earlier incarnation of this one, or NULL. An epoch of its own does
 * not clear the suspect: some other program may have given it that. */
static const vd_holder *witness_of_restart(const vd_holders *holders, const vd_holder *suspect)
{
    if (suspect->state->was_reset)
        return NULL;
    VD_EACH_HOLDER (h, holders) {
        const Varden__V1__EpochMember *earlier = member_of(h->state->record, suspect);
        if (h->state->has_values && earlier &&
            earlier->incarnation != suspect->state->incarnation &&
            h->state->record->epoch != suspect->state->record->epoch)
            return h;
    }
    return NULL;
}

vd_code vd_check_none_lost(const vd_holders *holders, const vd_recovery_request *request,
                           vd_error *err)
{
    static const char advice[] = "Restore a checkpoint or restart the whole cluster. With "
                                 "--state-dir, a ps recovers by itself";
    if (request->accepts_loss)
        return VD_OK;
    bool is_remembered = false;
    VD_EACH_HOLDER (h, holders) {
        const vd_holder *witness = witness_of_restart(holders, h);
        if (witness)
            return vd_fail(err, VD_FAILED_PRECONDITION,
                           "%s has restarted and lost its variables, while %s still has trained "
                           "ones. %s",
                           h->member->text, witness->member->text, advice);
        is_remembered = is_remembered || h->state->record->epoch || h->state->was_reset;
    }
    if (request->epoch && !is_remembered)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "Every ps has restarted and lost its variables. %s", advice);
    return VD_OK;
}

vd_code vd_share_epoch(vd_holders *holders, epoch_record **record, vd_error *err)
{
    const epoch_record *known = *record;
    bool has_restarted = false;
    VD_EACH_HOLDER (h, holders) {
        if (!known && h->state->record->epoch)
            known = h->state->record;
        has_restarted = has_restarted || witness_of_restart(holders, h);
    }
    *record = new_record(holders, *record || !has_restarted ? known : NULL);
    return enter(holders, *record, NULL, 0, false, err);
}
