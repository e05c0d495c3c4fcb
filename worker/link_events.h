/* What a task does with the frames that other varden tasks send it. */
#ifndef VD_WORKER_LINK_EVENTS_H
#define VD_WORKER_LINK_EVENTS_H

#include "common/rpc/link.h"

/* Their context is the vd_worker. */
extern const vd_link_events vd_worker_link_events;

/* Sends a frame with no tensor now. If the link is down, its peer has learnt more than the frame
 * would tell it. */
void vd_link_tell(vd_link *link, vd_frame_type type, uint64_t step, const vd_error *failure);

#endif
