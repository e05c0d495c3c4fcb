#include "tests/support/frame_log.h"

#include "common/wire/frame_coding.h"
#include "tests/support/samples.h"
#include "tests/support/test.h"

void frame_log_add(void *log, const vd_frame *frame)
{
    frame_log *l = log;
    vd_frame copy = *frame;
    copy.message = vd_arena_strdup(l->arena, frame->message ? frame->message : "");
    vd_arena_keep(l->arena, frame->tensor);
    VD_ARENA_PUSH(l->arena, &l->frames, copy);
}

const vd_frame *frame_log_sample(frame_log *log, uint64_t *seed, uint64_t step)
{
    vd_frame frame = {.type = VD_FRAME_TENSOR, .step = step};
    if (sample_below(seed, 2))
        frame.type = (vd_frame_type)(VD_FRAME_RUN + sample_below(seed, 5));
    uint64_t number = sample_below(seed, UINT64_MAX);
    if (frame.type == VD_FRAME_RUN) {
        frame.graph = number;
    } else if (frame.type == VD_FRAME_DONE || frame.type == VD_FRAME_ABORT) {
        frame.code = (vd_code)(number % 17);
        frame.message = frame.code ? vd_code_name(frame.code) : NULL;
    } else if (frame.type == VD_FRAME_TENSOR) {
        frame.key = (vd_frame_key){number % 300, number, number % 3};
        int64_t large = VD_CHUNK_BYTES * (int64_t)(1 + number % 2) + (int64_t)(number % 3) - 1;
        uint64_t kind = sample_below(seed, 100);
        if (kind < 1)
            frame.tensor = sample_tensor_of(log->arena, seed, VD_STRING, VD_SHAPE(3, 10000));
        else if (kind < 5)
            frame.tensor = sample_tensor_of(log->arena, seed, VD_U8, VD_SHAPE(large));
        else if (kind < 90)
            frame.tensor = sample_tensor(log->arena, seed);
    }
    frame_log_add(log, &frame);
    return &log->frames.items[log->frames.count - 1];
}

static void assert_same_frame(const vd_frame *a, const vd_frame *b)
{
    assert_int_equal(a->type, b->type);
    assert_true(a->graph == b->graph && a->code == b->code);
    assert_memory_equal(&a->key, &b->key, sizeof a->key);
    assert_string_equal(a->message, b->message);
    assert_true(a->tensor && b->tensor ? same_tensor(a->tensor, b->tensor)
                                       : a->tensor == b->tensor);
}

void assert_same_frames(const frame_log *sent, const frame_log *received)
{
    size_t count = sent->frames.count;
    assert_int_equal(received->frames.count, count);
    bool *matched = vd_arena_alloc(sent->arena, count, sizeof *matched);
    for (size_t i = 0; i < count; i++) {
        size_t j = 0;
        while (j < count &&
               (matched[j] || received->frames.items[j].step != sent->frames.items[i].step))
            j++;
        assert_true(j < count);
        matched[j] = true;
        assert_same_frame(&sent->frames.items[i], &received->frames.items[j]);
    }
}
