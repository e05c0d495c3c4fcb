/* Tensors and shapes as generated messages, for attrs and files. */
#ifndef VD_COMMON_WIRE_TENSOR_PROTO_H
#define VD_COMMON_WIRE_TENSOR_PROTO_H

#include "common/arena.h"
#include "common/tensor.h"
#include "proto/tensorflow/tensor.pb-c.h"

/* The shape may be partly known. NULL is a scalar's. */
VD_NODISCARD vd_code vd_shape_from_proto(const Tensorflow__TensorShapeProto *proto, vd_shape *shape,
                                         vd_error *err);
Tensorflow__TensorShapeProto *vd_shape_to_proto(vd_arena *arena, const vd_shape *shape);

/* Reads `tensor_content` or the typed lists. */
VD_NODISCARD vd_code vd_tensor_from_proto(vd_buffers *buffers, const Tensorflow__TensorProto *proto,
                                          vd_tensor **out, vd_error *err);

/* Plain elements are not copied: the arena keeps a reference to the tensor. */
VD_NODISCARD vd_code vd_tensor_to_proto(vd_arena *arena, vd_tensor *tensor,
                                        Tensorflow__TensorProto **out, vd_error *err);

#endif
