/* The geometry that convolution and pooling share: a window that sweeps over a batch of images.
 * Kernels compute with channels last; other layouts are transposed on the way in and out. */
#ifndef VD_WORKER_OPS_SWEEP_H
#define VD_WORKER_OPS_SWEEP_H

#include "worker/op.h"

#define VD_FORMAT_2D "data_format: enum(NHWC|NCHW) = NHWC"
#define VD_FORMAT_3D "data_format: enum(NDHWC|NCDHW) = NDHWC"
#define VD_PADDING "padding: enum(SAME|VALID)"
#define VD_EXPLICIT_PADDING "padding: enum(SAME|VALID|EXPLICIT), explicit_paddings: list(int) = []"

/* Rank 4 or 5, and whether the channels come before the spatial axes. */
typedef struct {
    int rank;
    bool channels_first;
} vd_layout;

/* From the text of a data_format attr. */
vd_layout vd_layout_named(const char *format);

/* Input `i`, checked to have the layout's rank, with channels last. Valid until the call ends. */
VD_NODISCARD vd_code vd_input_images(vd_call *c, int i, vd_layout layout, vd_tensor **out);

/* The same for an input that holds the sizes of such a tensor. */
VD_NODISCARD vd_code vd_input_image_shape(vd_call *c, int i, vd_layout layout, vd_shape *shape);

/* Puts output 0, which was computed with channels last, into the layout. */
VD_NODISCARD vd_code vd_output_in_layout(vd_call *c, vd_layout layout);

enum { VD_SPATIAL_AXES = 3, VD_MAX_IMAGE_RANK = VD_SPATIAL_AXES + 2 };

/* An op's attrs, each list with channels last. */
typedef struct {
    vd_layout layout;
    enum { VD_PAD_SAME, VD_PAD_VALID, VD_PAD_EXPLICIT } padding;
    int64_t sizes[VD_MAX_IMAGE_RANK], strides[VD_MAX_IMAGE_RANK], dilations[VD_MAX_IMAGE_RANK];
    int64_t before[VD_MAX_IMAGE_RANK], after[VD_MAX_IMAGE_RANK];
} vd_sweep_spec;

/* Reads data_format and padding, and those of ksize, strides, dilations and explicit_paddings that
 * the kernel's row has. */
VD_NODISCARD vd_code vd_sweep_spec_of(const vd_kernel *kernel, vd_sweep_spec *spec, vd_error *err);

/* Checks one of those lists, given in the layout's order, and copies it with channels last. */
VD_NODISCARD vd_code vd_sweep_list(vd_layout layout, const char *name, const int64_t *values,
                                   int64_t count, int64_t *list, vd_error *err);

/* Tap k of output position p reads input position p stride + k dilation - before. */
typedef struct {
    int64_t in, out, size, stride, dilation, before;
} vd_sweep_axis;

/* Two-dimensional images have one position on the first axis. */
typedef struct {
    int64_t batch, in_pixels, out_pixels, taps;
    vd_sweep_axis axis[VD_SPATIAL_AXES];
} vd_sweep;

/* Lays the window over images of shape `in`. `out` becomes the result's shape, with `channels`. */
VD_NODISCARD vd_code vd_sweep_over(const vd_sweep_spec *spec, const vd_shape *in, int64_t channels,
                                   vd_sweep *sweep, vd_shape *out, vd_error *err);

/* Where the window of one of an image's output pixels starts, on each axis. May be in padding. */
static inline void vd_sweep_corner(const vd_sweep *sweep, int64_t pixel, int64_t *corner)
{
    for (int a = VD_SPATIAL_AXES - 1; a >= 0; pixel /= sweep->axis[a--].out)
        corner[a] = pixel % sweep->axis[a].out * sweep->axis[a].stride - sweep->axis[a].before;
}

#endif
