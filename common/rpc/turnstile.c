#include "common/rpc/turnstile.h"

typedef struct vd_passage {
    vd_object base;
    vd_latch over;
} passage;

static void destroy(vd_object *object)
{
    free(object);
}

static const vd_class passage_class = {"passage", destroy};

vd_code vd_turnstile_enter(vd_turnstile *turnstile, const vd_patience *patience, const char *what,
                           vd_error *err)
{
    for (;;) {
        pthread_mutex_lock(&turnstile->mutex);
        passage *other = vd_ref(turnstile->current);
        if (!other) {
            turnstile->current = VD_NEW(passage);
            vd_object_init(&turnstile->current->base, &passage_class);
            turnstile->current->over = VD_CLOSED_LATCH;
        }
        pthread_mutex_unlock(&turnstile->mutex);
        if (!other)
            return VD_OK;
        vd_code rc = vd_await(&other->over, patience, what, err);
        vd_unref(other);
        if (rc != VD_OK)
            return rc;
    }
}

void vd_turnstile_leave(vd_turnstile *turnstile)
{
    pthread_mutex_lock(&turnstile->mutex);
    passage *mine = turnstile->current;
    turnstile->current = NULL;
    pthread_mutex_unlock(&turnstile->mutex);
    vd_latch_open(&mine->over);
    vd_unref(mine);
}
