/* Lets one blocking request through at a time. It starts zeroed. Any thread. */
#ifndef VD_COMMON_RPC_TURNSTILE_H
#define VD_COMMON_RPC_TURNSTILE_H

#include "common/rpc/patience.h"

typedef struct {
    pthread_mutex_t mutex;
    struct vd_passage *current;
} vd_turnstile;

/* `what` is whatever is ahead, after "waiting for". */
VD_NODISCARD vd_code vd_turnstile_enter(vd_turnstile *turnstile, const vd_patience *patience,
                                        const char *what, vd_error *err);
void vd_turnstile_leave(vd_turnstile *turnstile);

#endif
