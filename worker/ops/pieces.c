#include "worker/ops/pieces.h"

#include <inttypes.h>

#include "ps/rules.h"
#include "worker/ops/elementwise.h"

vd_shape vd_shape_of_rows(const vd_shape *shape)
{
    vd_shape rest = {VD_MAX(shape->rank - 1, -1)};
    for (int i = 0; i < rest.rank; i++)
        rest.dims[i] = shape->dims[i + 1];
    return rest;
}

vd_code vd_input_row_shape(vd_call *c, int i, vd_shape *shape)
{
    VD_TRY(vd_input_rank(c, i, 1, VD_MAX_RANK));
    *shape = vd_shape_of_rows(&c->in[i]->shape);
    return VD_OK;
}

static int64_t row_size(const vd_tensor *tensor)
{
    return vd_shape_product(&tensor->shape, 1, tensor->shape.rank);
}

vd_tensor *vd_row_view(vd_tensor *tensor, int64_t row)
{
    vd_shape shape = vd_shape_of_rows(&tensor->shape);
    return vd_tensor_view(tensor, row * row_size(tensor), &shape);
}

vd_tensor *vd_rows_view(vd_tensor *tensor, int64_t first, int64_t count)
{
    vd_shape shape = tensor->shape;
    shape.dims[0] = count;
    return vd_tensor_view(tensor, first * row_size(tensor), &shape);
}

vd_code vd_check_split(vd_call *c, int value, int lengths)
{
    VD_TRY(vd_input_rank(c, value, 1, VD_MAX_RANK));
    VD_TRY(vd_input_rank(c, lengths, 1, 1));
    int64_t left = c->in[value]->shape.dims[0];
    for (int64_t i = 0; left >= 0 && i < c->in[lengths]->count; i++) {
        int64_t length = vd_tensor_index(c->in[lengths], i);
        if (length < 0)
            return vd_invalid(c, "Invalid value in lengths: %" PRId64, length);
        left -= length;
    }
    if (left != 0)
        return vd_invalid(c,
                          "Expected sum of lengths to be equal to values.shape[0], but the value's "
                          "shape is %s",
                          VD_SHAPE_TEXT(&c->in[value]->shape));
    return VD_OK;
}

vd_code vd_check_scatter(vd_call *c, int value, int indices, int64_t *end)
{
    VD_TRY(vd_input_rank(c, value, 1, VD_MAX_RANK));
    VD_TRY(vd_input_rank(c, indices, 1, 1));
    if (c->in[indices]->count != c->in[value]->shape.dims[0])
        return vd_invalid(
            c, "Expected len(indices) == values.shape[0], but saw: %" PRId64 " vs. %" PRId64,
            c->in[indices]->count, c->in[value]->shape.dims[0]);
    *end = 0;
    for (int64_t i = 0; i < c->in[indices]->count; i++) {
        int64_t index = vd_tensor_index(c->in[indices], i);
        if (index < 0)
            return vd_invalid(c, "Indices must all be non-negative, but one is %" PRId64, index);
        *end = VD_MAX(*end, index + 1);
    }
    return VD_OK;
}

vd_code vd_narrow_shape(vd_call *c, vd_shape *shape, const vd_shape *other)
{
    vd_shape merged;
    if (!vd_shape_merge(shape, other, &merged))
        return vd_invalid(c, "Incompatible shapes during merge: %s vs. %s", VD_SHAPE_TEXT(shape),
                          VD_SHAPE_TEXT(other));
    *shape = merged;
    return VD_OK;
}

static vd_code output_rows(vd_call *c, int64_t count, const vd_shape *row)
{
    vd_shape shape = {1, {count}};
    VD_TRY(vd_shape_extend(&shape, row, 0, row->rank, c->err));
    return vd_output_new(c, 0, &shape);
}

