/* A cluster of free loopback ports, for processes that have yet to start. */
#ifndef VD_DEPLOY_LAUNCH_LOOPBACK_H
#define VD_DEPLOY_LAUNCH_LOOPBACK_H

#include "common/cluster.h"

/* Starts zeroed. Each port stays bound, though not listening, until vd_loopback_end: the kernel
 * gives it to nobody else, while a server that asks for it by number gets it, also on a restart. */
typedef struct {
    vd_cluster *cluster;
    VD_VEC(int) sockets;
} vd_loopback;

VD_NODISCARD vd_code vd_loopback_add_job(vd_loopback *loopback, const char *job, int tasks,
                                         vd_error *err);
void vd_loopback_end(vd_loopback *loopback);

#endif
