#include "tests/fuzz/mutate.h"

#include <string.h>

#include "common/wire/tensor_proto.h"
#include "common/wire/unpack.h"
#include "tests/fuzz/odd_values.h"
#include "tests/support/samples.h"

enum { CHOICES = 128, GROWTH = 16 };

/* A field that a message has, or could have. */
typedef struct {
    ProtobufCMessage *message;
    const ProtobufCFieldDescriptor *field;
} site;

typedef VD_VEC(site) sites;

typedef struct {
    vd_arena *arena;
    uint64_t seed;
    fuzz_bytes choices;
    fuzz_byte_mutator *mutate_bytes;
    sites all, numbers, texts;
    VD_VEC(Tensorflow__TensorProto *) tensors;
} mutation;

#define ANY(m, vec) ((vec).items[sample_below(&(m)->seed, (vec).count)])

static size_t size_of(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(fuzz_bytes);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE:
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(uint64_t);
    default:
        return sizeof(uint32_t);
    }
}

static void *member(site s, size_t offset)
{
    return (char *)s.message + offset;
}

static bool is_repeated(site s)
{
    return s.field->label == PROTOBUF_C_LABEL_REPEATED;
}

static size_t count_of(site s)
{
    if (is_repeated(s))
        return *(size_t *)member(s, s.field->quantifier_offset);
    if (s.field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(uint32_t *)member(s, s.field->quantifier_offset) == s.field->id;
    return s.field->type != PROTOBUF_C_TYPE_MESSAGE || *(void **)member(s, s.field->offset);
}

static void *value_at(site s, size_t i)
{
    char *values = member(s, s.field->offset);
    return is_repeated(s) ? *(char **)values + i * size_of(s.field) : values;
}

static void *any_value(mutation *m, site s)
{
    return value_at(s, sample_below(&m->seed, count_of(s)));
}

static void survey(mutation *m, ProtobufCMessage *root)
{
    VD_VEC(ProtobufCMessage *) messages = {0};
    VD_ARENA_PUSH(m->arena, &messages, root);
    for (size_t next = 0; next < messages.count; next++) {
        ProtobufCMessage *message = messages.items[next];
        bool is_tensor = message->descriptor == &tensorflow__tensor_proto__descriptor;
        if (is_tensor)
            VD_ARENA_PUSH(m->arena, &m->tensors, (Tensorflow__TensorProto *)message);
        for (unsigned f = 0; !is_tensor && f < message->descriptor->n_fields; f++) {
            site s = {message, &message->descriptor->fields[f]};
            VD_ARENA_PUSH(m->arena, &m->all, s);
            if (count_of(s) && s.field->type != PROTOBUF_C_TYPE_MESSAGE)
                VD_ARENA_PUSH(m->arena,
                              s.field->type < PROTOBUF_C_TYPE_STRING ? &m->numbers : &m->texts, s);
            for (size_t i = 0; s.field->type == PROTOBUF_C_TYPE_MESSAGE && i < count_of(s); i++)
                if (*(ProtobufCMessage **)value_at(s, i))
                    VD_ARENA_PUSH(m->arena, &messages, *(ProtobufCMessage **)value_at(s, i));
        }
    }
}

static fuzz_bytes changed_bytes(mutation *m, const void *data, size_t size)
{
    if (fuzz_byte(&m->choices) % 3 == 0) {
        const char *text = odd_text(&m->choices);
        return (fuzz_bytes){strlen(text), (uint8_t *)text};
    }
    uint8_t *copy = vd_arena_grow(m->arena, data, size, size + GROWTH + 1, 1);
    size = m->mutate_bytes(copy, size, size + GROWTH);
    copy[size] = '\0';
    return (fuzz_bytes){size, copy};
}

static void change_value(mutation *m, const ProtobufCFieldDescriptor *field, void *value)
{
    const ProtobufCEnumDescriptor *names = field->descriptor;
    int64_t number = 0;
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        *(void **)value = vd_message_new(m->arena, field->descriptor);
        return;
    case PROTOBUF_C_TYPE_STRING: {
        const char *text = *(char **)value ? *(char **)value : "";
        *(void **)value = changed_bytes(m, text, strlen(text)).data;
        return;
    }
    case PROTOBUF_C_TYPE_BYTES:
        *(fuzz_bytes *)value =
            changed_bytes(m, ((fuzz_bytes *)value)->data, ((fuzz_bytes *)value)->len);
        return;
    case PROTOBUF_C_TYPE_FLOAT:
        *(float *)value = (float)odd_float(&m->choices);
        return;
    case PROTOBUF_C_TYPE_DOUBLE:
        *(double *)value = odd_float(&m->choices);
        return;
    case PROTOBUF_C_TYPE_BOOL:
        *(protobuf_c_boolean *)value = !*(protobuf_c_boolean *)value;
        return;
    case PROTOBUF_C_TYPE_ENUM:
        *(int *)value = names->values[sample_below(&m->seed, names->n_values)].value;
        return;
    default:
        memcpy(&number, value, size_of(field));
        number = (fuzz_byte(&m->choices) % 4 ? 0 : number) + odd_int(&m->choices);
        memcpy(value, &number, size_of(field));
    }
}

