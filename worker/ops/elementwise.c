#include "worker/ops/elementwise.h"

/* Dimension `i` of `shape`, counted from the last, with ones before the first. */
static int64_t from_end(const vd_shape *shape, int i)
{
    return i < shape->rank ? shape->dims[shape->rank - 1 - i] : 1;
}

vd_code vd_broadcast_shapes(const vd_shape *a, const vd_shape *b, vd_shape *out, vd_error *err)
{
    vd_shape both = a->rank > b->rank ? *a : *b;
    for (int i = 0; i < both.rank; i++) {
        int64_t x = from_end(a, i), y = from_end(b, i);
        if (x != y && x != 1 && y != 1)
            return vd_fail(err, VD_INVALID_ARGUMENT, "Incompatible shapes: %s vs. %s",
                           VD_SHAPE_TEXT(a), VD_SHAPE_TEXT(b));
        both.dims[both.rank - 1 - i] = x == 1 ? y : x;
    }
    *out = both;
    return VD_OK;
}

/* The output's dimensions, innermost first, merged wherever every input allows it. */
typedef struct {
    vd_loop loop;
    vd_tensor *out;
    vd_tensor *const *in;
    int n_in, rank;
    int64_t dims[VD_MAX_RANK];
    int64_t strides[VD_MAX_RANK][VD_MAX_OPERANDS];
} walk;

static void collapse(walk *w)
{
    int64_t inside[VD_MAX_OPERANDS] = {1, 1, 1};
    w->rank = 0;
    for (int i = 0; i < w->out->shape.rank; i++) {
        int64_t size = from_end(&w->out->shape, i), *strides = w->strides[w->rank];
        if (size == 1)
            continue;
        bool continues = w->rank > 0;
        for (int k = 0; k < w->n_in; k++) {
            int64_t own = from_end(&w->in[k]->shape, i);
            strides[k] = own == 1 ? 0 : inside[k];
            inside[k] *= own;
            continues = continues && !strides[k] == !w->strides[w->rank - 1][k];
        }
        if (continues)
            w->dims[w->rank - 1] *= size;
        else
            w->dims[w->rank++] = size;
    }
}

static void walk_range(void *context, int64_t begin, int64_t end)
{
    const walk *w = context;
    int64_t index[VD_MAX_RANK] = {0}, rest = begin;
    for (int d = 0; d < w->rank; d++) {
        index[d] = rest % w->dims[d];
        rest /= w->dims[d];
    }
    int64_t sizes[VD_MAX_OPERANDS], row[VD_MAX_OPERANDS] = {0};
    for (int k = 0; k < w->n_in; k++) {
        sizes[k] = (int64_t)vd_dtype_size(w->in[k]->dtype);
        for (int d = 1; d < w->rank; d++)
            row[k] += index[d] * w->strides[d][k];
    }
    size_t out_size = vd_dtype_size(w->out->dtype);
    for (int64_t column = index[0]; begin < end; column = 0) {
        vd_operand in[VD_MAX_OPERANDS];
        for (int k = 0; k < w->n_in; k++) {
            int64_t step = w->strides[0][k];
            in[k] =
                (vd_operand){(char *)w->in[k]->data + (row[k] + column * step) * sizes[k], step};
        }
        int64_t count = VD_MIN(w->dims[0] - column, end - begin);
        w->loop((char *)w->out->data + begin * out_size, in, count);
        begin += count;
        for (int d = 1; d < w->rank; d++) {
            int64_t move = index[d] + 1 < w->dims[d] ? 1 : -index[d];
            index[d] += move;
            for (int k = 0; k < w->n_in; k++)
                row[k] += move * w->strides[d][k];
            if (move == 1)
                break;
        }
    }
}

void vd_broadcast_loop(vd_pool *pool, vd_loop loop, vd_tensor *out, vd_tensor *const *in, int n_in)
{
    if (out->count == 0)
        return;
    vd_operand whole[VD_MAX_OPERANDS];
    bool one_run = out->count <= VD_ELEMENT_GRAIN;
    for (int k = 0; k < n_in; k++) {
        whole[k] = (vd_operand){in[k]->data, in[k]->count == out->count};
        one_run = one_run && (whole[k].step || in[k]->count == 1);
    }
    if (one_run) {
        loop(out->data, whole, out->count);
        return;
    }
    walk w = {loop, out, in, n_in};
    collapse(&w);
    vd_parallel_for(pool, out->count, VD_ELEMENT_GRAIN, walk_range, &w);
}

vd_code vd_output_loop(vd_call *c, vd_loop loop, vd_tensor *const *in, int n_in)
{
    if (!loop)
        return vd_invalid(c, "%s does not support %s", c->kernel->op->name,
                          vd_dtype_name(in[n_in - 1]->dtype));
    vd_shape wider;
    const vd_shape *shape = &in[0]->shape;
    for (int k = 1; k < n_in; k++) {
        if (in[k]->shape.rank > 0 && !vd_shape_equal(shape, &in[k]->shape)) {
            VD_TRY(vd_broadcast_shapes(shape, &in[k]->shape, &wider, c->err));
            shape = &wider;
        }
    }
    VD_TRY(vd_output_reusing(c, 0, shape));
    vd_broadcast_loop(c->pool, loop, c->out[0], in, n_in);
    return VD_OK;
}

static vd_loop loop_of(const vd_call *c)
{
    return ((const vd_loop *)c->variant)[c->in[0]->dtype];
}

vd_code vd_run_unary(vd_call *c)
{
    return vd_output_loop(c, loop_of(c), c->in, 1);
}

vd_code vd_run_broadcast(vd_call *c)
{
    return vd_output_loop(c, loop_of(c), c->in, c->n_in);
}

vd_code vd_run_alike(vd_call *c)
{
    VD_TRY(vd_inputs_alike(c, 0, 1));
    return vd_run_broadcast(c);
}

vd_code vd_run_with_attr(vd_call *c)
{
    VD_TRY(vd_inputs_alike(c, 0, c->n_in - 1));
    vd_number value = vd_number_of(c->in[0]->dtype, c->attr[0].f);
    vd_tensor scalar = {.dtype = c->in[0]->dtype, .count = 1, .data = &value};
    vd_tensor *in[] = {c->in[0], c->in[c->n_in - 1], NULL};
    in[c->n_in] = &scalar;
    return vd_output_loop(c, loop_of(c), in, c->n_in + 1);
}
