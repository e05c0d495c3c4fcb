/* One version of each of a task's variables, held still so that several workers can read it while
 * training goes on. Any thread. */
#ifndef VD_WORKER_PINS_H
#define VD_WORKER_PINS_H

#include "ps/var.h"
#include "worker/worker.h"

typedef struct {
    vd_var *var;
    vd_tensor *value; /* NULL if it was not initialized. */
} vd_pinned;

typedef struct {
    vd_object base;
    uint64_t id;
    vd_time last_used; /* Under the worker's mutex. */
    VD_VEC(vd_pinned) variables;
} vd_pin;

/* Both give a new reference. vd_pins_find gives NULL for a pin that has gone. */
vd_pin *vd_pins_add(vd_worker *worker);
vd_pin *vd_pins_find(vd_worker *worker, uint64_t id);
void vd_pins_remove(vd_worker *worker, uint64_t id);
void vd_pins_expire(vd_worker *worker, vd_time now);

#endif
