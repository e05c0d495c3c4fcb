/* Messages that carry tensors, such as RunStepRequest. Tensor bytes bypass protobuf-c: they are
 * lent when sent and copied once when received.
 *
 * `field` is the name of the message's single or repeated TensorProto or NamedTensorProto field,
 * as in the schema: "feed", "tensor", ... */
#ifndef VD_COMMON_WIRE_TENSOR_MESSAGE_H
#define VD_COMMON_WIRE_TENSOR_MESSAGE_H

#include "common/tensor.h"
#include "common/wire/rope.h"

typedef struct {
    size_t count;
    vd_tensor **tensors;
    const char **names; /* For NamedTensorProto; otherwise ignored, and received as NULL. */
} vd_wire_tensors;

/* `out` is the address of a pointer to the generated type, which gets every other field. That
 * message, the arrays and a reference to each tensor belong to `arena`. A single field gives no
 * tensor if it is absent. */
VD_NODISCARD vd_code vd_split_message(vd_reader reader, vd_arena *arena, vd_buffers *buffers,
                                      const ProtobufCMessageDescriptor *type, const char *field,
                                      void *out, vd_wire_tensors *tensors, vd_error *err);

/* Appends `message`, whose own `field` is empty, with `tensors` in that field. Fails for a type
 * that cannot leave its task or a total over 2 GiB, and then clears the rope. */
VD_NODISCARD vd_code vd_join_message(vd_rope *rope, const void *message, const char *field,
                                     const vd_wire_tensors *tensors, vd_error *err);

#endif
