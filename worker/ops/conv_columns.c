/* Convolution as a matrix product: each output pixel's window is copied into one row. */
#include "worker/ops/conv_engine.h"
#include "worker/ops/elementwise.h"
#include "worker/ops/gemm.h"

static int64_t row_length(const vd_conv *conv)
{
    return conv->sweep.taps * (conv->in_channels / conv->groups);
}

static int64_t rows_at_once(const vd_conv *conv)
{
    return VD_MIN(VD_MAX((1 << 15) / row_length(conv), 64),
                  conv->sweep.batch * conv->sweep.out_pixels);
}

/* Fills `row` from the window of `pixel`, or for an input gradient adds it there. `images` points
 * to the first channel of a group. */
static void move_row(const vd_conv *conv, char *images, int64_t pixel, char *row)
{
    const vd_sweep *s = &conv->sweep;
    const vd_sweep_axis *d = &s->axis[0], *h = &s->axis[1], *w = &s->axis[2];
    int64_t size = (int64_t)vd_dtype_size(conv->dtype), depth = conv->in_channels / conv->groups;
    int64_t corner[VD_SPATIAL_AXES], image = pixel / s->out_pixels;
    vd_sweep_corner(s, pixel % s->out_pixels, corner);
    for (int64_t line = 0; line < d->size * h->size; line++) {
        int64_t z = corner[0] + line / h->size * d->dilation;
        int64_t y = corner[1] + line % h->size * h->dilation;
        for (int64_t k = 0, x = corner[2]; k < w->size;
             k++, x += w->dilation, row += depth * size) {
            if (z < 0 || z >= d->in || y < 0 || y >= h->in || x < 0 || x >= w->in) {
                memset(row, 0, depth * size);
                continue;
            }
            char *tap =
                images + (((image * d->in + z) * h->in + y) * w->in + x) * conv->in_channels * size;
            if (conv->result == VD_CONV_INPUT)
                vd_combine(vd_add_loops[conv->dtype], tap, tap, row, depth);
            else
                memcpy(row, tap, depth * size);
        }
    }
}

static bool run_rows(const vd_conv *conv, void *const data[3], int64_t group, int64_t first,
                     int64_t count, char *rows)
{
    int64_t size = (int64_t)vd_dtype_size(conv->dtype), length = row_length(conv);
    int64_t all = conv->out_channels, width = all / conv->groups;
    char *images = (char *)data[VD_CONV_INPUT] + group * (conv->in_channels / conv->groups) * size;
    char *filter = (char *)data[VD_CONV_FILTER] + group * width * size;
    char *output = (char *)data[VD_CONV_OUTPUT] + (first * all + group * width) * size;
    vd_gemm product = {conv->dtype, count,  width,      length,    rows,
                       filter,      output, .ldb = all, .ldc = all};
    if (conv->result == VD_CONV_INPUT)
        product = (vd_gemm){conv->dtype,         count,      length,    width, output, filter, rows,
                            .transpose_b = true, .lda = all, .ldb = all};
    if (conv->result == VD_CONV_FILTER)
        product = (vd_gemm){conv->dtype,
                            length,
                            width,
                            count,
                            rows,
                            output,
                            filter,
                            .transpose_a = true,
                            .ldb = all,
                            .ldc = all,
                            .accumulate = first > 0};
    bool scatters = conv->result == VD_CONV_INPUT;
    if (scatters && !vd_gemm_tile(&product))
        return false;
    for (int64_t i = 0; i < count; i++)
        move_row(conv, images, first + i, rows + i * length * size);
    return scatters || vd_gemm_tile(&product);
}

static bool run(const vd_conv_plan *plan, void *const data[3], int64_t images, void *scratch)
{
    const vd_conv *conv = &plan->conv;
    int64_t pixels = images * conv->sweep.out_pixels, step = rows_at_once(conv);
    if (conv->result == VD_CONV_INPUT)
        vd_elements_zero(conv->dtype, data[VD_CONV_INPUT],
                         images * conv->sweep.in_pixels * conv->in_channels);
    for (int64_t first = 0; first < pixels; first += step)
        for (int64_t group = 0; group < conv->groups; group++)
            if (!run_rows(conv, data, group, first, VD_MIN(step, pixels - first), scratch))
                return false;
    return true;
}

static void destroy(vd_object *plan)
{
    free(plan);
}

vd_conv_plan *vd_conv_plan_columns(const vd_conv *conv, int64_t piece)
{
    static const vd_class class = {"convolution by columns", destroy};
    vd_conv_plan *plan = VD_NEW(vd_conv_plan);
    *plan = (vd_conv_plan){.conv = *conv,
                           .piece = piece,
                           .packed_count = vd_conv_filter_count(conv),
                           .scratch_bytes = rows_at_once(conv) * row_length(conv) *
                                            (int64_t)vd_dtype_size(conv->dtype),
                           .run = run};
    vd_object_init(&plan->base, &class);
    return plan;
}
