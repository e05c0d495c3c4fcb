/* Ops that find elements: the nonzero ones, the distinct ones, or their places in an order. */
#include <inttypes.h>
#include <math.h>

#include "common/hash.h"
#include "worker/ops/elementwise.h"
#include "worker/ops/indexing.h"
#include "worker/ops/window.h"

static vd_code where(vd_call *c)
{
    vd_tensor *input;
    VD_TRY(vd_input_rank(c, 0, 1, VD_MAX_RANK));
    VD_TRY(vd_converted(c, c->in[0], VD_BOOL, &input));
    const bool *is_set = input->data;
    int64_t found = 0, at[VD_MAX_RANK] = {0};
    for (int64_t i = 0; i < input->count; i++)
        found += is_set[i];
    int rank = input->shape.rank;
    VD_TRY(vd_output_new(c, 0, VD_SHAPE(found, rank)));
    int64_t *next = c->out[0]->data;
    for (int64_t i = 0; i < input->count; i++) {
        for (int k = 0; is_set[i] && k < rank; k++)
            *next++ = at[k];
        for (int k = rank - 1; k >= 0 && ++at[k] == input->shape.dims[k]; k--)
            at[k] = 0;
    }
    return VD_OK;
}

/* Numbers the distinct rows of a matrix in order of first appearance. */
typedef struct {
    vd_tensor *matrix;
    int64_t count, width;
    const int64_t *keys; /* Equal for equal rows. */
    bool keys_are_exact;
    bool *has_nan; /* Such a row equals no other. NULL unless the rows are floats. */

    int64_t distinct;
    int64_t *numbers; /* Of each row. */
    int64_t *firsts;  /* The first row with each number. */
} numbering;

/* Results do not depend on the seed, but without it a peer could choose keys that all collide. */
static vd_code choose_hash_seed(vd_kernel *kernel, vd_error *err)
{
    (void)err;
    kernel->state = vd_arena_copy(kernel->arena, &(uint64_t){vd_random_id()}, sizeof(uint64_t));
    return VD_OK;
}

/* Makes equal floats have equal bytes. */
static vd_code normalize_floats(vd_call *c, numbering *n)
{
    const vd_tensor *floats = n->matrix;
    VD_TRY(vd_temporary(c, VD_F64, &floats->shape, &n->matrix));
    VD_TRY(vd_scratch(c, n->count, sizeof *n->has_nan, &n->has_nan));
    vd_elements_zero(VD_BOOL, n->has_nan, n->count);
    double *values = n->matrix->data;
    vd_cast_elements(VD_F64, values, floats->dtype, floats->data, floats->count);
    for (int64_t i = 0; i < floats->count; i++) {
        if (values[i] == 0)
            values[i] = 0;
        else if (isnan(values[i]))
            n->has_nan[i / n->width] = true;
    }
    return VD_OK;
}

static vd_code make_keys(vd_call *c, numbering *n, uint64_t seed)
{
    vd_dtype dtype = n->matrix->dtype;
    size_t bytes = (size_t)n->width * vd_dtype_size(dtype);
    n->keys_are_exact = bytes <= sizeof *n->keys;
    if (n->width == 1 && (dtype == VD_I32 || dtype == VD_I64))
        return vd_indices_widen(c, n->matrix, &n->keys);
    int64_t *keys;
    VD_TRY(vd_scratch(c, n->count, sizeof *keys, &keys));
    for (int64_t i = 0; i < n->count; i++) {
        const void *row = vd_tensor_at(n->matrix, i * n->width);
        uint64_t key = n->keys_are_exact ? 0 : seed;
        if (n->keys_are_exact)
            memcpy(&key, row, bytes);
        else if (dtype != VD_STRING)
            key = vd_hash(row, bytes, key);
        else
            for (const vd_string *s = row; s < (const vd_string *)row + n->width; s++)
                key = vd_hash(vd_string_text(s), s->size, key);
        keys[i] = (int64_t)key;
    }
    n->keys = keys;
    return VD_OK;
}

static bool rows_equal(const numbering *n, int64_t i, int64_t k)
{
    const void *first = vd_tensor_at(n->matrix, i * n->width);
    const void *second = vd_tensor_at(n->matrix, k * n->width);
    if (n->matrix->dtype != VD_STRING)
        return memcmp(first, second, (size_t)n->width * vd_dtype_size(n->matrix->dtype)) == 0;
    const vd_string *a = first, *b = second;
    for (int64_t j = 0; j < n->width; j++)
        if (a[j].size != b[j].size || (a[j].size && memcmp(a[j].data, b[j].data, a[j].size) != 0))
            return false;
    return true;
}

