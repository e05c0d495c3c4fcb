/* The bytes of a link: a hello, whose address is only read, and then a message in each part. The
 * first byte decides how they are cut into pieces. A part that is FILLER and a step stands for a
 * chunk of a megabyte, so that short inputs reach the grants of large tensors. */
#include "common/quota.h"
#include "common/wire/frame_coding.h"
#include "common/wire/tensor_proto.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/samples.h"

enum { FILLER = '*', MOST_FILLERS = 12 };

typedef struct {
    fuzz_env *env;
    vd_frame_reader reader;
    vd_frame_writer echo;
    size_t delivered, echoed, fillers;
} link_end;

static void ignore_grant(void *context, uint64_t step)
{
    (void)context, (void)step;
}

static void add_frame(vd_frame_writer *writer, const vd_frame *frame)
{
    vd_error err;
    vd_tensor *content = NULL;
    if (frame->tensor)
        assert_ok(vd_tensor_to_content(frame->tensor, &content, &err), &err);
    vd_frame_writer_add(writer, frame, content);
    vd_unref(content);
}

/* Sends each small frame back, as a check that what can be read can be written. */
static void deliver(void *context, const vd_frame *frame)
{
    link_end *end = context;
    assert_in_range(frame->type, VD_FRAME_RUN, VD_FRAME_GRANT);
    if ((int)frame->type == VD_FRAME_GRANT) {
        vd_frame_writer_resume(&end->echo, frame->step);
        return;
    }
    if (frame->tensor && vd_tensor_bytes(frame->tensor) > VD_LARGE_BUFFER)
        return;
    if (frame->tensor)
        fuzz_check_tensor(frame->tensor);
    add_frame(&end->echo, frame);
    end->delivered++;
}

static void count_echo(void *context, const vd_frame *frame)
{
    (void)frame;
    ((link_end *)context)->echoed++;
}

static void check_echo(link_end *end, vd_intake *intake)
{
    vd_error err;
    vd_frame_reader reader = {NULL, intake, ignore_grant};
    for (vd_rope message = {0}; vd_frame_writer_take(&end->echo, &message);) {
        vd_reader bytes = vd_reader_of(message.pieces.items, message.pieces.count);
        assert_ok(vd_frame_reader_feed(&reader, bytes, count_echo, end, &err), &err);
        vd_rope_clear(&message);
    }
    assert_true(end->fillers || end->echoed == end->delivered);
    vd_frame_reader_clear(&reader);
}

static vd_reader filler(fuzz_env *env, uint8_t step)
{
    static const uint8_t zeros[VD_CHUNK_BYTES];
    uint8_t head[] = {VD_FRAME_CHUNK, step, 0x80, 0x80, VD_CHUNK_BYTES >> 14};
    vd_piece pieces[] = {{vd_arena_copy(env->arena, head, sizeof head), sizeof head},
                         {zeros, sizeof zeros}};
    return vd_reader_of(vd_arena_copy(env->arena, pieces, sizeof pieces), VD_COUNT(pieces));
}

static vd_reader next_message(link_end *end, fuzz_bytes *input, uint64_t *cuts)
{
    vd_arena *arena = end->env->arena;
    fuzz_bytes part = fuzz_part(input);
    if (part.len == 2 && part.data[0] == FILLER && end->fillers++ < MOST_FILLERS)
        return filler(end->env, part.data[1]);
    if (*cuts)
        return sample_slicing(arena, cuts, part);
    vd_piece whole = {vd_arena_copy(arena, part.data, part.len), part.len};
    return vd_reader_of(vd_arena_copy(arena, &whole, sizeof whole), 1);
}

