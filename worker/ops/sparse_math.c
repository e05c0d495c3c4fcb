/* Sums, products, slices and joins of sparse tensors. */
#include <math.h>

#include "worker/ops/indexing.h"
#include "worker/ops/loops.h"
#include "worker/ops/sparse.h"

enum { INDICES, VALUES, SHAPE };

/* Adds each entry to its place in `dense`, which is repeated along axes that it lacks or has as 1,
 * or with `gathers` copies that place into the entry. */
static vd_code meet_dense(vd_call *c, const vd_sparse *s, vd_tensor *entries, vd_tensor *dense,
                          const vd_shape *shape, bool gathers)
{
    int64_t *places;
    VD_TRY(vd_scratch(c, s->count, sizeof *places, &places));
    for (int64_t i = 0; i < s->count; i++) {
        const int64_t *position = s->indices + (i + 1) * s->shape.rank - shape->rank;
        places[i] = 0;
        for (int k = 0; k < shape->rank; k++)
            places[i] = places[i] * shape->dims[k] + (shape->dims[k] == 1 ? 0 : position[k]);
    }
    if (gathers)
        vd_rows_take(c->pool, entries, dense, (vd_rows){places, s->count, 1});
    else
        vd_rows_scatter(VD_SCATTER_ADD, dense, entries, (vd_rows){places, s->count, 1});
    return VD_OK;
}

static vd_code add_to_dense(vd_call *c)
{
    vd_sparse s;
    VD_TRY(vd_input_sparse(c, INDICES, VALUES, SHAPE, &s));
    if (!vd_shape_equal(&s.shape, &c->in[3]->shape))
        return vd_invalid(c, "The operands have shapes %s and %s, and cannot broadcast",
                          VD_SHAPE_TEXT(&s.shape), VD_SHAPE_TEXT(&c->in[3]->shape));
    VD_TRY(vd_output_writable(c, 0, 3));
    return meet_dense(c, &s, s.values, c->out[0], &s.shape, false);
}

static vd_code combine_with_dense(vd_call *c)
{
    vd_sparse s;
    vd_shape both;
    vd_tensor *dense = c->in[3];
    VD_TRY(vd_input_sparse(c, INDICES, VALUES, SHAPE, &s));
    VD_TRY(vd_broadcast_shapes(&s.shape, &dense->shape, &both, c->err));
    if (!vd_shape_equal(&both, &s.shape))
        return vd_invalid(c,
                          "SparseDenseBinaryOpShared broadcasts dense to sparse only; got "
                          "incompatible shapes: %s vs. %s",
                          VD_SHAPE_TEXT(&s.shape), VD_SHAPE_TEXT(&dense->shape));
    VD_TRY(vd_output_new(c, 0, &s.values->shape));
    VD_TRY(meet_dense(c, &s, c->out[0], dense, &dense->shape, true));
    vd_combine(((const vd_loop *)c->variant)[dense->dtype], c->out[0]->data, s.values->data,
               c->out[0]->data, s.count);
    return VD_OK;
}

static vd_code reduce_sum(vd_call *c)
{
    vd_sparse s;
    VD_TRY(vd_input_sparse(c, INDICES, VALUES, SHAPE, &s));
    VD_TRY(vd_input_rank(c, 3, 0, 1));
    vd_shape kept = s.shape, squeezed = {0};
    bool is_reduced[VD_MAX_RANK] = {0};
    for (int64_t i = 0; i < c->in[3]->count; i++) {
        int axis;
        VD_TRY(vd_resolve_axis(c, vd_tensor_index(c->in[3], i), kept.rank, &axis));
        is_reduced[axis] = true;
        kept.dims[axis] = 1;
    }
    for (int k = 0; k < kept.rank; k++)
        if (!is_reduced[k])
            squeezed.dims[squeezed.rank++] = kept.dims[k];
    VD_TRY(vd_output_zeros(c, 0, c->attr[0].b ? &kept : &squeezed));
    return meet_dense(c, &s, s.values, c->out[0], &kept, false);
}

