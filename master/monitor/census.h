/* A cluster's tasks as a command outside it finds them, through any one. For one thread. */
#ifndef VD_MASTER_MONITOR_CENSUS_H
#define VD_MASTER_MONITOR_CENSUS_H

#include "common/cluster.h"
#include "common/rpc/patience.h"

/* Starts zeroed, and ends with vd_census_end whether or not a call failed. */
typedef struct {
    vd_rpc *rpc;
    vd_arena *arena;
    vd_cluster *cluster;
    vd_callee *callees; /* By member. */
    size_t count;
} vd_census;

/* `target` is "grpc://HOST:PORT" or "HOST:PORT", and `tls` a folder or NULL. */
VD_NODISCARD vd_code vd_census_begin(vd_census *census, const char *target, const char *tls,
                                     int64_t timeout_ms, vd_error *err);

/* Lists the tasks anew, as the one at `address` knows them. A failure leaves the old list. */
VD_NODISCARD vd_code vd_census_locate(vd_census *census, const char *address, int64_t timeout_ms,
                                      vd_error *err);

void vd_census_end(vd_census *census);

/* Whether `container` is the one that the variables of the task `owner` get by default. */
bool vd_is_default_container(const char *owner, const char *container);

#endif
