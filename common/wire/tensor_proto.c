#include "common/wire/tensor_proto.h"

#include <string.h>

#include "common/handle.h"
#include "common/hash.h"
#include "common/string_bytes.h"
#include "common/wire/unpack.h"
#include "common/wire/variant_proto.h"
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

static void read_handle(vd_tensor *tensor, int64_t i, const Tensorflow__ResourceHandleProto *proto)
{
    vd_tensor *one = vd_handle_tensor(VD_RESOURCE, proto->device, proto->container, proto->name,
                                      proto->maybe_type_name, NULL);
    vd_elements_copy(VD_RESOURCE, (void **)tensor->data + i, one->data, 1);
    vd_unref(one);
}

static bool read_element(vd_tensor *tensor, int64_t i, vd_reader bytes)
{
    if (tensor->dtype == VD_STRING) {
        vd_string *string = (vd_string *)tensor->data + i;
        vd_string_set(string, NULL, bytes.left);
        vd_reader_drain(bytes, string->data);
        return true;
    }
    vd_arena *arena = vd_arena_new();
    Tensorflow__ResourceHandleProto *proto;
    vd_error ignored;
    bool valid = vd_reader_unpack(bytes, arena, &tensorflow__resource_handle_proto__descriptor,
                                  &proto, &ignored) == VD_OK;
    if (valid)
        read_handle(tensor, i, proto);
    vd_unref(arena);
    return valid;
}

/* Strings and handles: every element's length, then every element's bytes. */
static bool read_elements(vd_tensor *tensor, vd_reader lengths)
{
    vd_reader bytes = lengths, element;
    uint64_t length;
    for (int64_t i = 0; i < tensor->count; i++)
        if (!vd_reader_varint(&bytes, &length))
            return false;
    for (int64_t i = 0; i < tensor->count; i++)
        if (!vd_reader_varint(&lengths, &length) || !vd_reader_split(&bytes, length, &element) ||
            !read_element(tensor, i, element))
            return false;
    return bytes.left == 0;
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
    case VD_RESOURCE:
        given = VD_MIN((int64_t)proto->n_resource_handle_val, tensor->count);
        for (int64_t i = 0; i < given; i++)
            read_handle(tensor, i, proto->resource_handle_val[i]);
        break;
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
    if (dtype != VD_REF)
        return VD_OK;
    return vd_fail(err, VD_INVALID_ARGUMENT, "A %s tensor cannot leave its task",
                   vd_dtype_name(dtype));
}

static vd_code bad_content(vd_dtype dtype, const vd_shape *shape, uint64_t size, vd_error *err)
{
    return vd_fail(err, VD_INVALID_ARGUMENT, "%llu bytes are not a %s tensor of shape %s",
                   (unsigned long long)size, vd_dtype_name(dtype), VD_SHAPE_TEXT(shape));
}

vd_code vd_check_content(vd_dtype dtype, const vd_shape *shape, uint64_t size, vd_error *err)
{
    VD_TRY(check_sendable(dtype, err));
    if (vd_dtype_size(dtype) == 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "varden has no tensors of type %s (%d)",
                       vd_dtype_name(dtype), (int)dtype);
    int64_t count;
    VD_TRY(vd_shape_count(shape, &count, err));
    if (vd_dtype_is_plain(dtype) ? size != (uint64_t)count * vd_dtype_size(dtype)
                                 : size < (uint64_t)count)
        return bad_content(dtype, shape, size, err);
    return VD_OK;
}

void vd_normalize_bools(vd_tensor *tensor)
{
    if (tensor->dtype != VD_BOOL)
        return;
    uint8_t *bytes = tensor->data;
    for (int64_t i = 0, count = tensor->count; i < count; i++)
        bytes[i] = bytes[i] != 0;
}

static vd_code publish(vd_code rc, vd_tensor *tensor, vd_tensor **out, vd_error *err)
{
    if (rc == VD_OK)
        rc = vd_count_strings(tensor, err);
    if (rc == VD_OK)
        *out = tensor;
    else
        vd_unref(tensor);
    return rc;
}

vd_code vd_tensor_from_content(vd_buffers *buffers, vd_dtype dtype, const vd_shape *shape,
                               vd_reader content, vd_tensor **out, vd_error *err)
{
    VD_TRY(vd_check_content(dtype, shape, content.left, err));
    vd_tensor *tensor;
    VD_TRY(vd_tensor_new(buffers, dtype, shape, &tensor, err));
    vd_code rc = VD_OK;
    if (vd_dtype_is_plain(dtype)) {
        vd_reader_drain(content, tensor->data);
        vd_normalize_bools(tensor);
    } else if (dtype == VD_VARIANT) {
        rc = vd_variants_read_content(tensor, content, err);
    } else if (!read_elements(tensor, content)) {
        rc = bad_content(dtype, shape, content.left, err);
    }
    return publish(rc, tensor, out, err);
}

