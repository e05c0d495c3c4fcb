#include "common/wire/frame_coding.h"
#include "common/wire/tensor_proto.h"
#include "tests/support/frame_log.h"
#include "tests/support/samples.h"
#include "tests/support/test.h"

typedef struct {
    vd_arena *arena;
    vd_frame_writer writer;
    vd_frame_reader reader;
    vd_intake intake;
    uint64_t granted; /* A bit for each step. */
    int grants;
    frame_log sent, received;
    uint64_t seed;
    vd_error err;
} fixture;

static void grant(void *context, uint64_t step)
{
    fixture *f = context;
    f->granted |= 1ULL << step % 64;
    f->grants++;
    vd_frame_writer_resume(&f->writer, step);
}

static int setup(void **state)
{
    fixture *f = *state = VD_NEW(fixture);
    f->arena = f->sent.arena = f->received.arena = vd_arena_new();
    f->intake = VD_EMPTY_INTAKE;
    f->reader = (vd_frame_reader){NULL, &f->intake, grant, f};
    return 0;
}

static int teardown(void **state)
{
    fixture *f = *state;
    vd_frame_writer_clear(&f->writer);
    vd_frame_reader_clear(&f->reader);
    vd_unref(f->arena);
    free(f);
    return 0;
}

static void add(fixture *f, const vd_frame *frame)
{
    vd_tensor *content = NULL;
    if (frame->tensor)
        assert_ok(vd_tensor_to_content(frame->tensor, &content, &f->err), &f->err);
    vd_frame_writer_add(&f->writer, frame, content);
    vd_unref(content);
}

static void add_bytes(fixture *f, uint64_t step, int64_t size)
{
    vd_tensor *tensor = sample_tensor_of(f->arena, &f->seed, VD_U8, VD_SHAPE(size));
    add(f, &(vd_frame){VD_FRAME_TENSOR, step, .tensor = tensor});
}

static vd_code feed(fixture *f, ProtobufCBinaryData bytes)
{
    return vd_frame_reader_feed(&f->reader, sample_slicing(f->arena, &f->seed, bytes),
                                frame_log_add, &f->received, &f->err);
}

static bool pass_message(fixture *f)
{
    vd_rope message;
    if (!vd_frame_writer_take(&f->writer, &message))
        return false;
    assert_true(message.size < 2 * VD_CHUNK_BYTES + 1000);
    assert_ok(feed(f, flatten_rope(f->arena, &message)), &f->err);
    return true;
}

static void each_step_arrives_whole_and_in_order(void **state)
{
    fixture *f = *state;
    for (int i = 0; i < 800; i++) {
        add(f, frame_log_sample(&f->sent, &f->seed, sample_below(&f->seed, 3) - 1));
        if (sample_below(&f->seed, 20) == 0)
            pass_message(f);
    }
    while (pass_message(f))
        continue;
    assert_same_frames(&f->sent, &f->received);
}

static void small_tensors_share_a_message(void **state)
{
    fixture *f = *state;
    for (int i = 0; i < 200; i++)
        add_bytes(f, 1, 4096);
    assert_true(pass_message(f));
    assert_int_equal(f->received.frames.count, 200);
    assert_false(pass_message(f));
}

static void other_steps_overtake_a_large_tensor(void **state)
{
    fixture *f = *state;
    add_bytes(f, 1, 6 * VD_CHUNK_BYTES);
    add(f, &(vd_frame){VD_FRAME_DONE, 1});
    pass_message(f);
    add_bytes(f, 2, 2 * VD_CHUNK_BYTES);
    add(f, &(vd_frame){VD_FRAME_CLEANUP, 3});
    while (pass_message(f))
        continue;
    static const uint64_t steps[] = {3, 2, 1, 1};
    assert_int_equal(f->received.frames.count, VD_COUNT(steps));
    for (size_t i = 0; i < VD_COUNT(steps); i++)
        assert_int_equal(f->received.frames.items[i].step, steps[i]);
    assert_int_equal(f->received.frames.items[3].type, VD_FRAME_DONE);
}

#define BYTES(...)                                                                                 \
    ((ProtobufCBinaryData){sizeof((uint8_t[]){__VA_ARGS__}), (uint8_t[]){__VA_ARGS__}})
#define TENSOR_OF(dtype) VD_FRAME_TENSOR, 1, 0, 0, 0, dtype
#define TERABYTE 0x80, 0x80, 0x80, 0x80, 0x80, 0x20

#define BYTES_128_MIB 0x80, 0x80, 0x80, 0x40

static void large_tensors_wait_until_there_is_room(void **state)
{
    fixture *f = *state;
    assert_ok(feed(f, BYTES(TENSOR_OF(VD_U8), 1, BYTES_128_MIB, BYTES_128_MIB, 0)), &f->err);
    f->intake.first->last_heard = vd_now() + 30 * VD_SECOND; /* However slowly this test runs. */
    add_bytes(f, 2, VD_UNASKED_BYTES + 1);
    add(f, &(vd_frame){VD_FRAME_DONE, 2});
    add_bytes(f, 3, VD_UNASKED_BYTES);
    while (pass_message(f))
        continue;
    assert_int_equal(f->granted, 1 << 1);
    assert_int_equal(f->received.frames.count, 1);
    assert_int_equal(f->received.frames.items[0].step, 3);

    /* The sender of step 1 has gone quiet. */
    vd_intake_review(&f->intake, vd_now() + 60 * VD_SECOND);
    while (pass_message(f))
        continue;
    assert_int_equal(f->received.frames.count, 3);
    assert_int_equal(f->received.frames.items[1].tensor->count, VD_UNASKED_BYTES + 1);
    assert_int_equal(f->received.frames.items[2].type, VD_FRAME_DONE);
}

