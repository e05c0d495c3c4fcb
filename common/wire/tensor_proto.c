#include "common/wire/tensor_proto.h"

#include <string.h>

#include "common/wire/unpack.h"
#include "common/wire/varint.h"

vd_code vd_shape_from_proto(const Tensorflow__TensorShapeProto *proto, vd_shape *shape,
                            vd_error *err)
{
    shape->rank = proto && proto->unknown_rank ? -1 : 0;
    for (size_t i = 0; proto && !proto->unknown_rank && i < proto->n_dim; i++) {
        if (proto->dim[i]->size < -1)
            return vd_fail(err, VD_INVALID_ARGUMENT, "A shape has a dimension of size %lld",
                           (long long)proto->dim[i]->size);
        VD_TRY(vd_shape_push(shape, proto->dim[i]->size, err));
    }
    return VD_OK;
}

Tensorflow__TensorShapeProto *vd_shape_to_proto(vd_arena *arena, const vd_shape *shape)
{
    Tensorflow__TensorShapeProto *proto =
        vd_message_new(arena, &tensorflow__tensor_shape_proto__descriptor);
    proto->unknown_rank = shape->rank < 0;
    proto->n_dim = (size_t)VD_MAX(shape->rank, 0);
    proto->dim =
        vd_messages_new(arena, &tensorflow__tensor_shape_proto__dim__descriptor, proto->n_dim);
    for (size_t i = 0; i < proto->n_dim; i++)
        proto->dim[i]->size = shape->dims[i];
    return proto;
}

/* Every element's length, then every element's bytes. */
static bool read_strings(vd_tensor *tensor, const uint8_t *at, const uint8_t *end)
{
    const uint8_t *bytes = at;
    uint64_t length;
    for (int64_t i = 0; i < tensor->count; i++)
        if (!vd_varint_get(&bytes, end, &length))
            return false;
    for (int64_t i = 0; i < tensor->count; i++) {
        if (!vd_varint_get(&at, end, &length) || length > (size_t)(end - bytes))
            return false;
        vd_string_set((vd_string *)tensor->data + i, bytes, length);
        bytes += length;
    }
    return bytes == end;
}

static bool read_content(vd_tensor *tensor, ProtobufCBinaryData content)
{
    if (tensor->dtype == VD_STRING)
        return read_strings(tensor, content.data, content.data + content.len);
    if (content.len != vd_tensor_bytes(tensor))
        return false;
    memcpy(tensor->data, content.data, content.len);
    if (tensor->dtype == VD_BOOL)
        for (size_t i = 0; i < content.len; i++)
            ((uint8_t *)tensor->data)[i] = content.data[i] != 0;
    return true;
}

/* A short list repeats its last value, and an empty one gives zeros. */
static void read_list(vd_tensor *tensor, const Tensorflow__TensorProto *proto)
{
    int64_t given = 0;
#define READ(type, list)                                                                           \
    given = VD_MIN((int64_t)proto->n_##list, tensor->count);                                       \
    for (int64_t i = 0; i < given; i++)                                                            \
        ((type *)tensor->data)[i] = (type)proto->list[i];                                          \
    break
    switch (tensor->dtype) {
    case VD_F32:
        READ(float, float_val);
    case VD_F64:
        READ(double, double_val);
    case VD_I32:
        READ(int32_t, int_val);
    case VD_I16:
    case VD_U16:
        READ(uint16_t, int_val);
    case VD_I8:
    case VD_U8:
        READ(uint8_t, int_val);
    case VD_I64:
        READ(int64_t, int64_val);
    case VD_U32:
        READ(uint32_t, uint32_val);
    case VD_U64:
        READ(uint64_t, uint64_val);
    case VD_BOOL:
        READ(bool, bool_val);
    case VD_F16:
    case VD_BF16:
        READ(uint16_t, half_val);
    default:
        given = VD_MIN((int64_t)proto->n_string_val, tensor->count);
        for (int64_t i = 0; i < given; i++)
            vd_string_set((vd_string *)tensor->data + i, proto->string_val[i].data,
                          proto->string_val[i].len);
    }
#undef READ
    size_t size = vd_dtype_size(tensor->dtype);
    char *rest = (char *)tensor->data + (size_t)given * size;
    if (given)
        vd_elements_fill(tensor->dtype, rest, rest - size, tensor->count - given);
    else
        vd_elements_zero(tensor->dtype, rest, tensor->count);
}

static vd_code check_sendable(vd_dtype dtype, vd_error *err)
{
    if (vd_dtype_is_plain(dtype) || dtype == VD_STRING)
        return VD_OK;
    return vd_fail(err, VD_INVALID_ARGUMENT, "A %s tensor cannot leave its task",
                   vd_dtype_name(dtype));
}

vd_code vd_tensor_from_proto(vd_buffers *buffers, const Tensorflow__TensorProto *proto,
                             vd_tensor **out, vd_error *err)
{
    if (!proto)
        return vd_fail(err, VD_INVALID_ARGUMENT, "The tensor is missing");
    VD_TRY(check_sendable((vd_dtype)proto->dtype, err));
    vd_shape shape;
    VD_TRY(vd_shape_from_proto(proto->tensor_shape, &shape, err));
    vd_tensor *tensor;
    VD_TRY(vd_tensor_new(buffers, (vd_dtype)proto->dtype, &shape, &tensor, err));
    if (proto->tensor_content.len == 0) {
        read_list(tensor, proto);
    } else if (!read_content(tensor, proto->tensor_content)) {
        vd_unref(tensor);
        return vd_fail(err, VD_INVALID_ARGUMENT, "%zu bytes are not a %s tensor of shape %s",
                       proto->tensor_content.len, vd_dtype_name((vd_dtype)proto->dtype),
                       VD_SHAPE_TEXT(&shape));
    }
    *out = tensor;
    return VD_OK;
}

static ProtobufCBinaryData write_strings(vd_arena *arena, const vd_tensor *tensor)
{
    const vd_string *strings = tensor->data;
    size_t room = 0, size = 0;
    for (int64_t i = 0; i < tensor->count; i++)
        room += VD_MAX_VARINT + strings[i].size;
    uint8_t *bytes = vd_arena_alloc(arena, room, 1);
    for (int64_t i = 0; i < tensor->count; i++)
        size += vd_varint_put(bytes + size, strings[i].size);
    for (int64_t i = 0; i < tensor->count; size += strings[i++].size)
        memcpy(bytes + size, vd_string_text(&strings[i]), strings[i].size);
    return (ProtobufCBinaryData){size, bytes};
}

vd_code vd_tensor_to_proto(vd_arena *arena, vd_tensor *tensor, Tensorflow__TensorProto **out,
                           vd_error *err)
{
    VD_TRY(check_sendable(tensor->dtype, err));
    Tensorflow__TensorProto *proto = vd_message_new(arena, &tensorflow__tensor_proto__descriptor);
    proto->dtype = (Tensorflow__DataType)tensor->dtype;
    proto->tensor_shape = vd_shape_to_proto(arena, &tensor->shape);
    if (tensor->dtype == VD_STRING) {
        proto->tensor_content = write_strings(arena, tensor);
    } else {
        vd_arena_keep(arena, tensor);
        proto->tensor_content = (ProtobufCBinaryData){vd_tensor_bytes(tensor), tensor->data};
    }
    *out = proto;
    return VD_OK;
}
