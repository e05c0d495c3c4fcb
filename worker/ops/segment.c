/* Reductions over the rows that share an id, and the sparse products and counts that work the same
 * way. Rows are combined in input order. */
#include <inttypes.h>

#include "worker/ops/indexing.h"
#include "worker/ops/loops.h"
#include "worker/ops/reduce.h"
#include "worker/ops/window.h"

typedef struct {
    const vd_reducer *reducer;
    enum { TOTAL, MEAN, SQRT_N } scaling;
} pooling;

static const pooling sum = {&vd_sum}, product = {&vd_product}, minimum = {&vd_minimum},
                     maximum = {&vd_maximum}, mean = {&vd_sum, MEAN}, sqrt_n = {&vd_sum, SQRT_N};

VD_DEFINE(VD_SIGNED_NUMBERS, VD_TERNARY, add_scaled, x + y * w)

static void *row_of(const vd_tensor *matrix, int64_t row, int64_t width)
{
    return (char *)matrix->data + row * width * vd_dtype_size(matrix->dtype);
}

static void add_scaled_row(vd_tensor *to, int64_t to_row, const vd_tensor *from, int64_t from_row,
                           int64_t width, const void *scale)
{
    void *sums = row_of(to, to_row, width);
    add_scaled_loops[to->dtype](
        sums, (vd_operand[]){{sums, 1}, {row_of(from, from_row, width), 1}, {scale, 0}}, width);
}

/* Output 0 gets `rows` rows full of `value`, shaped like input 0 after its first `skipped` axes. */
static vd_code output_rows(vd_call *c, int64_t rows, int skipped, vd_number value, int64_t *width)
{
    const vd_shape *data = &c->in[0]->shape;
    vd_shape shape = *VD_SHAPE(rows);
    VD_TRY(vd_shape_extend(&shape, data, skipped, data->rank, c->err));
    VD_TRY(vd_output_new(c, 0, &shape));
    vd_elements_fill(c->out[0]->dtype, c->out[0]->data, &value, c->out[0]->count);
    *width = vd_shape_product(data, skipped, data->rank);
    return VD_OK;
}

static vd_code read_size(vd_call *c, int i, int64_t *size)
{
    if (c->in[i]->shape.rank != 0)
        return vd_invalid(c, "%s should be a scalar: Shape must be rank 0 but is rank %d",
                          vd_input_name(c, i), c->in[i]->shape.rank);
    *size = vd_tensor_index(c->in[i], 0);
    if (*size < 0)
        return vd_invalid(c, "Input %s (%" PRId64 ") must be non-negative", vd_input_name(c, i),
                          *size);
    return VD_OK;
}

/* The position of the first value that is not in [least, limit), or -1. */
static int64_t find_stray(const int64_t *values, int64_t count, int64_t least, int64_t limit)
{
    for (int64_t i = 0; i < count; i++)
        if (values[i] < least || values[i] >= limit)
            return i;
    return -1;
}

/* Clients match the wording of these errors, which differs from op to op. */
#define OUT_OF_RANGE " out of range [0, %" PRId64 ")"

static vd_code check_sorted(vd_call *c, const int64_t *ids, int64_t count, int64_t segments)
{
    for (int64_t i = 0; i < count; i++) {
        if (i + 1 < count && ids[i + 1] < ids[i])
            return vd_invalid(c, "segment ids are not increasing");
        if (ids[i] < 0 || ids[i] >= segments)
            return vd_invalid(c,
                              "Segment id %" PRId64 OUT_OF_RANGE
                              ", possibly because 'segment_ids' input is not sorted.",
                              ids[i], segments);
    }
    return VD_OK;
}

/* How many segments the last id implies. */
static vd_code count_segments(vd_call *c, const int64_t *ids, int64_t count, int64_t *segments)
{
    *segments = count > 0 ? ids[count - 1] + 1 : 0;
    return count > 0 && *segments <= 0 ? vd_invalid(c, "segment ids must be >= 0") : VD_OK;
}

static double divisor_of(const pooling *how, int64_t rows)
{
    return how->scaling == TOTAL ? 1 : how->scaling == MEAN ? (double)rows : sqrt((double)rows);
}

