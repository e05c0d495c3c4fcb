/* Ops that move blocks of an image's pixels into its batch or depth, and back. */
#include <inttypes.h>

#include "worker/ops/window.h"

typedef struct {
    int rank; /* The spatial axes are 1 to `rank`. */
    int64_t sides[VD_MAX_RANK], volume;
    int64_t margins[2 * VD_MAX_RANK]; /* For every axis of the input. */
} blocking;

static vd_code read_square(vd_call *c, int64_t *side)
{
    *side = c->attr[0].i;
    if (*side < 2 || *side > INT32_MAX)
        return vd_invalid(c, "Block size should be > 1, but was: %" PRId64, *side);
    return vd_input_rank(c, 0, 4, 4);
}

/* The ND forms take the block's shape as an input, and the others a square's side as an attr. */
static vd_code read_blocking(vd_call *c, blocking *b)
{
    vd_shape block = {2};
    if (c->n_in == 3) {
        VD_TRY(vd_input_rank(c, 1, 1, 1));
        VD_TRY(vd_input_shape(c, 1, &block));
    } else {
        VD_TRY(read_square(c, &block.dims[0]));
        block.dims[1] = block.dims[0];
    }
    *b = (blocking){block.rank};
    VD_TRY(vd_shape_count(&block, &b->volume, c->err));
    if (b->volume == 0)
        return vd_invalid(c, "All values in block_shape must be positive, got %s",
                          VD_SHAPE_TEXT(&block));
    VD_TRY(vd_input_rank(c, 0, 1 + b->rank, VD_MAX_RANK));
    const vd_tensor *margins = c->in[c->n_in - 1];
    const char *name = vd_input_name(c, c->n_in - 1);
    if (!vd_shape_equal(&margins->shape, VD_SHAPE(b->rank, 2)))
        return vd_invalid(c, "%s should have shape [%d, 2] instead of %s", name, b->rank,
                          VD_SHAPE_TEXT(&margins->shape));
    for (int i = 0; i < 2 * b->rank; i++)
        if ((b->margins[2 + i] = vd_tensor_index(margins, i)) < 0)
            return vd_invalid(c, "%s must be non-negative", name);
    memcpy(b->sides, block.dims, sizeof b->sides);
    return VD_OK;
}

/* `space`, whose spatial sizes the sides divide, with its elements in the order of the batch form.
 */
static vd_window in_batch_order(const vd_tensor *space, const blocking *b)
{
    vd_window w = vd_window_of(space);
    int order[VD_MAX_WINDOW_RANK];
    for (int i = 0; i < VD_MAX_WINDOW_RANK; i++)
        order[i] = i;
    order[b->rank] = 0;
    for (int i = 0; i < b->rank; i++) {
        vd_window_split(&w, 1 + 2 * i, space->shape.dims[1 + i] / b->sides[i], b->sides[i]);
        order[i] = 2 + 2 * i;
        order[b->rank + 1 + i] = 1 + 2 * i;
    }
    vd_window_permute(&w, order);
    return w;
}

static vd_code scale(vd_call *c, int64_t *size, int64_t factor)
{
    if (__builtin_mul_overflow(*size, factor, size))
        return vd_invalid(c, "The blocks are too large for an input of shape %s",
                          VD_SHAPE_TEXT(&c->in[0]->shape));
    return VD_OK;
}

static vd_code divide(vd_call *c, const char *what, int64_t *size, int64_t factor)
{
    if (*size % factor != 0)
        return vd_invalid(c, "%s (%" PRId64 ") is not divisible by the block's %" PRId64, what,
                          *size, factor);
    *size /= factor;
    return VD_OK;
}

static vd_code space_to_batch(vd_call *c)
{
    blocking b;
    vd_tensor *space;
    VD_TRY(read_blocking(c, &b));
    VD_TRY(vd_padded(c, c->in[0], b.margins, VD_ZERO_ELEMENT, &space));
    vd_shape shape = space->shape;
    VD_TRY(scale(c, &shape.dims[0], b.volume));
    for (int i = 0; i < b.rank; i++)
        VD_TRY(divide(c, "A padded dimension", &shape.dims[1 + i], b.sides[i]));
    vd_window w = in_batch_order(space, &b);
    return vd_output_window(c, 0, space, &w, &shape);
}

