/* One set of feeds, fetches and targets, compiled and registered on the tasks that it touches.
 * Immutable but for a statistic, and ended with vd_unref. */
#ifndef VD_MASTER_PLAN_H
#define VD_MASTER_PLAN_H

#include "master/session.h"

typedef struct {
    const vd_member *member;
    bool is_varden;
    char *graph_handle;
    uint64_t graph_id; /* On a varden task. */
} vd_remote_part;

typedef struct {
    vd_object base;
    vd_arena *arena;
    vd_step_spec spec;
    vd_program *local; /* NULL if this task has no work. */
    VD_VEC(vd_remote_part) remote;
    bool has_stock_task;
    atomic_llong last_wait; /* How long the latest caller waited, once it had nothing to do. */
} vd_plan;

/* A new reference, or NULL if it has not been compiled. Never blocks. */
vd_plan *vd_plan_find(vd_session *session, const vd_step_spec *spec);

/* Finds or compiles it. */
VD_NODISCARD vd_code vd_plan_get(vd_session *session, const vd_step_spec *spec,
                                 const vd_patience *patience, vd_plan **out, vd_error *err);

#endif
