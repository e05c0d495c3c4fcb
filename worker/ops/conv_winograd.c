/* float32 convolution with 3x3 or 5x5 filters by Winograd's minimal filtering, which takes five to
 * six times fewer multiplications than the direct sum.
 *
 * An 8x8 patch d of the input and a filter g give a tile of 6x6 or 4x4 outputs. Along one axis,
 *
 *     tile = V' (S V g * B d)
 *
 * where V evaluates a polynomial at the points 0, 1, -1, 2, -2, 1/2, -1/2 and infinity, ' is the
 * transpose, and S and B are the two factors of Lagrange interpolation at those points. Summed over
 * channels, the product * becomes one matrix product for each of the 64 pairs of points.
 *
 * The input gradient is a convolution with the mirrored filter. The filter gradient is the same
 * formula with the roles of filter and tile swapped. Rounding errors are about 1e-5 of a typical
 * value in the patch, and an infinity or NaN spreads to its whole tile. */
#include "common/cpu.h"
#include "worker/ops/conv_engine.h"
#include "worker/ops/gemm.h"

enum { SIDE = 8, POINTS = SIDE * SIDE, LANES = 8, TILES_AT_ONCE = 144 };

/* Neighbouring channels. */
typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

/* The images on one side of the convolution, and their cutting into squares. */
typedef struct {
    int64_t height, width, channels;
    int64_t top, left; /* Padding before the first square. */
    int64_t plane;     /* Floats from one point's matrix, a row for each tile, to the next. */
} side;

typedef struct {
    vd_conv_plan plan;
    side patches, tiles;
    int tile_side;
    int64_t down, across; /* Tiles in an image. */
    int64_t filter_plane;
} winograd_plan;

static const float points[3] = {1, 2, 0.5f};

/* For a point p, (x^2 + p x)(x^4 - a x^2 + b) vanishes at the other finite points. */
static const float quartic_a[3] = {4.25f, 1.25f, 5}, quartic_b[3] = {1, 0.25f, 4};

/* The reciprocals of those polynomials at their own points. */
static const float lagrange_scale[SIDE] = {-1,        -2.0f / 9,  -2.0f / 9,  1.0f / 90,
                                           1.0f / 90, 32.0f / 45, 32.0f / 45, 1};

/* The three transforms of a line work in place, on vectors that are `step` apart. */

VD_INLINE void interpolate(lanes *v, int step)
{
    lanes d[SIDE];
    for (int i = 0; i < SIDE; i++)
        d[i] = v[i * step];
    v[0] = (d[6] - d[0]) + 5.25f * (d[2] - d[4]);
    for (int k = 0; k < 3; k++) {
        lanes even = d[6] - quartic_a[k] * d[4] + quartic_b[k] * d[2];
        lanes odd = points[k] * (d[5] - quartic_a[k] * d[3] + quartic_b[k] * d[1]);
        v[(2 * k + 1) * step] = even + odd;
        v[(2 * k + 2) * step] = even - odd;
    }
    v[7 * step] = (d[7] - d[1]) + 5.25f * (d[3] - d[5]);
}

/* V: from `n` coefficients, 3 to 6 of them. */
VD_INLINE void evaluate(lanes *v, int step, int n)
{
    lanes c[6];
    for (int i = 0; i < 6; i++)
        c[i] = i < n ? v[i * step] : (lanes){0};
    v[7 * step] = v[(n - 1) * step];
    for (int k = 0; k < 3; k++) {
        float square = points[k] * points[k];
        lanes even = c[0] + square * (c[2] + square * c[4]);
        lanes odd = points[k] * (c[1] + square * (c[3] + square * c[5]));
        v[(2 * k + 1) * step] = even + odd;
        v[(2 * k + 2) * step] = even - odd;
    }
}