/* Open addressing in a table at most a quarter full. A slot holds a row's position plus one. */
static void assign_numbers(numbering *n, uint32_t *slots, int bits, uint64_t seed)
{
    const uint64_t golden = 0x9e3779b97f4a7c15, mask = (UINT64_C(1) << bits) - 1;
    for (int64_t i = 0; i < n->count; i++) {
        uint64_t mixed = ((uint64_t)n->keys[i] ^ seed) * golden;
        uint64_t at = (mixed ^ mixed >> 32) * golden >> (64 - bits);
        int64_t twin = -1;
        if (!n->has_nan || !n->has_nan[i]) {
            while ((twin = (int64_t)slots[at] - 1) >= 0 &&
                   (n->keys[twin] != n->keys[i] || !(n->keys_are_exact || rows_equal(n, twin, i))))
                at = (at + 1) & mask;
            if (twin < 0)
                slots[at] = (uint32_t)i + 1;
        }
        if (twin < 0)
            n->firsts[n->distinct] = i;
        n->numbers[i] = twin < 0 ? n->distinct++ : n->numbers[twin];
    }
}

static vd_code number_rows(vd_call *c, vd_tensor *rows, numbering *n)
{
    const vd_shape *shape = &rows->shape;
    *n = (numbering){rows, shape->dims[0], vd_shape_product(shape, 1, shape->rank)};
    if (n->count > INT32_MAX)
        return vd_invalid(c, "The input may have at most %d entries", INT32_MAX);
    uint64_t seed = *(const uint64_t *)c->kernel->state;
    if (rows->dtype == VD_F32 || rows->dtype == VD_F64)
        VD_TRY(normalize_floats(c, n));
    VD_TRY(make_keys(c, n, seed));
    int bits = 2;
    while (INT64_C(1) << bits < 4 * n->count)
        bits++;
    uint32_t *slots;
    VD_TRY(vd_scratch(c, INT64_C(1) << bits, sizeof *slots, &slots));
    VD_TRY(vd_scratch(c, n->count, sizeof *n->numbers, &n->numbers));
    VD_TRY(vd_scratch(c, n->count, sizeof *n->firsts, &n->firsts));
    vd_elements_zero(VD_U32, slots, INT64_C(1) << bits);
    assign_numbers(n, slots, bits, seed);
    return VD_OK;
}

static vd_code read_unique_axis(vd_call *c, int *axis)
{
    *axis = 0;
    if (c->n_in > 1) {
        VD_TRY(vd_input_rank(c, 1, 1, 1));
        if (c->in[1]->count > 1)
            return vd_invalid(c, "axis does not support input tensors larger than 1 elements");
        if (c->in[1]->count == 1)
            return vd_resolve_axis(c, vd_tensor_index(c->in[1], 0), c->in[0]->shape.rank, axis);
    }
    return c->in[0]->shape.rank == 1 ? VD_OK : vd_invalid(c, "unique expects a 1D vector.");
}

static vd_code unique(vd_call *c)
{
    int axis, order[VD_MAX_RANK];
    VD_TRY(read_unique_axis(c, &axis));
    for (int i = 0; i < VD_MAX_RANK; i++)
        order[i] = i == 0 ? axis : i - (i <= axis);
    vd_tensor *rows, *firsts;
    numbering n;
    VD_TRY(vd_transposed(c, c->in[0], order, &rows));
    VD_TRY(number_rows(c, rows, &n));
    VD_TRY(vd_temporary(c, VD_I64, VD_SHAPE(n.distinct), &firsts));
    vd_elements_copy(VD_I64, firsts->data, n.firsts, n.distinct);
    VD_TRY(vd_gather(c, c->in[0], firsts, axis, 0));
    VD_TRY(vd_output_indices(c, 1, VD_SHAPE(n.count), n.numbers));
    if (c->n_out == 2)
        return VD_OK;
    int64_t *counts = n.firsts;
    vd_elements_zero(VD_I64, counts, n.distinct);
    for (int64_t i = 0; i < n.count; i++)
        counts[n.numbers[i]]++;
    return vd_output_indices(c, 2, VD_SHAPE(n.distinct), counts);
}

/* With y placed before x, an element of x is not in y if it first appears after y. */
static vd_code list_diff(vd_call *c)
{
    const vd_tensor *x = c->in[0], *y = c->in[1];
    vd_tensor *both;
    numbering n;
    VD_TRY(vd_input_rank(c, 0, 1, 1));
    VD_TRY(vd_input_rank(c, 1, 1, 1));
    VD_TRY(vd_temporary(c, x->dtype, VD_SHAPE(y->count + x->count), &both));
    vd_elements_copy(x->dtype, both->data, y->data, y->count);
    vd_elements_copy(x->dtype, vd_tensor_at(both, y->count), x->data, x->count);
    VD_TRY(number_rows(c, both, &n));
    int64_t *kept = n.numbers, count = 0;
    for (int64_t i = 0; i < x->count; i++)
        if (n.firsts[n.numbers[y->count + i]] >= y->count)
            kept[count++] = i;
    VD_TRY(vd_output_new(c, 0, VD_SHAPE(count)));
    vd_rows_take(c->pool, c->out[0], x, (vd_rows){kept, count, 1});
    return vd_output_indices(c, 1, VD_SHAPE(count), kept);
}

