/* Tensor lists, in which functional loops keep their results and what their gradients need.
 * They are values: an op changes its input only if nobody else holds it. */
#include <inttypes.h>

#include "worker/ops/elementwise.h"
#include "worker/ops/pieces.h"

/* The first attr, except in the rows whose variant is `any_type`. */
enum { ELEMENT_DTYPE };
static const char any_type;

/* A vector of sizes, of which -1 is unknown, or the scalar -1 for an unknown rank. */
static vd_code input_element_shape(vd_call *c, int i, vd_shape *shape)
{
    const vd_tensor *sizes = c->in[i];
    VD_TRY(vd_input_rank(c, i, 0, 1));
    *shape = (vd_shape){sizes->shape.rank - 1};
    if (shape->rank < 0 && vd_tensor_index(sizes, 0) != -1)
        return vd_invalid(c, "The only valid scalar shape tensor is the fully unknown shape "
                             "specified as -1.");
    for (int64_t k = 0; shape->rank >= 0 && k < sizes->count; k++) {
        if (vd_tensor_index(sizes, k) < -1)
            return vd_invalid(c, "Dimension %" PRId64 " must be >= -1", vd_tensor_index(sizes, k));
        VD_TRY(vd_shape_push(shape, vd_tensor_index(sizes, k), c->err));
    }
    return VD_OK;
}

static vd_code input_scalar(vd_call *c, int i, int64_t least, int64_t *value)
{
    VD_TRY(vd_input_rank(c, i, 0, 0));
    *value = vd_tensor_index(c->in[i], 0);
    if (*value < least)
        return vd_invalid(c, "%s must be at least %" PRId64 ", but is %" PRId64,
                          vd_input_name(c, i), least, *value);
    return VD_OK;
}

static vd_code output_list(vd_call *c, int shape_input, int64_t count, vd_variant **list)
{
    *list = vd_output_variant(c, VD_LIST);
    (*list)->dtype = c->attr[ELEMENT_DTYPE].type;
    VD_TRY(input_element_shape(c, shape_input, &(*list)->element_shape));
    return vd_variant_resize(*list, count, c->err);
}

static vd_code check_list(vd_call *c, const vd_variant *list)
{
    if (!list || list->kind != VD_LIST)
        return vd_invalid(c, "Input handle is not a list");
    if (c->variant != &any_type && list->dtype != c->attr[ELEMENT_DTYPE].type)
        return vd_invalid(c, "Invalid data types; op elements %s but list elements %s",
                          vd_dtype_name(c->attr[ELEMENT_DTYPE].type), vd_dtype_name(list->dtype));
    return VD_OK;
}

static vd_code input_list(vd_call *c, vd_variant **list)
{
    VD_TRY(vd_input_rank(c, 0, 0, 0));
    *list = vd_variant_at(c->in[0], 0);
    return check_list(c, *list);
}

/* Makes output 0 the lists of input 0, for the caller to change. */
static vd_code edit_lists(vd_call *c)
{
    VD_TRY(vd_output_changeable(c));
    for (int64_t i = 0; i < c->out[0]->count; i++) {
        VD_TRY(check_list(c, vd_variant_at(c->out[0], i)));
        VD_TRY(vd_variant_unshare(&vd_variants_in(c->out[0])[i], c->err));
    }
    return VD_OK;
}

static vd_code edit_list(vd_call *c, vd_variant **list)
{
    VD_TRY(vd_input_rank(c, 0, 0, 0));
    VD_TRY(edit_lists(c));
    *list = *vd_variants_in(c->out[0]);
    return VD_OK;
}

static vd_code check_fits(vd_call *c, const vd_variant *list, const vd_shape *shape)
{
    if (vd_shape_merge(&list->element_shape, shape, NULL))
        return VD_OK;
    return vd_invalid(c, "Tried to put a tensor with incompatible shape %s in a list of shape %s",
                      VD_SHAPE_TEXT(shape), VD_SHAPE_TEXT(&list->element_shape));
}

/* Consumes the reference to `item`. */
static vd_code give(vd_call *c, vd_variant *list, int64_t i, vd_tensor *item)
{
    vd_code rc = vd_variant_set(list, i, item, c->err);
    vd_unref(item);
    return rc;
}

