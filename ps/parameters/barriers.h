/* Named meeting points. Any thread. */
#ifndef VD_PS_PARAMETERS_BARRIERS_H
#define VD_PS_PARAMETERS_BARRIERS_H

#include "common/arena.h"
#include "common/clock.h"
#include "proto/varden/parameters.pb-c.h"

typedef struct vd_barriers vd_barriers;

vd_barriers *vd_barriers_new(void);
void vd_barriers_free(vd_barriers *barriers);

/* Records an arrival, and waits for the others until `deadline`. An arrival that is not repeated
 * lapses after a few seconds, so that a dead party does not let a later job through. */
VD_NODISCARD vd_code vd_barriers_meet(vd_barriers *barriers,
                                      const Varden__V1__BarrierRequest *request, vd_time deadline,
                                      vd_arena *arena, Varden__V1__BarrierResponse *response,
                                      vd_error *err);

#endif
