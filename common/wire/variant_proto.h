/* Tensors of lists and optionals, in TensorFlow's encoding. For tensor_proto.c, whose functions
 * take every type. */
#ifndef VD_COMMON_WIRE_VARIANT_PROTO_H
#define VD_COMMON_WIRE_VARIANT_PROTO_H

#include "common/wire/tensor_proto.h"

/* Each fills a new VD_VARIANT tensor: from `tensor_content`, and from `variant_val`. */
VD_NODISCARD vd_code vd_variants_read_content(vd_tensor *tensor, vd_reader content, vd_error *err);
VD_NODISCARD vd_code vd_variants_read_list(vd_tensor *tensor, const Tensorflow__TensorProto *proto,
                                           vd_error *err);

/* The bytes of `tensor_content`, as a new uint8 vector. */
VD_NODISCARD vd_code vd_variants_to_content(const vd_tensor *tensor, vd_tensor **out,
                                            vd_error *err);

#endif
