#ifndef VD_COMMON_FORMATS_PNG_H
#define VD_COMMON_FORMATS_PNG_H

#include "common/arena.h"

typedef struct {
    const uint8_t *pixels;
    int64_t height, width;
    int channels; /* 1 for grey, 3 for RGB or 4 for RGBA, a byte each. */
} vd_image;

/* The file lives in `arena`. Refuses an image that is empty or over 1 GiB. */
VD_NODISCARD vd_code vd_png_encode(vd_arena *arena, const vd_image *image, uint8_t **file,
                                   size_t *size, vd_error *err);

#endif
