/* The pushed, batched stream of frames between two varden tasks.
 *
 * A pair of tasks normally shares one gRPC stream, whichever of them dialled. If both dial at
 * once, the link has two, and each side sends only on its own. Frames of one step arrive in the
 * order that they were added; those of other steps may overtake a large tensor.
 *
 * A link that goes down stays down, and frames that were on their way may be lost. Any thread may
 * call any function, callbacks included, and none of them calls back before it returns. */
#ifndef VD_COMMON_RPC_LINK_H
#define VD_COMMON_RPC_LINK_H

#include "common/rpc/rpc.h"
#include "common/wire/frame.h"

#define VD_LINK_PATH "/varden.v1.Peer/Exchange"

typedef struct vd_links vd_links;
typedef struct vd_link vd_link; /* Reference-counted. */

/* These run on the I/O thread with no lock held. Their arguments are borrowed. */
typedef struct {
    void (*on_frame)(void *context, vd_link *link, const vd_frame *frame);
    /* After the last of the frames that arrived together. */
    void (*on_batch_end)(void *context, vd_link *link);
    /* Once per link, and last. `why` names the peer. It is FAILED_PRECONDITION if the seeds or
     * versions differ, and otherwise UNAVAILABLE. */
    void (*on_down)(void *context, vd_link *link, const vd_error *why);
} vd_link_events;

/* Copies `self` and `events`. Received tensors come from `buffers`, which may be NULL. */
vd_links *vd_links_new(vd_rpc *rpc, vd_buffers *buffers, const vd_identity *self,
                       const vd_link_events *events, void *context);

/* After vd_rpc_stop, and before vd_rpc_free. Links may be released later. Accepts NULL. */
void vd_links_free(vd_links *links);

/* About once a second: lets large tensors pass one whose sender has gone quiet. */
void vd_links_tidy(vd_links *links, vd_time now);

/* From now on, closes and refuses the links of that incarnation of any task. False if it has been
 * retired already. */
bool vd_links_retire(vd_links *links, uint64_t incarnation);
bool vd_links_is_retired(vd_links *links, uint64_t incarnation);

/* The row of the method table that accepts peers' streams. */
vd_method vd_links_method(vd_links *links);

/* A new reference to the link with `task` at `address`, dialling if none is up. It never waits:
 * frames can be added at once, and the link goes down if the peer is not there. After vd_rpc_stop
 * the link is down from the start, with no on_down. */
vd_link *vd_links_get(vd_links *links, const char *task, const char *address);

/* Queues a frame, holding a reference to its tensor. It may leave at once, but is only sure to
 * after vd_link_flush. Fails with the link's error if that is down, and for a tensor whose type
 * cannot leave its task. */
VD_NODISCARD vd_code vd_link_add(vd_link *link, const vd_frame *frame, vd_error *err);
void vd_link_flush(vd_link *link);

/* If it is down, `why` (or NULL) gets the reason. A link is down before its on_down runs. */
bool vd_link_is_up(vd_link *link, vd_error *why);

/* NULL until the peer has said hello, which precedes its first frame. Lasts as long as the link. */
const vd_identity *vd_link_peer(vd_link *link);

/* Takes the link down, as for a peer that has stopped answering. on_down follows. */
void vd_link_close(vd_link *link, const char *reason);

#endif
