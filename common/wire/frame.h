/* What two varden tasks say to each other on a link (common/rpc/link.h). */
#ifndef VD_COMMON_WIRE_FRAME_H
#define VD_COMMON_WIRE_FRAME_H

#include "common/tensor.h"

typedef enum {
    VD_FRAME_RUN = 1,
    VD_FRAME_TENSOR,
    VD_FRAME_DONE,
    VD_FRAME_ABORT,
    VD_FRAME_CLEANUP,
} vd_frame_type;

typedef struct {
    uint64_t edge, frame, iteration;
} vd_frame_key;

/* Owns nothing: whoever keeps the tensor or the message takes a reference or a copy. */
typedef struct {
    vd_frame_type type;
    uint64_t step;
    uint64_t graph;      /* RUN */
    vd_frame_key key;    /* TENSOR */
    vd_tensor *tensor;   /* TENSOR; NULL for a dead value. */
    vd_code code;        /* DONE and ABORT */
    const char *message; /* DONE and ABORT; NULL is received as "". */
    /* A received TENSOR that is large: an object that keeps its room in the task's intake taken for
     * as long as anyone holds a reference. Otherwise NULL. */
    void *room;
} vd_frame;

/* Who is at one end of a link. */
typedef struct {
    const char *address; /* As the cluster names it, or "" if nobody can dial it. */
    const char *task;    /* "/job:ps/replica:0/task:0" */
    uint64_t incarnation, seed;
} vd_identity;

#endif