static bool is_less(const vd_tensor *a, int64_t i, const vd_tensor *b, int64_t k)
{
#define COMPARE(dtype, type)                                                                       \
    case dtype:                                                                                    \
        return ((const type *)a->data)[i] < ((const type *)b->data)[k]
    switch (a->dtype) {
        COMPARE(VD_F64, double);
        COMPARE(VD_I8, int8_t);
        COMPARE(VD_I16, int16_t);
        COMPARE(VD_I32, int32_t);
        COMPARE(VD_I64, int64_t);
        COMPARE(VD_U8, uint8_t);
        COMPARE(VD_U16, uint16_t);
        COMPARE(VD_U32, uint32_t);
        COMPARE(VD_U64, uint64_t);
    default:
        return ((const float *)a->data)[i] < ((const float *)b->data)[k];
    }
#undef COMPARE
}

static vd_code search_sorted(vd_call *c, bool after_equals)
{
    const vd_tensor *sorted = c->in[0], *values = c->in[1];
    VD_TRY(vd_input_rank(c, 0, 2, 2));
    VD_TRY(vd_input_rank(c, 1, 2, 2));
    if (sorted->shape.dims[0] != values->shape.dims[0])
        return vd_invalid(c, "Leading dim_size of both tensors must match.");
    int64_t *places, width = sorted->shape.dims[1];
    VD_TRY(vd_scratch(c, values->count, sizeof *places, &places));
    for (int64_t i = 0; i < values->count; i++) {
        int64_t row = i / values->shape.dims[1] * width, low = row, high = row + width;
        while (low < high) {
            int64_t middle = low + (high - low) / 2;
            if (after_equals ? !is_less(values, i, sorted, middle)
                             : is_less(sorted, middle, values, i))
                low = middle + 1;
            else
                high = middle;
        }
        places[i] = low - row;
    }
    return vd_output_indices(c, 0, &values->shape, places);
}

static vd_code lower_bound(vd_call *c)
{
    return search_sorted(c, false);
}

static vd_code upper_bound(vd_call *c)
{
    return search_sorted(c, true);
}

static vd_code unravel_index(vd_call *c)
{
    const vd_tensor *indices = c->in[0], *dims = c->in[1];
    VD_TRY(vd_input_rank(c, 0, 0, 1));
    VD_TRY(vd_input_rank(c, 1, 1, 1));
    if (indices->count == 0)
        return vd_invalid(c, "received empty tensor indices");
    int64_t total = 1, most = dims->dtype == VD_I32 ? INT32_MAX : INT64_MAX, *coordinates;
    for (int64_t k = 0; k < dims->count; k++) {
        int64_t size = vd_tensor_index(dims, k);
        if (size <= 0)
            return vd_invalid(c, "Input dims cannot contain a dim of zero or less: %" PRId64, size);
        if (total > most / size)
            return vd_invalid(c, "Input dims product is causing integer overflow");
        total *= size;
    }
    vd_shape shape = {1 + indices->shape.rank, {dims->count, indices->count}};
    VD_TRY(vd_scratch(c, dims->count, (size_t)indices->count * sizeof *coordinates, &coordinates));
    for (int64_t i = 0; i < indices->count; i++) {
        int64_t rest = vd_tensor_index(indices, i);
        if (rest < 0 || rest >= total)
            return vd_invalid(c, "index is out of bound as with dims: %" PRId64, rest);
        for (int64_t k = dims->count - 1; k >= 0; k--) {
            coordinates[k * indices->count + i] = rest % vd_tensor_index(dims, k);
            rest /= vd_tensor_index(dims, k);
        }
    }
    return vd_output_indices(c, 0, &shape, coordinates);
}

#define HASHABLE "T: type(floats|halves|ints|bool|string), out_idx: type(index) = int32"
#define WITH_AXIS HASHABLE ", Taxis: type(index) = int64"
#define HASHING(kernel) kernel, VD_OP_WIDENS, .prepare = choose_hash_seed
#define SEARCH                                                                                     \
    "sorted_inputs: T, values: T -> output: out_type",                                             \
        "T: type(floats|halves|ints), out_type: type(index) = int32"

const vd_op vd_array_search_ops[] = {
    {"Where", "input: T -> index: int64", "T: type(floats|halves|ints|bool) = bool", where,
     VD_OP_WIDENS},
    {"Unique", "x: T -> y: T, idx: out_idx", HASHABLE, HASHING(unique)},
    {"UniqueV2", "x: T, axis: Taxis -> y: T, idx: out_idx", WITH_AXIS, HASHING(unique)},
    {"UniqueWithCounts", "x: T -> y: T, idx: out_idx, count: out_idx", HASHABLE, HASHING(unique)},
    {"UniqueWithCountsV2", "x: T, axis: Taxis -> y: T, idx: out_idx, count: out_idx", WITH_AXIS,
     HASHING(unique)},
    {"ListDiff", "x: T, y: T -> out: T, idx: out_idx", HASHABLE, HASHING(list_diff)},
    {"LowerBound", SEARCH, lower_bound, VD_OP_WIDENS},
    {"UpperBound", SEARCH, upper_bound, VD_OP_WIDENS},
    {"UnravelIndex", "indices: Tidx, dims: Tidx -> output: Tidx", "Tidx: type(index) = int32",
     unravel_index},
    {0},
};
