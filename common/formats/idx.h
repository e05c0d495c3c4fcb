/* IDX, the format of MNIST: two zero bytes, a type, a rank, big-endian 32-bit sizes, elements. */
#ifndef VD_COMMON_FORMATS_IDX_H
#define VD_COMMON_FORMATS_IDX_H

#include "common/tensor.h"

/* Reads a file of unsigned bytes, gzipped or not, into a new uint8 tensor. Errors name the file. */
VD_NODISCARD vd_code vd_idx_read(const char *path, vd_tensor **out, vd_error *err);

#endif
