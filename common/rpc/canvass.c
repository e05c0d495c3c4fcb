#include "common/rpc/canvass.h"

typedef struct {
    const vd_question *question;
    vd_answer *answer;
    vd_arena *arena; /* Its own, since a call that cannot start is answered on another thread. */
    vd_latch answered;
} call;

static void take_answer(void *context, const vd_error *status, vd_reader response)
{
    call *c = context;
    vd_error err = *status;
    void *message = NULL;
    vd_code rc =
        status->code == VD_OK
            ? vd_reader_unpack(response, c->arena, c->question->response_type, &message, &err)
            : status->code;
    *c->answer = rc == VD_OK ? (vd_answer){message}
                             : (vd_answer){NULL, rc, vd_arena_strdup(c->arena, err.message)};
    vd_latch_open(&c->answered);
}

vd_answer *vd_canvass(const vd_callee *callees, size_t count, const vd_question *question,
                      vd_arena *arena)
{
    vd_answer *answers = vd_arena_alloc(arena, count, sizeof *answers);
    call *calls = vd_alloc(count, sizeof *calls);
    for (size_t i = 0; i < count; i++) {
        if (!callees[i].channel)
            continue;
        calls[i] = (call){question, &answers[i], vd_arena_new(), VD_CLOSED_LATCH};
        vd_rope rope = {0};
        vd_rope_append_message(&rope, question->request);
        vd_error err;
        if (vd_channel_start(callees[i].channel, question->path, &rope, &question->options,
                             take_answer, &calls[i], NULL, &err) != VD_OK)
            take_answer(&calls[i], &err, (vd_reader){0});
    }
    for (size_t i = 0; i < count; i++) {
        if (!callees[i].channel)
            continue;
        vd_latch_wait(&calls[i].answered, VD_NEVER);
        vd_arena_keep(arena, calls[i].arena);
        vd_unref(calls[i].arena);
    }
    free(calls);
    return answers;
}
