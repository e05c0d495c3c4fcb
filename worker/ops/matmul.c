/* Dense matrix products. */
#include "worker/ops/matmul.h"

#include "worker/ops/gemm.h"
#include "worker/ops/loops.h"

enum { TRANSPOSE_A, TRANSPOSE_B, FUSED_OPS, LEAKY_ALPHA };

/* Takes the sizes and elements from the operands, given the transpositions in `g`. */
static vd_code describe(vd_call *c, const vd_tensor *a, const vd_tensor *b, vd_gemm *g)
{
    const int64_t *a_dims = &a->shape.dims[a->shape.rank - 2];
    const int64_t *b_dims = &b->shape.dims[b->shape.rank - 2];
    g->dtype = a->dtype;
    g->a = a->data;
    g->b = b->data;
    g->m = a_dims[g->transpose_a];
    g->k = a_dims[!g->transpose_a];
    g->n = b_dims[!g->transpose_b];
    if (g->k != b_dims[g->transpose_b])
        return vd_invalid(c, "Matrix size-incompatible: In[0]: %s, In[1]: %s",
                          VD_SHAPE_TEXT(&a->shape), VD_SHAPE_TEXT(&b->shape));
    return VD_OK;
}

static vd_shape batch_of(const vd_tensor *matrices)
{
    vd_shape batch = matrices->shape;
    batch.rank -= 2;
    return batch;
}

/* For each place in `batch`, the number of the matrix that is broadcast to it. */
static vd_code number_matrices(vd_call *c, const vd_tensor *matrices, const vd_shape *batch,
                               vd_tensor **out)
{
    vd_shape own = batch_of(matrices);
    vd_tensor *numbers;
    VD_TRY(vd_temporary(c, VD_I64, &own, &numbers));
    VD_TRY(vd_temporary(c, VD_I64, batch, out));
    for (int64_t i = 0; i < numbers->count; i++)
        ((int64_t *)numbers->data)[i] = i;
    vd_broadcast_loop(NULL, vd_cast_loop(VD_I64, VD_I64), *out, &numbers, 1);
    return VD_OK;
}

static vd_code multiply_each(vd_call *c, vd_gemm *g, const vd_tensor *a, const vd_tensor *b,
                             const vd_tensor *product)
{
    if (product->count == 0)
        return VD_OK;
    g->c = product->data;
    int64_t count = product->count / (g->m * g->n);
    /* With one matrix on the right, those on the left are just more rows. */
    if (count == 1 || (!g->transpose_a && b->count == g->k * g->n)) {
        g->m *= count;
        return vd_gemm_run(c->pool, g, c->err);
    }
    vd_shape batch = batch_of(product);
    vd_tensor *a_index, *b_index;
    VD_TRY(number_matrices(c, a, &batch, &a_index));
    VD_TRY(number_matrices(c, b, &batch, &b_index));
    return vd_gemm_batch(c->pool, g, count, a_index->data, b_index->data, c->err);
}

vd_code vd_multiply_batches(vd_call *c, vd_tensor *a, bool transpose_a, vd_tensor *b,
                            bool transpose_b, vd_tensor **product)
{
    /* Integers wrap, so the low bits of a wider product are the narrower product. */
    vd_dtype wanted = vd_output_type(c, 0), dtype = wanted;
    if (dtype != VD_F32 && dtype != VD_F64)
        dtype = vd_dtype_size(dtype) <= sizeof(int32_t) ? VD_I32 : VD_I64;
    VD_TRY(vd_converted(c, a, dtype, &a));
    VD_TRY(vd_converted(c, b, dtype, &b));
    vd_gemm g = {.transpose_a = transpose_a, .transpose_b = transpose_b};
    vd_shape shape = batch_of(a), b_batch = batch_of(b);
    if (vd_broadcast_shapes(&shape, &b_batch, &shape, c->err) != VD_OK)
        return vd_invalid(c, "In[0] and In[1] must have compatible batch dimensions: %s vs. %s",
                          VD_SHAPE_TEXT(&a->shape), VD_SHAPE_TEXT(&b->shape));
    VD_TRY(describe(c, a, b, &g));
    shape.dims[shape.rank++] = g.m;
    shape.dims[shape.rank++] = g.n;
    VD_TRY(vd_temporary(c, dtype, &shape, product));
    VD_TRY(multiply_each(c, &g, a, b, *product));
    return vd_converted(c, *product, wanted, product);
}

static vd_code batch_matmul(vd_call *c)
{
    for (int i = 0; i < 2; i++)
        if (c->in[i]->shape.rank < 2)
            return vd_invalid(c, "In[%d] ndims must be >= 2: %d", i, c->in[i]->shape.rank);
    vd_tensor *product;
    VD_TRY(vd_multiply_batches(c, c->in[0], c->attr[TRANSPOSE_A].b, c->in[1],
                               c->attr[TRANSPOSE_B].b, &product));
    return vd_output_share(c, 0, product, NULL);
}

static vd_code batch_matmul_v1(vd_call *c)
{
    vd_shape a = batch_of(c->in[0]), b = batch_of(c->in[1]);
    if (!vd_shape_equal(&a, &b))
        return vd_invalid(c, "In[0] and In[1] must have the same batch dimensions: %s vs. %s",
                          VD_SHAPE_TEXT(&c->in[0]->shape), VD_SHAPE_TEXT(&c->in[1]->shape));
    return batch_matmul(c);
}

