/* Factorizations of batches of matrices, and what they solve. All compute in double. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "worker/ops/elementwise.h"
#include "worker/ops/window.h"

typedef struct {
    double *at;
    int64_t rows, columns;
} matrix;

#define AT(m, row, column) (m).at[(row) * (m).columns + (column)]

static matrix matrix_of(const vd_tensor *batch, int64_t i)
{
    const int64_t *last = &batch->shape.dims[batch->shape.rank - 2];
    return (matrix){(double *)batch->data + i * last[0] * last[1], last[0], last[1]};
}

static int64_t batch_size(const vd_tensor *batch)
{
    return vd_shape_product(&batch->shape, 0, batch->shape.rank - 2);
}

/* How many of the matrices have anything in them. */
static int64_t filled(const vd_tensor *batch)
{
    return batch->count ? batch_size(batch) : 0;
}

/* A copy that the kernel may change. */
static vd_code input_matrices(vd_call *c, int i, bool transposes, vd_tensor **out)
{
    VD_TRY(vd_input_rank(c, i, 2, VD_MAX_RANK));
    vd_tensor *given = c->in[i];
    int order[VD_MAX_RANK], rank = given->shape.rank;
    for (int k = 0; k < rank; k++)
        order[k] = transposes && k >= rank - 2 ? 2 * rank - 3 - k : k;
    VD_TRY(vd_transposed(c, given, order, &given));
    VD_TRY(vd_temporary(c, VD_F64, &given->shape, out));
    vd_cast_elements(VD_F64, (*out)->data, given->dtype, given->data, given->count);
    return VD_OK;
}

static vd_code input_squares(vd_call *c, bool transposes, vd_tensor **out)
{
    VD_TRY(input_matrices(c, 0, transposes, out));
    matrix m = matrix_of(*out, 0);
    if (m.rows != m.columns)
        return vd_invalid(c, "Input matrix must be square, but has shape %s",
                          VD_SHAPE_TEXT(&c->in[0]->shape));
    return VD_OK;
}

/* As many as `like` has, with ones on the diagonal. */
static vd_code identities(vd_call *c, const vd_tensor *like, int64_t rows, int64_t columns,
                          vd_tensor **out)
{
    vd_shape shape = like->shape;
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = columns;
    VD_TRY(vd_temporary(c, VD_F64, &shape, out));
    vd_elements_zero(VD_F64, (*out)->data, (*out)->count);
    for (int64_t i = 0; i < filled(*out); i++)
        for (int64_t k = 0; k < VD_MIN(rows, columns); k++)
            AT(matrix_of(*out, i), k, k) = 1;
    return VD_OK;
}

static void subtract(double *restrict to, double factor, const double *restrict from, int64_t count)
{
    for (int64_t k = 0; k < count; k++)
        to[k] -= factor * from[k];
}

static void swap_rows(matrix m, int64_t i, int64_t k)
{
    for (int64_t j = 0; j < m.columns; j++) {
        double kept = AT(m, i, j);
        AT(m, i, j) = AT(m, k, j);
        AT(m, k, j) = kept;
    }
}

/* Makes `a` upper triangular by row operations, which `b` undergoes too. Returns the sign of their
 * determinant, or 0 if `a` is singular. */
static int eliminate(matrix a, matrix b)
{
    int sign = 1;
    for (int64_t k = 0; k < a.rows; k++) {
        int64_t pivot = k;
        for (int64_t i = k + 1; i < a.rows; i++)
            pivot = fabs(AT(a, i, k)) > fabs(AT(a, pivot, k)) ? i : pivot;
        if (AT(a, pivot, k) == 0)
            return 0;
        if (pivot != k) {
            swap_rows(a, pivot, k);
            swap_rows(b, pivot, k);
            sign = -sign;
        }
        for (int64_t i = k + 1; i < a.rows; i++) {
            double factor = AT(a, i, k) / AT(a, k, k);
            subtract(&AT(a, i, k), factor, &AT(a, k, k), a.columns - k);
            subtract(&AT(b, i, 0), factor, &AT(b, k, 0), b.columns);
        }
    }
    return sign;
}

