/* Ops on the diagonals of matrices. Diagonal k starts at column k, or at row -k. */
#include <inttypes.h>

#include "worker/ops/window.h"

static vd_window main_diagonal(const vd_tensor *square, int64_t side)
{
    return (vd_window){square->dtype, square->data, 1, {side}, {side + 1}};
}

static vd_code diag(vd_call *c)
{
    const vd_tensor *diagonal = c->in[0];
    VD_TRY(vd_input_rank(c, 0, 1, VD_MAX_RANK));
    vd_shape shape = diagonal->shape;
    VD_TRY(vd_shape_extend(&shape, &diagonal->shape, 0, diagonal->shape.rank, c->err));
    VD_TRY(vd_output_zeros(c, 0, &shape));
    vd_window to = main_diagonal(c->out[0], diagonal->count);
    vd_window from = vd_window_as(diagonal, VD_SHAPE(diagonal->count));
    vd_window_copy(c->pool, &to, &from);
    return VD_OK;
}

static vd_code diag_part(vd_call *c)
{
    const vd_shape *whole = &c->in[0]->shape;
    vd_shape half = *whole, other = {0};
    half.rank /= 2;
    VD_TRY(vd_shape_extend(&other, whole, half.rank, whole->rank, c->err));
    if (half.rank == 0 || !vd_shape_equal(&half, &other))
        return vd_invalid(c, "Invalid shape %s: its two halves must match", VD_SHAPE_TEXT(whole));
    vd_window w = main_diagonal(c->in[0], vd_shape_product(&half, 0, half.rank));
    return vd_output_window(c, 0, c->in[0], &w, &half);
}

/* Diagonals `high` down to `low` of each matrix, packed as rows as long as the longest. */
typedef struct {
    int64_t low, high, rows, columns;
} band;

/* The position of a choice has a bit for each of the sub- and superdiagonals being right-aligned.
 */
#define ALIGN "align: enum(LEFT_LEFT|LEFT_RIGHT|RIGHT_LEFT|RIGHT_RIGHT) = "

static int64_t length_of(const band *b, int64_t low, int64_t high)
{
    return VD_MIN(b->rows + VD_MIN(high, 0), b->columns - VD_MAX(low, 0));
}

/* The first forms of these ops have no input `k`, and mean the main diagonal. */
static vd_code read_diagonals(vd_call *c, int k, band *b)
{
    *b = (band){0};
    if (k >= c->n_in)
        return VD_OK;
    VD_TRY(vd_input_rank(c, k, 0, 1));
    if (c->in[k]->count < 1 || c->in[k]->count > 2)
        return vd_invalid(c, "diag_index must have only one or two elements, received %" PRId64,
                          c->in[k]->count);
    b->low = vd_tensor_index(c->in[k], 0);
    b->high = vd_tensor_index(c->in[k], c->in[k]->count - 1);
    if (b->low > b->high)
        return vd_invalid(
            c, "lower_diag_index must not be larger than upper_diag_index: %" PRId64 " > %" PRId64,
            b->low, b->high);
    return VD_OK;
}

/* Reads a band of input 0, and the shape that it has when packed. */
static vd_code read_band(vd_call *c, int k, band *b, vd_shape *packed)
{
    VD_TRY(read_diagonals(c, k, b));
    VD_TRY(vd_input_rank(c, 0, 2, VD_MAX_RANK));
    *packed = c->in[0]->shape;
    b->columns = packed->dims[--packed->rank];
    b->rows = packed->dims[--packed->rank];
    for (int end = 0; end < 2; end++) {
        int64_t d = end ? b->high : b->low;
        if (d != 0 && (d <= -b->rows || d >= b->columns))
            return vd_invalid(c,
                              "%s_diag_index is out of bound: %" PRId64
                              ". It must be between %" PRId64 " and %" PRId64,
                              end ? "upper" : "lower", d, -b->rows, b->columns);
    }
    if (b->low < b->high)
        packed->dims[packed->rank++] = b->high - b->low + 1;
    packed->dims[packed->rank++] = length_of(b, b->low, b->high);
    return VD_OK;
}