/* Entry i is row sources[i] of input 0, or row i if that is NULL. `segments` is -1 for as many as
 * the ids need. */
static vd_code pool_sorted(vd_call *c, const vd_tensor *id_tensor, const int64_t *sources,
                           int64_t segments)
{
    const pooling *how = c->variant;
    const vd_tensor *data = c->in[0];
    const int64_t *ids, count = id_tensor->count;
    VD_TRY(vd_indices_widen(c, id_tensor, &ids));
    int64_t needed, width;
    VD_TRY(count_segments(c, ids, count, &needed));
    if (segments >= 0 && needed > segments)
        return vd_invalid(c, "segment ids must be < num_segments");
    segments = VD_MAX(segments, needed);
    VD_TRY(check_sorted(c, ids, count, segments));
    VD_TRY(output_rows(c, segments, 1, vd_number_of(data->dtype, how == &product), &width));
    for (int64_t begin = 0, end; begin < count; begin = end) {
        void *to = row_of(c->out[0], ids[begin], width);
        for (end = begin; end < count && ids[end] == ids[begin]; end++) {
            const void *from = row_of(data, sources ? sources[end] : end, width);
            if (end == begin)
                vd_elements_copy(data->dtype, to, from, width);
            else
                vd_combine(how->reducer->combine[data->dtype], to, to, from, width);
        }
        if (how->scaling != TOTAL) {
            vd_number divisor = vd_number_of(data->dtype, divisor_of(how, end - begin));
            vd_combine_scalar(vd_div_loops[data->dtype], to, to, &divisor, width);
        }
    }
    return VD_OK;
}

static vd_code sorted_segments(vd_call *c)
{
    VD_TRY(vd_input_rank(c, 0, 1, VD_MAX_RANK));
    if (c->in[1]->shape.rank != 1)
        return vd_invalid(c, "segment_ids should be a vector.");
    if (c->in[1]->count != c->in[0]->shape.dims[0])
        return vd_invalid(c, "segment_ids should be the same size as dimension 0 of input.");
    return pool_sorted(c, c->in[1], NULL, -1);
}

/* An empty segment's extreme is the furthest finite number of the type before widening. */
static vd_number empty_segment(const vd_call *c, const vd_reducer *reducer)
{
    static const double largest[VD_DTYPE_LIMIT] = {
        [VD_F16] = 0x1.ffcp15, [VD_BF16] = 0x1.fep127, [VD_F32] = FLT_MAX, [VD_F64] = DBL_MAX};
    double limit = largest[c->attr[0].type];
    if (limit > 0 && isinf(reducer->identity))
        return vd_number_of(c->in[0]->dtype, copysign(limit, reducer->identity));
    return vd_reducer_identity(reducer, c->in[0]->dtype);
}

static vd_code unsorted_segments(vd_call *c)
{
    const pooling *how = c->variant;
    const vd_tensor *data = c->in[0], *id_tensor = c->in[1];
    vd_shape leading = data->shape;
    leading.rank = VD_MIN(leading.rank, id_tensor->shape.rank);
    if (!vd_shape_equal(&leading, &id_tensor->shape))
        return vd_invalid(c, "data.shape = %s does not start with segment_ids.shape = %s",
                          VD_SHAPE_TEXT(&data->shape), VD_SHAPE_TEXT(&id_tensor->shape));
    int64_t segments, width;
    const int64_t *ids;
    VD_TRY(read_size(c, 2, &segments));
    VD_TRY(output_rows(c, segments, leading.rank, empty_segment(c, how->reducer), &width));
    if (data->count == 0)
        return VD_OK;
    VD_TRY(vd_indices_widen(c, id_tensor, &ids));
    int64_t stray = find_stray(ids, id_tensor->count, INT64_MIN, segments);
    if (stray >= 0) {
        vd_blame_element(c, "segment_ids", &leading, leading.rank, stray);
        vd_error_append(c->err, "%" PRId64 " is" OUT_OF_RANGE, ids[stray], segments);
        return VD_INVALID_ARGUMENT;
    }
    for (int64_t i = 0; i < id_tensor->count; i++) {
        if (ids[i] >= 0) {
            void *to = row_of(c->out[0], ids[i], width);
            vd_combine(how->reducer->combine[data->dtype], to, to, row_of(data, i, width), width);
        }
    }
    return VD_OK;
}