/* Replaces `b` by the solution, reading one triangle of `a`. */
static void substitute(matrix a, bool is_lower, matrix b)
{
    for (int64_t step = 0; step < a.rows; step++) {
        int64_t i = is_lower ? step : a.rows - 1 - step;
        for (int64_t k = is_lower ? 0 : i + 1; k < (is_lower ? i : a.rows); k++)
            subtract(&AT(b, i, 0), AT(a, i, k), &AT(b, k, 0), b.columns);
        for (int64_t j = 0; j < b.columns; j++)
            AT(b, i, j) /= AT(a, i, i);
    }
}

static vd_code refuse_sides(vd_call *c)
{
    return vd_invalid(c, "The matrix and the right-hand side have incompatible shapes: %s and %s",
                      VD_SHAPE_TEXT(&c->in[0]->shape), VD_SHAPE_TEXT(&c->in[1]->shape));
}

/* With one input, inverts it. */
static vd_code solve(vd_call *c)
{
    vd_tensor *a, *b;
    VD_TRY(input_squares(c, c->attr[0].b, &a));
    int64_t n = matrix_of(a, 0).rows;
    VD_TRY(c->n_in == 1 ? identities(c, a, n, n, &b) : input_matrices(c, 1, false, &b));
    vd_shape wanted = b->shape;
    wanted.dims[wanted.rank - 1] = n;
    if (!vd_shape_equal(&wanted, &a->shape))
        return refuse_sides(c);
    for (int64_t i = 0; i < filled(b); i++) {
        if (!eliminate(matrix_of(a, i), matrix_of(b, i)))
            return vd_invalid(c, "Input %sis not invertible.", c->n_in == 1 ? "" : "matrix ");
        substitute(matrix_of(a, i), false, matrix_of(b, i));
    }
    return vd_output_converted(c, 0, b);
}

static vd_code triangular_solve(vd_call *c)
{
    enum { LOWER, ADJOINT };
    vd_tensor *a, *b;
    VD_TRY(input_squares(c, c->attr[ADJOINT].b, &a));
    VD_TRY(input_matrices(c, 1, false, &b));
    matrix side = matrix_of(b, 0);
    vd_shape shape = b->shape;
    shape.dims[shape.rank - 1] = side.rows;
    if (side.rows != matrix_of(a, 0).rows)
        return refuse_sides(c);
    VD_TRY(vd_broadcast_shapes(&a->shape, &shape, &shape, c->err));
    VD_TRY(vd_broadcasted(c, a, &shape, &a));
    shape.dims[shape.rank - 1] = side.columns;
    VD_TRY(vd_broadcasted(c, b, &shape, &b));
    for (int64_t i = 0; i < filled(b); i++)
        substitute(matrix_of(a, i), c->attr[LOWER].b != c->attr[ADJOINT].b, matrix_of(b, i));
    return vd_output_converted(c, 0, b);
}

/* With two outputs, the sign and the logarithm of the magnitude. */
static vd_code determinant(vd_call *c)
{
    vd_tensor *a;
    VD_TRY(input_squares(c, false, &a));
    vd_shape shape = a->shape;
    shape.rank -= 2;
    for (int k = 0; k < c->n_out; k++)
        VD_TRY(vd_output_new(c, k, &shape));
    for (int64_t i = 0; i < batch_size(a); i++) {
        matrix m = matrix_of(a, i);
        double sign = eliminate(m, (matrix){m.at}), logarithm = sign == 0 ? -INFINITY : 0;
        for (int64_t k = 0; sign != 0 && k < m.rows; k++) {
            sign = AT(m, k, k) < 0 ? -sign : sign;
            logarithm += log(fabs(AT(m, k, k)));
        }
        double results[] = {c->n_out == 1 ? sign * exp(logarithm) : sign, logarithm};
        for (int k = 0; k < VD_MIN(c->n_out, 2); k++)
            vd_cast_elements(c->out[k]->dtype, vd_tensor_at(c->out[k], i), VD_F64, &results[k], 1);
    }
    return VD_OK;
}

/* A matrix that is not positive definite gives a triangle of NaN. */
static void factor_lower(matrix m)
{
    bool is_definite = true;
    for (int64_t i = 0; i < m.rows; i++)
        for (int64_t j = 0; j <= i; j++) {
            double rest = AT(m, i, j);
            for (int64_t k = 0; k < j; k++)
                rest -= AT(m, i, k) * AT(m, j, k);
            is_definite &= j < i || rest > 0;
            AT(m, i, j) = j < i ? rest / AT(m, j, j) : sqrt(rest);
        }
    for (int64_t i = 0; i < m.rows; i++)
        for (int64_t j = is_definite ? i + 1 : 0; j < m.rows; j++)
            AT(m, i, j) = j > i ? 0 : NAN;
}

