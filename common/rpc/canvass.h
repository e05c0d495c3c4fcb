/* Asks many tasks one question at the same time, so that none of them holds up another's answer. */
#ifndef VD_COMMON_RPC_CANVASS_H
#define VD_COMMON_RPC_CANVASS_H

#include "common/rpc/patience.h"

typedef struct {
    void *response; /* NULL after a failure. */
    vd_code code;
    const char *message;
} vd_answer;

typedef struct {
    const char *path;
    const void *request;
    const ProtobufCMessageDescriptor *response_type;
    vd_call_options options; /* Give a deadline. */
} vd_question;

/* Returns an answer for each callee, all in `arena`. The channels are of one vd_rpc. A callee with
 * none is not asked, and its answer is zero. Not from the I/O thread. */
vd_answer *vd_canvass(const vd_callee *callees, size_t count, const vd_question *question,
                      vd_arena *arena);

#endif