bool fuzz_one(fuzz_env *env, fuzz_bytes input)
{
    vd_error err;
    vd_hello hello;
    vd_intake intake = VD_EMPTY_INTAKE;
    link_end end = {env, {env->buffers, &intake, ignore_grant}};
    uint64_t cuts = fuzz_byte(&input);
    if (cuts == 0)
        vd_quota_set_limit(env->buffers, (size_t)MOST_FILLERS * VD_CHUNK_BYTES);
    vd_code rc = vd_hello_read(next_message(&end, &input, &cuts), env->arena, &hello, &err);
    while (rc == VD_OK && input.len)
        rc = vd_frame_reader_feed(&end.reader, next_message(&end, &input, &cuts), deliver, &end,
                                  &err);
    vd_frame_reader_clear(&end.reader);
    assert_null(intake.first);
    check_echo(&end, &intake);
    vd_frame_writer_clear(&end.echo);
    return rc == VD_OK;
}

static void seed_hello(fuzz_seeds *seeds, unsigned cuts)
{
    fuzz_seed_byte(seeds, cuts);
    vd_hello_write(&seeds->open, &(vd_hello){{"", "/job:ps/replica:0/task:0", 1, 2}, 3, ""});
    fuzz_seed_part(seeds, (fuzz_bytes){0});
}

static void seed_frames(fuzz_seeds *seeds, vd_tensor *tensor)
{
    seed_hello(seeds, (unsigned)seeds->done.count);
    vd_frame_writer writer = {0};
    add_frame(&writer, &(vd_frame){VD_FRAME_RUN, 1, 7});
    add_frame(&writer, &(vd_frame){VD_FRAME_TENSOR, 1, .key = {1, 2, 3}, .tensor = tensor});
    add_frame(&writer, &(vd_frame){VD_FRAME_TENSOR, 2});
    add_frame(&writer, &(vd_frame){VD_FRAME_DONE, 1});
    add_frame(&writer, &(vd_frame){VD_FRAME_ABORT, 2, .code = VD_ABORTED, .message = "why"});
    add_frame(&writer, &(vd_frame){VD_FRAME_CLEANUP, 2});
    for (vd_rope message = {0}; vd_frame_writer_take(&writer, &message);)
        fuzz_seed_part(seeds, flatten_rope(seeds->env->arena, &message));
    vd_frame_writer_clear(&writer);
    fuzz_seed_end(seeds);
}

/* The frame of a vector of step 1 whose bytes all come in chunks. */
static void seed_announcement(fuzz_seeds *seeds, vd_dtype dtype, uint64_t count, uint64_t size)
{
    seed_hello(seeds, 0);
    uint64_t numbers[] = {VD_FRAME_TENSOR, 1, 0, 0, 0, dtype, 1, count, size, 0};
    for (size_t i = 0; i < VD_COUNT(numbers); i++)
        vd_rope_append_varint(&seeds->open, numbers[i]);
    fuzz_seed_part(seeds, (fuzz_bytes){0});
}

void fuzz_make_seeds(fuzz_seeds *seeds)
{
    uint64_t seed = 1;
    static const vd_dtype dtypes[] = {VD_F32, VD_BOOL, VD_STRING, VD_I64};
    for (size_t i = 0; i < VD_COUNT(dtypes); i++)
        seed_frames(seeds, sample_tensor_of(seeds->env->arena, &seed, dtypes[i], VD_SHAPE(2, 1)));

    seed_announcement(seeds, VD_STRING, 2, 4);
    fuzz_seed_part(seeds, (fuzz_bytes){5, (uint8_t[]){VD_FRAME_CHUNK, 1, 2, 1, 1}});
    fuzz_seed_part(seeds, (fuzz_bytes){5, (uint8_t[]){VD_FRAME_CHUNK, 1, 2, 'a', 'b'}});
    fuzz_seed_end(seeds);

    uint64_t size = VD_UNASKED_BYTES + VD_CHUNK_BYTES;
    seed_announcement(seeds, VD_U8, size, size);
    for (uint64_t sent = 0; sent < size; sent += VD_CHUNK_BYTES)
        fuzz_seed_part(seeds, (fuzz_bytes){2, (uint8_t[]){FILLER, 1}});
    fuzz_seed_end(seeds);
}
