/* One session's part of a task. Immutable, and ended with vd_unref. */
#ifndef VD_WORKER_SESSION_H
#define VD_WORKER_SESSION_H

#include "common/cluster.h"
#include "worker/op.h"

typedef struct {
    vd_object base;
    vd_environment env;
    vd_cluster *cluster; /* The task's own, unless the session brought one. */
    int member;          /* This task, in that cluster. */
    char *master_task;
    uint64_t master_incarnation;
} vd_worker_session;

/* Takes its pool, buffers, seed and (unless `isolated`) shared state from `task`. */
vd_worker_session *vd_worker_session_new(const vd_environment *task, vd_cluster *cluster,
                                         int member, bool isolated, const char *master_task,
                                         uint64_t master_incarnation);

#endif
