#include "master/holders.h"

#include "common/wire/unpack.h"

enum { CLEAN_UP_MS = 500 };

void vd_holders_add(vd_holders *holders, int member)
{
    const vd_cluster *cluster = holders->local->worker->config.cluster;
    VD_ARENA_PUSH(holders->arena, &holders->all, (vd_holder){&cluster->members.items[member]});
}

void vd_holders_add_all(vd_holders *holders)
{
    int count, first = vd_state_holders(&holders->local->worker->config, &count);
    for (int m = first; m < first + count; m++)
        vd_holders_add(holders, m);
}

typedef struct {
    const vd_holders *holders;
    const vd_service_row *row;
    const void *request;
    vd_arena **arenas;
} round_of_calls;

static void call(const round_of_calls *calls, vd_holder *h, vd_arena *arena)
{
    const vd_holders *holders = calls->holders;
    const vd_service_row *row = calls->row;
    const void *request = h->request ? h->request : calls->request;
    vd_worker *worker = holders->local->worker;
    if (h->member == worker->self) {
        h->response = vd_message_new(arena, row->response_type);
        h->outcome.code = row->serve(&(vd_exchange){holders->local, arena, request, h->response,
                                                    holders->patience, &h->outcome});
    } else {
        vd_callee callee = vd_transport_callee(worker->transport, h->member);
        callee.may_be_starting = holders->may_be_starting;
        h->outcome.code = vd_ask(&callee, row->path, request, &holders->patience, arena,
                                 row->response_type, &h->response, &h->outcome);
    }
}

static void call_some(void *context, int64_t begin, int64_t end)
{
    const round_of_calls *calls = context;
    for (int64_t i = begin; i < end; i++) {
        vd_holder *h = &calls->holders->all.items[i];
        h->outcome.code = VD_OK;
        if (!h->is_skipped)
            call(calls, h, calls->arenas[i] = vd_arena_new());
    }
}

vd_code vd_holders_ask(vd_holders *holders, vd_state_method method, const void *request,
                       vd_error *err)
{
    size_t count = holders->all.count;
    round_of_calls calls = {holders, &vd_state_rows[method], request,
                            vd_alloc(count + 1, sizeof(vd_arena *))};
    vd_parallel_for(holders->local->worker->blocking, (int64_t)count, 1, call_some, &calls);
    vd_code rc = VD_OK;
    for (size_t i = 0; i < count; i++) {
        vd_holder *h = &holders->all.items[i];
        if (calls.arenas[i])
            vd_arena_keep(holders->arena, calls.arenas[i]);
        vd_unref(calls.arenas[i]);
        h->request = NULL;
        h->is_skipped = false;
        if (rc == VD_OK && h->outcome.code != VD_OK) {
            *err = h->outcome;
            rc = err->code;
        }
    }
    free(calls.arenas);
    return rc;
}

vd_code vd_holders_ask_one(vd_holders *holders, vd_holder *holder, vd_state_method method,
                           const void *request, vd_error *err)
{
    VD_EACH_HOLDER (h, holders)
        h->is_skipped = h != holder;
    return vd_holders_ask(holders, method, request, err);
}

vd_code vd_holders_inspect(vd_holders *holders, vd_error *err)
{
    Varden__V1__InspectRequest request = VARDEN__V1__INSPECT_REQUEST__INIT;
    VD_TRY(vd_holders_ask(holders, VD_STATE_INSPECT, &request, err));
    VD_EACH_HOLDER (h, holders) {
        h->state = h->response;
        if (!h->state->record)
            return vd_fail(err, VD_INTERNAL, "%s did not say which epoch it is in",
                           h->member->text);
    }
    return VD_OK;
}

static void clean_up(vd_holders *holders, vd_state_method method, const void *request)
{
    vd_holders hurried = *holders;
    hurried.patience = vd_patience_within((vd_patience){NULL, VD_NEVER}, CLEAN_UP_MS);
    hurried.may_be_starting = false;
    vd_error ignored;
    ignored.code = vd_holders_ask(&hurried, method, request, &ignored);
}

void vd_holders_drop_image(vd_holders *holders, uint64_t image)
{
    Varden__V1__DropRequest request = VARDEN__V1__DROP_REQUEST__INIT;
    request.image = image;
    clean_up(holders, VD_STATE_DROP, &request);
}

void vd_holders_give_up(vd_holders *holders, uint64_t snapshot, uint64_t epoch, bool is_damaged)
{
    Varden__V1__SettleRequest request = VARDEN__V1__SETTLE_REQUEST__INIT;
    request.snapshot = snapshot;
    request.epoch = epoch;
    if (is_damaged)
        request.verdict = VARDEN__V1__SETTLE_REQUEST__VERDICT__DAMAGED;
    clean_up(holders, VD_STATE_SETTLE, &request);
}

uint64_t vd_holders_epoch(const vd_holders *holders)
{
    uint64_t epoch = holders->all.count ? holders->all.items->state->record->epoch : 0;
    VD_EACH_HOLDER (h, holders)
        if (h->state->record->epoch != epoch)
            return 0;
    return epoch;
}

bool vd_holders_keep_snapshots(const vd_holders *holders)
{
    VD_EACH_HOLDER (h, holders)
        if (h->state->keeps_snapshots)
            return true;
    return false;
}

const Varden__V1__SnapshotPart *vd_holders_newest_whole(const vd_holders *holders, uint64_t below)
{
    const Varden__V1__SnapshotPart *newest = NULL;
    VD_EACH_HOLDER (h, holders) {
        for (size_t i = 0; i < h->state->n_parts; i++) {
            const Varden__V1__SnapshotPart *part = h->state->parts[i];
            if (part->whole && part->id < below && (!newest || part->id > newest->id))
                newest = part;
        }
    }
    return newest;
}

const Varden__V1__SnapshotPart *vd_holder_part(const vd_holder *h,
                                               const Varden__V1__SnapshotPart *snapshot)
{
    for (size_t i = 0; i < h->state->n_parts; i++)
        if (h->state->parts[i]->id == snapshot->id && h->state->parts[i]->epoch == snapshot->epoch)
            return h->state->parts[i];
    return NULL;
}

vd_holder *vd_holders_pacer(const vd_holders *holders)
{
    vd_holder *pacer = NULL;
    VD_EACH_HOLDER (h, holders)
        if (h->state->pace && (!pacer || h->state->pace->run > pacer->state->pace->run))
            pacer = h;
    return pacer;
}
