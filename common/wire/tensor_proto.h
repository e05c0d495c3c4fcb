/* Tensors and shapes as generated messages, for attrs and files. */
#ifndef VD_COMMON_WIRE_TENSOR_PROTO_H
#define VD_COMMON_WIRE_TENSOR_PROTO_H

#include "common/arena.h"
#include "common/tensor.h"
#include "common/wire/rope.h"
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

/* A reference to a plain tensor whose bytes are the `tensor_content` of `tensor`: itself, unless
 * it holds strings or handles. Fails for a type that cannot leave its task. */
VD_NODISCARD vd_code vd_tensor_to_content(vd_tensor *tensor, vd_tensor **out, vd_error *err);

/* Copies the elements out of `content`. A handle that is read has no target. */
VD_NODISCARD vd_code vd_tensor_from_content(vd_buffers *buffers, vd_dtype dtype,
                                            const vd_shape *shape, vd_reader content,
                                            vd_tensor **out, vd_error *err);

/* Refuses a type that cannot be sent, and a `tensor_content` size that the shape rules out. */
VD_NODISCARD vd_code vd_check_content(vd_dtype dtype, const vd_shape *shape, uint64_t size,
                                      vd_error *err);

/* Makes every element of a bool tensor 0 or 1, after raw bytes were copied into it. Other types
 * are left alone. */
void vd_normalize_bools(vd_tensor *tensor);

#endif
