/* The tensor codec. The input is a byte that picks a message type, a byte that decides how the
 * message is cut into pieces, and the message. What is accepted must survive a round trip. */
#include "common/handle.h"
#include "common/variant.h"
#include "common/wire/tensor_message.h"
#include "common/wire/tensor_proto.h"
#include "common/wire/unpack.h"
#include "proto/tensorflow/master.pb-c.h"
#include "proto/tensorflow/worker.pb-c.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/samples.h"

typedef struct {
    const ProtobufCMessageDescriptor *type;
    const char *field; /* NULL for a TensorProto of its own, as attrs have. */
} carrier;

static const carrier carriers[] = {
    {&tensorflow__tensor_proto__descriptor, NULL},
    {&tensorflow__run_step_request__descriptor, "feed"},
    {&tensorflow__run_callable_request__descriptor, "feed"},
    {&tensorflow__recv_tensor_response__descriptor, "tensor"},
};

/* A few bytes can stand for millions of equal elements, which are slow to go through. */
enum { MOST_ELEMENTS = 1 << 12 };

static bool is_slow(const vd_tensor *tensor)
{
    return tensor->count > MOST_ELEMENTS;
}

static void check_same(const vd_tensor *a, const vd_tensor *b)
{
    assert_true(a->dtype == b->dtype && vd_shape_equal(&a->shape, &b->shape));
    if (vd_dtype_is_plain(a->dtype) || a->dtype == VD_STRING)
        assert_true(same_tensor(a, b));
}

/* A few bytes of a list can stand for an item of any size. */
static void check_items_are_counted(fuzz_env *env, const vd_tensor *tensor)
{
    const vd_variant *variant =
        tensor->dtype == VD_VARIANT && tensor->count ? vd_variant_at(tensor, 0) : NULL;
    for (int64_t i = 0; variant && i < variant->count; i++)
        assert_true(!variant->items[i] || variant->items[i]->buffers == env->buffers);
}

static void check_round_trip(fuzz_env *env, vd_tensor *tensor)
{
    check_items_are_counted(env, tensor);
    if (is_slow(tensor))
        return;
    fuzz_check_tensor(tensor);
    vd_error err;
    vd_tensor *content, *again;
    Tensorflow__TensorProto *proto;
    if (vd_tensor_to_proto(env->arena, tensor, &proto, &err) == VD_OK) {
        assert_ok(vd_tensor_from_proto(NULL, proto, &again, &err), &err);
        check_same(tensor, fuzz_keep(env, again));
    }
    if (vd_tensor_to_content(tensor, &content, &err) != VD_OK)
        return;
    fuzz_keep(env, content);
    vd_piece piece = {content->data, vd_tensor_bytes(content)};
    assert_ok(vd_tensor_from_content(NULL, tensor->dtype, &tensor->shape, vd_reader_of(&piece, 1),
                                     &again, &err),
              &err);
    check_same(tensor, fuzz_keep(env, again));
}

static bool read_proto(fuzz_env *env, vd_reader reader)
{
    vd_error err;
    Tensorflow__TensorProto *proto;
    vd_tensor *tensor;
    if (vd_reader_unpack(reader, env->arena, carriers[0].type, &proto, &err) != VD_OK ||
        vd_tensor_from_proto(env->buffers, proto, &tensor, &err) != VD_OK)
        return false;
    check_round_trip(env, fuzz_keep(env, tensor));
    return true;
}

static bool read_message(fuzz_env *env, const carrier *c, vd_reader reader)
{
    vd_error err;
    void *message;
    vd_wire_tensors tensors, again;
    if (vd_split_message(reader, env->arena, env->buffers, c->type, c->field, &message, &tensors,
                         &err) != VD_OK)
        return false;
    for (size_t i = 0; i < tensors.count; i++) {
        if (is_slow(tensors.tensors[i]))
            return true;
        check_round_trip(env, tensors.tensors[i]);
    }
    vd_rope rope = {0};
    if (vd_join_message(&rope, message, c->field, &tensors, &err) != VD_OK)
        return true;
    assert_ok(vd_split_message(vd_reader_of(rope.pieces.items, rope.pieces.count), env->arena, NULL,
                               c->type, c->field, &message, &again, &err),
              &err);
    vd_rope_clear(&rope);
    assert_int_equal(again.count, tensors.count);
    for (size_t i = 0; i < tensors.count; i++)
        check_same(tensors.tensors[i], again.tensors[i]);
    return true;
}

