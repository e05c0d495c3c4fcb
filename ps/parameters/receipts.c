#include "ps/parameters/receipts.h"

#include <inttypes.h>
#include <pthread.h>

#include "common/map.h"
#include "ps/parameters/payload.h"

_Static_assert(VD_PUSH_WINDOW == 64, "a bit of `taken` for each");

struct vd_receipt {
    vd_object base;
    pthread_mutex_t mutex;
    uint64_t latest;
    uint64_t taken;      /* Bit i is for the sequence number latest - i. */
    uint64_t known_from; /* Earlier numbers may have been in a receipt that was forgotten. */
};

struct vd_receipts {
    pthread_mutex_t mutex;
    vd_map by_client; /* The longest unused first. */
    size_t capacity;
    bool has_forgotten;
};

static void destroy(vd_object *object)
{
    pthread_mutex_destroy(&((vd_receipt *)object)->mutex);
    free(object);
}

static const vd_class receipt_class = {"receipt", destroy};

vd_receipts *vd_receipts_new(size_t clients)
{
    vd_receipts *receipts = VD_NEW(vd_receipts);
    pthread_mutex_init(&receipts->mutex, NULL);
    receipts->capacity = clients;
    return receipts;
}

void vd_receipts_free(vd_receipts *receipts)
{
    vd_map_clear(&receipts->by_client, vd_unref);
    pthread_mutex_destroy(&receipts->mutex);
    free(receipts);
}

static void make_room(vd_receipts *receipts)
{
    vd_map_entry *e = receipts->by_client.first;
    while (e && vd_map_count(&receipts->by_client) >= receipts->capacity) {
        vd_receipt *receipt = vd_map_value(e);
        if (!vd_is_sole_reference(receipt)) {
            e = vd_map_next(e);
            continue;
        }
        e = vd_map_erase(&receipts->by_client, e);
        vd_unref(receipt);
        receipts->has_forgotten = true;
    }
}

vd_receipt *vd_receipt_of(vd_receipts *receipts, uint64_t client)
{
    pthread_mutex_lock(&receipts->mutex);
    vd_receipt *receipt = vd_map_remove(&receipts->by_client, &client, sizeof client);
    if (!receipt) {
        receipt = VD_NEW(vd_receipt);
        vd_object_init(&receipt->base, &receipt_class);
        pthread_mutex_init(&receipt->mutex, NULL);
        receipt->known_from = receipts->has_forgotten ? UINT64_MAX : 0;
        make_room(receipts);
    }
    vd_map_put(&receipts->by_client, &client, sizeof client, vd_ref(receipt));
    pthread_mutex_unlock(&receipts->mutex);
    return receipt;
}

vd_code vd_receipt_once(vd_receipt *receipt, uint64_t sequence, bool is_retry,
                        vd_code (*apply)(void *context, vd_error *err), void *context,
                        vd_error *err)
{
    pthread_mutex_lock(&receipt->mutex);
    if (!is_retry)
        receipt->known_from = VD_MIN(receipt->known_from, sequence);
    if (sequence > receipt->latest) {
        uint64_t ahead = sequence - receipt->latest;
        receipt->taken = ahead < VD_PUSH_WINDOW ? receipt->taken << ahead : 0;
        receipt->latest = sequence;
    }
    uint64_t age = receipt->latest - sequence;
    vd_code rc = VD_OK;
    if (age >= VD_PUSH_WINDOW || sequence < receipt->known_from)
        rc = vd_fail(err, VD_ABORTED,
                     "Push number %" PRIu64 " is too old to tell whether it has been applied",
                     sequence);
    else if (!(receipt->taken >> age & 1) && (rc = apply(context, err)) == VD_OK)
        receipt->taken |= (uint64_t)1 << age;
    pthread_mutex_unlock(&receipt->mutex);
    return rc;
}