static vd_code batch_to_space(vd_call *c)
{
    blocking b;
    vd_tensor *space;
    VD_TRY(read_blocking(c, &b));
    vd_shape shape = c->in[0]->shape;
    VD_TRY(divide(c, "Input batch dimension", &shape.dims[0], b.volume));
    for (int i = 0; i < b.rank; i++)
        VD_TRY(scale(c, &shape.dims[1 + i], b.sides[i]));
    VD_TRY(vd_temporary(c, c->in[0]->dtype, &shape, &space));
    vd_window to = in_batch_order(space, &b), from = vd_window_of(c->in[0]);
    for (int i = 0; i < b.rank; i++)
        vd_window_split(&from, i, b.sides[i], from.dims[i] / b.sides[i]);
    vd_window_copy(c->pool, &to, &from);

    vd_window kept = vd_window_of(space);
    for (int i = 1; i <= b.rank; i++) {
        int64_t before = b.margins[2 * i], after = b.margins[2 * i + 1];
        if (after > shape.dims[i] - before)
            return vd_invalid(c, "cropped_shape[%d] must be non-negative", i - 1);
        vd_window_narrow(&kept, i, before, shape.dims[i] - before - after, 1);
    }
    return vd_output_as_seen(c, 0, space, &kept);
}

enum { HEIGHT = 1, WIDTH, DEPTH };

/* Between [batch, row, row in block, column, column in block, depth] and the depth form. */
static const int exchange[] = {0, 1, 3, 2, 4, 5};

static vd_code space_to_depth(vd_call *c)
{
    int64_t side;
    VD_TRY(read_square(c, &side));
    vd_shape shape = c->in[0]->shape;
    VD_TRY(divide(c, "Image height", &shape.dims[HEIGHT], side));
    VD_TRY(divide(c, "Image width", &shape.dims[WIDTH], side));
    VD_TRY(scale(c, &shape.dims[DEPTH], side * side));
    vd_window w = vd_window_of(c->in[0]);
    vd_window_split(&w, WIDTH, shape.dims[WIDTH], side);
    vd_window_split(&w, HEIGHT, shape.dims[HEIGHT], side);
    vd_window_permute(&w, exchange);
    return vd_output_window(c, 0, c->in[0], &w, &shape);
}

static vd_code depth_to_space(vd_call *c)
{
    int64_t side;
    VD_TRY(read_square(c, &side));
    vd_shape shape = c->in[0]->shape;
    VD_TRY(scale(c, &shape.dims[HEIGHT], side));
    VD_TRY(scale(c, &shape.dims[WIDTH], side));
    VD_TRY(divide(c, "Input depth dimension", &shape.dims[DEPTH], side * side));
    vd_window w = vd_window_of(c->in[0]);
    vd_window_split(&w, DEPTH, side * side, shape.dims[DEPTH]);
    vd_window_split(&w, DEPTH, side, side);
    vd_window_permute(&w, exchange);
    return vd_output_window(c, 0, c->in[0], &w, &shape);
}

#define INDEX ": type(index) = int32"
#define DEPTH_FORM                                                                                 \
    "input: T -> output: T", "block_size: int, data_format: enum(NHWC) = NHWC, T: type"

const vd_op vd_array_blocks_ops[] = {
    {"SpaceToBatch", "input: T, paddings: Tpaddings -> output: T",
     "block_size: int, T: type, Tpaddings" INDEX, space_to_batch},
    {"SpaceToBatchND", "input: T, block_shape: Tblock_shape, paddings: Tpaddings -> output: T",
     "T: type, Tblock_shape" INDEX ", Tpaddings" INDEX, space_to_batch},
    {"BatchToSpace", "input: T, crops: Tidx -> output: T", "block_size: int, T: type, Tidx" INDEX,
     batch_to_space},
    {"BatchToSpaceND", "input: T, block_shape: Tblock_shape, crops: Tcrops -> output: T",
     "T: type, Tblock_shape" INDEX ", Tcrops" INDEX, batch_to_space},
    {"SpaceToDepth", DEPTH_FORM, space_to_depth},
    {"DepthToSpace", DEPTH_FORM, depth_to_space},
    {0},
};