/* V': to `n` values. */
VD_INLINE void collect(lanes *v, int step, int n)
{
    lanes pairs[2][3];
    for (int k = 0; k < 3; k++) {
        pairs[0][k] = v[(2 * k + 1) * step] + v[(2 * k + 2) * step];
        pairs[1][k] = v[(2 * k + 1) * step] - v[(2 * k + 2) * step];
    }
    v[0] += pairs[0][0] + pairs[0][1] + pairs[0][2];
    for (int i = 1; i < 6 && i < n; i++)
        v[i * step] = pairs[i % 2][0] + (float)(1 << i) * pairs[i % 2][1] +
                      1.0f / (float)(1 << i) * pairs[i % 2][2];
    v[(n - 1) * step] += v[7 * step];
}

/* Where a square lies in the images, and the part [y0, y1) by [x0, x1) of it that is inside. */
typedef struct {
    int64_t offset;
    int y0, y1, x0, x1;
} square;

VD_INLINE int clamp(int64_t position, int n)
{
    return (int)VD_MAX(0, VD_MIN(position, n));
}

VD_INLINE square locate(const winograd_plan *p, const side *s, int64_t tile, int n)
{
    int64_t image = tile / (p->down * p->across);
    int64_t y = tile / p->across % p->down * p->tile_side - s->top;
    int64_t x = tile % p->across * p->tile_side - s->left;
    return (square){((image * s->height + y) * s->width + x) * s->channels, clamp(-y, n),
                    clamp(s->height - y, n), clamp(-x, n), clamp(s->width - x, n)};
}

/* Applies B to patches, or V to tiles: `n` is the side of either. */
VD_INLINE void transform_squares(const winograd_plan *p, const side *from, int n,
                                 const float *images, int64_t first, int64_t count, float *matrices)
{
    const side s = *from;
    for (int64_t t = 0; t < count; t++) {
        square at = locate(p, &s, first + t, n);
        for (int64_t channel = 0; channel < s.channels; channel += LANES) {
            lanes v[POINTS];
            for (int y = 0; y < n; y++) {
                int64_t row = at.offset + y * s.width * s.channels + channel;
                bool inside = y >= at.y0 && y < at.y1;
                lanes line[SIDE];
                for (int x = 0; x < n; x++)
                    line[x] = inside && x >= at.x0 && x < at.x1
                                  ? *(const lanes *)(images + (row + x * s.channels))
                                  : (lanes){0};
                n == SIDE ? interpolate(line, 1) : evaluate(line, 1, n);
                for (int x = 0; x < SIDE; x++)
                    v[x * SIDE + y] = line[x];
            }
            for (int x = 0; x < SIDE; x++) {
                lanes line[SIDE];
                for (int y = 0; y < n; y++)
                    line[y] = v[x * SIDE + y];
                n == SIDE ? interpolate(line, 1) : evaluate(line, 1, n);
                float *to = matrices + x * s.plane + t * s.channels + channel;
                for (int y = 0; y < SIDE; y++)
                    *(lanes *)(to + y * SIDE * s.plane) = line[y];
            }
        }
    }
}

/* Applies V' to the 64 vectors that start at `from`, and leaves n by n in the rows of `v`. */
VD_INLINE void collect_square(const float *from, int64_t plane, int n, const float *scale, lanes *v)
{
    for (int x = 0; x < SIDE; x++) {
        lanes line[SIDE];
        for (int y = 0; y < SIDE; y++) {
            line[y] = *(const lanes *)(from + (y * SIDE + x) * plane);
            if (scale)
                line[y] *= scale[y] * scale[x];
        }
        collect(line, 1, n);
        for (int y = 0; y < n; y++)
            v[y * SIDE + x] = line[y];
    }
    for (int y = 0; y < n; y++)
        collect(v + y * SIDE, 1, n);
}

VD_INLINE void collect_tiles(const winograd_plan *p, int n, const float *matrices, int64_t first,
                             int64_t count, float *images)
{
    const side s = p->tiles;
    for (int64_t t = 0; t < count; t++) {
        square at = locate(p, &s, first + t, n);
        for (int64_t channel = 0; channel < s.channels; channel += LANES) {
            lanes v[POINTS];
            collect_square(matrices + t * s.channels + channel, s.plane, n, NULL, v);
            for (int y = 0; y < at.y1; y++)
                for (int x = 0; x < at.x1; x++)
                    *(lanes *)(images + at.offset + (y * s.width + x) * s.channels + channel) =
                        v[y * SIDE + x];
        }
    }
}

