/* A folder of labelled images, as MNIST and CIFAR-10 are published. */
#ifndef VD_COMMON_FORMATS_IMAGE_SET_H
#define VD_COMMON_FORMATS_IMAGE_SET_H

#include "common/tensor.h"

/* uint8 tensors, neither of them empty: [n,height,width,channels] and [n]. */
typedef struct {
    vd_tensor *images, *labels;
} vd_examples;

/* Both parts have images of one shape, and labels below `classes`. */
typedef struct {
    vd_examples train, test;
    int classes;
} vd_image_set;

/* Errors name the file or folder at fault, and leave *out untouched. */
VD_NODISCARD vd_code vd_image_set_read(const char *folder, vd_image_set *out, vd_error *err);

/* Both accept a zeroed value. */
void vd_examples_end(vd_examples *examples);
void vd_image_set_end(vd_image_set *set);

#endif
