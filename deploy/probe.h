/* One call of grpc.health.v1. */
#ifndef VD_DEPLOY_PROBE_H
#define VD_DEPLOY_PROBE_H

#include "common/clock.h"
#include "common/error.h"

/* VD_OK if the server at HOST:PORT says in time that it is serving. `tls` is a folder or NULL. */
VD_NODISCARD vd_code vd_probe(const char *address, const char *tls, vd_time timeout, vd_error *err);

#endif