/* What an input, the list and `pieces` together say of an element's shape, which must be all. */
static vd_code deduce_shape(vd_call *c, const vd_variant *list, int shape_input,
                            vd_tensor *const *pieces, int64_t count, vd_shape *shape)
{
    VD_TRY(input_element_shape(c, shape_input, shape));
    VD_TRY(vd_narrow_shape(c, shape, &list->element_shape));
    for (int64_t i = 0; !vd_shape_is_known(&list->element_shape) && i < count; i++)
        if (pieces[i])
            VD_TRY(vd_narrow_shape(c, shape, &pieces[i]->shape));
    if (!vd_shape_is_known(shape))
        return vd_invalid(c,
                          "Tried to read uninitialized tensors or an empty list with "
                          "non-fully-defined element_shape: %s",
                          VD_SHAPE_TEXT(shape));
    return VD_OK;
}

static vd_code empty_list(vd_call *c)
{
    vd_variant *list;
    VD_TRY(output_list(c, 0, 0, &list));
    return input_scalar(c, 1, INT32_MIN, &list->limit);
}

static vd_code reserve(vd_call *c)
{
    vd_variant *list;
    int64_t count;
    VD_TRY(input_scalar(c, 1, 0, &count));
    return output_list(c, 0, count, &list);
}

static vd_code from_tensor(vd_call *c)
{
    vd_variant *list;
    vd_shape row;
    VD_TRY(vd_input_row_shape(c, 0, &row));
    VD_TRY(output_list(c, 1, c->in[0]->shape.dims[0], &list));
    VD_TRY(check_fits(c, list, &row));
    for (int64_t i = 0; i < list->count; i++)
        VD_TRY(give(c, list, i, vd_row_view(c->in[0], i)));
    return VD_OK;
}

static vd_code scatter_rows(vd_call *c, vd_variant *list, int value, int64_t end)
{
    VD_TRY(vd_variant_resize(list, VD_MAX(list->count, end), c->err));
    const vd_tensor *indices = c->in[value + 1];
    for (int64_t i = 0; i < indices->count; i++)
        VD_TRY(give(c, list, vd_tensor_index(indices, i), vd_row_view(c->in[value], i)));
    return VD_OK;
}

static vd_code scatter(vd_call *c)
{
    enum { VALUE, INDICES, SHAPE, COUNT };
    vd_variant *list;
    int64_t count = -1, end;
    if (c->n_in > COUNT)
        VD_TRY(input_scalar(c, COUNT, -1, &count));
    VD_TRY(vd_check_scatter(c, VALUE, INDICES, &end));
    if (count >= 0 && end > count)
        return vd_invalid(c, "Trying to scatter at index %" PRId64 " in list with size %" PRId64,
                          end - 1, count);
    VD_TRY(output_list(c, SHAPE, VD_MAX(count, 0), &list));
    return scatter_rows(c, list, VALUE, end);
}

static vd_code scatter_into(vd_call *c)
{
    vd_variant *list;
    int64_t end;
    VD_TRY(vd_check_scatter(c, 1, 2, &end));
    VD_TRY(edit_list(c, &list));
    return scatter_rows(c, list, 1, end);
}

static vd_code split(vd_call *c)
{
    enum { VALUE, SHAPE, LENGTHS };
    vd_variant *list;
    VD_TRY(vd_check_split(c, VALUE, LENGTHS));
    VD_TRY(output_list(c, SHAPE, c->in[LENGTHS]->count, &list));
    vd_shape any_rows = c->in[VALUE]->shape;
    any_rows.dims[0] = -1;
    VD_TRY(check_fits(c, list, &any_rows));
    const int64_t *lengths = c->in[LENGTHS]->data;
    for (int64_t i = 0, first = 0; i < list->count; first += lengths[i++])
        VD_TRY(give(c, list, i, vd_rows_view(c->in[VALUE], first, lengths[i])));
    return VD_OK;
}

static vd_code append(vd_call *c, vd_variant *list, vd_tensor *item)
{
    VD_TRY(check_fits(c, list, &item->shape));
    VD_TRY(vd_variant_resize(list, list->count + 1, c->err));
    return vd_variant_set(list, list->count - 1, item, c->err);
}