/* Sets the three outputs to those `values` whose offset is not negative, which it compacts. */
static vd_code output_kept(vd_call *c, const vd_shape *shape, int64_t *offsets,
                           const vd_tensor *values, int64_t count)
{
    int64_t *kept, n = 0;
    VD_TRY(vd_scratch(c, count, sizeof *kept, &kept));
    for (int64_t i = 0; i < count; i++)
        if (offsets[i] >= 0) {
            offsets[n] = offsets[i];
            kept[n++] = i;
        }
    VD_TRY(vd_output_coordinates(c, INDICES, shape, offsets, n));
    VD_TRY(vd_output_new(c, VALUES, VD_SHAPE(n)));
    vd_rows_take(c->pool, c->out[VALUES], values, (vd_rows){kept, n, 1});
    return vd_output_indices(c, SHAPE, VD_SHAPE(shape->rank), shape->dims);
}

static vd_code sparse_add(vd_call *c)
{
    vd_sparse a, b;
    VD_TRY(vd_input_sparse(c, 0, 1, 2, &a));
    VD_TRY(vd_input_sparse(c, 3, 4, 5, &b));
    VD_TRY(vd_input_rank(c, 6, 0, 0));
    if (!vd_shape_equal(&a.shape, &b.shape))
        return vd_invalid(c, "Operands' shapes do not match: %s and %s", VD_SHAPE_TEXT(&a.shape),
                          VD_SHAPE_TEXT(&b.shape));
    vd_dtype dtype = a.values->dtype;
    vd_tensor *sums;
    int64_t *offsets, count = 0;
    double least, sum;
    vd_cast_elements(VD_F64, &least, c->in[6]->dtype, c->in[6]->data, 1);
    VD_TRY(vd_temporary(c, dtype, VD_SHAPE(a.count + b.count), &sums));
    VD_TRY(vd_scratch(c, sums->count, sizeof *offsets, &offsets));
    for (int64_t i = 0, k = 0; i < a.count || k < b.count; count++) {
        int64_t first = i < a.count ? a.offsets[i] : INT64_MAX;
        int64_t second = k < b.count ? b.offsets[k] : INT64_MAX;
        void *to = vd_tensor_at(sums, count);
        offsets[count] = VD_MIN(first, second);
        vd_elements_copy(
            dtype, to, first <= second ? vd_tensor_at(a.values, i++) : vd_tensor_at(b.values, k++),
            1);
        if (first == second) {
            vd_combine(vd_add_loops[dtype], to, to, vd_tensor_at(b.values, k++), 1);
            vd_cast_elements(VD_F64, &sum, dtype, to, 1);
            offsets[count] = fabs(sum) >= least ? first : -1;
        }
    }
    return output_kept(c, &a.shape, offsets, sums, count);
}

/* Gives each entry at `indices` the gradient (input 0) of the entry of the result (input 3) that
 * has its coordinates less `start`, or zero. Both are in row-major order. */
static vd_code output_share_of_gradient(vd_call *c, int output, int indices, const int64_t *start)
{
    VD_TRY(vd_input_rank(c, 0, 1, 1));
    VD_TRY(vd_input_rank(c, indices, 2, 2));
    int64_t count = c->in[indices]->shape.dims[0], rank = c->in[indices]->shape.dims[1], *sources;
    if (rank == 0 || !vd_shape_equal(&c->in[3]->shape, VD_SHAPE(c->in[0]->count, rank)))
        return vd_invalid(c, "%s has shape %s, which does not suit the other inputs",
                          vd_input_name(c, 3), VD_SHAPE_TEXT(&c->in[3]->shape));
    VD_TRY(vd_scratch(c, count, sizeof *sources, &sources));
    const int64_t *given = c->in[indices]->data, *result = c->in[3]->data;
    for (int64_t i = 0, k = 0; i < count; i++) {
        int order = 1;
        while (order > 0 && k < c->in[0]->count) {
            order = 0;
            for (int64_t j = 0; order == 0 && j < rank; j++) {
                int64_t x = given[i * rank + j], y = result[k * rank + j] + (start ? start[j] : 0);
                order = (x > y) - (x < y);
            }
            k += order >= 0;
        }
        sources[i] = order == 0 ? k - 1 : -1;
    }
    VD_TRY(vd_output_new(c, output, VD_SHAPE(count)));
    vd_rows_take(c->pool, c->out[output], c->in[0], (vd_rows){sources, count, 1});
    return VD_OK;
}