/* Adds a value, or from a list perhaps removes one. */
static void change_presence(mutation *m, site s)
{
    size_t count = count_of(s), size = size_of(s.field);
    if (!is_repeated(s)) {
        if (s.field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
            *(uint32_t *)member(s, s.field->quantifier_offset) = s.field->id;
            memset(value_at(s, 0), 0, size);
        }
        change_value(m, s.field, value_at(s, 0));
        return;
    }
    size_t *length = member(s, s.field->quantifier_offset);
    void **values = member(s, s.field->offset);
    if (count && fuzz_byte(&m->choices) % 2) {
        memmove(any_value(m, s), value_at(s, count - 1), size);
        --*length;
        return;
    }
    *values = vd_arena_grow(m->arena, *values, count, count + 1, size);
    if (count)
        memcpy(value_at(s, count), any_value(m, s), size);
    else
        change_value(m, s.field, value_at(s, 0));
    ++*length;
}

/* Gives a text the value of another, which rewires a graph. */
static void copy_text(mutation *m, site to)
{
    site from = ANY(m, m->texts);
    if (from.field->type == to.field->type)
        memmove(any_value(m, to), any_value(m, from), size_of(to.field));
}

/* Keeps as many of the elements as there is room for. */
static void remake(mutation *m, Tensorflow__TensorProto *proto, const vd_tensor *old,
                   vd_dtype dtype, const vd_shape *shape)
{
    vd_error err;
    vd_tensor *fresh = odd_tensor(m->arena, &(fuzz_bytes){0}, dtype, shape);
    for (int64_t i = 0; dtype == old->dtype && old->count && i < fresh->count; i++)
        vd_elements_copy(dtype, vd_tensor_at(fresh, i), vd_tensor_at(old, i % old->count), 1);
    if (fresh->count && vd_shape_equal(shape, &old->shape))
        for (int left = fuzz_byte(&m->choices) % 3; left >= 0; left--)
            odd_set_element(&m->choices, fresh, (int64_t)sample_below(&m->seed, fresh->count));
    Tensorflow__TensorProto *made;
    if (vd_tensor_to_proto(m->arena, fresh, &made, &err) == VD_OK)
        *proto = *made;
}

/* NULL if it is invalid or large. */
static const vd_tensor *decode(mutation *m, const Tensorflow__TensorProto *proto)
{
    vd_error err;
    vd_shape shape;
    int64_t count;
    vd_tensor *tensor;
    if (vd_shape_from_proto(proto->tensor_shape, &shape, &err) != VD_OK ||
        vd_shape_count(&shape, &count, &err) != VD_OK || count > 1 << 12 ||
        vd_tensor_from_proto(NULL, proto, &tensor, &err) != VD_OK)
        return NULL;
    vd_arena_keep(m->arena, tensor);
    vd_unref(tensor);
    return tensor;
}

