/* Two open-addressed sets. When the newer is full, the older is emptied and takes its place. */
#include "worker/request_ids.h"

#include <pthread.h>
#include <string.h>

#include "common/memory.h"

enum { SLOT_BITS = 17, SLOTS = 1 << SLOT_BITS };

struct vd_request_ids {
    pthread_mutex_t mutex;
    int newer, count;
    int64_t sets[2][SLOTS];
};

vd_request_ids *vd_request_ids_new(void)
{
    vd_request_ids *ids = VD_NEW(vd_request_ids);
    pthread_mutex_init(&ids->mutex, NULL);
    return ids;
}

void vd_request_ids_free(vd_request_ids *ids)
{
    pthread_mutex_destroy(&ids->mutex);
    free(ids);
}

static int64_t *slot_for(int64_t *set, int64_t id)
{
    size_t at = (uint64_t)id * 0x9e3779b97f4a7c15 >> (64 - SLOT_BITS);
    while (set[at] != 0 && set[at] != id)
        at = (at + 1) % SLOTS;
    return &set[at];
}

vd_code vd_request_ids_admit(vd_request_ids *ids, int64_t id, const char *method, vd_error *err)
{
    if (id == 0)
        return VD_OK;
    pthread_mutex_lock(&ids->mutex);
    if (ids->count == VD_REMEMBERED_REQUESTS) {
        ids->newer = !ids->newer;
        ids->count = 0;
        memset(ids->sets[ids->newer], 0, sizeof ids->sets[0]);
    }
    int64_t *slot = slot_for(ids->sets[ids->newer], id);
    bool repeated = *slot || *slot_for(ids->sets[!ids->newer], id);
    ids->count += !*slot;
    *slot = id;
    pthread_mutex_unlock(&ids->mutex);
    if (repeated)
        return vd_fail(err, VD_ABORTED,
                       "The same %s request was received twice. Its request_id is %lld.", method,
                       (long long)id);
    return VD_OK;
}
