#include "common/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "common/memory.h"

static XXH3_state_t *begin(void)
{
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        vd_out_of_memory();
    XXH3_128bits_reset(state);
    return state;
}

/* The size goes first, so that no two sequences of pieces give the same bytes. */
static void add(XXH3_state_t *state, const void *data, uint64_t size)
{
    XXH3_128bits_update(state, &size, sizeof size);
    XXH3_128bits_update(state, data, size);
}

static vd_digest end(XXH3_state_t *state)
{
    XXH128_hash_t hash = XXH3_128bits_digest(state);
    XXH3_freeState(state);
    return (vd_digest){hash.high64, hash.low64};
}

static XXH3_state_t *begin_tensor(vd_dtype dtype, const vd_shape *shape)
{
    XXH3_state_t *state = begin();
    add(state, &(int32_t){dtype}, sizeof(int32_t));
    add(state, shape->dims, (size_t)shape->rank * sizeof(int64_t));
    return state;
}

vd_digester *vd_digester_new(vd_dtype dtype, const vd_shape *shape)
{
    XXH3_state_t *state = begin_tensor(dtype, shape);
    uint64_t size = (uint64_t)vd_shape_product(shape, 0, shape->rank) * vd_dtype_size(dtype);
    XXH3_128bits_update(state, &size, sizeof size);
    return (vd_digester *)state;
}

void vd_digester_add(vd_digester *digester, const vd_tensor *piece)
{
    XXH3_128bits_update((XXH3_state_t *)digester, piece->data, vd_tensor_bytes(piece));
}

vd_digest vd_digester_end(vd_digester *digester)
{
    return end((XXH3_state_t *)digester);
}

vd_digest vd_digest_tensor(const vd_tensor *tensor)
{
    XXH3_state_t *state = begin_tensor(tensor->dtype, &tensor->shape);
    if (vd_dtype_is_plain(tensor->dtype))
        add(state, tensor->data, vd_tensor_bytes(tensor));
    for (int64_t i = 0; tensor->dtype == VD_STRING && i < tensor->count; i++) {
        const vd_string *string = (const vd_string *)tensor->data + i;
        add(state, vd_string_text(string), string->size);
    }
    return end(state);
}

static int by_name(const void *a, const void *b)
{
    const vd_named_digest *x = a, *y = b;
    int order = strcmp(x->name, y->name);
    return order ? order : memcmp(&x->digest, &y->digest, sizeof x->digest);
}

vd_digest vd_digest_all(vd_named_digest *items, size_t count)
{
    if (count)
        qsort(items, count, sizeof *items, by_name);
    XXH3_state_t *state = begin();
    for (size_t i = 0; i < count; i++) {
        add(state, items[i].name, strlen(items[i].name));
        add(state, &items[i].digest, sizeof items[i].digest);
    }
    return end(state);
}

const char *vd_digest_format(vd_digest digest, char text[VD_DIGEST_TEXT_SIZE])
{
    snprintf(text, VD_DIGEST_TEXT_SIZE, "%016" PRIx64 "%016" PRIx64, digest.high, digest.low);
    return text;
}