/* Changes elements or a shape. Tensors that had one shape often need to go on having one. */
static void change_tensor(mutation *m)
{
    Tensorflow__TensorProto *proto = ANY(m, m->tensors);
    const vd_tensor *old = decode(m, proto);
    if (!old)
        return;
    int choice = fuzz_byte(&m->choices) % 8;
    vd_shape shape = choice < 4    ? old->shape
                     : choice == 4 ? odd_shape(&m->choices)
                                   : odd_shape_near(&m->choices, &old->shape);
    for (size_t i = 0; choice > 5 && i < m->tensors.count; i++) {
        const vd_tensor *other = decode(m, m->tensors.items[i]);
        if (other && vd_shape_equal(&other->shape, &old->shape))
            remake(m, m->tensors.items[i], other, other->dtype, &shape);
    }
    remake(m, proto, old, old->dtype, &shape);
}

/* Changes one type to another wherever it appears. */
static void change_dtype(mutation *m)
{
    vd_dtype from = (vd_dtype)ANY(m, m->tensors)->dtype;
    vd_dtype to = from == VD_I32 && fuzz_byte(&m->choices) % 2 ? VD_I64 : odd_dtype(&m->choices, 0);
    for (const site *s = m->numbers.items; s && s < m->numbers.items + m->numbers.count; s++)
        for (size_t i = 0; i < count_of(*s); i++)
            if (s->field->descriptor == &tensorflow__data_type__descriptor &&
                *(vd_dtype *)value_at(*s, i) == from)
                *(vd_dtype *)value_at(*s, i) = to;
    for (size_t i = 0; i < m->tensors.count; i++) {
        const vd_tensor *old = decode(m, m->tensors.items[i]);
        if (old && old->dtype == from)
            remake(m, m->tensors.items[i], old, to, &old->shape);
    }
}

/* A type that changes in one place alone only gets the graph refused. */
static site any_number(mutation *m)
{
    site s = ANY(m, m->numbers);
    for (int tries = 0; tries < 8 && s.field->descriptor == &tensorflow__data_type__descriptor;
         tries++)
        s = ANY(m, m->numbers);
    return s;
}

static void change(mutation *m)
{
    int choice = fuzz_byte(&m->choices) % (m->tensors.count ? 20 : 9);
    if (choice >= 10) {
        change_tensor(m);
    } else if (choice == 9) {
        change_dtype(m);
    } else if (choice >= 4 && m->numbers.count) {
        site s = any_number(m);
        change_value(m, s.field, any_value(m, s));
    } else if (choice == 3 && m->texts.count) {
        site s = ANY(m, m->texts);
        change_value(m, s.field, any_value(m, s));
    } else if (choice == 2 && m->texts.count) {
        copy_text(m, ANY(m, m->texts));
    } else if (m->all.count) {
        change_presence(m, ANY(m, m->all));
    }
}

fuzz_bytes fuzz_mutate(vd_arena *arena, fuzz_bytes input, uint64_t seed,
                       fuzz_byte_mutator *mutate_bytes)
{
    mutation m = {arena, seed << 32, {CHOICES, vd_arena_alloc(arena, CHOICES, 1)}, mutate_bytes};
    for (size_t i = 0; i < CHOICES; i++)
        m.choices.data[i] = (uint8_t)sample_below(&m.seed, 256);
    fuzz_bytes part = {0, input.data};
    uint64_t seen = 0;
    for (fuzz_bytes rest = input; rest.len;) {
        fuzz_bytes candidate = fuzz_part(&rest);
        seen += candidate.len + 1;
        if (sample_below(&m.seed, seen) <= candidate.len)
            part = candidate;
    }
    vd_error err;
    ProtobufCMessage *message;
    const ProtobufCMessageDescriptor *type = fuzz_part_type(&part);
    if (vd_unpack(arena, type, part.data, part.len, &message, &err) != VD_OK)
        return (fuzz_bytes){0};
    survey(&m, message);
    change(&m);

    size_t before = (size_t)(part.data - input.data), after = input.len - before - part.len;
    size_t size = before + protobuf_c_message_get_packed_size(message) + after;
    uint8_t *changed = vd_arena_grow(arena, input.data, before, size, 1);
    protobuf_c_message_pack(message, changed + before);
    memcpy(changed + size - after, part.data + part.len, after);
    return (fuzz_bytes){size, changed};
}