static vd_code cholesky(vd_call *c)
{
    vd_tensor *a;
    VD_TRY(input_squares(c, false, &a));
    for (int64_t i = 0; i < filled(a); i++)
        factor_lower(matrix_of(a, i));
    return vd_output_converted(c, 0, a);
}

/* Applies I - tau v v' to the columns of `m` from `first` on. v is 1 in row k, and below that is
 * column k of `reflectors`. */
static void reflect(matrix reflectors, int64_t k, double tau, matrix m, int64_t first, double *sums)
{
    int64_t width = m.columns - first;
    memcpy(sums, &AT(m, k, first), (size_t)width * sizeof *sums);
    for (int64_t i = k + 1; i < m.rows; i++)
        subtract(sums, -AT(reflectors, i, k), &AT(m, i, first), width);
    for (int64_t i = k; i < m.rows; i++)
        subtract(&AT(m, i, first), i == k ? tau : tau * AT(reflectors, i, k), sums, width);
}

/* Householder's method, with LAPACK's signs. `q` and `r` start as identities. */
static void factor_qr(matrix a, matrix q, matrix r, double *taus, double *sums)
{
    int64_t steps = VD_MIN(a.rows, a.columns);
    for (int64_t k = 0; k < steps; k++) {
        double head = AT(a, k, k), tail = 0;
        for (int64_t i = k + 1; i < a.rows; i++)
            tail += AT(a, i, k) * AT(a, i, k);
        taus[k] = 0;
        if (!(tail <= DBL_MIN)) {
            double beta = AT(a, k, k) = (head >= 0 ? -1 : 1) * sqrt(head * head + tail);
            taus[k] = (beta - head) / beta;
            for (int64_t i = k + 1; i < a.rows; i++)
                AT(a, i, k) /= head - beta;
            reflect(a, k, taus[k], a, k + 1, sums);
        }
        memcpy(&AT(r, k, k), &AT(a, k, k), (size_t)(a.columns - k) * sizeof *r.at);
    }
    for (int64_t k = steps - 1; k >= 0; k--)
        reflect(a, k, taus[k], q, k, sums);
}

static vd_code qr(vd_call *c)
{
    vd_tensor *a, *q, *r;
    double *taus, *sums;
    VD_TRY(input_matrices(c, 0, false, &a));
    matrix m = matrix_of(a, 0);
    int64_t inner = c->attr[0].b ? m.rows : VD_MIN(m.rows, m.columns);
    VD_TRY(identities(c, a, m.rows, inner, &q));
    VD_TRY(identities(c, a, inner, m.columns, &r));
    VD_TRY(vd_scratch(c, inner, sizeof *taus, &taus));
    VD_TRY(vd_scratch(c, VD_MAX(inner, m.columns), sizeof *sums, &sums));
    for (int64_t i = 0; i < filled(a); i++)
        factor_qr(matrix_of(a, i), matrix_of(q, i), matrix_of(r, i), taus, sums);
    VD_TRY(vd_output_converted(c, 0, q));
    return vd_output_converted(c, 1, r);
}

#define LINALG(name, ports, attrs, kernel)                                                         \
    {                                                                                              \
        name, ports, attrs "T: type(floats|halves)", kernel, VD_OP_WIDENS                          \
    }
#define ADJOINT_ATTR "adjoint: bool = false, "

const vd_op vd_linalg_ops[] = {
    LINALG("MatrixInverse", "input: T -> output: T", ADJOINT_ATTR, solve),
    LINALG("MatrixSolve", "matrix: T, rhs: T -> output: T", ADJOINT_ATTR, solve),
    LINALG("MatrixTriangularSolve", "matrix: T, rhs: T -> output: T",
           "lower: bool = true, " ADJOINT_ATTR, triangular_solve),
    LINALG("MatrixDeterminant", "input: T -> output: T", "", determinant),
    LINALG("LogMatrixDeterminant", "input: T -> sign: T, log_abs_determinant: T", "", determinant),
    LINALG("Cholesky", "input: T -> output: T", "", cholesky),
    LINALG("Qr", "input: T -> q: T, r: T", "full_matrices: bool = false, ", qr),
    {0},
};