static void put_rows(vd_tensor *whole, int64_t first, int64_t count, const vd_tensor *piece)
{
    int64_t size = row_size(whole);
    char *to = (char *)whole->data + (size_t)(first * size) * vd_dtype_size(whole->dtype);
    if (piece)
        vd_elements_copy(whole->dtype, to, piece->data, count * size);
    else
        vd_elements_zero(whole->dtype, to, count * size);
}

static vd_code check_piece(vd_call *c, int64_t i, const vd_shape *found, const vd_shape *wanted)
{
    if (vd_shape_equal(found, wanted))
        return VD_OK;
    return vd_invalid(c, "The elements have inconsistent shapes: number %" PRId64 " has %s, not %s",
                      i, VD_SHAPE_TEXT(found), VD_SHAPE_TEXT(wanted));
}

vd_code vd_output_stacked(vd_call *c, vd_tensor *const *pieces, int64_t count,
                          const vd_shape *shape)
{
    for (int64_t i = 0; i < count; i++)
        if (pieces[i])
            VD_TRY(check_piece(c, i, &pieces[i]->shape, shape));
    VD_TRY(output_rows(c, count, shape));
    for (int64_t i = 0; i < count; i++)
        put_rows(c->out[0], i, 1, pieces[i]);
    return VD_OK;
}

vd_code vd_output_concatenated(vd_call *c, vd_tensor *const *pieces, const vd_shape *shape)
{
    const int64_t *lengths = c->out[1]->data;
    int64_t count = c->out[1]->count, rows = 0;
    for (int64_t i = 0; i < count; i++) {
        if (lengths[i] < 0 || __builtin_add_overflow(rows, lengths[i], &rows))
            return vd_invalid(c, "Element %" PRId64 " cannot have %" PRId64 " rows", i, lengths[i]);
        if (pieces[i]) {
            vd_shape row = vd_shape_of_rows(&pieces[i]->shape);
            VD_TRY(check_piece(c, i, &row, shape));
        }
    }
    VD_TRY(output_rows(c, rows, shape));
    for (int64_t i = 0, first = 0; i < count; first += lengths[i++])
        put_rows(c->out[0], first, lengths[i], pieces[i]);
    return VD_OK;
}

vd_variant *vd_output_variant(vd_call *c, vd_variant_kind kind)
{
    vd_variant *variant = vd_variant_new(kind);
    c->out[0] = vd_tensor_scalar(VD_VARIANT, &variant);
    vd_unref(variant);
    return variant;
}

vd_code vd_zeros(vd_call *c, vd_dtype dtype, const vd_shape *shape, vd_tensor **out)
{
    VD_TRY(vd_tensor_new(c->kernel->env->buffers, dtype, shape, out, c->err));
    vd_elements_zero(dtype, (*out)->data, (*out)->count);
    return VD_OK;
}

static vd_code fill_with_zeros(vd_call *c, vd_variant *variant, const vd_variant *model)
{
    vd_code rc = vd_variant_resize(variant, model->count, c->err);
    for (int64_t i = 0; rc == VD_OK && i < model->count; i++) {
        vd_tensor *zeros = NULL;
        if (model->items[i])
            rc = vd_zeros_like(c, model->items[i], &zeros);
        if (rc == VD_OK)
            rc = vd_variant_set(variant, i, zeros, c->err);
        vd_unref(zeros);
    }
    return rc;
}

vd_code vd_zeros_like(vd_call *c, const vd_tensor *model, vd_tensor **out)
{
    VD_TRY(vd_zeros(c, model->dtype, &model->shape, out));
    vd_code rc = VD_OK;
    for (int64_t i = 0; rc == VD_OK && model->dtype == VD_VARIANT && i < model->count; i++) {
        const vd_variant *variant = vd_variant_at(model, i);
        if (variant)
            rc =
                fill_with_zeros(c, vd_variants_in(*out)[i] = vd_variant_new_like(variant), variant);
    }
    if (rc != VD_OK) {
        vd_unref(*out);
        *out = NULL;
    }
    return rc;
}

