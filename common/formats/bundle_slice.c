#include "common/formats/bundle_slice.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "common/wire/unpack.h"

vd_bundle_slice vd_bundle_slice_all(const vd_shape *whole)
{
    vd_bundle_slice slice = {*whole, *whole};
    for (int i = 0; i < whole->rank; i++)
        slice.open[i] = true;
    return slice;
}

static bool narrow(vd_bundle_slice *slice, int axis, int64_t start, int64_t length)
{
    slice->start[axis] = start;
    slice->shape.dims[axis] = length;
    slice->open[axis] = false;
    return start >= 0 && length >= 0 && length <= slice->whole.dims[axis] - start;
}

static bool parse_number(const char **at, int64_t *number)
{
    if (!isdigit((unsigned char)**at))
        return false;
    errno = 0;
    *number = strtoll(*at, (char **)at, 10);
    return errno == 0;
}

static bool skip(const char **at, char wanted)
{
    bool found = **at == wanted;
    *at += found;
    return found;
}

static vd_code parse(const char *at, vd_bundle_slice *slice, vd_error *err)
{
    const char *last_space = strrchr(at, ' ');
    if (!last_space)
        return vd_fail(err, VD_INVALID_ARGUMENT, "it needs a shape, a space and a slice");
    vd_shape whole = {0};
    int64_t size, start;
    while (at <= last_space) {
        if (!parse_number(&at, &size) || !skip(&at, ' '))
            return vd_fail(err, VD_INVALID_ARGUMENT, "Non numerical dimension in shape_and_slice");
        VD_TRY(vd_shape_push(&whole, size, err));
    }
    VD_TRY(vd_shape_count(&whole, &size, err));
    *slice = vd_bundle_slice_all(&whole);
    int axis = 0;
    for (bool more = true; more && axis < whole.rank; more = skip(&at, ':'), axis++) {
        if (skip(&at, '-'))
            continue;
        if (!parse_number(&at, &start) || !skip(&at, ',') || !parse_number(&at, &size) || size == 0)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Expected a pair of numbers or '-', with a positive length");
        if (!narrow(slice, axis, start, size))
            return vd_fail(err, VD_INVALID_ARGUMENT, "Extent in dimension %d out of bounds", axis);
    }
    if (axis < whole.rank || *at)
        return vd_fail(err, VD_INVALID_ARGUMENT, "the slice needs one extent for each dimension");
    return VD_OK;
}

vd_code vd_bundle_slice_parse(const char *text, vd_bundle_slice *slice, vd_error *err)
{
    return vd_error_wrap(err, parse(text, slice, err), "Invalid shape_and_slice '%s'", text);
}

bool vd_bundle_slice_from_proto(const Tensorflow__TensorSliceProto *proto, const vd_shape *whole,
                                vd_bundle_slice *slice)
{
    *slice = vd_bundle_slice_all(whole);
    if (proto->n_extent != (size_t)whole->rank)
        return false;
    for (int i = 0; i < whole->rank; i++) {
        const Tensorflow__TensorSliceProto__Extent *extent = proto->extent[i];
        if (extent->has_length_case && !narrow(slice, i, extent->start, extent->length))
            return false;
    }
    return true;
}

Tensorflow__TensorSliceProto *vd_bundle_slice_to_proto(vd_arena *arena,
                                                       const vd_bundle_slice *slice)
{
    Tensorflow__TensorSliceProto *proto =
        vd_message_new(arena, &tensorflow__tensor_slice_proto__descriptor);
    proto->n_extent = (size_t)slice->whole.rank;
    proto->extent = vd_messages_new(arena, &tensorflow__tensor_slice_proto__extent__descriptor,
                                    proto->n_extent);
    for (size_t i = 0; i < proto->n_extent; i++) {
        if (slice->open[i])
            continue;
        proto->extent[i]->start = slice->start[i];
        proto->extent[i]->length = slice->shape.dims[i];
        proto->extent[i]->has_length_case =
            TENSORFLOW__TENSOR_SLICE_PROTO__EXTENT__HAS_LENGTH_LENGTH;
    }
    return proto;
}

