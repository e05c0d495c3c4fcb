/* A whole task: a worker and a master, serving on one port. */
#ifndef VD_MASTER_TASK_H
#define VD_MASTER_TASK_H

#include "common/ticker.h"
#include "master/master.h"
#include "worker/keeper.h"

typedef struct {
    vd_worker *worker;
    vd_master *master;
    vd_keeper *keeper;
    struct vd_roster *roster;
    struct vd_ending *ending;
    struct vd_orphans *orphans;
    struct vd_parameter_service *parameters; /* NULL on a task with no socket. */
    vd_services services;
    vd_ticker *ticker;
    vd_time started, next_tidy;
    int port;
} vd_task;

/* With a NULL `listen`, the task has no socket and its cluster must have no other member. */
VD_NODISCARD vd_code vd_task_start(const vd_task_config *config, const char *listen, vd_task **out,
                                   vd_error *err);

/* Fails the steps under way. Accepts NULL. */
void vd_task_free(vd_task *task);

#endif
