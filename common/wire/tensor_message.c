#include "common/wire/tensor_message.h"

#include <assert.h>
#include <string.h>

#include "common/wire/tensor_proto.h"
#include "common/wire/varint.h"

/* Field numbers of TensorProto, TensorShapeProto, its Dim, and NamedTensorProto. */
enum { DTYPE = 1, SHAPE = 2, CONTENT = 4, DIM = 2, DIM_SIZE = 1, NAME = 1, NAMED_TENSOR = 2 };

static const ProtobufCFieldDescriptor *tensor_field(const ProtobufCMessageDescriptor *type,
                                                    const char *name, bool *named)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(type, name);
    assert(field);
    *named = field->descriptor == &tensorflow__named_tensor_proto__descriptor;
    assert(*named || field->descriptor == &tensorflow__tensor_proto__descriptor);
    return field;
}

static uint64_t counted_tag(unsigned number)
{
    return (uint64_t)number << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
}

/* Receiving */

/* The fields of one message, of which one number is picked out and the others go to `rest`. */
typedef struct {
    vd_reader reader;
    unsigned number;
    vd_rope *rest;
    bool malformed;
} sieve;

static bool skip_value(vd_reader *reader, uint64_t tag, vd_reader *value)
{
    uint64_t number;
    switch (tag & 7) {
    case PROTOBUF_C_WIRE_TYPE_VARINT:
        return vd_reader_varint(reader, &number);
    case PROTOBUF_C_WIRE_TYPE_64BIT:
        return vd_reader_copy(reader, NULL, 8);
    case PROTOBUF_C_WIRE_TYPE_32BIT:
        return vd_reader_copy(reader, NULL, 4);
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
        return vd_reader_counted(reader, value);
    default:
        return false;
    }
}

static bool next_picked(sieve *s, vd_reader *picked)
{
    while (s->reader.left && !s->malformed) {
        vd_reader field = s->reader, value = {0};
        uint64_t tag;
        s->malformed = !vd_reader_varint(&s->reader, &tag) || !skip_value(&s->reader, tag, &value);
        if (!s->malformed && tag == counted_tag(s->number)) {
            *picked = value;
            return true;
        }
        field.left -= s->reader.left;
        vd_reader_drain(field, vd_rope_extend(s->rest, field.left));
    }
    return false;
}

static vd_code unpack_rest(const vd_rope *rest, bool malformed, vd_arena *arena,
                           const ProtobufCMessageDescriptor *type, void *out, vd_error *err)
{
    if (malformed)
        return vd_fail(err, VD_INVALID_ARGUMENT, "The bytes are not a valid %s", type->name);
    return vd_reader_unpack(vd_reader_of(rest->pieces.items, rest->pieces.count), arena, type, out,
                            err);
}

/* A TensorProto, which protobuf allows to arrive in several parts. */
typedef struct {
    vd_rope rest;
    vd_reader content;
    bool present, malformed;
} tensor_parts;

static void add_part(tensor_parts *parts, vd_reader part)
{
    sieve s = {part, CONTENT, &parts->rest, parts->malformed};
    while (next_picked(&s, &parts->content))
        continue;
    parts->present = true;
    parts->malformed = s.malformed;
}

static vd_code decode_tensor(const tensor_parts *parts, vd_arena *scratch, vd_buffers *buffers,
                             vd_tensor **out, vd_error *err)
{
    Tensorflow__TensorProto *proto = NULL;
    if (parts->present)
        VD_TRY(unpack_rest(&parts->rest, parts->malformed, scratch,
                           &tensorflow__tensor_proto__descriptor, &proto, err));
    if (!proto || parts->content.left == 0)
        return vd_tensor_from_proto(buffers, proto, out, err);
    vd_shape shape;
    VD_TRY(vd_shape_from_proto(proto->tensor_shape, &shape, err));
    return vd_tensor_from_content(buffers, (vd_dtype)proto->dtype, &shape, parts->content, out,
                                  err);
}

typedef struct {
    vd_arena *arena;
    vd_buffers *buffers;
    VD_VEC(vd_tensor *) tensors;
    VD_VEC(const char *) names;
} collection;

/* Ends `parts`. */
static vd_code collect(collection *c, tensor_parts *parts, vd_error *err)
{
    vd_arena *scratch = vd_arena_new();
    vd_tensor *tensor;
    vd_code rc = decode_tensor(parts, scratch, c->buffers, &tensor, err);
    if (rc == VD_OK) {
        VD_ARENA_PUSH(c->arena, &c->tensors, tensor);
        vd_arena_keep(c->arena, tensor);
        vd_unref(tensor);
    }
    vd_unref(scratch);
    vd_rope_clear(&parts->rest);
    *parts = (tensor_parts){0};
    return rc;
}