/* The inputs that the sparse ops and their gradients share. */
enum { DATA, INDICES, SEGMENT_IDS, SIZE };

static vd_code read_indices(vd_call *c, const int64_t **indices)
{
    for (int i = INDICES; i <= SEGMENT_IDS; i++)
        if (c->in[i]->shape.rank != 1)
            return vd_invalid(c, "%s should be a vector.", vd_input_name(c, i));
    if (c->in[INDICES]->count != c->in[SEGMENT_IDS]->count)
        return vd_invalid(c, "segment_ids and indices should have same size.");
    return vd_input_ints(c, INDICES, indices);
}

static vd_code sparse_segments(vd_call *c)
{
    const int64_t *indices;
    int64_t segments = -1;
    VD_TRY(vd_input_rank(c, DATA, 1, VD_MAX_RANK));
    if (c->n_in > SIZE)
        VD_TRY(read_size(c, SIZE, &segments));
    VD_TRY(read_indices(c, &indices));
    int64_t rows = c->in[DATA]->shape.dims[0];
    int64_t stray = find_stray(indices, c->in[INDICES]->count, 0, rows);
    if (stray >= 0)
        return vd_invalid(c, "Bad: indices[%" PRId64 "] == %" PRId64 OUT_OF_RANGE, stray,
                          indices[stray], rows);
    return pool_sorted(c, c->in[SEGMENT_IDS], indices, segments);
}

static int compare_indices(const void *a, const void *b)
{
    return (*(int64_t *)a > *(int64_t *)b) - (*(int64_t *)a < *(int64_t *)b);
}

/* Sets output 1 to the distinct indices in order, and replaces each by its place among them. */
static vd_code keep_used_rows(vd_call *c, const int64_t **indices, int64_t *rows)
{
    int64_t count = c->in[INDICES]->count, *used, *places;
    VD_TRY(vd_scratch(c, count, sizeof *used, &used));
    VD_TRY(vd_scratch(c, count, sizeof *places, &places));
    memcpy(used, *indices, count * sizeof *used);
    qsort(used, count, sizeof *used, compare_indices);
    *rows = 0;
    for (int64_t i = 0; i < count; i++)
        if (i == 0 || used[i] != used[*rows - 1])
            used[(*rows)++] = used[i];
    for (int64_t i = 0; i < count; i++)
        places[i] =
            (int64_t *)bsearch(*indices + i, used, *rows, sizeof *used, compare_indices) - used;
    *indices = places;
    VD_TRY(vd_output_new(c, 1, VD_SHAPE(*rows)));
    vd_cast_elements(c->out[1]->dtype, c->out[1]->data, VD_I64, used, *rows);
    return VD_OK;
}

static vd_code sparse_segments_grad(vd_call *c)
{
    const vd_tensor *grad = c->in[DATA];
    const int64_t *indices, *ids, count = c->in[INDICES]->count;
    int64_t rows, segments, stray, width, *sizes;
    VD_TRY(vd_input_rank(c, DATA, 1, VD_MAX_RANK));
    VD_TRY(read_size(c, SIZE, &rows));
    VD_TRY(read_indices(c, &indices));
    VD_TRY(vd_input_ints(c, SEGMENT_IDS, &ids));
    if (count > 0 && ids[count - 1] >= grad->shape.dims[0])
        return vd_invalid(c, "Invalid number of segments");
    segments = grad->shape.dims[0];
    if ((stray = find_stray(ids, count, 0, segments)) >= 0)
        return vd_invalid(c, "Segment id %" PRId64 OUT_OF_RANGE, ids[stray], segments);
    if ((stray = find_stray(indices, count, 0, rows)) >= 0)
        return vd_invalid(c, "Index %" PRId64 OUT_OF_RANGE, indices[stray], rows);
    if (c->n_out > 1)
        VD_TRY(keep_used_rows(c, &indices, &rows));
    VD_TRY(output_rows(c, rows, 1, (vd_number){0}, &width));
    if (width == 0)
        return VD_OK;
    VD_TRY(vd_scratch(c, segments, sizeof *sizes, &sizes));
    memset(sizes, 0, segments * sizeof *sizes);
    for (int64_t i = 0; i < count; i++)
        sizes[ids[i]]++;
    for (int64_t i = 0; i < count; i++) {
        vd_number scale = vd_number_of(grad->dtype, 1 / divisor_of(c->variant, sizes[ids[i]]));
        add_scaled_row(c->out[0], indices[i], grad, ids[i], width, &scale);
    }
    return VD_OK;
}

