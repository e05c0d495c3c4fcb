/* Puts a task's settings for TLS, files and memory into effect. */
#ifndef VD_WORKER_GUARD_H
#define VD_WORKER_GUARD_H

#include "common/rpc/address.h"
#include "worker/worker.h"

/* On a new worker, before it calls or serves anyone. `listen` is NULL on a task with no socket.
 * Otherwise `numeric` gets the address that was judged, which is the one to listen on. */
VD_NODISCARD vd_code vd_worker_guard(vd_worker *worker, const char *listen,
                                     char numeric[VD_NUMERIC_ADDRESS_SIZE], vd_error *err);

#endif