static vd_code push_back(vd_call *c)
{
    vd_variant *list;
    VD_TRY(edit_list(c, &list));
    if (list->limit != -1 && list->count >= list->limit)
        return vd_invalid(c,
                          "Tried to push item into a full list. list size: %" PRId64
                          ", max_num_elements: %" PRId64,
                          list->count, list->limit);
    return append(c, list, c->in[1]);
}

static vd_code push_back_batch(vd_call *c)
{
    VD_TRY(vd_input_rank(c, 0, 1, 1));
    VD_TRY(vd_input_rank(c, 1, 1, VD_MAX_RANK));
    if (c->in[1]->shape.dims[0] != c->in[0]->count)
        return vd_invalid(c, "Expected tensor.shape[0] == input_handles.size, but saw %s and %s",
                          VD_SHAPE_TEXT(&c->in[1]->shape), VD_SHAPE_TEXT(&c->in[0]->shape));
    VD_TRY(edit_lists(c));
    for (int64_t i = 0; i < c->out[0]->count; i++)
        VD_TRY(append(c, vd_variants_in(c->out[0])[i], vd_call_hold(c, vd_row_view(c->in[1], i))));
    return VD_OK;
}

static vd_code concat_lists(vd_call *c)
{
    VD_TRY(vd_inputs_alike(c, 0, 1));
    VD_TRY(edit_lists(c));
    for (int64_t i = 0; i < c->out[0]->count; i++) {
        vd_variant *list = vd_variants_in(c->out[0])[i];
        const vd_variant *tail = vd_variant_at(c->in[1], i);
        VD_TRY(check_list(c, tail));
        if (!vd_shape_equal(&list->element_shape, &tail->element_shape))
            return vd_invalid(c, "The lists' element shapes are not identical: %s vs. %s",
                              VD_SHAPE_TEXT(&list->element_shape),
                              VD_SHAPE_TEXT(&tail->element_shape));
        int64_t first = list->count;
        VD_TRY(vd_variant_resize(list, first + tail->count, c->err));
        for (int64_t k = 0; k < tail->count; k++)
            VD_TRY(vd_variant_set(list, first + k, tail->items[k], c->err));
    }
    return VD_OK;
}

static vd_code pop_back(vd_call *c)
{
    vd_variant *list;
    VD_TRY(edit_list(c, &list));
    if (list->count == 0)
        return vd_invalid(c, "Trying to pop from an empty list.");
    c->out[1] = vd_ref(list->items[list->count - 1]);
    if (!c->out[1]) {
        vd_shape shape;
        VD_TRY(deduce_shape(c, list, 1, NULL, 0, &shape));
        VD_TRY(vd_output_zeros(c, 1, &shape));
    }
    return vd_variant_resize(list, list->count - 1, c->err);
}

static vd_code check_index(vd_call *c, const vd_variant *list, int64_t index, const char *verb)
{
    if (index >= 0 && index < list->count)
        return VD_OK;
    return vd_invalid(c, "Trying to %s element %" PRId64 " in a list with %" PRId64 " elements.",
                      verb, index, list->count);
}

static vd_code get_item(vd_call *c)
{
    vd_variant *list;
    int64_t index;
    VD_TRY(input_list(c, &list));
    VD_TRY(vd_input_int(c, 1, &index));
    VD_TRY(check_index(c, list, index, "access"));
    if (list->items[index])
        return vd_output_share(c, 0, list->items[index], NULL);
    vd_shape shape;
    VD_TRY(input_element_shape(c, 2, &shape));
    VD_TRY(vd_narrow_shape(c, &shape, &list->element_shape));
    if (!vd_shape_is_known(&shape))
        VD_TRY(deduce_shape(c, list, 2, list->items, list->count, &shape));
    return vd_output_zeros(c, 0, &shape);
}

static vd_code set_item(vd_call *c)
{
    enum { GROWS = 1 };
    vd_variant *list;
    int64_t index;
    VD_TRY(vd_input_int(c, 1, &index));
    VD_TRY(edit_list(c, &list));
    VD_TRY(check_fits(c, list, &c->in[2]->shape));
    if (c->attr[GROWS].b && index >= list->count)
        VD_TRY(vd_variant_resize(list, index + 1, c->err));
    VD_TRY(check_index(c, list, index, "modify"));
    return vd_variant_set(list, index, c->in[2], c->err);
}

