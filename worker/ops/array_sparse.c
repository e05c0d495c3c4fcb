/* Ops on sparse tensors, which are a matrix of coordinates, a vector of values and a shape. */
#include <inttypes.h>

#include "worker/ops/indexing.h"
#include "worker/ops/sparse.h"
#include "worker/ops/window.h"

static vd_code refuse_entry(vd_call *c, int64_t entry, const int64_t *position, int rank,
                            const char *fault)
{
    vd_error_set(c->err, VD_INVALID_ARGUMENT, "indices[%" PRId64 "] = [", entry);
    for (int k = 0; k < rank; k++)
        vd_error_append(c->err, "%s%" PRId64, k ? "," : "", position[k]);
    vd_error_append(c->err, "] is %s", fault);
    return VD_INVALID_ARGUMENT;
}

/* The row-major offset of an entry in a shape whose product fits. */
static vd_code flatten(vd_call *c, const int64_t *indices, int64_t entry, const vd_shape *shape,
                       int64_t *offset)
{
    const int64_t *position = indices + entry * shape->rank;
    *offset = 0;
    for (int k = 0; k < shape->rank; k++) {
        if (position[k] < 0 || position[k] >= shape->dims[k]) {
            vd_code rc = refuse_entry(c, entry, position, shape->rank, "out of bounds");
            vd_error_append(c->err, ": need 0 <= index < %s", VD_SHAPE_TEXT(shape));
            return rc;
        }
        *offset = *offset * shape->dims[k] + position[k];
    }
    return VD_OK;
}

static vd_code sparse_to_dense(vd_call *c)
{
    enum { INDICES, SHAPE, VALUES, DEFAULT };
    VD_TRY(vd_input_rank(c, INDICES, 0, 2));
    VD_TRY(vd_input_rank(c, SHAPE, 1, 1));
    VD_TRY(vd_input_rank(c, DEFAULT, 0, 0));
    const vd_shape *by = &c->in[INDICES]->shape;
    const vd_tensor *values = c->in[VALUES];
    int64_t count = by->rank > 0 ? by->dims[0] : 1, rank = by->rank > 1 ? by->dims[1] : 1;
    if (c->in[SHAPE]->count != rank)
        return vd_invalid(
            c, "output_shape has incorrect number of elements: %" PRId64 " should be: %" PRId64,
            c->in[SHAPE]->count, rank);
    if (values->shape.rank > 0 && !vd_shape_equal(&values->shape, VD_SHAPE(count)))
        return vd_invalid(c, "sparse_values has incorrect shape %s, should be [] or [%" PRId64 "]",
                          VD_SHAPE_TEXT(&values->shape), count);
    if (rank == 0 && count > 1)
        return vd_invalid(c, "A scalar cannot have %" PRId64 " entries", count);
    vd_shape shape;
    const int64_t *indices;
    VD_TRY(vd_input_shape(c, SHAPE, &shape));
    VD_TRY(vd_input_ints(c, INDICES, &indices));
    VD_TRY(vd_output_new(c, 0, &shape));
    vd_window all = vd_window_of(c->out[0]);
    vd_window_fill(c->pool, &all, c->in[DEFAULT]->data);
    bool must_ascend = c->attr[0].b;
    for (int64_t i = 0, previous = -1, at; i < count; i++, previous = at) {
        VD_TRY(flatten(c, indices, i, &shape, &at));
        if (must_ascend && at <= previous)
            return refuse_entry(c, i, indices + i * rank, shape.rank,
                                at < previous ? "out of order" : "repeated");
        vd_elements_copy(all.dtype, vd_tensor_at(c->out[0], at),
                         vd_tensor_at(values, values->shape.rank ? i : 0), 1);
    }
    return VD_OK;
}

static vd_code check_sparse(vd_call *c, int indices, int values, int shape)
{
    VD_TRY(vd_input_rank(c, values, 1, 1));
    VD_TRY(vd_input_rank(c, shape, 1, 1));
    int64_t count = c->in[values]->count, rank = c->in[shape]->count;
    if (!vd_shape_equal(&c->in[indices]->shape, VD_SHAPE(count, rank)))
        return vd_invalid(c,
                          "The indices have shape %s, but there are %" PRId64 " values and %" PRId64
                          " dimensions",
                          VD_SHAPE_TEXT(&c->in[indices]->shape), count, rank);
    return rank ? VD_OK : vd_invalid(c, "Dense shape cannot be empty.");
}

