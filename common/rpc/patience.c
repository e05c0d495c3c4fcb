#include "common/rpc/patience.h"

#include <stdio.h>
#include <string.h>

#include "common/cluster.h"
#include "common/log.h"
#include "common/rpc/watch.h"

static const vd_time first_report = 5 * VD_SECOND;

/* Success wakes the waiter at once; only giving up is noticed at this rate. */
static const vd_time check_interval = 100 * VD_MILLISECOND;

vd_patience vd_patience_within(vd_patience patience, int64_t milliseconds)
{
    vd_time limit = vd_deadline_in(milliseconds);
    patience.deadline = VD_MIN(patience.deadline, limit);
    return patience;
}

static vd_code endure(vd_latch *latch, const vd_patience *patience, const char *what, vd_time began,
                      vd_error *err)
{
    vd_time now = began, next_report = first_report;
    while (!vd_latch_wait(latch, VD_MIN(patience->deadline, now + check_interval))) {
        now = vd_now();
        if (now >= patience->deadline)
            return vd_fail(err, VD_DEADLINE_EXCEEDED, "Timed out waiting for %s", what);
        if (vd_is_given_up(patience))
            return vd_fail(err, VD_CANCELLED, "Cancelled while waiting for %s", what);
        if (patience->who && now - began >= next_report) {
            vd_log(patience->who, "after %lld s, still waiting for %s",
                   (long long)((now - began) / VD_SECOND), what);
            next_report *= 2;
        }
    }
    return VD_OK;
}

vd_code vd_await(vd_latch *latch, const vd_patience *patience, const char *what, vd_error *err)
{
    vd_wait wait = {what, vd_now()};
    vd_waits_add(patience->waits, &wait);
    vd_code rc = endure(latch, patience, what, wait.since, err);
    vd_waits_remove(patience->waits, &wait);
    return rc;
}

typedef struct {
    vd_latch answered;
    vd_response_reader *read;
    void *context;
    vd_error status;
} question;

static void answered(void *context, const vd_error *status, vd_reader response)
{
    question *q = context;
    if (status->code != VD_OK)
        q->status = *status;
    else
        q->status.code = q->read ? q->read(q->context, response, &q->status) : VD_OK;
    vd_latch_open(&q->answered);
}

vd_code vd_ask_with(const vd_callee *callee, const char *path, vd_rope *request,
                    const vd_patience *patience, vd_response_reader *read, void *context,
                    vd_error *err)
{
    question q;
    q.answered = VD_CLOSED_LATCH;
    q.read = read;
    q.context = context;
    vd_call_options options = {.wait_for_ready = callee->may_be_starting};
    bool is_absent = callee->may_be_starting && !vd_channel_is_connected(callee->channel);
    vd_outgoing *call;
    VD_TRY(vd_channel_start(callee->channel, path, request, &options, answered, &q, &call, err));

    char what[512];
    snprintf(what, sizeof what, "%s at %s to %s", callee->name, callee->address,
             is_absent ? "start and answer" : "answer");
    vd_code rc = vd_await(&q.answered, patience, what, err);
    if (rc != VD_OK) {
        vd_outgoing_cancel(call);
        vd_latch_wait(&q.answered, VD_NEVER);
    } else if ((rc = q.status.code) != VD_OK) {
        *err = q.status;
        if (rc == VD_UNAVAILABLE)
            vd_error_wrap(err, rc, "calling %s at %s", callee->name, callee->address);
    }
    vd_unref(call);
    return rc;
}

typedef struct {
    vd_arena *arena;
    const ProtobufCMessageDescriptor *type;
    void *out;
} unpacker;

static vd_code unpack(void *context, vd_reader response, vd_error *err)
{
    const unpacker *u = context;
    return vd_reader_unpack(response, u->arena, u->type, u->out, err);
}

vd_code vd_ask(const vd_callee *callee, const char *path, const void *request,
               const vd_patience *patience, vd_arena *arena,
               const ProtobufCMessageDescriptor *response_type, void *response, vd_error *err)
{
    for (vd_callee present = *callee;;) {
        vd_rope rope = {0};
        vd_rope_append_message(&rope, request);
        vd_code rc = vd_ask_with(&present, path, &rope, patience, response_type ? unpack : NULL,
                                 &(unpacker){arena, response_type, response}, err);
        const vd_channel *tried = present.channel;
        if (rc == VD_UNAVAILABLE && present.may_be_starting && present.locate)
            present.locate(&present);
        if (present.channel == tried)
            return rc;
    }
}

vd_code vd_target_address(const char *target, const char **address, vd_error *err)
{
    static const char scheme[] = "grpc://";
    *address = target + strnlen(target, sizeof scheme - 1);
    if (strncmp(target, scheme, sizeof scheme - 1) != 0 || !vd_is_address(*address))
        return vd_fail(err, VD_INVALID_ARGUMENT, "The target '%s' is not grpc://HOST:PORT", target);
    return VD_OK;
}
