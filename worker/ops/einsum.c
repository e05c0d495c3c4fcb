/* Einsum. Each operand is brought to [batch, own, contracted] by taking diagonals, transposing and
 * summing out the labels that nothing else has; a batched product and one more copy finish it. */
#include <inttypes.h>

#include "worker/ops/loops.h"
#include "worker/ops/matmul.h"
#include "worker/ops/reduce.h"
#include "worker/ops/window.h"

/* A label is a byte of the equation, or BROADCAST + i for the i-th last axis under an ellipsis. */
enum { BROADCAST = 256, LABEL_LIMIT = BROADCAST + VD_MAX_RANK, NO_LABEL = -1 };

typedef struct {
    int count;
    int items[VD_MAX_RANK];
} labels;

typedef struct {
    labels named;
    int ellipsis; /* How many labels come before it, or -1. */
} term;

/* Terms by position, and as bits the sets of them that a label is in. */
enum { OUTPUT = 2, TERMS };
enum { IN_FIRST = 1, IN_SECOND = 2, IN_BOTH = 3, IN_OUTPUT = 4 };

static vd_code parse_term(const char *text, const char *end, term *t, vd_error *err)
{
    for (t->ellipsis = -1; text < end; text++) {
        if (*text == '.' && t->ellipsis < 0 && end - text >= 3 && strncmp(text, "...", 3) == 0) {
            t->ellipsis = t->named.count;
            text += 2;
        } else if (*text == '.' || *text == ',') {
            return vd_fail(err, VD_INVALID_ARGUMENT, "A '%c' is out of place", *text);
        } else if (t->named.count == VD_MAX_RANK) {
            return vd_fail(err, VD_INVALID_ARGUMENT, "A term has over %d labels", VD_MAX_RANK);
        } else {
            t->named.items[t->named.count++] = (unsigned char)*text;
        }
    }
    return VD_OK;
}

static vd_code parse_equation(const char *text, int inputs, term *terms, vd_error *err)
{
    const char *arrow = strstr(text, "->");
    if (!arrow || strstr(arrow + 2, "->"))
        return vd_fail(err, VD_INVALID_ARGUMENT, "Expecting exactly one '->'");
    const char *comma = memchr(text, ',', arrow - text);
    if (inputs != (comma ? 2 : 1))
        return vd_fail(err, VD_INVALID_ARGUMENT, "Expected %d inputs but got: %d", comma ? 2 : 1,
                       inputs);
    VD_TRY(parse_term(text, comma ? comma : arrow, &terms[0], err));
    if (comma)
        VD_TRY(parse_term(comma + 1, arrow, &terms[1], err));
    return parse_term(arrow + 2, arrow + strlen(arrow), &terms[OUTPUT], err);
}

static vd_code prepare_einsum(vd_kernel *kernel, vd_error *err)
{
    const char *equation = kernel->attr[0].s;
    kernel->state = vd_arena_alloc(kernel->arena, TERMS, sizeof(term));
    return vd_error_wrap(err, parse_equation(equation, kernel->n_in, kernel->state, err),
                         "In the einsum equation '%s'", equation);
}

/* The equation applied to the shapes of one call. An operand's axis of size one under an ellipsis
 * has no label, so what it is broadcast against belongs to the other operand alone. */
typedef struct {
    labels axes[TERMS];
    int64_t sizes[LABEL_LIMIT];
    uint8_t users[LABEL_LIMIT];
    int broadcast_rank;
} binding;

static labels expand(const term *t, int hidden)
{
    labels all = {0};
    for (int i = 0; i <= t->named.count; i++) {
        for (int k = hidden - 1; i == t->ellipsis && k >= 0; k--)
            all.items[all.count++] = BROADCAST + k;
        if (i < t->named.count)
            all.items[all.count++] = t->named.items[i];
    }
    return all;
}

static vd_code bind_input(vd_call *c, int i, binding *b)
{
    const term *t = (const term *)c->kernel->state + i;
    const vd_shape *shape = &c->in[i]->shape;
    int hidden = shape->rank - t->named.count;
    if (hidden < 0 || (hidden > 0 && t->ellipsis < 0))
        return vd_invalid(c, "Expected input %d to have rank %s%d but got: %d", i,
                          t->ellipsis < 0 ? "" : "at least ", t->named.count, shape->rank);
    b->broadcast_rank = VD_MAX(b->broadcast_rank, hidden);
    b->axes[i] = expand(t, hidden);
    for (int axis = 0; axis < shape->rank; axis++) {
        int *label = &b->axes[i].items[axis];
        int64_t size = shape->dims[axis];
        if (*label >= BROADCAST && size == 1) {
            *label = NO_LABEL;
        } else if (!b->users[*label] || b->sizes[*label] == size) {
            b->sizes[*label] = size;
            b->users[*label] |= 1 << i;
        } else if (*label >= BROADCAST) {
            return vd_invalid(c, "Invalid broadcasting dimensions: %s vs. %s",
                              VD_SHAPE_TEXT(&c->in[0]->shape), VD_SHAPE_TEXT(shape));
        } else {
            return vd_invalid(c,
                              "Expected dimension %" PRId64 " at axis %d of the input shaped %s "
                              "but got dimension %" PRId64,
                              b->sizes[*label], axis, VD_SHAPE_TEXT(shape), size);
        }
    }
    return VD_OK;
}

