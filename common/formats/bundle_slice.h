/* A box within a tensor, as checkpoints of partitioned variables name it. */
#ifndef VD_COMMON_FORMATS_BUNDLE_SLICE_H
#define VD_COMMON_FORMATS_BUNDLE_SLICE_H

#include "common/formats/sorted_table.h"
#include "common/tensor.h"
#include "proto/tensorflow/checkpoint.pb-c.h"

/* Always lies within `whole`, which is a valid shape. */
typedef struct {
    vd_shape whole, shape;
    int64_t start[VD_MAX_RANK];
    bool open[VD_MAX_RANK]; /* The axis was given as "-", which keys tell from "0,size". */
} vd_bundle_slice;

vd_bundle_slice vd_bundle_slice_all(const vd_shape *whole);

/* "20000 2 9000,11000:-": the whole shape, then start,length or "-" for each axis. */
VD_NODISCARD vd_code vd_bundle_slice_parse(const char *text, vd_bundle_slice *slice, vd_error *err);

/* False if it does not lie within `whole`. */
VD_NODISCARD bool vd_bundle_slice_from_proto(const Tensorflow__TensorSliceProto *proto,
                                             const vd_shape *whole, vd_bundle_slice *slice);
Tensorflow__TensorSliceProto *vd_bundle_slice_to_proto(vd_arena *arena,
                                                       const vd_bundle_slice *slice);

/* The index key of the slice's own entry. */
vd_bytes vd_bundle_slice_key(vd_arena *arena, const char *name, const vd_bundle_slice *slice);

/* How many elements two slices of one tensor share. */
int64_t vd_bundle_slice_overlap(const vd_bundle_slice *a, const vd_bundle_slice *b);

/* Copies the shared elements between tensors that hold the two slices. */
void vd_bundle_slice_copy(vd_tensor *to, const vd_bundle_slice *to_slice, const vd_tensor *from,
                          const vd_bundle_slice *from_slice);

#endif