static void copy_band(vd_call *c, const band *b, vd_tensor *matrices, vd_tensor *packed, bool packs)
{
    if (matrices->count == 0 || packed->count == 0)
        return;
    int64_t batch = matrices->count / (b->rows * b->columns);
    int64_t longest = packed->shape.dims[packed->shape.rank - 1];
    for (int64_t d = b->low; d <= b->high; d++) {
        int64_t length = length_of(b, d, d);
        if (length <= 0)
            continue;
        bool is_right_aligned = c->attr[0].i >> (d > 0) & 1;
        int64_t start = (b->high - d) * longest + (is_right_aligned ? longest - length : 0);
        vd_window row = {packed->dtype,
                         vd_tensor_at(packed, start),
                         2,
                         {batch, length},
                         {packed->count / batch, 1}};
        vd_window diagonal = {packed->dtype,
                              vd_tensor_at(matrices, d < 0 ? -d * b->columns : d),
                              2,
                              {batch, length},
                              {b->rows * b->columns, b->columns + 1}};
        vd_window_copy(c->pool, packs ? &row : &diagonal, packs ? &diagonal : &row);
    }
}

static vd_code output_padding(vd_call *c, int padding, const vd_shape *shape)
{
    if (padding >= c->n_in)
        return vd_output_zeros(c, 0, shape);
    VD_TRY(vd_input_rank(c, padding, 0, 0));
    VD_TRY(vd_output_new(c, 0, shape));
    vd_elements_fill(c->out[0]->dtype, c->out[0]->data, c->in[padding]->data, c->out[0]->count);
    return VD_OK;
}

static vd_code matrix_diag_part(vd_call *c)
{
    enum { K = 1, PADDING };
    band b;
    vd_shape packed;
    VD_TRY(read_band(c, K, &b, &packed));
    VD_TRY(output_padding(c, PADDING, &packed));
    copy_band(c, &b, c->in[0], c->out[0], true);
    return VD_OK;
}

static vd_code matrix_set_diag(vd_call *c)
{
    enum { DIAGONAL = 1, K };
    band b;
    vd_shape packed;
    VD_TRY(read_band(c, K, &b, &packed));
    if (!vd_shape_equal(&packed, &c->in[DIAGONAL]->shape))
        return vd_invalid(c, "diagonal must have shape %s for an input of shape %s, but has %s",
                          VD_SHAPE_TEXT(&packed), VD_SHAPE_TEXT(&c->in[0]->shape),
                          VD_SHAPE_TEXT(&c->in[DIAGONAL]->shape));
    VD_TRY(vd_output_writable(c, 0, 0));
    copy_band(c, &b, c->out[0], c->in[DIAGONAL], false);
    return VD_OK;
}

/* A size of -1 becomes the least that holds the band, or that of a square if both are. */
static vd_code fit_matrix(vd_call *c, band *b, int64_t longest)
{
    int64_t least_rows = longest - VD_MIN(b->high, 0), least_columns = longest + VD_MAX(b->low, 0);
    if (b->rows == -1 && b->columns == -1)
        b->rows = b->columns = VD_MAX(least_rows, least_columns);
    b->rows = b->rows == -1 ? least_rows : b->rows;
    b->columns = b->columns == -1 ? least_columns : b->columns;
    if (b->rows < least_rows || b->columns < least_columns)
        return vd_invalid(c, "The number of %s is too small.",
                          b->rows < least_rows ? "rows" : "columns");
    if (b->rows > least_rows && b->columns > least_columns)
        return vd_invalid(c, "The number of rows or columns is not consistent with the specified "
                             "d_lower, d_upper, and diagonal.");
    return VD_OK;
}

