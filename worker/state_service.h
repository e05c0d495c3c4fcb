/* varden.v1.State: see proto/varden/state.proto. The context of its methods is a vd_keeper. */
#ifndef VD_WORKER_STATE_SERVICE_H
#define VD_WORKER_STATE_SERVICE_H

#include "worker/keeper.h"

typedef enum {
    VD_STATE_INSPECT,
    VD_STATE_HOLD,
    VD_STATE_RELEASE,
    VD_STATE_TAKE,
    VD_STATE_DROP,
    VD_STATE_PERSIST,
    VD_STATE_SETTLE,
    VD_STATE_LOAD,
    VD_STATE_ENTER,
    VD_STATE_METHODS,
} vd_state_method;

extern const vd_service_row vd_state_rows[VD_STATE_METHODS];

#endif