static vd_code fill_empty_rows(vd_call *c)
{
    enum { INDICES, VALUES, SHAPE, DEFAULT };
    enum { EMPTY_ROWS = 2, NEW_PLACES };
    VD_TRY(check_sparse(c, 0, 1, 2));
    VD_TRY(vd_input_rank(c, DEFAULT, 0, 0));
    const int64_t *indices = c->in[INDICES]->data;
    int64_t count = c->in[VALUES]->count, rank = c->in[SHAPE]->count;
    int64_t rows = vd_tensor_index(c->in[SHAPE], 0), *next, total = 0;
    VD_TRY(vd_scratch(c, rows, sizeof *next, &next));
    VD_TRY(vd_output_new(c, EMPTY_ROWS, VD_SHAPE(rows)));
    vd_elements_zero(VD_I64, next, rows);
    for (int64_t i = 0; i < count; i++) {
        int64_t row = indices[i * rank];
        if (row < 0 || row >= rows)
            return vd_invalid(c, "indices(%" PRId64 ", 0) is invalid: %" PRId64 " >= %" PRId64, i,
                              row, rows);
        next[row]++;
    }
    bool *is_empty = c->out[EMPTY_ROWS]->data;
    for (int64_t row = 0; row < rows; row++) {
        int64_t size = next[row];
        is_empty[row] = size == 0;
        next[row] = total;
        total += VD_MAX(size, 1);
    }
    VD_TRY(vd_output_zeros(c, INDICES, VD_SHAPE(total, rank)));
    VD_TRY(vd_output_new(c, VALUES, VD_SHAPE(total)));
    VD_TRY(vd_output_new(c, NEW_PLACES, VD_SHAPE(count)));
    int64_t *places = c->out[NEW_PLACES]->data, *new_indices = c->out[INDICES]->data;
    vd_elements_fill(c->out[VALUES]->dtype, c->out[VALUES]->data, c->in[DEFAULT]->data, total);
    for (int64_t row = 0; row < rows; row++)
        new_indices[next[row] * rank] = row;
    for (int64_t i = 0; i < count; i++)
        places[i] = next[indices[i * rank]]++;
    vd_rows_scatter(VD_SCATTER_UPDATE, c->out[INDICES], c->in[INDICES],
                    (vd_rows){places, count, rank});
    vd_rows_scatter(VD_SCATTER_UPDATE, c->out[VALUES], c->in[VALUES], (vd_rows){places, count, 1});
    return VD_OK;
}

static vd_code fill_empty_rows_grad(vd_call *c)
{
    const vd_tensor *grad = c->in[1];
    vd_rows given = {NULL, c->in[0]->count, 1};
    int64_t *into_default;
    VD_TRY(vd_input_rank(c, 0, 1, 1));
    VD_TRY(vd_input_rank(c, 1, 1, 1));
    VD_TRY(vd_indices_within(c, "reverse_index_map", c->in[0], grad->count, &given.rows));
    VD_TRY(vd_output_new(c, 0, &c->in[0]->shape));
    VD_TRY(vd_output_zeros(c, 1, VD_SCALAR));
    VD_TRY(vd_scratch(c, grad->count, sizeof *into_default, &into_default));
    vd_rows_take(c->pool, c->out[0], grad, given);
    vd_elements_zero(VD_I64, into_default, grad->count);
    for (int64_t i = 0; i < given.count; i++)
        into_default[given.rows[i]] = -1;
    vd_rows_scatter(VD_SCATTER_ADD, c->out[1], grad, (vd_rows){into_default, grad->count, 1});
    return VD_OK;
}

/* Sparse shapes may be far larger than a tensor's. The one `unknown` size is left out. */
static vd_code read_sparse_shape(vd_call *c, int i, vd_shape *shape, int64_t *total, int *unknown)
{
    VD_TRY(vd_input_rank(c, i, 1, 1));
    shape->rank = 0;
    *total = 1;
    for (int k = 0; k < c->in[i]->count; k++) {
        int64_t size = vd_tensor_index(c->in[i], k);
        VD_TRY(vd_shape_push(shape, size, c->err));
        if (size == -1 && unknown && *unknown < 0)
            *unknown = k;
        else if (size < 0 || __builtin_mul_overflow(*total, size, total))
            return vd_invalid(c, "Size %d of %s is negative or too large: %" PRId64, k,
                              vd_input_name(c, i), size);
    }
    return VD_OK;
}

static vd_code flatten_all(vd_call *c, const int64_t *indices, int64_t count, const vd_shape *shape,
                           int64_t **offsets)
{
    VD_TRY(vd_scratch(c, count, sizeof **offsets, offsets));
    for (int64_t i = 0; i < count; i++)
        VD_TRY(flatten(c, indices, i, shape, *offsets + i));
    return VD_OK;
}