VD_VECTORIZED static void read_patches(const winograd_plan *p, const float *images, int64_t first,
                                       int64_t count, float *matrices)
{
    transform_squares(p, &p->patches, SIDE, images, first, count, matrices);
}

VD_VECTORIZED static void read_tiles(const winograd_plan *p, const float *images, int64_t first,
                                     int64_t count, float *matrices)
{
    if (p->tile_side == 4)
        transform_squares(p, &p->tiles, 4, images, first, count, matrices);
    else
        transform_squares(p, &p->tiles, 6, images, first, count, matrices);
}

VD_VECTORIZED static void write_tiles(const winograd_plan *p, const float *matrices, int64_t first,
                                      int64_t count, float *images)
{
    if (p->tile_side == 4)
        collect_tiles(p, 4, matrices, first, count, images);
    else
        collect_tiles(p, 6, matrices, first, count, images);
}

VD_VECTORIZED static bool repack(const vd_conv_plan *plan, void *packed, void *filter)
{
    const winograd_plan *p = (const winograd_plan *)plan;
    int n = p->tile_side == 4 ? 5 : 3;
    int64_t pairs = plan->conv.in_channels * plan->conv.out_channels;
    for (int64_t i = 0; i < pairs; i += LANES) {
        float *taps = (float *)filter + i, *matrices = (float *)packed + i;
        lanes v[POINTS];
        if (plan->conv.result == VD_CONV_FILTER) {
            collect_square(matrices, p->filter_plane, n, lagrange_scale, v);
            for (int tap = 0; tap < n * n; tap++)
                *(lanes *)(taps + tap * pairs) = v[tap / n * SIDE + tap % n];
            continue;
        }
        for (int tap = 0; tap < n * n; tap++) {
            int source = plan->conv.result == VD_CONV_INPUT ? n * n - 1 - tap : tap;
            v[tap / n * SIDE + tap % n] = *(lanes *)(taps + source * pairs);
        }
        for (int y = 0; y < n; y++)
            evaluate(v + y * SIDE, 1, n);
        for (int x = 0; x < SIDE; x++)
            evaluate(v + x, SIDE, n);
        for (int k = 0; k < POINTS; k++)
            *(lanes *)(matrices + k * p->filter_plane) =
                v[k] * (lagrange_scale[k / SIDE] * lagrange_scale[k % SIDE]);
    }
    return true;
}

static bool multiply(const winograd_plan *p, float *patches, float *filter, float *tiles,
                     int64_t count, bool accumulate)
{
    vd_conv_role result = p->plan.conv.result;
    int64_t from = p->patches.channels, to = p->tiles.channels;
    for (int k = 0; k < POINTS; k++) {
        float *d = patches + k * p->patches.plane, *g = filter + k * p->filter_plane;
        float *y = tiles + k * p->tiles.plane;
        vd_gemm product = {VD_F32, count, to, from,
                           d,      g,     y,  .transpose_b = result == VD_CONV_INPUT};
        if (result == VD_CONV_FILTER)
            product = (vd_gemm){VD_F32, from, to, count, d, y, g, true, .accumulate = accumulate};
        if (!vd_gemm_tile(&product))
            return false;
    }
    return true;
}

static bool run(const vd_conv_plan *plan, void *const data[3], int64_t images, void *scratch)
{
    const winograd_plan *p = (const winograd_plan *)plan;
    vd_conv_role result = plan->conv.result;
    const float *source = data[result == VD_CONV_INPUT ? VD_CONV_OUTPUT : VD_CONV_INPUT];
    float *patches = scratch, *tiles = patches + POINTS * p->patches.plane;
    int64_t total = images * p->down * p->across;
    int64_t step = (total - 1) / ((total - 1) / TILES_AT_ONCE + 1) + 1;
    for (int64_t first = 0; first < total; first += step) {
        int64_t count = VD_MIN(step, total - first);
        read_patches(p, source, first, count, patches);
        if (result == VD_CONV_FILTER)
            read_tiles(p, data[VD_CONV_OUTPUT], first, count, tiles);
        if (!multiply(p, patches, data[VD_CONV_FILTER], tiles, count, first > 0))
            return false;
        if (result != VD_CONV_FILTER)
            write_tiles(p, tiles, first, count, data[result]);
    }
    return true;
}