static vd_code resize(vd_call *c)
{
    vd_variant *list;
    int64_t count;
    VD_TRY(input_scalar(c, 1, 0, &count));
    VD_TRY(edit_list(c, &list));
    return vd_variant_resize(list, count, c->err);
}

static vd_code length(vd_call *c)
{
    vd_variant *list;
    VD_TRY(input_list(c, &list));
    c->out[0] = vd_tensor_scalar(VD_I32, &(int32_t){(int32_t)list->count});
    return VD_OK;
}

static vd_code element_shape(vd_call *c)
{
    vd_variant *list;
    VD_TRY(input_list(c, &list));
    const vd_shape *shape = &list->element_shape;
    VD_TRY(vd_output_new(c, 0, shape->rank < 0 ? VD_SCALAR : VD_SHAPE(shape->rank)));
    vd_cast_elements(c->out[0]->dtype, c->out[0]->data, VD_I64,
                     shape->rank < 0 ? &(int64_t){-1} : shape->dims, c->out[0]->count);
    return VD_OK;
}

static vd_code stack(vd_call *c)
{
    enum { COUNT = 1 };
    vd_variant *list;
    vd_shape shape;
    VD_TRY(input_list(c, &list));
    if (c->attr[COUNT].i != -1 && c->attr[COUNT].i != list->count)
        return vd_invalid(c,
                          "Operation expected a list with %" PRId64
                          " elements but got a list with %" PRId64 " elements.",
                          c->attr[COUNT].i, list->count);
    VD_TRY(deduce_shape(c, list, 1, list->items, list->count, &shape));
    return vd_output_stacked(c, list->items, list->count, &shape);
}

static vd_code gather(vd_call *c)
{
    const vd_tensor *indices = c->in[1];
    vd_variant *list;
    vd_tensor **pieces;
    vd_shape shape;
    VD_TRY(input_list(c, &list));
    VD_TRY(vd_scratch(c, indices->count, sizeof *pieces, &pieces));
    for (int64_t i = 0; i < indices->count; i++) {
        VD_TRY(check_index(c, list, vd_tensor_index(indices, i), "gather"));
        pieces[i] = list->items[vd_tensor_index(indices, i)];
    }
    VD_TRY(deduce_shape(c, list, 2, pieces, indices->count, &shape));
    return vd_output_stacked(c, pieces, indices->count, &shape);
}

static vd_code narrow_rows(vd_call *c, vd_shape *row, const vd_shape *element)
{
    if (element->rank == 0)
        return vd_invalid(c, "Concat requires elements to be at least vectors, found scalars "
                             "instead.");
    vd_shape rest = vd_shape_of_rows(element);
    return vd_narrow_shape(c, row, &rest);
}

/* The shape of a row, and how many rows an element that is not set has, or -1. */
static vd_code deduce_rows(vd_call *c, const vd_variant *list, vd_shape *row, int64_t *usual)
{
    enum { SHAPE = 1 };
    vd_shape given;
    if (c->n_in > SHAPE)
        VD_TRY(input_element_shape(c, SHAPE, &given));
    else
        given = *c->attr[SHAPE].shape;
    *row = (vd_shape){-1};
    VD_TRY(narrow_rows(c, row, &given));
    VD_TRY(narrow_rows(c, row, &list->element_shape));
    *usual = list->element_shape.rank > 0 ? list->element_shape.dims[0] : -1;
    if (*usual < 0 && given.rank > 0)
        *usual = given.dims[0];
    bool infers = *usual < 0;
    for (int64_t i = 0; i < list->count; i++) {
        if (!list->items[i])
            continue;
        VD_TRY(narrow_rows(c, row, &list->items[i]->shape));
        int64_t rows = list->items[i]->shape.dims[0];
        if (infers) {
            infers = *usual < 0 || *usual == rows;
            *usual = infers ? rows : -1;
        }
    }
    if (!vd_shape_is_known(row))
        return vd_invalid(c,
                          "All except the first dimension must be fully defined when concating an "
                          "empty or uninitialized tensor list, but they are %s",
                          VD_SHAPE_TEXT(row));
    return VD_OK;
}