enum { LONGEST_NUMBER = 9 }; /* For the 2^56 that a shape allows. */

/* In n bytes, big-endian: n one bits, a zero, and the number. So keys sort as the numbers do. */
static uint8_t *put_ordered(uint8_t *to, int64_t number)
{
    int size = 1;
    while (number >> (7 * size - 1))
        size++;
    for (int i = 0; i < size; i++)
        to[size - 1 - i] = i < 8 ? (uint8_t)(number >> 8 * i) : 0;
    for (int bit = 0; bit < size; bit++)
        to[bit / 8] |= 0x80 >> bit % 8;
    return to + size;
}

vd_bytes vd_bundle_slice_key(vd_arena *arena, const char *name, const vd_bundle_slice *slice)
{
    int rank = slice->whole.rank;
    uint8_t *key = vd_arena_alloc(arena, 2 * strlen(name) + 5 + 2 * LONGEST_NUMBER * rank, 1);
    uint8_t *at = key + 1; /* The zero in front keeps it apart from every name. */
    for (const uint8_t *c = (const uint8_t *)name; *c; c++) {
        *at++ = *c;
        at += *c == 0xff;
    }
    *at++ = 0;
    *at++ = 1;
    *at++ = rank > 0;
    if (rank > 0)
        *at++ = (uint8_t)rank;
    for (int i = 0; i < rank; i++) {
        at = put_ordered(at, slice->start[i]);
        if (slice->open[i])
            *at++ = 0x7f; /* Minus one. */
        else
            at = put_ordered(at, slice->shape.dims[i]);
    }
    return (vd_bytes){(size_t)(at - key), key};
}

/* The length that the two share along an axis, from `*start` on. */
static int64_t shared_run(const vd_bundle_slice *a, const vd_bundle_slice *b, int axis,
                          int64_t *start)
{
    *start = VD_MAX(a->start[axis], b->start[axis]);
    int64_t end =
        VD_MIN(a->start[axis] + a->shape.dims[axis], b->start[axis] + b->shape.dims[axis]);
    return VD_MAX(end - *start, 0);
}

int64_t vd_bundle_slice_overlap(const vd_bundle_slice *a, const vd_bundle_slice *b)
{
    int64_t count = 1, start;
    for (int i = 0; i < a->whole.rank && count; i++)
        count *= shared_run(a, b, i, &start);
    return count;
}

static size_t offset_in(const vd_bundle_slice *slice, const int64_t *position)
{
    int64_t offset = 0;
    for (int i = 0; i < slice->whole.rank; i++)
        offset = offset * slice->shape.dims[i] + position[i] - slice->start[i];
    return (size_t)offset;
}

void vd_bundle_slice_copy(vd_tensor *to, const vd_bundle_slice *to_slice, const vd_tensor *from,
                          const vd_bundle_slice *from_slice)
{
    int64_t start[VD_MAX_RANK] = {0}, length[VD_MAX_RANK] = {0}, position[VD_MAX_RANK];
    int outer = to_slice->whole.rank;
    for (int i = 0; i < outer; i++)
        length[i] = shared_run(to_slice, from_slice, i, &start[i]);
    memcpy(position, start, sizeof position);
    /* A run takes in the inner axes that both tensors hold in full, and one more. */
    int64_t run = 1;
    for (bool full = true; full && outer > 0;) {
        run *= length[--outer];
        full = length[outer] == to->shape.dims[outer] && length[outer] == from->shape.dims[outer];
    }
    size_t size = vd_dtype_size(to->dtype);
    for (int64_t left = vd_bundle_slice_overlap(to_slice, from_slice); left > 0; left -= run) {
        vd_elements_copy(to->dtype, (char *)to->data + size * offset_in(to_slice, position),
                         (const char *)from->data + size * offset_in(from_slice, position), run);
        for (int i = outer - 1; i >= 0 && ++position[i] == start[i] + length[i]; i--)
            position[i] = start[i];
    }
}
