/* Bilinear and nearest-neighbour resizing of images, and their gradients. */
#include <math.h>

#include "worker/ops/elementwise.h"

enum { ALIGN_CORNERS, HALF_PIXEL_CENTERS };

typedef struct {
    bool is_bilinear, is_gradient;
} resize_form;

/* A position in the resized image lies `fraction` of the way from `low` to `high` in the other. */
typedef struct {
    int64_t low, high;
    float fraction;
} source;

typedef struct {
    const resize_form *form;
    const vd_tensor *original, *resized; /* For a gradient, `original` is written. */
    source *sources[2];
} resize_job;

/* In float arithmetic, because its rounding decides which neighbour TensorFlow takes. */
static vd_code find_sources(vd_call *c, int64_t from, int64_t to, source **out)
{
    VD_TRY(vd_scratch(c, to, sizeof **out, out));
    bool corners = c->attr[ALIGN_CORNERS].b, centers = c->attr[HALF_PIXEL_CENTERS].b;
    float scale = corners && to > 1 ? (float)(from - 1) / (float)(to - 1) : (float)from / (float)to;
    for (int64_t i = 0; i < to; i++) {
        float at = ((float)i + (centers ? 0.5f : 0)) * scale;
        if (((const resize_form *)c->variant)->is_bilinear)
            at -= centers ? 0.5f : 0;
        else
            at = corners ? roundf(at) : floorf(at);
        (*out)[i] = (source){VD_MAX(VD_MIN((int64_t)floorf(at), from - 1), 0),
                             VD_MAX(VD_MIN((int64_t)ceilf(at), from - 1), 0), at - floorf(at)};
    }
    return VD_OK;
}

/* `corners` are top left, top right, bottom left and bottom right. */
static void blend(void *const corners[4], float down, float across, float *pixel, int64_t channels)
{
    const float *a = corners[0], *b = corners[1], *c = corners[2], *d = corners[3];
    for (int64_t k = 0; k < channels; k++) {
        float top = a[k] + (b[k] - a[k]) * across, bottom = c[k] + (d[k] - c[k]) * across;
        pixel[k] = top + (bottom - top) * down;
    }
}

static void spread(void *const corners[4], float down, float across, const float *pixel,
                   int64_t channels)
{
    for (int i = 0; i < 4; i++) {
        float weight = (i / 2 ? down : 1 - down) * (i % 2 ? across : 1 - across);
        for (int64_t k = 0; k < channels; k++)
            ((float *)corners[i])[k] += pixel[k] * weight;
    }
}

static void resize_images(void *context, int64_t begin, int64_t end)
{
    const resize_job *job = context;
    const int64_t *from = job->original->shape.dims, *to = job->resized->shape.dims;
    vd_dtype dtype = job->resized->dtype;
    int64_t channels = to[3], bytes = channels * (int64_t)vd_dtype_size(dtype);
    for (int64_t row = begin * to[1]; row < end * to[1]; row++) {
        source y = job->sources[0][row % to[1]];
        char *image = (char *)job->original->data + row / to[1] * from[1] * from[2] * bytes;
        char *top = image + y.low * from[2] * bytes, *bottom = image + y.high * from[2] * bytes;
        for (int64_t column = 0; column < to[2]; column++) {
            source x = job->sources[1][column];
            void *pixel = (char *)job->resized->data + (row * to[2] + column) * bytes;
            void *const corners[4] = {top + x.low * bytes, top + x.high * bytes,
                                      bottom + x.low * bytes, bottom + x.high * bytes};
            if (job->form->is_bilinear && job->form->is_gradient)
                spread(corners, y.fraction, x.fraction, pixel, channels);
            else if (job->form->is_bilinear)
                blend(corners, y.fraction, x.fraction, pixel, channels);
            else if (job->form->is_gradient)
                vd_combine(vd_add_loops[dtype], corners[0], corners[0], pixel, channels);
            else
                memcpy(pixel, corners[0], bytes);
        }
    }
}

static vd_code result_shape(vd_call *c, const resize_form *form, vd_shape *shape)
{
    VD_TRY(vd_input_rank(c, 0, 4, 4));
    *shape = c->in[0]->shape;
    const vd_tensor *size = c->in[1];
    if (form->is_bilinear && form->is_gradient) {
        VD_TRY(vd_input_rank(c, 1, 4, 4));
        if (size->shape.dims[0] != shape->dims[0] || size->shape.dims[3] != shape->dims[3])
            return vd_invalid(c, "grads and original_image differ in batch or channels: %s and %s",
                              VD_SHAPE_TEXT(shape), VD_SHAPE_TEXT(&size->shape));
        if (shape->dims[1] == 0 || shape->dims[2] == 0)
            return vd_invalid(c, "resized dimensions must be positive");
        *shape = size->shape;
    } else if (vd_shape_equal(&size->shape, VD_SHAPE(2))) {
        shape->dims[1] = vd_tensor_index(size, 0);
        shape->dims[2] = vd_tensor_index(size, 1);
    } else {
        return vd_invalid(c, "size must be a vector of two elements, but has shape %s",
                          VD_SHAPE_TEXT(&size->shape));
    }
    if (shape->dims[1] <= 0 || shape->dims[2] <= 0)
        return vd_invalid(c, "output dimensions must be positive");
    if (!form->is_gradient && vd_shape_product(&c->in[0]->shape, 1, 4) == 0)
        return vd_invalid(c, "input image must be of non-zero size, with at least one channel");
    return VD_OK;
}

static vd_code resize(vd_call *c)
{
    const resize_form *form = c->variant;
    if (c->attr[ALIGN_CORNERS].b && c->attr[HALF_PIXEL_CENTERS].b)
        return vd_invalid(c, "If half_pixel_centers is True, align_corners must be False.");
    vd_shape shape;
    vd_tensor *given, *result;
    VD_TRY(result_shape(c, form, &shape));
    VD_TRY(vd_converted(c, c->in[0], form->is_bilinear ? VD_F32 : c->in[0]->dtype, &given));
    VD_TRY(vd_temporary(c, given->dtype, &shape, &result));
    resize_job job = {form, given, result};
    if (form->is_gradient) {
        job = (resize_job){form, result, given};
        vd_elements_zero(result->dtype, result->data, result->count);
    }
    if (job.resized->count > 0) {
        for (int axis = 1; axis <= 2; axis++)
            VD_TRY(find_sources(c, job.original->shape.dims[axis], job.resized->shape.dims[axis],
                                &job.sources[axis - 1]));
        vd_parallel_for(c->pool, shape.dims[0], (1 << 16) * shape.dims[0] / job.resized->count,
                        resize_images, &job);
    }
    return vd_output_converted(c, 0, result);
}

#define RESIZE(name, ports, types, ...)                                                            \
    {                                                                                              \
        name, ports,                                                                               \
            "align_corners: bool = false, half_pixel_centers: bool = false, T: type(" types ")",   \
            resize, VD_OP_WIDENS, &(const resize_form){__VA_ARGS__},                               \
    }

const vd_op vd_resize_ops[] = {
    RESIZE("ResizeBilinear", "images: T, size: int32 -> resized_images: float",
           "floats|halves|ints", true, false),
    RESIZE("ResizeBilinearGrad", "grads: float, original_image: T -> output: T", "floats|halves",
           true, true),
    RESIZE("ResizeNearestNeighbor", "images: T, size: int32 -> resized_images: T",
           "floats|halves|ints", false, false),
    RESIZE("ResizeNearestNeighborGrad", "grads: T, size: int32 -> output: T", "floats|halves|ints",
           false, true),
    {0},
};