static bool applies(const vd_conv *conv)
{
    const vd_sweep_axis *axis = conv->sweep.axis;
    for (int a = 1; a < VD_SPATIAL_AXES; a++)
        if (axis[a].stride != 1 || axis[a].dilation != 1 || axis[a].size != axis[1].size)
            return false;
    return axis[0].in == 1 && axis[0].out == 1 && axis[0].size == 1 && conv->groups == 1 &&
           (axis[1].size == 3 || axis[1].size == 5) && conv->in_channels % LANES == 0 &&
           conv->out_channels % LANES == 0;
}

/* Compares with the direct sum, in the time of its multiply-adds. */
static bool pays(const winograd_plan *p)
{
    const double product_cost = 1.5, transform_cost = 20, filter_cost = 128;
    const vd_conv *conv = &p->plan.conv;
    double batch = (double)conv->sweep.batch, tiles = batch * (double)(p->down * p->across);
    double pairs = (double)(conv->in_channels * conv->out_channels);
    double channels = (double)(conv->in_channels + conv->out_channels);
    double cost = tiles * (product_cost * pairs + transform_cost * channels) + filter_cost * pairs;
    return POINTS * cost < 0.85 * batch * (double)conv->sweep.out_pixels * conv->sweep.taps * pairs;
}

/* An odd number of cache lines, so that the 64 matrices do not compete for the same cache sets. */
static int64_t plane_for(int64_t floats)
{
    return ((floats + 15) / 16 | 1) * 16;
}

static void destroy(vd_object *plan)
{
    free(plan);
}

vd_conv_plan *vd_conv_plan_winograd(const vd_conv *conv, int64_t piece)
{
    static const vd_class class = {"convolution by Winograd's method", destroy};
    if (!applies(conv))
        return NULL;
    const vd_sweep_axis *h = &conv->sweep.axis[1], *w = &conv->sweep.axis[2];
    winograd_plan p = {.plan = {.conv = *conv, .piece = piece, .repack = repack, .run = run},
                       .patches = {h->in, w->in, conv->in_channels, h->before, w->before},
                       .tiles = {h->out, w->out, conv->out_channels},
                       .tile_side = SIDE + 1 - (int)h->size};
    if (conv->result == VD_CONV_INPUT) {
        p.patches = (side){h->out, w->out, conv->out_channels, h->size - 1 - h->before,
                           w->size - 1 - w->before};
        p.tiles = (side){h->in, w->in, conv->in_channels};
    }
    p.down = (p.tiles.height - 1) / p.tile_side + 1;
    p.across = (p.tiles.width - 1) / p.tile_side + 1;
    if (!pays(&p))
        return NULL;

    int64_t per_image = p.down * p.across;
    p.plan.piece = VD_MAX(piece, VD_MIN(TILES_AT_ONCE / per_image, (conv->sweep.batch + 1) / 2));
    int64_t rows = VD_MIN(p.plan.piece * per_image, TILES_AT_ONCE);
    p.patches.plane = plane_for(rows * p.patches.channels);
    p.tiles.plane = plane_for(rows * p.tiles.channels);
    p.filter_plane = plane_for(conv->in_channels * conv->out_channels);
    p.plan.packed_count = POINTS * p.filter_plane;
    p.plan.scratch_bytes = POINTS * (p.patches.plane + p.tiles.plane) * (int64_t)sizeof(float);

    winograd_plan *kept = VD_NEW(winograd_plan);
    *kept = p;
    vd_object_init(&kept->plan.base, &class);
    return &kept->plan;
}
