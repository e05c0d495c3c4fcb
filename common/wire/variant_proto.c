/* An element is a VariantTensorDataProto, whose `tensors` are the items that are set. An optional's
 * metadata is one byte: whether it has a value. A list's is varints (how many items are not set,
 * their positions, the dtype, the limit) and then the element shape as a TensorShapeProto. */
#include "common/wire/variant_proto.h"

#include <string.h>

#include "common/variant.h"
#include "common/wire/unpack.h"
#include "common/wire/varint.h"

#define LIST_TYPE "tensorflow::TensorList"
#define OPTIONAL_TYPE "tensorflow::data::Optional"

typedef Tensorflow__VariantTensorDataProto variant_proto;

/* Items count against the same memory limit as the tensor that holds them. */
typedef struct {
    vd_buffers *buffers;
    int depth;
} level;

static vd_code read_content(vd_tensor *tensor, vd_reader content, level where, vd_error *err);
static vd_code read_list(vd_tensor *tensor, const Tensorflow__TensorProto *proto, level where,
                         vd_error *err);

static vd_code malformed(vd_error *err)
{
    return vd_fail(err, VD_INVALID_ARGUMENT, "A list or an optional is malformed");
}

/* Nested variants do not go through vd_tensor_from_proto, which would lose count of the depth. */
static vd_code read_item(vd_variant *variant, int64_t i, const Tensorflow__TensorProto *proto,
                         level where, vd_error *err)
{
    vd_tensor *item = NULL;
    vd_code rc;
    if (variant->kind == VD_LIST && (vd_dtype)proto->dtype != variant->dtype)
        return malformed(err);
    if ((vd_dtype)proto->dtype == VD_VARIANT) {
        level inner = {where.buffers, where.depth + 1};
        vd_shape shape;
        vd_piece content = {proto->tensor_content.data, proto->tensor_content.len, NULL};
        VD_TRY(vd_shape_from_proto(proto->tensor_shape, &shape, err));
        VD_TRY(vd_tensor_new(where.buffers, VD_VARIANT, &shape, &item, err));
        rc = content.size ? read_content(item, vd_reader_of(&content, 1), inner, err)
                          : read_list(item, proto, inner, err);
    } else {
        rc = vd_tensor_from_proto(where.buffers, proto, &item, err);
    }
    if (rc == VD_OK)
        rc = vd_variant_set(variant, i, item, err);
    vd_unref(item);
    return rc;
}

static vd_code read_element_shape(vd_variant *list, const uint8_t *at, size_t size, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    Tensorflow__TensorShapeProto *shape;
    vd_code rc =
        vd_unpack(arena, &tensorflow__tensor_shape_proto__descriptor, at, size, &shape, err);
    if (rc == VD_OK)
        rc = vd_shape_from_proto(shape, &list->element_shape, err);
    vd_unref(arena);
    return rc;
}

static vd_code fill_list(vd_variant *list, const variant_proto *proto, level where, vd_error *err)
{
    if (proto->metadata.len == 0)
        return malformed(err);
    const uint8_t *at = proto->metadata.data, *end = at + proto->metadata.len;
    uint64_t gap_count, gap, dtype, limit;
    if (!vd_varint_get(&at, end, &gap_count))
        return malformed(err);
    const uint8_t *gaps = at;
    for (uint64_t i = 0; i < gap_count; i++)
        if (!vd_varint_get(&at, end, &gap))
            return malformed(err);
    if (!vd_varint_get(&at, end, &dtype) || !vd_varint_get(&at, end, &limit) || dtype >= VD_REF)
        return malformed(err);
    list->dtype = (vd_dtype)dtype;
    list->limit = (int64_t)limit;
    VD_TRY(read_element_shape(list, at, (size_t)(end - at), err));
    VD_TRY(vd_variant_resize(list, (int64_t)(gap_count + proto->n_tensors), err));

    size_t given = 0;
    for (int64_t i = 0; i < list->count; i++) {
        const uint8_t *after = gaps;
        if ((uint64_t)i - given < gap_count && vd_varint_get(&after, end, &gap) &&
            gap == (uint64_t)i)
            gaps = after;
        else if (given == proto->n_tensors)
            return malformed(err);
        else
            VD_TRY(read_item(list, i, proto->tensors[given++], where, err));
    }
    return VD_OK;
}

static vd_code fill_optional(vd_variant *optional, const variant_proto *proto, level where,
                             vd_error *err)
{
    if (proto->metadata.len != 1)
        return malformed(err);
    optional->has_value = proto->metadata.data[0] != 0;
    VD_TRY(vd_variant_resize(optional, optional->has_value ? (int64_t)proto->n_tensors : 0, err));
    for (int64_t i = 0; i < optional->count; i++)
        VD_TRY(read_item(optional, i, proto->tensors[i], where, err));
    return VD_OK;
}

static vd_code read_variant(const variant_proto *proto, level where, vd_variant **out,
                            vd_error *err)
{
    bool is_list = strcmp(proto->type_name, LIST_TYPE) == 0;
    if (!proto->type_name[0])
        return VD_OK;
    if (!is_list && strcmp(proto->type_name, OPTIONAL_TYPE) != 0)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "varden takes variants that are lists or optionals, but not a %s",
                       proto->type_name);
    if (where.depth > VD_MAX_VARIANT_DEPTH)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Lists and optionals are nested more than %d deep",
                       VD_MAX_VARIANT_DEPTH);
    *out = vd_variant_new(is_list ? VD_LIST : VD_OPTIONAL);
    return is_list ? fill_list(*out, proto, where, err) : fill_optional(*out, proto, where, err);
}