bool fuzz_one(fuzz_env *env, fuzz_bytes input)
{
    const carrier *c = &FUZZ_PICK(&input, carriers);
    uint64_t cuts = fuzz_byte(&input);
    vd_piece whole = {input.data, input.len};
    vd_reader reader =
        cuts % 2 ? sample_slicing(env->arena, &cuts, input) : vd_reader_of(&whole, 1);
    return c->field ? read_message(env, c, reader) : read_proto(env, reader);
}

static void seed_tensor(fuzz_seeds *seeds, unsigned kind, vd_tensor *tensor)
{
    vd_error err;
    vd_arena *arena = seeds->env->arena;
    const carrier *c = &carriers[kind];
    fuzz_seed_byte(seeds, kind);
    fuzz_seed_byte(seeds, (unsigned)seeds->done.count);
    if (c->field) {
        vd_wire_tensors one = {1, &tensor, (const char *[]){"x:0"}};
        assert_ok(
            vd_join_message(&seeds->open, vd_message_new(arena, c->type), c->field, &one, &err),
            &err);
    } else {
        Tensorflow__TensorProto *proto;
        assert_ok(vd_tensor_to_proto(arena, tensor, &proto, &err), &err);
        vd_rope_append_message(&seeds->open, proto);
    }
    fuzz_seed_end(seeds);
}

/* Stock clients often send lists of values, which varden never writes. */
static void seed_lists(fuzz_seeds *seeds, vd_dtype dtype)
{
    const ProtobufCMessageDescriptor *type = carriers[0].type;
    Tensorflow__TensorProto *proto = vd_message_new(seeds->env->arena, type);
    proto->dtype = (Tensorflow__DataType)dtype;
    proto->tensor_shape = vd_shape_to_proto(seeds->env->arena, VD_SHAPE(3));
    uint64_t *values = vd_arena_copy(seeds->env->arena, (uint64_t[]){1, 0}, 2 * sizeof *values);
    for (const ProtobufCFieldDescriptor *f = type->fields; f < type->fields + type->n_fields; f++) {
        if (f->label == PROTOBUF_C_LABEL_REPEATED && f->type < PROTOBUF_C_TYPE_STRING) {
            *(size_t *)((char *)proto + f->quantifier_offset) = 2;
            *(void **)((char *)proto + f->offset) = values;
        }
    }
    fuzz_seed_byte(seeds, 0);
    fuzz_seed_byte(seeds, 0);
    vd_rope_append_message(&seeds->open, proto);
    fuzz_seed_end(seeds);
}

static vd_tensor *wrap(fuzz_env *env, vd_variant_kind kind, vd_tensor *item)
{
    vd_error err;
    vd_variant *variant = fuzz_keep(env, vd_variant_new(kind));
    variant->dtype = item->dtype;
    variant->has_value = kind == VD_OPTIONAL;
    assert_ok(vd_variant_resize(variant, kind == VD_LIST ? 2 : 1, &err), &err);
    assert_ok(vd_variant_set(variant, 0, item, &err), &err);
    return fuzz_keep(env, vd_tensor_scalar(VD_VARIANT, &variant));
}

void fuzz_make_seeds(fuzz_seeds *seeds)
{
    fuzz_env *env = seeds->env;
    uint64_t seed = 1;
    for (vd_dtype dtype = VD_F32; dtype < VD_REF; dtype++) {
        if (!vd_dtype_size(dtype) || (!vd_dtype_is_plain(dtype) && dtype != VD_STRING))
            continue;
        seed_tensor(seeds, dtype % VD_COUNT(carriers),
                    sample_tensor_of(env->arena, &seed, dtype, VD_SHAPE(2, 1)));
        seed_lists(seeds, dtype);
    }
    vd_tensor *list = wrap(env, VD_LIST, sample_tensor_of(env->arena, &seed, VD_I8, VD_SHAPE(2)));
    vd_tensor *handle =
        fuzz_keep(env, vd_handle_tensor(VD_RESOURCE, "/cpu:0", "c", "n", "t", NULL));
    for (unsigned kind = 0; kind < VD_COUNT(carriers); kind++) {
        seed_tensor(seeds, kind, list);
        seed_tensor(seeds, kind, wrap(env, VD_OPTIONAL, list));
        seed_tensor(seeds, kind, handle);
    }
}
