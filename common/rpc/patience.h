/* Blocking waits that end when their caller gives up, and say whom they wait for. */
#ifndef VD_COMMON_RPC_PATIENCE_H
#define VD_COMMON_RPC_PATIENCE_H

#include "common/latch.h"
#include "common/rpc/rpc.h"
#include "common/waits.h"

typedef struct {
    const char *who; /* Is waiting, for the log. NULL to wait in silence. */
    vd_time deadline;
    /* Either is set when nobody wants the result any more: the caller has gone, or what the wait
     * is part of has been closed. Both may be NULL. */
    const atomic_bool *gone, *closed;
    vd_waits *waits; /* Of the task whose thread this is, or NULL. */
} vd_patience;

static inline bool vd_is_given_up(const vd_patience *patience)
{
    return (patience->gone && *patience->gone) || (patience->closed && *patience->closed);
}

/* The same patience, with a deadline at most `milliseconds` from now if that is positive. */
vd_patience vd_patience_within(vd_patience patience, int64_t milliseconds);

/* Fails with DEADLINE_EXCEEDED or CANCELLED. `what` follows "waiting for". */
VD_NODISCARD vd_code vd_await(vd_latch *latch, const vd_patience *patience, const char *what,
                              vd_error *err);

typedef struct vd_callee {
    vd_channel *channel;
    const char *name, *address; /* Of the task called, for messages. */
    bool may_be_starting;       /* Waits for it to listen, rather than failing at once. */
    /* For a task that can move, else NULL: brings `channel` and `address` up to date. */
    void (*locate)(struct vd_callee *callee);
    void *directory;
    const void *member;
} vd_callee;

/* Takes the response while its bytes last, on the I/O thread. */
typedef vd_code vd_response_reader(void *context, vd_reader response, vd_error *err);

/* Not from the I/O thread. */
VD_NODISCARD vd_code vd_ask_with(const vd_callee *callee, const char *path, vd_rope *request,
                                 const vd_patience *patience, vd_response_reader *read,
                                 void *context, vd_error *err);

/* The same for protobuf-c messages. `response` is the address of a pointer to the generated type,
 * unpacked into `arena`; with a NULL `response_type` the response is dropped. A callee that may be
 * starting is followed if it moves. */
VD_NODISCARD vd_code vd_ask(const vd_callee *callee, const char *path, const void *request,
                            const vd_patience *patience, vd_arena *arena,
                            const ProtobufCMessageDescriptor *response_type, void *response,
                            vd_error *err);

/* The "host:port" of a session target "grpc://host:port". */
VD_NODISCARD vd_code vd_target_address(const char *target, const char **address, vd_error *err);

#endif
