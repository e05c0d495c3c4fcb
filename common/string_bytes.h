/* The characters of a string tensor lie outside it, so the memory limit counts them apart. */
#ifndef VD_COMMON_STRING_BYTES_H
#define VD_COMMON_STRING_BYTES_H

#include "common/tensor.h"

/* What `count` elements hold beyond their own size: nothing, unless they are strings. */
size_t vd_string_bytes(vd_dtype dtype, const void *elements, int64_t count);

/* Charges the characters of a tensor that has been filled, until it is freed. It does nothing for
 * a view, or for a tensor that others hold. */
VD_NODISCARD vd_code vd_count_strings(vd_tensor *tensor, vd_error *err);

/* Before `count` strings are copied from `source`: whether so many of its average would fit. */
VD_NODISCARD vd_code vd_check_string_copies(vd_buffers *buffers, const vd_tensor *source,
                                            int64_t count, vd_error *err);

#endif