static vd_code sparse_add_grad(vd_call *c)
{
    VD_TRY(output_share_of_gradient(c, 0, 1, NULL));
    return output_share_of_gradient(c, 1, 2, NULL);
}

static vd_code sparse_slice_grad(vd_call *c)
{
    VD_TRY(vd_input_rank(c, 1, 2, 2));
    if (!vd_shape_equal(&c->in[2]->shape, VD_SHAPE(c->in[1]->shape.dims[1])))
        return vd_invalid(c, "input_start must have one element for each dimension");
    return output_share_of_gradient(c, 0, 1, c->in[2]->data);
}

static vd_code sparse_slice(vd_call *c)
{
    enum { START = 3, SIZE };
    vd_sparse s;
    VD_TRY(vd_input_sparse(c, INDICES, VALUES, SHAPE, &s));
    VD_TRY(vd_inputs_alike(c, SHAPE, START));
    VD_TRY(vd_inputs_alike(c, SHAPE, SIZE));
    const int64_t *start = c->in[START]->data, *size = c->in[SIZE]->data;
    vd_shape shape = s.shape;
    for (int k = 0; k < shape.rank; k++) {
        if (start[k] < 0 || size[k] < 0)
            return vd_invalid(c, "The start and size of a slice cannot be negative");
        shape.dims[k] = VD_MAX(VD_MIN(shape.dims[k] - start[k], size[k]), 0);
    }
    for (int64_t i = 0; i < s.count; i++) {
        s.offsets[i] = 0;
        for (int k = 0; k < shape.rank && s.offsets[i] >= 0; k++) {
            int64_t at = s.indices[i * shape.rank + k] - start[k];
            s.offsets[i] = at >= 0 && at < shape.dims[k] ? s.offsets[i] * shape.dims[k] + at : -1;
        }
    }
    return output_kept(c, &shape, s.offsets, s.values, s.count);
}

typedef struct {
    int64_t offset;
    const void *value;
} entry;

static int compare_entries(const void *a, const void *b)
{
    const entry *x = a, *y = b;
    return (x->offset > y->offset) - (x->offset < y->offset);
}

static vd_code joined_shape(vd_call *c, const vd_sparse *parts, int n, int axis, vd_shape *shape)
{
    int64_t size = 0, product = 1;
    bool is_too_large = false;
    *shape = parts[0].shape;
    for (int p = 0; p < n; p++) {
        shape->dims[axis] = parts[p].shape.rank > axis ? parts[p].shape.dims[axis] : 0;
        if (!vd_shape_equal(shape, &parts[p].shape))
            return vd_invalid(c, "Input shapes must match: %s and %s",
                              VD_SHAPE_TEXT(&parts[0].shape), VD_SHAPE_TEXT(&parts[p].shape));
        is_too_large |= __builtin_add_overflow(size, shape->dims[axis], &size);
    }
    shape->dims[axis] = size;
    for (int k = 0; k < shape->rank; k++)
        is_too_large |= __builtin_mul_overflow(product, shape->dims[k], &product);
    return is_too_large ? vd_invalid(c, "The joined shape is too large") : VD_OK;
}

