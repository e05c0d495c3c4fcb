/* The master half of a task: its sessions and the steps that they have under way. Any thread. */
#ifndef VD_MASTER_MASTER_H
#define VD_MASTER_MASTER_H

#include "worker/worker.h"

#define VD_MASTER_METHOD(name) "/tensorflow.MasterService/" name

enum { VD_MAX_SESSIONS = 256 };

typedef struct vd_session vd_session;

typedef struct {
    vd_worker *worker;
    atomic_ullong steps_begun;
    pthread_mutex_t mutex;
    vd_map sessions; /* By handle. */
    vd_map steps;    /* By id. */
    struct vd_coordinator *coordinator;
} vd_master;

/* Before the worker serves. */
vd_master *vd_master_new(vd_worker *worker);

/* After vd_worker_stop. */
void vd_master_free(vd_master *master);

/* Lets clients find the session by its handle, and a reset close it. May block. With
 * VD_MAX_SESSIONS open it closes an abandoned one, or fails with RESOURCE_EXHAUSTED. */
VD_NODISCARD vd_code vd_master_publish(vd_master *master, vd_session *session, vd_error *err);

/* A new reference. With `withdraw`, the handle stops working. */
VD_NODISCARD vd_code vd_master_find(vd_master *master, const char *handle, bool withdraw,
                                    vd_session **out, vd_error *err);

/* Closes every published session, and empties the containers on each task that `filters` admit. */
VD_NODISCARD vd_code vd_master_reset(vd_master *master, char **containers, size_t container_count,
                                     char *const *filters, size_t filter_count,
                                     const vd_patience *patience, vd_error *err);

#endif
