/* The service varden.v1.Parameters (proto/varden/parameters.proto) of one task. */
#ifndef VD_PS_PARAMETERS_SERVICE_H
#define VD_PS_PARAMETERS_SERVICE_H

#include "common/buffers.h"
#include "common/cluster.h"
#include "common/file_root.h"
#include "common/rpc/service.h"
#include "ps/store.h"

/* What the service borrows from its task. Both functions are called from any thread. */
typedef struct {
    const vd_cluster *cluster;
    int member;
    uint64_t seed;
    vd_store *store;
    vd_pool *pool;
    vd_buffers *buffers;
    const vd_file_root *files;

    vd_callee (*callee)(void *context, int member);
    /* Coordinator/Recover. *epoch is the one that the client was in, and then the present one. */
    vd_code (*recover)(void *context, bool accepts_loss, const vd_patience *patience,
                       uint64_t *epoch, vd_error *err);
    void *context;
} vd_parameter_host;

typedef struct vd_parameter_service vd_parameter_service;

/* Adds its methods to `services`. */
vd_parameter_service *vd_parameter_service_new(const vd_parameter_host *host,
                                               vd_services *services);

/* Several times a second. */
void vd_parameter_service_tick(vd_parameter_service *service, vd_time now);

/* Takes no more long requests, and waits for those under way. Before the host's pool is freed. */
void vd_parameter_service_stop(vd_parameter_service *service);

/* Once no handler of `services` runs any more. Both accept NULL. */
void vd_parameter_service_free(vd_parameter_service *service);

#endif