static vd_code concat(vd_call *c)
{
    enum { LEADING_DIMS = 2 };
    vd_variant *list;
    vd_shape row;
    int64_t usual;
    VD_TRY(input_list(c, &list));
    VD_TRY(deduce_rows(c, list, &row, &usual));
    VD_TRY(vd_output_new(c, 1, VD_SHAPE(list->count)));
    int64_t *lengths = c->out[1]->data;
    for (int64_t i = 0; i < list->count; i++) {
        lengths[i] = list->items[i] ? list->items[i]->shape.dims[0] : usual;
        if (lengths[i] < 0 && (c->n_in <= LEADING_DIMS || i >= c->in[LEADING_DIMS]->count))
            return vd_invalid(c,
                              "List contains uninitialized tensor at index %" PRId64
                              " but leading_dims does not give its length",
                              i);
        if (lengths[i] < 0)
            lengths[i] = vd_tensor_index(c->in[LEADING_DIMS], i);
    }
    return vd_output_concatenated(c, list->items, &row);
}

#define IN "input_handle: variant"
#define OUT " -> output_handle: variant"
#define TYPED "element_dtype: type"
#define SHAPED TYPED ", shape_type: type(index)"
#define SCATTERED "tensor: element_dtype, indices: int32"
#define CONCATENATED " -> tensor: element_dtype, lengths: int64"

const vd_op vd_tensor_list_ops[] = {
    {"EmptyTensorList", "element_shape: shape_type, max_num_elements: int32 -> handle: variant",
     SHAPED, empty_list, VD_OP_INSTANT},
    {"TensorListReserve", "element_shape: shape_type, num_elements: int32 -> handle: variant",
     SHAPED, reserve},
    {"TensorListFromTensor", "tensor: element_dtype, element_shape: shape_type" OUT, SHAPED,
     from_tensor},
    {"TensorListScatter", SCATTERED ", element_shape: shape_type" OUT, SHAPED, scatter},
    {"TensorListScatterV2", SCATTERED ", element_shape: shape_type, num_elements: int32" OUT,
     SHAPED, scatter},
    {"TensorListScatterIntoExistingList", IN ", " SCATTERED OUT, TYPED, scatter_into},
    {"TensorListSplit", "tensor: element_dtype, element_shape: shape_type, lengths: int64" OUT,
     SHAPED, split},
    {"TensorListPushBack", IN ", tensor: element_dtype" OUT, TYPED, push_back, VD_OP_INSTANT},
    {"TensorListPushBackBatch",
     "input_handles: variant, tensor: element_dtype -> output_handles: variant", TYPED,
     push_back_batch},
    {"TensorListConcatLists", "input_a: variant, input_b: variant -> output: variant", TYPED,
     concat_lists},
    {"TensorListPopBack", IN ", element_shape: int32" OUT ", tensor: element_dtype", TYPED,
     pop_back, VD_OP_INSTANT},
    {"TensorListGetItem", IN ", index: int32, element_shape: int32 -> item: element_dtype", TYPED,
     get_item, VD_OP_INSTANT},
    {"TensorListSetItem", IN ", index: int32, item: element_dtype" OUT,
     TYPED ", resize_if_index_out_of_bounds: bool = false", set_item, VD_OP_INSTANT},
    {"TensorListResize", IN ", size: int32" OUT, "", resize, 0, &any_type},
    {"TensorListLength", IN " -> length: int32", "", length, VD_OP_INSTANT, &any_type},
    {"TensorListElementShape", IN " -> element_shape: shape_type", "shape_type: type(index)",
     element_shape, VD_OP_INSTANT, &any_type},
    {"TensorListStack", IN ", element_shape: int32 -> tensor: element_dtype",
     TYPED ", num_elements: int = -1", stack},
    {"TensorListGather", IN ", indices: int32, element_shape: int32 -> values: element_dtype",
     TYPED, gather},
    {"TensorListConcat", IN CONCATENATED, TYPED ", element_shape: shape = ?", concat},
    {"TensorListConcatV2", IN ", element_shape: shape_type, leading_dims: int64" CONCATENATED,
     SHAPED, concat},
    {0},
};
