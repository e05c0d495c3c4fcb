/* grpc.health.v1.Health. A server that answers at all is SERVING. */
#ifndef VD_COMMON_RPC_HEALTH_H
#define VD_COMMON_RPC_HEALTH_H

#include "common/rpc/service.h"

/* It knows the empty name, and that of each service in `services` once the server listens. */
void vd_add_health_service(vd_services *services);

#endif
