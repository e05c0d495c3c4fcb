/* What the command does with a server and a session beyond varden.h, in order to be watched. */
#ifndef VD_API_MONITORING_H
#define VD_API_MONITORING_H

#include "api/varden.h"
#include "worker/trace.h"

/* At most once. With `for_cluster` only the coordinator listens, and it speaks for every task.
 * `*url` lasts as long as the server, and is NULL if this one does not listen. */
VD_NODISCARD vd_code vd_server_serve_metrics(varden_server *server, const char *address,
                                             bool for_cluster, const char **url, vd_error *err);

/* For a session from varden_session_new_on, while none of its steps runs: notes the following ones
 * in `trace`, which it borrows until it is given NULL. */
void vd_session_trace(varden_session *session, vd_trace *trace);

#endif
