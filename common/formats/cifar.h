/* CIFAR-10's binary batches: records of a label byte and three planes of 32 x 32 bytes. */
#ifndef VD_COMMON_FORMATS_CIFAR_H
#define VD_COMMON_FORMATS_CIFAR_H

#include "common/tensor.h"

/* Joins the files, gzipped or not, into new uint8 tensors: images [n,32,32,3] and labels [n].
 * Errors name the file, and leave the outputs untouched. */
VD_NODISCARD vd_code vd_cifar_read(char *const *paths, size_t count, vd_tensor **images,
                                   vd_tensor **labels, vd_error *err);

#endif