static vd_code bind_output(vd_call *c, binding *b, vd_shape *shape)
{
    const term *t = (const term *)c->kernel->state + OUTPUT;
    if (b->broadcast_rank > 0 && t->ellipsis < 0)
        return vd_invalid(c,
                          "Output contains %d broadcasting dimension(s) but no ellipsis (...) was "
                          "found in the output subscripts.",
                          b->broadcast_rank);
    if (t->named.count + b->broadcast_rank > VD_MAX_RANK)
        return vd_invalid(c, "The output would have over %d dimensions", VD_MAX_RANK);
    b->axes[OUTPUT] = expand(t, b->broadcast_rank);
    shape->rank = b->axes[OUTPUT].count;
    for (int axis = 0; axis < shape->rank; axis++) {
        int label = b->axes[OUTPUT].items[axis];
        if (!b->users[label] && label < BROADCAST)
            return vd_invalid(c, "Output label '%c' is in no input", label);
        shape->dims[axis] = b->users[label] & IN_BOTH ? b->sizes[label] : 1;
        b->users[label] |= IN_OUTPUT;
    }
    int64_t count;
    return vd_shape_count(shape, &count, c->err);
}

/* Appends the labels that exactly `users` have, and returns the product of their sizes. They come
 * in the order of the output if it has them, and else of the first operand that does. */
static int64_t append_group(labels *order, const binding *b, int users)
{
    const labels *source = &b->axes[users & IN_OUTPUT ? OUTPUT : users & IN_FIRST ? 0 : 1];
    int64_t size = 1;
    for (int i = 0; i < source->count; i++) {
        int label = source->items[i];
        bool wanted = label != NO_LABEL && b->users[label] == users;
        for (int k = 0; k < i; k++)
            wanted = wanted && source->items[k] != label;
        if (wanted) {
            order->items[order->count++] = label;
            size *= b->sizes[label];
        }
    }
    return size;
}

/* One axis for each label in `order`. A label that `tensor` repeats runs along the diagonal. */
static vd_window window_by(const vd_tensor *tensor, const labels *axes, const labels *order,
                           const binding *b)
{
    vd_window whole = vd_window_of(tensor), w = {whole.dtype, whole.data, order->count};
    for (int i = 0; i < order->count; i++) {
        w.dims[i] = b->sizes[order->items[i]];
        for (int axis = 0; axis < axes->count; axis++)
            w.strides[i] += axes->items[axis] == order->items[i] ? whole.strides[axis] : 0;
    }
    return w;
}

/* Operand `i` as [batch, own, contracted], or with the last two swapped if that spares a copy. */
static vd_code as_matrices(vd_call *c, int i, const binding *b, vd_tensor **out, bool *swapped)
{
    const int groups[] = {IN_BOTH | IN_OUTPUT, 1 << i | IN_OUTPUT, IN_BOTH};
    vd_shape shape = {4};
    vd_window w;
    for (int swap = 1; swap >= 0; swap--) {
        labels order = {0};
        for (int k = 0; k < 3; k++)
            shape.dims[k] = append_group(&order, b, groups[swap && k ? 3 - k : k]);
        shape.dims[3] = append_group(&order, b, 1 << i);
        w = window_by(c->in[i], &b->axes[i], &order, b);
        *swapped = swap;
        if (vd_window_is_contiguous(&w))
            break;
    }
    if (vd_window_is_contiguous(&w)) {
        *out = vd_call_hold(c, vd_tensor_view(c->in[i], 0, &shape));
    } else {
        VD_TRY(vd_temporary(c, w.dtype, &shape, out));
        vd_shape split = vd_window_shape(&w);
        vd_window to = vd_window_as(*out, &split);
        vd_window_copy(c->pool, &to, &w);
    }
    if (shape.dims[3] != 1)
        return vd_reduce(c, &vd_sum, *out, 1u << 3, out);
    (*out)->shape.rank = 3;
    return VD_OK;
}

static vd_code einsum(vd_call *c)
{
    binding b = {0};
    vd_shape shape;
    for (int i = 0; i < c->n_in; i++)
        VD_TRY(bind_input(c, i, &b));
    VD_TRY(bind_output(c, &b, &shape));

    vd_tensor *result, *second;
    bool swapped[2];
    VD_TRY(as_matrices(c, 0, &b, &result, &swapped[0]));
    if (c->n_in == 2) {
        VD_TRY(as_matrices(c, 1, &b, &second, &swapped[1]));
        VD_TRY(vd_multiply_batches(c, result, swapped[0], second, !swapped[1], &result));
    }

    labels order = {0};
    append_group(&order, &b, IN_BOTH | IN_OUTPUT);
    append_group(&order, &b, IN_FIRST | IN_OUTPUT);
    append_group(&order, &b, IN_SECOND | IN_OUTPUT);
    bool has_diagonal = result->count < vd_shape_product(&shape, 0, shape.rank);
    vd_tensor layout = {.dtype = result->dtype, .shape = shape};
    vd_window to = window_by(&layout, &b.axes[OUTPUT], &order, &b);
    if (!has_diagonal && vd_window_is_contiguous(&to))
        return vd_output_share(c, 0, result, &shape);
    VD_TRY(has_diagonal ? vd_output_zeros(c, 0, &shape) : vd_output_new(c, 0, &shape));
    to.data = c->out[0]->data;
    vd_shape split = vd_window_shape(&to);
    vd_window from = vd_window_as(result, &split);
    vd_window_copy(c->pool, &to, &from);
    return VD_OK;
}

const vd_op vd_einsum_ops[] = {
    {"Einsum", "inputs: N*T -> output: T", "equation: string, N: int, " VD_T_NUMBER, einsum,
     VD_OP_WIDENS, .prepare = prepare_einsum},
    {0},
};