static vd_code sparse_dense_matmul(vd_call *c)
{
    enum { A_INDICES, A_VALUES, A_SHAPE, B };
    enum { ADJOINT_A, ADJOINT_B };
    VD_TRY(vd_input_rank(c, A_INDICES, 2, 2));
    VD_TRY(vd_input_rank(c, A_VALUES, 1, 1));
    VD_TRY(vd_input_rank(c, A_SHAPE, 1, 1));
    VD_TRY(vd_input_rank(c, B, 2, 2));
    vd_tensor *values = c->in[A_VALUES], *b = c->in[B];
    if (c->in[A_SHAPE]->count != 2)
        return vd_invalid(c, "Tensor 'a_shape' must have 2 elements");
    if (!vd_shape_equal(&c->in[A_INDICES]->shape, VD_SHAPE(values->count, 2)))
        return vd_invalid(c, "a_indices must have two columns and a row for each of a_values");
    if (c->attr[ADJOINT_B].b)
        VD_TRY(vd_transposed(c, b, (int[]){1, 0}, &b));
    const int outer = c->attr[ADJOINT_A].b, inner = !outer;
    const int64_t *a_dims = c->in[A_SHAPE]->data, *indices, width = b->shape.dims[1];
    if (a_dims[inner] != b->shape.dims[0])
        return vd_invalid(c,
                          "Cannot multiply A and B because inner dimension does not match: %" PRId64
                          " vs. %" PRId64,
                          a_dims[inner], b->shape.dims[0]);
    VD_TRY(vd_output_zeros(c, 0, VD_SHAPE(a_dims[outer], width)));
    VD_TRY(vd_input_ints(c, A_INDICES, &indices));
    for (int64_t i = 0; i < values->count && c->out[0]->count > 0 && b->count > 0; i++) {
        const int64_t *at = indices + 2 * i;
        for (int axis = 0; axis < 2; axis++)
            if (at[axis] < 0 || at[axis] >= a_dims[axis])
                return vd_invalid(
                    c, "%c (%" PRId64 ") from index[%" PRId64 ",%d] out of bounds (>=%" PRId64 ")",
                    axis == inner ? 'k' : 'm', at[axis], i, axis, a_dims[axis]);
        add_scaled_row(c->out[0], at[outer], b, at[inner], width, row_of(values, i, 1));
    }
    return VD_OK;
}

/* Counts each row of input 0 apart if `by_row`. Values past the last bin are left out. */
static vd_code count_into_bins(vd_call *c, bool by_row, bool binary)
{
    const vd_tensor *input = c->in[0], *weights = c->in[2];
    const int64_t *values;
    int64_t size;
    VD_TRY(read_size(c, 1, &size));
    if (weights->count > 0 && !vd_shape_equal(&weights->shape, &input->shape))
        return vd_invalid(c,
                          "`weights` must be the same shape as `arr` or a length-0 `Tensor`, but "
                          "the shapes are %s and %s",
                          VD_SHAPE_TEXT(&weights->shape), VD_SHAPE_TEXT(&input->shape));
    VD_TRY(vd_input_ints(c, 0, &values));
    VD_TRY(vd_output_zeros(c, 0, by_row ? VD_SHAPE(input->shape.dims[0], size) : VD_SHAPE(size)));
    vd_number one = vd_number_of(weights->dtype, 1);
    vd_loop combine = (binary ? vd_max_loops : vd_add_loops)[weights->dtype];
    for (int64_t i = 0; i < input->count; i++) {
        if (values[i] < 0)
            return vd_invalid(c, "Input %s must be non-negative!", vd_input_name(c, 0));
        if (values[i] < size) {
            void *bin =
                row_of(c->out[0], (by_row ? i / input->shape.dims[1] * size : 0) + values[i], 1);
            vd_combine(combine, bin, bin, weights->count && !binary ? row_of(weights, i, 1) : &one,
                       1);
        }
    }
    return VD_OK;
}