vd_code vd_input_sparse(vd_call *c, int indices, int values, int shape, vd_sparse *out)
{
    VD_TRY(check_sparse(c, indices, values, shape));
    *out = (vd_sparse){.count = c->in[values]->count, .values = c->in[values]};
    VD_TRY(read_sparse_shape(c, shape, &out->shape, &(int64_t){0}, NULL));
    VD_TRY(vd_input_ints(c, indices, &out->indices));
    return flatten_all(c, out->indices, out->count, &out->shape, &out->offsets);
}

vd_code vd_sparse_check_order(vd_call *c, const vd_sparse *s)
{
    for (int64_t i = 1; i < s->count; i++)
        if (s->offsets[i] <= s->offsets[i - 1])
            return refuse_entry(c, i, s->indices + i * s->shape.rank, s->shape.rank,
                                s->offsets[i] < s->offsets[i - 1] ? "out of order" : "repeated");
    return VD_OK;
}

vd_code vd_output_coordinates(vd_call *c, int i, const vd_shape *shape, const int64_t *offsets,
                              int64_t count)
{
    VD_TRY(vd_output_new(c, i, VD_SHAPE(count, shape->rank)));
    int64_t *position = c->out[i]->data;
    for (int64_t entry = 0; entry < count; entry++, position += shape->rank)
        for (int64_t k = shape->rank - 1, at = offsets[entry]; k >= 0; at /= shape->dims[k--])
            position[k] = at % shape->dims[k];
    return VD_OK;
}

static vd_code sparse_reshape(vd_call *c)
{
    vd_shape from, to;
    int64_t given, asked;
    int unknown = -1;
    VD_TRY(vd_input_rank(c, 0, 2, 2));
    VD_TRY(read_sparse_shape(c, 1, &from, &given, NULL));
    VD_TRY(read_sparse_shape(c, 2, &to, &asked, &unknown));
    if (c->in[0]->shape.dims[1] != from.rank)
        return vd_invalid(c, "Input tensor rank must match input shape length.");
    if (unknown >= 0 ? asked == 0 || given % asked != 0 : asked != given)
        return vd_invalid(c,
                          "Input to reshape is a SparseTensor with %" PRId64
                          " dense values, but the requested shape is %s",
                          given, VD_SHAPE_TEXT(&to));
    if (unknown >= 0)
        to.dims[unknown] = given / asked;
    VD_TRY(vd_output_indices(c, 1, VD_SHAPE(to.rank), to.dims));
    if (vd_shape_equal(&from, &to))
        return vd_output_share(c, 0, c->in[0], NULL);
    int64_t count = c->in[0]->shape.dims[0], *offsets;
    VD_TRY(flatten_all(c, c->in[0]->data, count, &from, &offsets));
    return vd_output_coordinates(c, 0, &to, offsets, count);
}

static int compare_entries(const void *a, const void *b, void *context)
{
    const vd_tensor *indices = context;
    int64_t i = *(const int64_t *)a, k = *(const int64_t *)b, rank = indices->shape.dims[1];
    const int64_t *first = vd_tensor_at(indices, i * rank),
                  *second = vd_tensor_at(indices, k * rank);
    for (int64_t j = 0; j < rank; j++)
        if (first[j] != second[j])
            return first[j] < second[j] ? -1 : 1;
    return (i > k) - (i < k);
}

static vd_code sparse_reorder(vd_call *c)
{
    VD_TRY(check_sparse(c, 0, 1, 2));
    int64_t count = c->in[1]->count, *order;
    VD_TRY(vd_scratch(c, count, sizeof *order, &order));
    for (int64_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, (size_t)count, sizeof *order, compare_entries, c->in[0]);
    for (int i = 0; i < 2; i++) {
        VD_TRY(vd_output_new(c, i, &c->in[i]->shape));
        vd_rows_take(c->pool, c->out[i], c->in[i],
                     (vd_rows){order, count, i ? 1 : c->in[2]->count});
    }
    return VD_OK;
}

const vd_op vd_array_sparse_ops[] = {
    {"SparseToDense",
     "sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T -> "
     "dense: T",
     "validate_indices: bool = true, T: type, Tindices: type(index)", sparse_to_dense},
    {"SparseFillEmptyRows",
     "indices: int64, values: T, dense_shape: int64, default_value: T -> output_indices: int64, "
     "output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
     "T: type", fill_empty_rows},
    {"SparseFillEmptyRowsGrad",
     "reverse_index_map: int64, grad_values: T -> d_values: T, d_default_value: T",
     "T: type(floats|halves|ints)", fill_empty_rows_grad},
    {"SparseReshape",
     "input_indices: int64, input_shape: int64, new_shape: int64 -> output_indices: int64, "
     "output_shape: int64",
     "", sparse_reshape},
    {"SparseReorder",
     "input_indices: int64, input_values: T, input_shape: int64 -> output_indices: int64, "
     "output_values: T",
     "T: type", sparse_reorder},
    {0},
};