static void a_large_tensor_stays_a_little_ahead_of_its_receiver(void **state)
{
    fixture *f = *state;
    static const int64_t sizes[] = {VD_UNASKED_BYTES + 1, 6 * VD_GRANT_BYTES,
                                    5 * VD_GRANT_BYTES + 5};
    for (size_t i = 0; i < VD_COUNT(sizes); i++)
        add_bytes(f, 1, sizes[i]);
    for (bool moved = true; moved;) {
        VD_VEC(ProtobufCBinaryData) in_flight = {0};
        size_t bytes = 0;
        for (vd_rope message; vd_frame_writer_take(&f->writer, &message);) {
            bytes += message.size;
            VD_ARENA_PUSH(f->arena, &in_flight, flatten_rope(f->arena, &message));
        }
        assert_true(bytes < VD_GRANTED_AHEAD + 1000);
        for (size_t i = 0; i < in_flight.count; i++)
            assert_ok(feed(f, in_flight.items[i]), &f->err);
        moved = bytes > 0;
    }
    assert_int_equal(f->received.frames.count, VD_COUNT(sizes));
    assert_int_equal(f->grants, 5 + 6 + 6);
}

static void bad_frames_are_refused(void **state)
{
    fixture *f = *state;
    const ProtobufCBinaryData bad[] = {
        BYTES(0, 1),
        BYTES(VD_FRAME_CHUNK, 1, 0),
        BYTES(VD_FRAME_RUN, 1),
        BYTES(VD_FRAME_DONE, 1, 0, 2, 'a'),
        BYTES(TENSOR_OF(8), 0, 8, 0),
        BYTES(TENSOR_OF(VD_VARIANT), 0, 1, 1, 9),
        BYTES(TENSOR_OF(VD_REF), 0, 1, 0),
        BYTES(TENSOR_OF(VD_U8), VD_MAX_RANK + 1),
        BYTES(TENSOR_OF(VD_U8), 1, TERABYTE, 2, 1, 0),
        BYTES(TENSOR_OF(VD_U8), 1, 2, TERABYTE, 1, 0),
        BYTES(TENSOR_OF(VD_STRING), 1, TERABYTE, 1, 1, 0),
        BYTES(TENSOR_OF(VD_U8), 2, TERABYTE, TERABYTE, 0, 0),
        BYTES(TENSOR_OF(VD_U8), 1, 2, 2, 1, 0, VD_FRAME_CHUNK, 1, 2, 0, 0),
        BYTES(TENSOR_OF(VD_U8), 1, 2, 2, 1, 0, VD_FRAME_CLEANUP, 1),
        BYTES(TENSOR_OF(VD_STRING), 0, 2, 1, 5, VD_FRAME_CHUNK, 1, 1, 'a'),
    };
    for (size_t i = 0; i < VD_COUNT(bad); i++) {
        assert_int_equal(feed(f, bad[i]), VD_INVALID_ARGUMENT);
        vd_frame_reader_clear(&f->reader);
    }
    assert_int_equal(f->received.frames.count, 0);
    assert_ok(feed(f, BYTES(TENSOR_OF(VD_BOOL), 1, 2, 2, 1, 9, VD_FRAME_CHUNK, 1, 1, 0)), &f->err);
    assert_memory_equal(f->received.frames.items[0].tensor->data, "\1\0", 2);
}

static void damage_is_survived(void **state)
{
    fixture *f = *state;
    add(f, &(vd_frame){VD_FRAME_RUN, 1, .graph = 300});
    add_bytes(f, 1, 3);
    vd_tensor *strings = sample_tensor_of(f->arena, &f->seed, VD_STRING, VD_SHAPE(2, 1));
    add(f, &(vd_frame){VD_FRAME_TENSOR, 1, .tensor = strings});
    add(f, &(vd_frame){VD_FRAME_ABORT, 1, .code = VD_ABORTED, .message = "why"});
    vd_rope message;
    assert_true(vd_frame_writer_take(&f->writer, &message));
    ProtobufCBinaryData bytes = flatten_rope(f->arena, &message);
    size_t whole = 0, refused = 0;
    for (size_t i = 0; i < bytes.len; i++) {
        whole += feed(f, (ProtobufCBinaryData){i + 1, bytes.data}) == VD_OK;
        for (int bit = 0; bit < 8; bit++) {
            bytes.data[i] ^= 1 << bit;
            refused += feed(f, bytes) != VD_OK;
            bytes.data[i] ^= 1 << bit;
            vd_frame_reader_clear(&f->reader);
        }
    }
    assert_int_equal(whole, 4);
    assert_true(refused > 50);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
    const struct CMUnitTest tests[] = {
        TEST(each_step_arrives_whole_and_in_order),
        TEST(small_tensors_share_a_message),
        TEST(other_steps_overtake_a_large_tensor),
        TEST(large_tensors_wait_until_there_is_room),
        TEST(a_large_tensor_stays_a_little_ahead_of_its_receiver),
        TEST(bad_frames_are_refused),
        TEST(damage_is_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
