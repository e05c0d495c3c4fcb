/* The global initializer. Every master sends its requests to one task, which serves them in turn.
 * That task keeps nothing: it asks the variables whether they have a value, and their tasks for
 * the epoch. */
#ifndef VD_MASTER_COORDINATOR_H
#define VD_MASTER_COORDINATOR_H

#include "master/session.h"
#include "proto/varden/v1.pb-c.h"

#define VD_INITIALIZE_PATH "/varden.v1.Coordinator/Initialize"

/* Blocks. Of `request`, only the two lists of names count. */
VD_NODISCARD vd_code vd_session_initialize(vd_session *session,
                                           const Varden__V1__InitializeRequest *request,
                                           const vd_patience *patience,
                                           Varden__V1__InitializeResponse *response, vd_error *err);

void vd_add_coordinator_service(vd_services *services, vd_master *master);

#endif