static vd_code check_matrices(vd_call *c)
{
    const vd_shape *a = &c->in[0]->shape, *b = &c->in[1]->shape;
    if (a->rank == 2 && b->rank == 2)
        return VD_OK;
    return vd_invalid(c, "In[0] and In[1] %s: %s vs. %s",
                      a->rank == b->rank ? "ndims must be == 2" : "has different ndims",
                      VD_SHAPE_TEXT(a), VD_SHAPE_TEXT(b));
}

static vd_code matmul(vd_call *c)
{
    VD_TRY(check_matrices(c));
    return batch_matmul(c);
}

/* What follows the product in a _FusedMatMul. */
typedef struct {
    bool has_addend;
    vd_loop activation;
} fusion;

static vd_code prepare_fusion(vd_kernel *kernel, vd_error *err)
{
    const vd_attr *ops = &kernel->attr[FUSED_OPS];
    fusion *f = kernel->state = vd_arena_alloc(kernel->arena, 1, sizeof *f);
    size_t known = ops->count > 0 && strcmp(ops->items[0].s, "BiasAdd") == 0;
    if (known && known < ops->count)
        known += f->has_addend = strcmp(ops->items[known].s, "Add") == 0;
    if (known && known < ops->count)
        known += (f->activation = vd_activation_loop(ops->items[known].s, VD_F32)) != NULL;
    if (ops->count == 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Fused MatMul must have at least one fused op.");
    if (known < ops->count)
        return vd_fail(err, VD_UNIMPLEMENTED, "Fusion is not implemented: %s in place %zu",
                       ops->items[known].s, known);
    if (kernel->n_in != 3 + f->has_addend)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Fused MatMul must have %s",
                       f->has_addend ? "two extra arguments: bias and addend."
                                     : "one extra argument: bias.");
    return VD_OK;
}

static void finish_tile(const vd_gemm *tile, int64_t column)
{
    const vd_call *c = tile->context;
    const fusion *f = c->kernel->state;
    for (int64_t i = 0; i < tile->m; i++) {
        float *row = (float *)tile->c + i * tile->ldc;
        vd_combine(vd_add_loops[VD_F32], row, row, (float *)c->in[2]->data + column, tile->n);
        if (f->has_addend)
            vd_combine(vd_add_loops[VD_F32], row, row,
                       (float *)c->in[3]->data + (row - (float *)c->out[0]->data), tile->n);
        if (f->activation)
            vd_combine_scalar(f->activation, row, row, &c->attr[LEAKY_ALPHA].f, tile->n);
    }
}

static vd_code fused_matmul(vd_call *c)
{
    vd_gemm g = {.transpose_a = c->attr[TRANSPOSE_A].b,
                 .transpose_b = c->attr[TRANSPOSE_B].b,
                 .finish = finish_tile,
                 .context = c};
    VD_TRY(check_matrices(c));
    VD_TRY(describe(c, c->in[0], c->in[1], &g));
    VD_TRY(vd_output_new(c, 0, VD_SHAPE(g.m, g.n)));
    const vd_shape *shape = &c->out[0]->shape;
    if (c->in[2]->count != g.n)
        return vd_invalid(c, "Must provide as many biases as the product has columns: %s vs. %s",
                          VD_SHAPE_TEXT(&c->in[2]->shape), VD_SHAPE_TEXT(shape));
    if (c->n_in > 3 && !vd_shape_equal(&c->in[3]->shape, shape))
        return vd_invalid(c, "The addend must have the shape of the product: %s vs. %s",
                          VD_SHAPE_TEXT(&c->in[3]->shape), VD_SHAPE_TEXT(shape));
    g.c = c->out[0]->data;
    return vd_gemm_run(c->pool, &g, c->err);
}

#define TRANSPOSES "transpose_a: bool = false, transpose_b: bool = false, "
#define ADJOINTS "adj_x: bool = false, adj_y: bool = false, "
#define NUMBER "type(floats|halves|ints)"

const vd_op vd_matmul_ops[] = {
    {"MatMul", "a: T, b: T -> product: T", TRANSPOSES VD_T_NUMBER, matmul, VD_OP_WIDENS},
    {"SparseMatMul", "a: Ta, b: Tb -> product: float",
     TRANSPOSES "Ta: type(float|bfloat16) = float, Tb: type(float|bfloat16) = float", matmul,
     VD_OP_WIDENS},
    {"BatchMatMul", "x: T, y: T -> output: T", ADJOINTS VD_T_NUMBER, batch_matmul_v1, VD_OP_WIDENS},
    {"BatchMatMulV2", "x: T, y: T -> output: T", ADJOINTS VD_T_NUMBER, batch_matmul, VD_OP_WIDENS},
    {"BatchMatMulV3", "x: Ta, y: Tb -> output: Tout",
     ADJOINTS "Ta: " NUMBER ", Tb: " NUMBER ", Tout: " NUMBER, batch_matmul, VD_OP_WIDENS},
    {"_FusedMatMul", "a: T, b: T, args: num_args*T -> product: T",
     TRANSPOSES "fused_ops: list(string) = [], leakyrelu_alpha: float = 0.2, "
                "T: type(float|halves), num_args: int",
     fused_matmul, VD_OP_WIDENS, .prepare = prepare_fusion},
    {0},
};
