/* What is decided once for the whole cluster: initializing, recovering and taking snapshots. Every
 * task has a vd_coordinator, and all but one pass their requests on to that one. It keeps nothing
 * that it needs: it asks the variables whether they have a value, and their tasks for the rest. */
#ifndef VD_MASTER_COORDINATOR_H
#define VD_MASTER_COORDINATOR_H

#include "master/recovery.h"
#include "master/session.h"
#include "master/steward.h"
#include "proto/varden/v1.pb-c.h"

#define VD_COORDINATOR_METHOD(name) "/varden.v1.Coordinator/" name

typedef struct vd_coordinator {
    vd_master *master;
    vd_keeper *keeper;
    vd_turnstile recovering, snapshotting;
    vd_steward *steward; /* NULL unless this task is the one, and has a socket. */
} vd_coordinator;

/* Before the task serves. It becomes master->coordinator. */
vd_coordinator *vd_coordinator_new(vd_master *master, vd_keeper *keeper);
void vd_coordinator_stop(vd_coordinator *coordinator); /* Before vd_worker_stop. */
void vd_coordinator_free(vd_coordinator *coordinator); /* After it. Both accept NULL. */

void vd_add_coordinator_service(vd_services *services, vd_coordinator *coordinator);

/* The rest block, on any thread. The first two are methods of proto/varden/state.proto. */

VD_NODISCARD vd_code vd_coordinator_recover(vd_coordinator *coordinator,
                                            const Varden__V1__RecoverRequest *request,
                                            const vd_patience *patience,
                                            Varden__V1__RecoverResponse *response, vd_error *err);

VD_NODISCARD vd_code vd_coordinator_snapshot(vd_coordinator *coordinator,
                                             const vd_patience *patience,
                                             Varden__V1__SnapshotResponse *response, vd_error *err);

/* initializer.c. `request` needs no session, graph or settings. */
VD_NODISCARD vd_code vd_session_initialize(vd_session *session,
                                           const Varden__V1__InitializeRequest *request,
                                           const vd_patience *patience,
                                           Varden__V1__InitializeResponse *response, vd_error *err);
vd_code vd_serve_initialize(vd_exchange *x);

/* For initializer.c. */

bool vd_is_coordinator(const vd_coordinator *coordinator);

/* Has the coordinator serve a call, which is put in `x` as for a method of our own. */
VD_NODISCARD vd_code vd_ask_coordinator(const vd_coordinator *coordinator, const char *path,
                                        vd_exchange *x);

/* With `recovering` held: vd_roll_back for all that keep snapshots. */
VD_NODISCARD vd_code vd_coordinator_roll_back(vd_coordinator *coordinator, vd_holders *inspected,
                                              vd_recovery_request request,
                                              Varden__V1__EpochRecord **record, vd_error *err);

#endif
