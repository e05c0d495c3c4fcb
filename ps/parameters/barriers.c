#include "ps/parameters/barriers.h"

#include "common/map.h"
#include "ps/turn.h"

/* A barrier is kept after it is passed, for the parties that have not heard yet. */
enum { MAX_KEPT_BYTES = 32 << 20, MAX_NAME_BYTES = 1024, MAX_NAMED_PARTIES = 8 };
static const vd_time arrival_life = 5 * VD_SECOND;

typedef struct {
    uint64_t client, sequence;
} visit;

typedef struct {
    visit waiting, passed;
    vd_time heard; /* 0 unless it is waiting. */
} party;

typedef struct {
    size_t bytes;
    int threads; /* That wait here. */
    uint32_t count, arrived;
    party parties[];
} barrier;

struct vd_barriers {
    pthread_mutex_t mutex;
    pthread_cond_t released;
    vd_map by_name; /* The longest unused first. */
    size_t bytes;
};

vd_barriers *vd_barriers_new(void)
{
    vd_barriers *barriers = VD_NEW(vd_barriers);
    pthread_mutex_init(&barriers->mutex, NULL);
    pthread_cond_init(&barriers->released, NULL);
    return barriers;
}

void vd_barriers_free(vd_barriers *barriers)
{
    vd_map_clear(&barriers->by_name, free);
    pthread_cond_destroy(&barriers->released);
    pthread_mutex_destroy(&barriers->mutex);
    free(barriers);
}

static void drop_lapsed(barrier *b, vd_time now)
{
    for (party *p = b->parties; p < b->parties + b->count; p++) {
        if (p->heard && now - p->heard > arrival_life) {
            p->heard = 0;
            b->arrived--;
        }
    }
}

static void discard(vd_barriers *barriers, barrier *b)
{
    barriers->bytes -= b->bytes;
    free(b);
}

static barrier *new_barrier(vd_barriers *barriers, uint32_t count)
{
    for (vd_map_entry *e = barriers->by_name.first; e && barriers->bytes > MAX_KEPT_BYTES;) {
        barrier *old = vd_map_value(e);
        e = old->threads ? vd_map_next(e) : vd_map_erase(&barriers->by_name, e);
        if (!old->threads)
            discard(barriers, old);
    }
    size_t size = sizeof(barrier) + count * sizeof(party);
    barrier *b = vd_alloc(1, size);
    b->count = count;
    barriers->bytes += b->bytes = size + MAX_NAME_BYTES;
    return b;
}

static barrier *open_barrier(vd_barriers *barriers, const char *name, uint32_t count)
{
    barrier *b = vd_map_remove_text(&barriers->by_name, name);
    if (b && b->count != count) {
        drop_lapsed(b, vd_now());
        if (!b->arrived && !b->threads) {
            discard(barriers, b);
            b = NULL;
        }
    }
    b = b ? b : new_barrier(barriers, count);
    vd_map_put_text(&barriers->by_name, name, b);
    return b;
}

static void arrive(vd_barriers *barriers, barrier *b, party *me, visit v)
{
    b->arrived += !me->heard;
    me->waiting = v;
    me->heard = vd_now();
    if (b->arrived == b->count)
        drop_lapsed(b, me->heard);
    if (b->arrived < b->count)
        return;
    for (party *p = b->parties; p < b->parties + b->count; p++)
        *p = (party){.passed = p->waiting};
    b->arrived = 0;
    pthread_cond_broadcast(&barriers->released);
}

static bool has_passed(const party *p, visit v)
{
    return p->passed.client == v.client && p->passed.sequence >= v.sequence;
}

static char *absent_text(vd_arena *arena, barrier *b, const char *name)
{
    drop_lapsed(b, vd_now());
    uint32_t absent = b->count - b->arrived, named = 0;
    vd_error text;
    vd_error_set(&text, VD_OK, "%s", absent == 1 ? "party" : "parties");
    for (uint32_t i = 0; i < b->count && named < MAX_NAMED_PARTIES; i++) {
        if (!b->parties[i].heard) {
            named++;
            vd_error_append(&text, "%s %u", named == 1 ? "" : named == absent ? " and" : ",", i);
        }
    }
    if (named < absent)
        vd_error_append(&text, " and %u more", absent - named);
    vd_error_append(&text, " of %u at barrier '%s'", b->count, name);
    return vd_arena_strdup(arena, text.message);
}

vd_code vd_barriers_meet(vd_barriers *barriers, const Varden__V1__BarrierRequest *request,
                         vd_time deadline, vd_arena *arena, Varden__V1__BarrierResponse *response,
                         vd_error *err)
{
    if (request->party >= request->parties || request->parties > VD_MAX_REPLICAS)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "A barrier has 1 to %d parties, and there is no party %u of %u",
                       VD_MAX_REPLICAS, request->party, request->parties);
    if (!request->client || !request->sequence || strlen(request->name) > MAX_NAME_BYTES)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "A barrier needs a client, a sequence number and a name of at most %d bytes",
                       MAX_NAME_BYTES);
    visit v = {request->client, request->sequence};
    vd_code rc = VD_OK;
    pthread_mutex_lock(&barriers->mutex);
    barrier *b = open_barrier(barriers, request->name, request->parties);
    if (b->count == request->parties) {
        party *me = &b->parties[request->party];
        if (!has_passed(me, v))
            arrive(barriers, b, me, v);
        b->threads++;
        while (!has_passed(me, v) && vd_wait_until(&barriers->released, &barriers->mutex, deadline))
            continue;
        b->threads--;
        response->passed = has_passed(me, v);
        if (!response->passed)
            response->waiting_for = absent_text(arena, b, request->name);
    } else {
        rc = vd_fail(err, VD_INVALID_ARGUMENT, "Others wait at barrier '%s' for %u parties, not %u",
                     request->name, b->count, request->parties);
    }
    pthread_mutex_unlock(&barriers->mutex);
    return rc;
}