static vd_code check_addable(vd_call *c, const vd_variant *a, const vd_variant *b)
{
    if (a->kind != b->kind)
        return vd_invalid(c, "Cannot add a list and an optional");
    if (a->has_value != b->has_value)
        return vd_invalid(c, "Cannot add optionals because one has a value and the other doesn't.");
    if (a->dtype != b->dtype)
        return vd_invalid(c, "Trying to add two lists of tensors of different dtypes: %s and %s",
                          vd_dtype_name(a->dtype), vd_dtype_name(b->dtype));
    if (a->count != b->count)
        return vd_invalid(c,
                          "Trying to add two lists of tensors with different lengths: %" PRId64
                          " and %" PRId64,
                          a->count, b->count);
    return VD_OK;
}

static vd_code add_variant(vd_call *c, vd_variant **sum, vd_variant *term)
{
    if (!*sum || !term) {
        *sum = *sum ? *sum : vd_ref(term);
        return VD_OK;
    }
    VD_TRY(check_addable(c, *sum, term));
    VD_TRY(vd_variant_unshare(sum, c->err));
    VD_TRY(vd_narrow_shape(c, &(*sum)->element_shape, &term->element_shape));
    for (int64_t i = 0; i < term->count; i++) {
        vd_tensor **item = &(*sum)->items[i];
        if (!term->items[i])
            continue;
        if (*item)
            VD_TRY(vd_accumulate(c, item, term->items[i]));
        VD_TRY(vd_variant_set(*sum, i, *item ? *item : term->items[i], c->err));
    }
    return VD_OK;
}

static vd_code add_numbers(vd_call *c, vd_tensor *sum, const vd_tensor *term)
{
    if (sum->dtype == VD_F16 || sum->dtype == VD_BF16)
        vd_elements_add(sum->dtype, sum->data, term->data, sum->count);
    else if (vd_add_loops[sum->dtype])
        vd_combine(vd_add_loops[sum->dtype], sum->data, sum->data, term->data, sum->count);
    else
        return vd_invalid(c, "Cannot add tensors of type %s", vd_dtype_name(sum->dtype));
    return VD_OK;
}

static vd_code add_in_place(vd_call *c, vd_tensor *sum, vd_tensor *term)
{
    if (sum->dtype != term->dtype || !vd_shape_equal(&sum->shape, &term->shape))
        return vd_invalid(c, "Trying to add a %s tensor of shape %s to a %s tensor of shape %s",
                          vd_dtype_name(term->dtype), VD_SHAPE_TEXT(&term->shape),
                          vd_dtype_name(sum->dtype), VD_SHAPE_TEXT(&sum->shape));
    if (term->dtype != VD_VARIANT)
        return add_numbers(c, sum, term);
    for (int64_t i = 0; i < term->count; i++) {
        vd_variant **left = &vd_variants_in(sum)[i], *right = vd_variants_in(term)[i];
        if (*left != vd_variant_at(sum, i) || right != vd_variant_at(term, i))
            return vd_invalid(c, "Of variants, only lists and optionals can be added");
        VD_TRY(add_variant(c, left, right));
    }
    return VD_OK;
}

vd_code vd_accumulate(vd_call *c, vd_tensor **sum, vd_tensor *term)
{
    if (!vd_tensor_is_exclusive(*sum)) {
        vd_tensor *copy;
        VD_TRY(vd_tensor_clone(c->kernel->env->buffers, *sum, &copy, c->err));
        vd_unref(*sum);
        *sum = copy;
    }
    return add_in_place(c, *sum, term);
}

vd_code vd_output_changeable(vd_call *c)
{
    if (vd_tensor_is_exclusive(c->in[0]))
        return vd_output_share(c, 0, c->in[0], NULL);
    return vd_tensor_clone(c->kernel->env->buffers, c->in[0], &c->out[0], c->err);
}

vd_code vd_add_variants(vd_call *c)
{
    VD_TRY(vd_output_changeable(c));
    for (int i = 1; i < c->n_in; i++)
        VD_TRY(add_in_place(c, c->out[0], c->in[i]));
    return VD_OK;
}