static vd_code read_list(vd_tensor *tensor, const Tensorflow__TensorProto *proto, level where,
                         vd_error *err)
{
    for (int64_t i = 0; i < VD_MIN(tensor->count, (int64_t)proto->n_variant_val); i++)
        VD_TRY(read_variant(proto->variant_val[i], where, &vd_variants_in(tensor)[i], err));
    return VD_OK;
}

static vd_code read_packed(vd_reader bytes, level where, vd_variant **out, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    variant_proto *proto;
    vd_code rc = vd_reader_unpack(bytes, arena, &tensorflow__variant_tensor_data_proto__descriptor,
                                  &proto, err);
    if (rc == VD_OK)
        rc = read_variant(proto, where, out, err);
    vd_unref(arena);
    return rc;
}

static vd_code read_content(vd_tensor *tensor, vd_reader content, level where, vd_error *err)
{
    vd_reader lengths = content, element;
    uint64_t length;
    for (int64_t i = 0; i < tensor->count; i++)
        if (!vd_reader_varint(&content, &length))
            return malformed(err);
    for (int64_t i = 0; i < tensor->count; i++) {
        if (!vd_reader_varint(&lengths, &length) || !vd_reader_split(&content, length, &element))
            return malformed(err);
        VD_TRY(read_packed(element, where, &vd_variants_in(tensor)[i], err));
    }
    return content.left == 0 ? VD_OK : malformed(err);
}

vd_code vd_variants_read_content(vd_tensor *tensor, vd_reader content, vd_error *err)
{
    return read_content(tensor, content, (level){tensor->buffers}, err);
}

vd_code vd_variants_read_list(vd_tensor *tensor, const Tensorflow__TensorProto *proto,
                              vd_error *err)
{
    return read_list(tensor, proto, (level){tensor->buffers}, err);
}

static ProtobufCBinaryData describe_list(vd_arena *arena, const vd_variant *list, size_t gap_count)
{
    const ProtobufCMessage *shape = &vd_shape_to_proto(arena, &list->element_shape)->base;
    size_t room = (gap_count + 3) * VD_MAX_VARINT + protobuf_c_message_get_packed_size(shape);
    uint8_t *bytes = vd_arena_alloc(arena, room, 1), *at = bytes;
    at += vd_varint_put(at, gap_count);
    for (int64_t i = 0; i < list->count; i++)
        if (!list->items[i])
            at += vd_varint_put(at, (uint64_t)i);
    at += vd_varint_put(at, (uint64_t)list->dtype);
    at += vd_varint_put(at, (uint64_t)list->limit);
    at += protobuf_c_message_pack(shape, at);
    return (ProtobufCBinaryData){(size_t)(at - bytes), bytes};
}

static vd_code describe(vd_arena *arena, const vd_variant *variant, variant_proto *proto,
                        vd_error *err)
{
    if (!variant)
        return VD_OK;
    size_t count = (size_t)variant->count, bytes = 0;
    proto->tensors = vd_arena_alloc(arena, count, sizeof *proto->tensors);
    for (size_t i = 0; i < count; i++) {
        if (!variant->items[i])
            continue;
        VD_TRY(
            vd_tensor_to_proto(arena, variant->items[i], &proto->tensors[proto->n_tensors], err));
        bytes += proto->tensors[proto->n_tensors++]->tensor_content.len;
        VD_TRY(vd_check_message_size(bytes, err));
    }
    proto->type_name = variant->kind == VD_LIST ? LIST_TYPE : OPTIONAL_TYPE;
    proto->metadata = variant->kind == VD_LIST
                          ? describe_list(arena, variant, count - proto->n_tensors)
                          : (ProtobufCBinaryData){1, vd_arena_copy(arena, &variant->has_value, 1)};
    return VD_OK;
}

static vd_code pack(vd_arena *arena, const vd_tensor *tensor, vd_tensor **out, vd_error *err)
{
    size_t count = (size_t)tensor->count, size = 0;
    variant_proto **protos =
        vd_messages_new(arena, &tensorflow__variant_tensor_data_proto__descriptor, count);
    size_t *lengths = vd_arena_alloc(arena, count, sizeof *lengths);
    for (size_t i = 0; i < count; i++) {
        const vd_variant *variant = vd_variant_at(tensor, (int64_t)i);
        if (variant != vd_variants_in(tensor)[i])
            return vd_fail(err, VD_INVALID_ARGUMENT, "A %s cannot leave its task",
                           vd_variants_in(tensor)[i]->base.class->name);
        VD_TRY(describe(arena, variant, protos[i], err));
        lengths[i] = protobuf_c_message_get_packed_size(&protos[i]->base);
        size += vd_varint_size(lengths[i]) + lengths[i];
        VD_TRY(vd_check_message_size(size, err));
    }
    VD_TRY(vd_tensor_new(NULL, VD_U8, VD_SHAPE((int64_t)size), out, err));
    uint8_t *at = (*out)->data;
    for (size_t i = 0; i < count; i++)
        at += vd_varint_put(at, lengths[i]);
    for (size_t i = 0; i < count; i++)
        at += protobuf_c_message_pack(&protos[i]->base, at);
    return VD_OK;
}

vd_code vd_variants_to_content(const vd_tensor *tensor, vd_tensor **out, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    vd_code rc = pack(arena, tensor, out, err);
    vd_unref(arena);
    return rc;
}