static vd_code collect_named(collection *c, vd_reader bytes, vd_error *err)
{
    vd_rope rest = {0};
    tensor_parts parts = {0};
    sieve s = {bytes, NAMED_TENSOR, &rest, false};
    for (vd_reader part; next_picked(&s, &part);)
        add_part(&parts, part);
    Tensorflow__NamedTensorProto *named;
    vd_code rc = unpack_rest(&rest, s.malformed, c->arena,
                             &tensorflow__named_tensor_proto__descriptor, &named, err);
    if (rc == VD_OK) {
        VD_ARENA_PUSH(c->arena, &c->names, named->name);
        rc = vd_error_wrap(err, collect(c, &parts, err), "Invalid tensor '%s'", named->name);
    }
    vd_rope_clear(&parts.rest);
    vd_rope_clear(&rest);
    return rc;
}

vd_code vd_split_message(vd_reader reader, vd_arena *arena, vd_buffers *buffers,
                         const ProtobufCMessageDescriptor *type, const char *field, void *out,
                         vd_wire_tensors *tensors, vd_error *err)
{
    bool named;
    const ProtobufCFieldDescriptor *descriptor = tensor_field(type, field, &named);
    collection c = {.arena = arena, .buffers = buffers};
    vd_rope rest = {0};
    tensor_parts parts = {0};
    sieve s = {reader, descriptor->id, &rest, false};
    vd_code rc = VD_OK;
    for (vd_reader bytes; rc == VD_OK && next_picked(&s, &bytes);) {
        if (named) {
            rc = collect_named(&c, bytes, err);
        } else {
            add_part(&parts, bytes);
            if (descriptor->label == PROTOBUF_C_LABEL_REPEATED)
                rc = collect(&c, &parts, err);
        }
    }
    if (parts.present)
        rc = collect(&c, &parts, err);
    if (rc == VD_OK)
        rc = unpack_rest(&rest, s.malformed, arena, type, out, err);
    if (rc == VD_OK)
        *tensors = (vd_wire_tensors){c.tensors.count, c.tensors.items, c.names.items};
    vd_rope_clear(&rest);
    return rc;
}

/* Sending */

enum { HEADER_ROOM = (VD_MAX_RANK + 3) * (VD_MAX_VARINT + 3) };

static size_t put_counted(uint8_t *to, unsigned number, size_t length)
{
    size_t size = vd_varint_put(to, counted_tag(number));
    return size + vd_varint_put(to + size, length);
}

static size_t put_number(uint8_t *to, unsigned number, uint64_t value)
{
    size_t size = vd_varint_put(to, (uint64_t)number << 3);
    return size + vd_varint_put(to + size, value);
}

/* All of a TensorProto but the bytes of its content, with zeros left out as protobuf does. */
static size_t put_header(uint8_t to[HEADER_ROOM], const vd_tensor *tensor, size_t content_size)
{
    uint8_t dims[HEADER_ROOM];
    size_t dims_size = 0;
    for (int i = 0; i < tensor->shape.rank; i++) {
        uint64_t dim = (uint64_t)tensor->shape.dims[i];
        dims_size += put_counted(dims + dims_size, DIM, dim ? 1 + vd_varint_size(dim) : 0);
        if (dim)
            dims_size += put_number(dims + dims_size, DIM_SIZE, dim);
    }
    size_t size = put_number(to, DTYPE, tensor->dtype);
    size += put_counted(to + size, SHAPE, dims_size);
    memcpy(to + size, dims, dims_size);
    size += dims_size;
    return size + (content_size ? put_counted(to + size, CONTENT, content_size) : 0);
}

static void append_counted(vd_rope *rope, unsigned number, size_t length)
{
    uint8_t bytes[2 * VD_MAX_VARINT];
    vd_rope_append(rope, bytes, put_counted(bytes, number, length));
}

static vd_code append_tensor(vd_rope *rope, unsigned number, const char *name, vd_tensor *tensor,
                             vd_error *err)
{
    vd_tensor *content;
    VD_TRY(vd_tensor_to_content(tensor, &content, err));
    uint8_t header[HEADER_ROOM];
    size_t content_size = vd_tensor_bytes(content);
    size_t header_size = put_header(header, tensor, content_size);
    size_t size = header_size + content_size;
    if (name) {
        size_t length = strlen(name);
        append_counted(rope, number,
                       1 + vd_varint_size(length) + length + 1 + vd_varint_size(size) + size);
        append_counted(rope, NAME, length);
        vd_rope_append(rope, name, length);
    }
    append_counted(rope, name ? NAMED_TENSOR : number, size);
    vd_rope_append(rope, header, header_size);
    vd_rope_lend(rope, content, content->data, content_size);
    vd_unref(content);
    return VD_OK;
}

vd_code vd_join_message(vd_rope *rope, const void *message, const char *field,
                        const vd_wire_tensors *tensors, vd_error *err)
{
    bool named;
    unsigned number =
        tensor_field(((const ProtobufCMessage *)message)->descriptor, field, &named)->id;
    vd_rope_append_message(rope, message);
    vd_code rc = VD_OK;
    for (size_t i = 0; i < tensors->count && rc == VD_OK; i++)
        rc =
            append_tensor(rope, number, named ? tensors->names[i] : NULL, tensors->tensors[i], err);
    if (rc == VD_OK)
        rc = vd_check_message_size(rope->size, err);
    if (rc != VD_OK)
        vd_rope_clear(rope);
    return rc;
}