static vd_code matrix_diag(vd_call *c)
{
    enum { K = 1, ROWS, COLUMNS, PADDING };
    band b;
    VD_TRY(read_diagonals(c, K, &b));
    b.rows = b.columns = -1;
    for (int i = ROWS; i <= COLUMNS && i < c->n_in; i++) {
        VD_TRY(vd_input_rank(c, i, 0, 0));
        *(i == ROWS ? &b.rows : &b.columns) = vd_tensor_index(c->in[i], 0);
    }
    VD_TRY(vd_input_rank(c, 0, b.low < b.high ? 2 : 1, VD_MAX_RANK));
    vd_shape shape = c->in[0]->shape;
    VD_TRY(fit_matrix(c, &b, shape.dims[--shape.rank]));
    if (b.low < b.high && shape.dims[--shape.rank] != b.high - b.low + 1)
        return vd_invalid(c, "The number of diagonals provided in the input does not match the "
                             "lower_diag_index and upper_diag_index range.");
    VD_TRY(vd_shape_extend(&shape, VD_SHAPE(b.rows, b.columns), 0, 2, c->err));
    VD_TRY(output_padding(c, PADDING, &shape));
    copy_band(c, &b, c->out[0], c->in[0], false);
    return VD_OK;
}

static vd_code matrix_band_part(vd_call *c)
{
    const vd_tensor *input = c->in[0];
    VD_TRY(vd_input_rank(c, 0, 2, VD_MAX_RANK));
    const int64_t *sides = input->shape.dims + input->shape.rank - 2;
    int64_t reach[2]; /* Below and above the main diagonal. */
    for (int i = 0; i < 2; i++) {
        VD_TRY(vd_input_rank(c, 1 + i, 0, 0));
        reach[i] = vd_tensor_index(c->in[1 + i], 0);
        if (reach[i] > sides[i])
            return vd_invalid(c,
                              "%s must be negative or less or equal to %" PRId64 ", got: %" PRId64,
                              vd_input_name(c, 1 + i), sides[i], reach[i]);
        reach[i] = reach[i] < 0 ? sides[i] : reach[i];
    }
    VD_TRY(vd_output_zeros(c, 0, &input->shape));
    for (int64_t at = 0, row = 0; at < input->count; at += sides[1], row = (row + 1) % sides[0]) {
        int64_t begin = VD_MAX(row - reach[0], 0), end = VD_MIN(row + reach[1] + 1, sides[1]);
        if (begin < end)
            vd_elements_copy(input->dtype, vd_tensor_at(c->out[0], at + begin),
                             vd_tensor_at(input, at + begin), end - begin);
    }
    return VD_OK;
}

#define OLD ALIGN "LEFT_LEFT, T: type"
#define V3 ALIGN "RIGHT_LEFT, T: type"
#define MAKES                                                                                      \
    "diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T -> output: T"
#define TAKES "input: T, k: int32, padding_value: T -> diagonal: T"
#define SETS "input: T, diagonal: T, k: int32 -> output: T"

const vd_op vd_array_diagonal_ops[] = {
    {"Diag", "diagonal: T -> output: T", "T: type", diag},
    {"DiagPart", "input: T -> diagonal: T", "T: type", diag_part},
    {"MatrixDiag", "diagonal: T -> output: T", OLD, matrix_diag},
    {"MatrixDiagV2", MAKES, OLD, matrix_diag},
    {"MatrixDiagV3", MAKES, V3, matrix_diag},
    {"MatrixDiagPart", "input: T -> diagonal: T", OLD, matrix_diag_part},
    {"MatrixDiagPartV2", TAKES, OLD, matrix_diag_part},
    {"MatrixDiagPartV3", TAKES, V3, matrix_diag_part},
    {"MatrixSetDiag", "input: T, diagonal: T -> output: T", OLD, matrix_set_diag},
    {"MatrixSetDiagV2", SETS, OLD, matrix_set_diag},
    {"MatrixSetDiagV3", SETS, V3, matrix_set_diag},
    {"MatrixBandPart", "input: T, num_lower: Tindex, num_upper: Tindex -> band: T",
     "T: type, Tindex: type(index) = int64", matrix_band_part},
    {0},
};