static vd_code check_repeated_string(vd_buffers *buffers, const vd_tensor *tensor,
                                     const Tensorflow__TensorProto *proto, vd_error *err)
{
    size_t given = proto->n_string_val;
    if (tensor->dtype != VD_STRING || given == 0 || given >= (size_t)tensor->count)
        return VD_OK;
    vd_string last = {(char *)proto->string_val[given - 1].data, proto->string_val[given - 1].len};
    return vd_check_string_copies(buffers, &(vd_tensor){.dtype = VD_STRING, 1, &last},
                                  tensor->count - (int64_t)given, err);
}

vd_code vd_tensor_from_proto(vd_buffers *buffers, const Tensorflow__TensorProto *proto,
                             vd_tensor **out, vd_error *err)
{
    if (!proto)
        return vd_fail(err, VD_INVALID_ARGUMENT, "The tensor is missing");
    vd_dtype dtype = (vd_dtype)proto->dtype;
    vd_shape shape;
    VD_TRY(vd_shape_from_proto(proto->tensor_shape, &shape, err));
    vd_piece content = {proto->tensor_content.data, proto->tensor_content.len, NULL};
    if (content.size)
        return vd_tensor_from_content(buffers, dtype, &shape, vd_reader_of(&content, 1), out, err);
    VD_TRY(check_sendable(dtype, err));
    vd_tensor *tensor;
    VD_TRY(vd_tensor_new(buffers, dtype, &shape, &tensor, err));
    if (dtype == VD_VARIANT)
        return publish(vd_variants_read_list(tensor, proto, err), tensor, out, err);
    vd_code rc = check_repeated_string(buffers, tensor, proto, err);
    if (rc == VD_OK)
        read_list(tensor, proto);
    return publish(rc, tensor, out, err);
}

/* Returns the element's length, and writes its bytes unless `to` is NULL. */
static size_t write_element(const vd_tensor *tensor, int64_t i, uint8_t *to)
{
    if (tensor->dtype == VD_STRING) {
        const vd_string *string = (const vd_string *)tensor->data + i;
        if (to)
            memcpy(to, vd_string_text(string), string->size);
        return string->size;
    }
    const vd_handle *handle = ((vd_handle *const *)tensor->data)[i];
    if (!handle)
        return 0;
    Tensorflow__ResourceHandleProto proto = TENSORFLOW__RESOURCE_HANDLE_PROTO__INIT;
    proto.device = handle->device;
    proto.container = handle->container;
    proto.name = handle->name;
    proto.maybe_type_name = handle->type;
    proto.hash_code = vd_tf_hash(handle->type, strlen(handle->type));
    return to ? protobuf_c_message_pack(&proto.base, to)
              : protobuf_c_message_get_packed_size(&proto.base);
}

vd_code vd_tensor_to_content(vd_tensor *tensor, vd_tensor **out, vd_error *err)
{
    VD_TRY(check_sendable(tensor->dtype, err));
    if (vd_dtype_is_plain(tensor->dtype)) {
        *out = vd_ref(tensor);
        return VD_OK;
    }
    if (tensor->dtype == VD_VARIANT)
        return vd_variants_to_content(tensor, out, err);
    size_t size = 0;
    for (int64_t i = 0; i < tensor->count; i++) {
        size_t length = write_element(tensor, i, NULL);
        size += vd_varint_size(length) + length;
    }
    VD_TRY(vd_tensor_new(NULL, VD_U8, VD_SHAPE((int64_t)size), out, err));
    uint8_t *at = (*out)->data;
    for (int64_t i = 0; i < tensor->count; i++)
        at += vd_varint_put(at, write_element(tensor, i, NULL));
    for (int64_t i = 0; i < tensor->count; i++)
        at += write_element(tensor, i, at);
    return VD_OK;
}

vd_code vd_tensor_to_proto(vd_arena *arena, vd_tensor *tensor, Tensorflow__TensorProto **out,
                           vd_error *err)
{
    vd_tensor *content;
    VD_TRY(vd_tensor_to_content(tensor, &content, err));
    Tensorflow__TensorProto *proto = vd_message_new(arena, &tensorflow__tensor_proto__descriptor);
    proto->dtype = (Tensorflow__DataType)tensor->dtype;
    proto->tensor_shape = vd_shape_to_proto(arena, &tensor->shape);
    proto->tensor_content = (ProtobufCBinaryData){vd_tensor_bytes(content), content->data};
    vd_arena_keep(arena, content);
    vd_unref(content);
    *out = proto;
    return VD_OK;
}
