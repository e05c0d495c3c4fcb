#include "tests/support/samples.h"

#include <string.h>

#include "common/hash.h"
#include "tests/support/test.h"

uint64_t sample_below(uint64_t *seed, uint64_t limit)
{
    ++*seed;
    return vd_hash(seed, sizeof *seed, 0) % limit;
}

vd_tensor *sample_tensor_of(vd_arena *arena, uint64_t *seed, vd_dtype dtype, const vd_shape *shape)
{
    vd_error err;
    vd_tensor *tensor;
    assert_ok(vd_tensor_new(NULL, dtype, shape, &tensor, &err), &err);
    vd_arena_keep(arena, tensor);
    vd_unref(tensor);
    if (dtype == VD_STRING) {
        for (vd_string *s = tensor->data, *end = s + tensor->count; s < end; s++) {
            vd_string_set(s, NULL, sample_below(seed, sample_below(seed, 2) ? 3 : 200));
            for (size_t i = 0; i < s->size; i++)
                s->data[i] = (char)sample_below(seed, 256);
        }
        return tensor;
    }
    uint64_t state = sample_below(seed, UINT64_MAX);
    uint8_t *bytes = tensor->data;
    for (size_t i = 0, size = vd_tensor_bytes(tensor); i < size; i++) {
        state = state * 6364136223846793005u + 1;
        bytes[i] = (uint8_t)(state >> (dtype == VD_BOOL ? 63 : 56));
    }
    return tensor;
}

vd_tensor *sample_tensor(vd_arena *arena, uint64_t *seed)
{
    static const vd_dtype dtypes[] = {VD_F32,  VD_F64, VD_I32, VD_U8,  VD_I16, VD_I8,   VD_I64,
                                      VD_BOOL, VD_U16, VD_F16, VD_U32, VD_U64, VD_BF16, VD_STRING};
    vd_shape shape = {.rank = (int)sample_below(seed, 4)};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = (int64_t)sample_below(seed, i == 1 ? 150 : 5);
    return sample_tensor_of(arena, seed, dtypes[sample_below(seed, VD_COUNT(dtypes))], &shape);
}

bool same_tensor(const vd_tensor *a, const vd_tensor *b)
{
    if (a->dtype != b->dtype || !vd_shape_equal(&a->shape, &b->shape))
        return false;
    if (a->dtype != VD_STRING)
        return memcmp(a->data, b->data, vd_tensor_bytes(a)) == 0;
    const vd_string *s = a->data, *t = b->data;
    for (int64_t i = 0; i < a->count; i++)
        if (s[i].size != t[i].size ||
            memcmp(vd_string_text(&s[i]), vd_string_text(&t[i]), s[i].size) != 0)
            return false;
    return true;
}

ProtobufCBinaryData flatten_rope(vd_arena *arena, vd_rope *rope)
{
    ProtobufCBinaryData flat = {rope->size, vd_arena_alloc(arena, rope->size, 1)};
    vd_reader reader = vd_reader_of(rope->pieces.items, rope->pieces.count);
    assert_int_equal(reader.left, rope->size);
    vd_reader_drain(reader, flat.data);
    vd_rope_clear(rope);
    return flat;
}

vd_reader sample_slicing(vd_arena *arena, uint64_t *seed, ProtobufCBinaryData bytes)
{
    VD_VEC(vd_piece) pieces = {0};
    for (size_t at = 0, size; at < bytes.len; at += size) {
        size = sample_below(seed, sample_below(seed, 4) ? 4 : 2 + bytes.len / 4);
        size = VD_MIN(size, bytes.len - at);
        /* Copied, so that reading past a piece gives the wrong bytes. */
        VD_ARENA_PUSH(arena, &pieces,
                      (vd_piece){vd_arena_copy(arena, bytes.data + at, size), size, NULL});
    }
    return vd_reader_of(pieces.items, pieces.count);
}
