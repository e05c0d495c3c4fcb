/* Whose gradient a request carries, and in which run of training. */
#ifndef VD_PS_TURN_H
#define VD_PS_TURN_H

#include <stdint.h>

#include "common/error.h"

enum { VD_MAX_REPLICAS = 1 << 16 };

typedef enum {
    VD_MODE_SYNC,  /* A step applies the mean of one gradient from each replica. */
    VD_MODE_ASYNC, /* Each gradient is a step of its own, applied on arrival. */
    VD_MODE_STALE, /* Each replica counts its own steps, which are applied on arrival. */
} vd_mode;

typedef struct {
    vd_mode mode;
    uint64_t epoch; /* Names one initialization or recovery of the cluster. */
    /* From vd_pace_join. It changes when global_step is restored or assigned. Async pushes that
     * count no steps give 0, and then nothing below matters. */
    int64_t run;
    int64_t step, replica, replicas;
} vd_turn;

/* That the numbers are in range. */
VD_NODISCARD vd_code vd_check_replicas(int64_t replicas, vd_error *err);
VD_NODISCARD vd_code vd_check_step(int64_t step, vd_error *err);
VD_NODISCARD vd_code vd_check_turn(const vd_turn *turn, vd_error *err);

/* The VD_ABORTED for a turn of an earlier run. */
vd_code vd_run_ended(vd_error *err);

#endif