static vd_code sparse_concat(vd_call *c)
{
    int n = c->n_in / 3, axis;
    vd_sparse *parts;
    vd_shape shape;
    entry *entries;
    int64_t count = 0, *offsets;
    if (n < 1)
        return vd_invalid(c, "There is nothing to concatenate");
    VD_TRY(vd_scratch(c, n, sizeof *parts, &parts));
    for (int p = 0; p < n; count += parts[p++].count)
        VD_TRY(vd_input_sparse(c, p, n + p, 2 * n + p, &parts[p]));
    VD_TRY(vd_resolve_axis(c, c->attr[0].i, parts[0].shape.rank, &axis));
    VD_TRY(joined_shape(c, parts, n, axis, &shape));
    VD_TRY(vd_scratch(c, count, sizeof *entries, &entries));
    VD_TRY(vd_scratch(c, count, sizeof *offsets, &offsets));
    entry *next = entries;
    for (int64_t p = 0, before = 0; p < n; before += parts[p++].shape.dims[axis])
        for (int64_t i = 0; i < parts[p].count; i++, next++) {
            *next = (entry){0, vd_tensor_at(parts[p].values, i)};
            for (int k = 0; k < shape.rank; k++)
                next->offset = next->offset * shape.dims[k] + parts[p].indices[i * shape.rank + k] +
                               (k == axis ? before : 0);
        }
    qsort(entries, (size_t)count, sizeof *entries, compare_entries);
    VD_TRY(vd_output_new(c, VALUES, VD_SHAPE(count)));
    for (int64_t i = 0; i < count; i++) {
        offsets[i] = entries[i].offset;
        vd_elements_copy(c->out[VALUES]->dtype, vd_tensor_at(c->out[VALUES], i), entries[i].value,
                         1);
    }
    VD_TRY(vd_output_coordinates(c, INDICES, &shape, offsets, count));
    return vd_output_indices(c, SHAPE, VD_SHAPE(shape.rank), shape.dims);
}

#define SPARSE(prefix) prefix "indices: int64, " prefix "values: T, " prefix "shape: int64"
#define WITH_DENSE(name, types, loops)                                                             \
    {                                                                                              \
        name, SPARSE("sp_") ", dense: T -> output: T", types, combine_with_dense, VD_OP_WIDENS,    \
            loops                                                                                  \
    }

const vd_op vd_sparse_math_ops[] = {
    {"SparseTensorDenseAdd",
     "a_indices: Tindices, a_values: T, a_shape: Tindices, b: T -> output: T",
     VD_T_NUMBER ", Tindices: type(index)", add_to_dense},
    WITH_DENSE("SparseDenseCwiseAdd", VD_T_NUMBER, vd_add_loops),
    WITH_DENSE("SparseDenseCwiseMul", VD_T_NUMBER, vd_mul_loops),
    WITH_DENSE("SparseDenseCwiseDiv", VD_T_NUMBER, vd_div_loops),
    {"SparseReduceSum", SPARSE("input_") ", reduction_axes: int32 -> output: T",
     "keep_dims: bool = false, " VD_T_NUMBER, reduce_sum, VD_OP_WIDENS},
    {"SparseAdd", SPARSE("a_") ", " SPARSE("b_") ", thresh: Treal -> " SPARSE("sum_"),
     VD_T_NUMBER ", Treal: type(floats|halves|ints)", sparse_add, VD_OP_WIDENS},
    {"SparseAddGrad",
     "backprop_val_grad: T, a_indices: int64, b_indices: int64, sum_indices: int64 -> "
     "a_val_grad: T, b_val_grad: T",
     VD_T_NUMBER, sparse_add_grad},
    {"SparseSlice", SPARSE("") ", start: int64, size: int64 -> " SPARSE("output_"), "T: type",
     sparse_slice},
    {"SparseSliceGrad",
     "backprop_val_grad: T, input_indices: int64, input_start: int64, output_indices: int64 -> "
     "val_grad: T",
     VD_T_NUMBER, sparse_slice_grad},
    {"SparseConcat", "indices: N*int64, values: N*T, shapes: N*int64 -> " SPARSE("output_"),
     "concat_dim: int, N: int, T: type", sparse_concat},
    {0},
};
