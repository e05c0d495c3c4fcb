/* A task's connections to other tasks. Any thread. */
#ifndef VD_WORKER_TRANSPORT_H
#define VD_WORKER_TRANSPORT_H

#include "common/map.h"
#include "common/rpc/link.h"
#include "common/rpc/patience.h"
#include "worker/route.h"

#define VD_WORKER_METHOD(name) "/tensorflow.WorkerService/" name
#define VD_TASK_METHOD(name) "/varden.v1.Task/" name

typedef struct {
    vd_rpc *rpc;
    vd_links *links;
    pthread_mutex_t mutex;
    vd_map channels; /* By address. */
} vd_transport;

vd_transport *vd_transport_new(vd_buffers *buffers, const vd_identity *self,
                               const vd_link_events *events, void *context);

/* After vd_rpc_stop. Accepts NULL. */
void vd_transport_free(vd_transport *transport);

/* As vd_links_get. */
static inline vd_link *vd_transport_link(vd_transport *transport, const vd_member *member)
{
    return vd_links_get(transport->links, member->text, member->address);
}

/* The channel lasts as long as the transport, and the names as long as `member`. */
vd_callee vd_transport_callee(vd_transport *transport, const vd_member *member);

/* Makes a call whose outcome does not matter, such as a clean-up. */
void vd_transport_tell(vd_transport *transport, const vd_member *member, const char *path,
                       const void *request);

#endif