static vd_code bincount(vd_call *c)
{
    return count_into_bins(c, false, false);
}

static vd_code dense_bincount(vd_call *c)
{
    enum { BINARY_OUTPUT };
    if (c->in[0]->shape.rank > 2)
        return vd_invalid(c, "Shape must be at most rank 2 but is rank %d", c->in[0]->shape.rank);
    return count_into_bins(c, c->in[0]->shape.rank == 2, c->attr[BINARY_OUTPUT].b);
}

#define SORTED(name, how)                                                                          \
    {                                                                                              \
        name, "data: T, segment_ids: Tindices -> output: T",                                       \
            VD_T_NUMBER ", Tindices: type(index)", sorted_segments, VD_OP_WIDENS, &how             \
    }
#define UNSORTED(name, how)                                                                        \
    {                                                                                              \
        name, "data: T, segment_ids: Tindices, num_segments: Tnumsegments -> output: T",           \
            VD_T_NUMBER ", Tindices: type(int16|index), Tnumsegments: type(index) = int32",        \
            unsorted_segments, VD_OP_WIDENS, &how                                                  \
    }

#define SPARSE_PORTS "indices: Tidx, segment_ids: Tsegmentids"
#define SPARSE_ATTRS ", Tidx: type(index) = int32, Tsegmentids: type(index) = int32"
#define SPARSE_ROW(name, ports, attrs, run, how)                                                   \
    {                                                                                              \
        name, ports, attrs SPARSE_ATTRS, run, VD_OP_WIDENS, &how                                   \
    }
#define SPARSE(name, types, how)                                                                   \
    SPARSE_ROW(name, "data: T, " SPARSE_PORTS " -> output: T", types, sparse_segments, how),       \
        SPARSE_ROW(name "WithNumSegments",                                                         \
                   "data: T, " SPARSE_PORTS ", num_segments: Tnumsegments -> output: T",           \
                   types ", Tnumsegments: type(index) = int32", sparse_segments, how),             \
        SPARSE_ROW(name "Grad", "grad: T, " SPARSE_PORTS ", output_dim0: int32 -> output: T",      \
                   VD_T_FLOAT, sparse_segments_grad, how),                                         \
        SPARSE_ROW(name "GradV2",                                                                  \
                   "grad: T, " SPARSE_PORTS                                                        \
                   ", dense_output_dim0: int32 -> output: T, sorted_unique_indices: Tidx",         \
                   VD_T_FLOAT, sparse_segments_grad, how)

const vd_op vd_segment_ops[] = {
    SORTED("SegmentSum", sum),
    SORTED("SegmentMean", mean),
    SORTED("SegmentProd", product),
    SORTED("SegmentMin", minimum),
    SORTED("SegmentMax", maximum),
    UNSORTED("UnsortedSegmentSum", sum),
    UNSORTED("UnsortedSegmentProd", product),
    UNSORTED("UnsortedSegmentMin", minimum),
    UNSORTED("UnsortedSegmentMax", maximum),
    SPARSE("SparseSegmentSum", VD_T_NUMBER, sum),
    SPARSE("SparseSegmentMean", VD_T_FLOAT, mean),
    SPARSE("SparseSegmentSqrtN", VD_T_FLOAT, sqrt_n),
    {"SparseTensorDenseMatMul",
     "a_indices: Tindices, a_values: T, a_shape: int64, b: T -> product: T",
     "adjoint_a: bool = false, adjoint_b: bool = false, Tindices: type(index) = "
     "int64, " VD_T_SIGNED_NUMBER,
     sparse_dense_matmul, VD_OP_WIDENS},
    {"Bincount", "arr: int32, size: int32, weights: T -> bins: T", "T: type(floats|index)",
     bincount},
    {"DenseBincount", "input: Tidx, size: Tidx, weights: T -> output: T",
     "binary_output: bool = false, Tidx: type(index), T: type(floats|index)", dense_bincount},
    {0},
};
