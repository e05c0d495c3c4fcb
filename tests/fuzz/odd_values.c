#include "tests/fuzz/odd_values.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { MOST_ELEMENTS = 2048, CHOSEN_ELEMENTS = 8, ORDINARY = 176 };

int64_t odd_int(fuzz_bytes *choices)
{
    static const int64_t small[] = {1, 0, 2, 1, 0, 3, 1, 0, 2, -1, 4};
    static const int64_t edges[] = {
        -1,        -2,         -3,         5,          7,          8,           16,
        17,        64,         255,        1000,       65536,      1 << 30,     INT32_MAX,
        INT32_MIN, -INT32_MAX, 1LL << 31,  1LL << 32,  1LL << 40,  1LL << 55,   1LL << 62,
        INT64_MAX, INT64_MIN,  -INT64_MAX, 0x55555556, UINT32_MAX, -(1LL << 62)};
    size_t choice = fuzz_byte(choices);
    return choice < ORDINARY ? small[choice % VD_COUNT(small)] : edges[choice % VD_COUNT(edges)];
}

double odd_float(fuzz_bytes *choices)
{
    static const double values[] = {0.5,   1,    0,    0.25,  2,        -1,        0.9,
                                    3,     -0.5, -0.0, NAN,   INFINITY, -INFINITY, FLT_MAX,
                                    1e-38, 1e-9, 3e9,  -1e19, 1e19,     65536,     -FLT_MAX};
    return FUZZ_PICK(choices, values);
}

const char *odd_text(fuzz_bytes *choices)
{
    static const char *const texts[] = {"a",
                                        "",
                                        "b",
                                        "a,b 1",
                                        "-12",
                                        "1e400",
                                        "a/b",
                                        "*",
                                        "../a",
                                        "file://a",
                                        "%s %s",
                                        "{}",
                                        "(a|b*)+$",
                                        "[^a-\xff]{2,9}",
                                        "\\1\\",
                                        "\xc3\x28",
                                        "\xe2\x82\xac",
                                        "ab,bc->ac",
                                        "...a->a",
                                        "aa->",
                                        "2 2 0,1:-",
                                        "4 1,9",
                                        "NHWC",
                                        "NCHW",
                                        "SAME",
                                        "VALID",
                                        "\"a\"\"\n",
                                        "global_step"};
    return FUZZ_PICK(choices, texts);
}

vd_dtype odd_dtype(fuzz_bytes *choices, uint32_t allowed)
{
    static const vd_dtype dtypes[] = {VD_F32, VD_I32,  VD_I64,     VD_F64,     VD_STRING, VD_BOOL,
                                      VD_F16, VD_BF16, VD_U8,      VD_I8,      VD_I16,    VD_U16,
                                      VD_U32, VD_U64,  VD_VARIANT, VD_RESOURCE};
    vd_dtype fitting[VD_COUNT(dtypes)] = {VD_F32};
    size_t count = 0;
    for (size_t i = 0; i < VD_COUNT(dtypes); i++)
        if (!allowed || allowed >> dtypes[i] & 1)
            fitting[count++] = dtypes[i];
    return fitting[fuzz_byte(choices) % VD_MAX(count, 1)];
}

/* Empties a shape that has too many elements, and shrinks one that no tensor can have. */
static vd_shape tamed(fuzz_bytes *choices, vd_shape shape)
{
    vd_error err;
    int64_t count;
    for (int i = 0; vd_shape_count(&shape, &count, &err) != VD_OK; i++)
        shape.dims[i] = 1;
    if (count <= MOST_ELEMENTS)
        return shape;
    int axis = fuzz_byte(choices) % shape.rank;
    if (shape.dims[axis] > MOST_ELEMENTS && shape.rank > 1)
        axis = (axis + 1) % shape.rank;
    shape.dims[axis] = 0;
    return shape;
}

static int64_t odd_size(fuzz_bytes *choices)
{
    static const int64_t sizes[] = {2, 1, 3, 2, 0, 1, 4,  2,  1, 3,         2,         0,
                                    1, 2, 5, 3, 9, 1, 17, 70, 2, 1LL << 31, 1LL << 32, 1LL << 50};
    return FUZZ_PICK(choices, sizes);
}

vd_shape odd_shape(fuzz_bytes *choices)
{
    static const int ranks[] = {0, 1, 2, 1, 0, 2, 1, 4, 3, 0, 1, 2, 4, 3, 5, VD_MAX_RANK};
    vd_shape shape = {FUZZ_PICK(choices, ranks)};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i < 5 ? odd_size(choices) : 1;
    return tamed(choices, shape);
}

vd_shape odd_shape_near(fuzz_bytes *choices, const vd_shape *model)
{
    vd_shape shape = *model;
    int choice = fuzz_byte(choices) % 8, axis = fuzz_byte(choices) % VD_MAX(shape.rank, 1);
    if (choice == 1 && shape.rank < VD_MAX_RANK) {
        shape.dims[shape.rank++] = odd_size(choices);
    } else if (choice == 2 && shape.rank > 0) {
        shape.rank--;
        memmove(shape.dims + axis, shape.dims + axis + 1, (shape.rank - axis) * sizeof *shape.dims);
    } else if (choice == 3) {
        shape.dims[axis] = 0;
    } else if (choice > 3) {
        shape.dims[axis] = odd_size(choices);
    }
    return tamed(choices, shape);
}

void odd_set_element(fuzz_bytes *choices, vd_tensor *tensor, int64_t i)
{
    void *element = vd_tensor_at(tensor, i);
    if (tensor->dtype == VD_F32) {
        *(float *)element = (float)odd_float(choices);
    } else if (tensor->dtype == VD_F64) {
        *(double *)element = odd_float(choices);
    } else if (tensor->dtype == VD_F16 || tensor->dtype == VD_BF16) {
        vd_narrow_halves(tensor->dtype, element, &(float){(float)odd_float(choices)}, 1);
    } else if (tensor->dtype == VD_STRING) {
        const char *text = odd_text(choices);
        vd_string_set(element, text, strlen(text));
    } else if (tensor->dtype == VD_BOOL) {
        *(bool *)element = fuzz_byte(choices) % 2;
    } else if (vd_dtype_is_plain(tensor->dtype)) {
        memcpy(element, &(int64_t){odd_int(choices)}, vd_dtype_size(tensor->dtype));
    }
}

vd_tensor *odd_tensor(vd_arena *arena, fuzz_bytes *choices, vd_dtype dtype, const vd_shape *shape)
{
    vd_error err;
    vd_tensor *tensor;
    assert_ok(vd_tensor_new(NULL, dtype, shape, &tensor, &err), &err);
    vd_arena_keep(arena, tensor);
    vd_unref(tensor);
    for (int64_t i = 0; i < tensor->count; i++) {
        if (i < CHOSEN_ELEMENTS)
            odd_set_element(choices, tensor, i);
        else
            vd_elements_copy(dtype, vd_tensor_at(tensor, i),
                             vd_tensor_at(tensor, i - CHOSEN_ELEMENTS), 1);
    }
    return tensor;
}
