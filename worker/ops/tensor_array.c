/* TensorArray and Stack, in which Switch and Merge loops keep their results and what their
 * gradients need. They are in no store: each lasts as long as a handle to it, so a step that fails
 * leaves nothing behind. Their users are colocated with them, so the handles never travel. */
#include <inttypes.h>
#include <pthread.h>

#include "common/handle.h"
#include "worker/ops/pieces.h"
#include "worker/ops/state.h"

enum { HANDLE, MOST_GRADIENT_LEVELS = 64 };

typedef struct {
    vd_tensor *value;
    vd_shape *shape; /* Of an element that is written but has no value: cleared, or zeros. */
    bool is_read, is_cleared;
} element;

/* A stack is an array that is only used at its end. */
typedef struct {
    vd_resource named;
    pthread_mutex_t lock;
    vd_dtype dtype;
    vd_shape element_shape;
    element *elements;
    int64_t count, capacity, limit;
    bool grows, clears, has_one_shape, is_closed, has_sums;
    int level; /* 1 for a gradient, 2 for a gradient's gradient. Those add up their writes. */
    vd_map gradients; /* By source. */
} array;

static void empty_out(array *a)
{
    for (int64_t i = 0; i < a->count; i++) {
        vd_unref(a->elements[i].value);
        free(a->elements[i].shape);
    }
    a->count = 0;
}

static void destroy(vd_object *object)
{
    array *a = (array *)object;
    empty_out(a);
    free(a->elements);
    vd_map_clear(&a->gradients, vd_unref);
    pthread_mutex_destroy(&a->lock);
    vd_resource_finish(&a->named);
    free(a);
}

static const vd_class array_class = {"TensorArray", destroy}, stack_class = {"Stack", destroy};

/* Valid until the call ends. */
static array *new_array(vd_call *c, const vd_class *class, const char *name, vd_dtype dtype)
{
    array *a = VD_NEW(array);
    vd_resource_init(&a->named, class, "_per_step", name[0] ? name : c->kernel->node->name);
    pthread_mutex_init(&a->lock, NULL);
    a->dtype = dtype;
    return vd_call_hold(c, a);
}

static vd_code grow(vd_call *c, array *a, int64_t count)
{
    if (count > a->capacity) {
        int64_t capacity = VD_MAX(count, 2 * a->capacity);
        element *elements =
            count > VD_MAX_ITEMS ? NULL : realloc(a->elements, (size_t)capacity * sizeof *elements);
        if (!elements)
            return vd_fail(c->err, VD_RESOURCE_EXHAUSTED,
                           "There is no room for %" PRId64 " tensors in %s %s", count,
                           a->named.base.class->name, a->named.name);
        a->elements = elements;
        a->capacity = capacity;
    }
    while (a->count < count)
        a->elements[a->count++] = (element){0};
    return VD_OK;
}

/* What an op does once it has the lock. It is the variant of the op's row. */
typedef struct {
    const vd_class *class;
    vd_code (*run)(vd_call *c, array *a);
    bool is_typed; /* Its first attr is the type of the elements. */
} method;

static vd_code close_array(vd_call *c, array *a)
{
    (void)c;
    empty_out(a);
    a->is_closed = true;
    return VD_OK;
}

static vd_code call_method(vd_call *c)
{
    const method *m = c->variant;
    array *a;
    VD_TRY(vd_input_resource(c, HANDLE, m->class, &a));
    if (m->is_typed && c->attr[0].type != a->dtype)
        return vd_invalid(c, "%s dtype is %s but Op requested dtype %s.", m->class->name,
                          vd_dtype_name(a->dtype), vd_dtype_name(c->attr[0].type));
    pthread_mutex_lock(&a->lock);
    vd_code rc =
        a->is_closed && m->run != close_array
            ? vd_invalid(c, "%s %s has already been closed.", m->class->name, a->named.name)
            : m->run(c, a);
    pthread_mutex_unlock(&a->lock);
    return rc;
}

static vd_code create_array(vd_call *c)
{
    enum { DTYPE, ELEMENT_SHAPE, GROWS, CLEARS, HAS_ONE_SHAPE, NAME };
    VD_TRY(vd_input_rank(c, 0, 0, 0));
    int64_t size = vd_tensor_index(c->in[0], 0);
    if (size < 0)
        return vd_invalid(c, "Size should be >= 0.");
    array *a = new_array(c, &array_class, c->attr[NAME].s, c->attr[DTYPE].type);
    a->element_shape = *c->attr[ELEMENT_SHAPE].shape;
    a->grows = c->attr[GROWS].b;
    a->clears = c->attr[CLEARS].b;
    a->has_one_shape = c->attr[HAS_ONE_SHAPE].b;
    VD_TRY(grow(c, a, size));
    c->out[0] = vd_handle_to(c->kernel, a);
    return vd_output_zeros(c, 1, VD_SCALAR);
}

static const vd_shape *shape_of(const element *e)
{
    return e->value ? &e->value->shape : e->shape;
}

static void note_shape(element *e, const vd_shape *shape)
{
    if (!e->shape)
        e->shape = VD_NEW(vd_shape);
    *e->shape = *shape;
}

static vd_code refuse_write(vd_call *c, const array *a, int64_t index, const char *reason)
{
    return vd_invalid(
        c, "TensorArray %s: Could not write to TensorArray index %" PRId64 " because %s.",
        a->named.name, index, reason);
}

static vd_code write_element(vd_call *c, array *a, int64_t index, vd_tensor *value)
{
    if (index < 0 || (index >= a->count && !a->grows))
        return vd_invalid(c,
                          "TensorArray %s: Tried to write to index %" PRId64
                          " but array is not resizeable and size is: %" PRId64,
                          a->named.name, index, a->count);
    /* It could be this array's own, which would then keep itself alive. */
    if (vd_tensor_holds_handles(value))
        return refuse_write(c, a, index, "the value holds a resource handle");
    VD_TRY(grow(c, a, index + 1));
    element *e = &a->elements[index];
    const vd_shape *wanted = a->level > 0 && shape_of(e) ? shape_of(e) : &a->element_shape;
    if (!vd_shape_merge(wanted, &value->shape, NULL))
        return vd_invalid(c,
                          "TensorArray %s: Could not write to TensorArray index %" PRId64
                          " because the value shape is %s which is incompatible with the "
                          "TensorArray's inferred element shape: %s (consider setting "
                          "infer_shape=False).",
                          a->named.name, index, VD_SHAPE_TEXT(&value->shape),
                          VD_SHAPE_TEXT(wanted));
    if (a->has_one_shape)
        a->element_shape = value->shape;
    if (e->is_read)
        return refuse_write(c, a, index, "it has already been read");
    if (e->value && a->level == 0)
        return refuse_write(c, a, index, "it has already been written to");
    if (e->value) {
        a->has_sums = true;
        return vd_accumulate(c, &e->value, value);
    }
    e->value = vd_ref(value);
    return VD_OK;
}

/* Gives a new reference. An element that has no value reads as zeros. */
static vd_code read_element(vd_call *c, array *a, int64_t index, vd_tensor **out)
{
    if (index < 0 || index >= a->count)
        return vd_invalid(c, "Tried to read from index %" PRId64 " but array size is: %" PRId64,
                          index, a->count);
    element *e = &a->elements[index];
    if (e->is_cleared)
        return vd_invalid(
            c,
            "TensorArray %s: Could not read index %" PRId64
            " twice because it was cleared after a previous read (perhaps try setting "
            "clear_after_read = false?).",
            a->named.name, index);
    const vd_shape *shape = shape_of(e) ? shape_of(e) : &a->element_shape;
    if (!vd_shape_is_known(shape))
        return vd_invalid(c,
                          "TensorArray %s: Could not read from TensorArray index %" PRId64
                          ". Furthermore, the element shape is not fully defined: %s. Set "
                          "element_shape to read zeros where nothing was written.",
                          a->named.name, index, VD_SHAPE_TEXT(shape));
    if (e->value)
        *out = vd_ref(e->value);
    else
        VD_TRY(vd_zeros(c, a->dtype, shape, out));
    e->is_read = true;
    if (a->clears) {
        if (e->value)
            note_shape(e, &(*out)->shape);
        vd_unref(e->value);
        e->value = NULL;
        e->is_cleared = true;
    }
    return VD_OK;
}

/* The flow only orders the ops on an array. */
static vd_code pass_flow(vd_call *c, int input)
{
    return vd_output_share(c, c->n_out - 1, c->in[input], NULL);
}

static vd_code input_index(vd_call *c, int64_t *index)
{
    VD_TRY(vd_input_rank(c, 1, 0, 0));
    return vd_input_int(c, 1, index);
}

static vd_code write_one(vd_call *c, array *a)
{
    int64_t index;
    VD_TRY(input_index(c, &index));
    VD_TRY(write_element(c, a, index, c->in[2]));
    return pass_flow(c, 3);
}

static vd_code read_one(vd_call *c, array *a)
{
    int64_t index;
    VD_TRY(input_index(c, &index));
    return read_element(c, a, index, &c->out[0]);
}

static vd_code scatter(vd_call *c, array *a)
{
    enum { INDICES = 1, VALUE, FLOW };
    int64_t end;
    VD_TRY(vd_check_scatter(c, VALUE, INDICES, &end));
    if (end > a->count && !a->grows)
        return vd_invalid(c, "Max scatter index must be < array size (%" PRId64 " vs. %" PRId64 ")",
                          end - 1, a->count);
    for (int64_t i = 0; i < c->in[INDICES]->count; i++)
        VD_TRY(write_element(c, a, vd_tensor_index(c->in[INDICES], i),
                             vd_call_hold(c, vd_row_view(c->in[VALUE], i))));
    return pass_flow(c, FLOW);
}

static vd_code split(vd_call *c, array *a)
{
    enum { VALUE = 1, LENGTHS, FLOW };
    VD_TRY(vd_check_split(c, VALUE, LENGTHS));
    const int64_t *lengths = c->in[LENGTHS]->data;
    int64_t count = c->in[LENGTHS]->count;
    if (count < a->count || (count > a->count && !a->grows))
        return vd_invalid(c,
                          "TensorArray's size is not equal to the size of lengths (%" PRId64
                          " vs. %" PRId64 "), and the TensorArray is not marked as dynamically "
                          "resizeable",
                          a->count, count);
    for (int64_t i = 0, first = 0; i < count; first += lengths[i++])
        VD_TRY(
            write_element(c, a, i, vd_call_hold(c, vd_rows_view(c->in[VALUE], first, lengths[i]))));
    return pass_flow(c, FLOW);
}

/* With no indices, reads them all. The pieces last until the call ends. */
static vd_code read_many(vd_call *c, array *a, const vd_tensor *indices, vd_tensor ***pieces)
{
    enum { SHAPE_IF_EMPTY = 1 };
    int64_t count = indices ? indices->count : a->count;
    if (count == 0 && !vd_shape_is_known(c->attr[SHAPE_IF_EMPTY].shape))
        return vd_fail(c->err, VD_UNIMPLEMENTED,
                       "TensorArray has size zero, but element shape %s is not fully defined. "
                       "Currently only static shapes are supported when packing zero-size "
                       "TensorArrays.",
                       VD_SHAPE_TEXT(c->attr[SHAPE_IF_EMPTY].shape));
    VD_TRY(vd_scratch(c, count, sizeof **pieces, pieces));
    for (int64_t i = 0; i < count; i++) {
        VD_TRY(read_element(c, a, indices ? vd_tensor_index(indices, i) : i, &(*pieces)[i]));
        vd_call_hold(c, (*pieces)[i]);
    }
    return VD_OK;
}

static vd_code gather(vd_call *c, array *a)
{
    const vd_shape *declared = c->attr[1].shape;
    int64_t count = c->in[1]->count;
    vd_tensor **pieces;
    VD_TRY(vd_narrow_shape(c, &a->element_shape, declared));
    VD_TRY(vd_input_rank(c, 1, 1, 1));
    VD_TRY(read_many(c, a, c->in[1], &pieces));
    vd_shape shape = *declared;
    if (count > 0)
        VD_TRY(vd_narrow_shape(c, &shape, &pieces[0]->shape));
    return vd_output_stacked(c, pieces, count, &shape);
}

static vd_code concat(vd_call *c, array *a)
{
    vd_shape row = *c->attr[1].shape;
    vd_tensor **pieces;
    VD_TRY(read_many(c, a, NULL, &pieces));
    VD_TRY(vd_output_new(c, 1, VD_SHAPE(a->count)));
    for (int64_t i = 0; i < a->count; i++) {
        if (pieces[i]->shape.rank == 0)
            return vd_invalid(c,
                              "Concat saw a scalar shape at index %" PRId64
                              " but requires at least vectors. Did you mean to call pack?",
                              i);
        ((int64_t *)c->out[1]->data)[i] = pieces[i]->shape.dims[0];
    }
    if (a->count > 0) {
        vd_shape first = vd_shape_of_rows(&pieces[0]->shape);
        VD_TRY(vd_narrow_shape(c, &row, &first));
    }
    return vd_output_concatenated(c, pieces, &row);
}

static vd_code size(vd_call *c, array *a)
{
    c->out[0] = vd_tensor_scalar(VD_I32, &(int32_t){(int32_t)a->count});
    return VD_OK;
}

static vd_code prepend(vd_call *c, const vd_shape *prefix, const vd_shape *shape, vd_shape *out)
{
    *out = shape->rank < 0 ? *shape : *prefix;
    return vd_shape_extend(out, shape, 0, VD_MAX(shape->rank, 0), c->err);
}

/* It starts as zeros of the shapes that have been written. */
static vd_code new_gradient(vd_call *c, const array *a, array **out)
{
    enum { PREFIX = 2 };
    vd_shape prefix = {0}, shape;
    if (c->n_in > PREFIX)
        VD_TRY(vd_input_shape(c, PREFIX, &prefix));
    if (a->level == MOST_GRADIENT_LEVELS)
        return vd_invalid(c, "TensorArray %s has too many levels of gradients", a->named.name);
    array *gradient = *out = new_array(c, &array_class, "", a->dtype);
    gradient->level = a->level + 1;
    gradient->clears = true;
    gradient->has_one_shape = a->has_one_shape;
    VD_TRY(prepend(c, &prefix, &a->element_shape, &gradient->element_shape));
    VD_TRY(grow(c, gradient, a->count));
    for (int64_t i = 0; i < a->count; i++) {
        if (shape_of(&a->elements[i])) {
            VD_TRY(prepend(c, &prefix, shape_of(&a->elements[i]), &shape));
            note_shape(&gradient->elements[i], &shape);
        }
    }
    return VD_OK;
}

static vd_code find_gradient(vd_call *c, array *a)
{
    const vd_attr *source = &c->attr[0];
    if (a->has_sums)
        return vd_invalid(c,
                          "Unable to create a gradients TensorArray for %s, which has added up "
                          "several writes to one index",
                          a->named.name);
    a->grows = false;
    array *gradient = vd_map_get(&a->gradients, source->s, source->count);
    if (!gradient) {
        VD_TRY(new_gradient(c, a, &gradient));
        vd_map_put(&a->gradients, source->s, source->count, vd_ref(gradient));
    }
    c->out[0] = vd_handle_to(c->kernel, gradient);
    return pass_flow(c, 1);
}

static vd_code create_stack(vd_call *c)
{
    enum { DTYPE, NAME };
    VD_TRY(vd_input_rank(c, 0, 0, 0));
    array *a = new_array(c, &stack_class, c->attr[NAME].s, c->attr[DTYPE].type);
    a->limit = vd_tensor_index(c->in[0], 0);
    c->out[0] = vd_handle_to(c->kernel, a);
    return VD_OK;
}

/* Nested loops push the handles of arrays. A stack's own would keep it alive for ever. */
static bool may_hold_stack(const vd_tensor *value)
{
    for (int64_t i = 0; value->dtype == VD_RESOURCE && i < value->count; i++) {
        const vd_handle *handle = ((vd_handle *const *)value->data)[i];
        if (handle && vd_cast(handle->target, &stack_class))
            return true;
    }
    return value->dtype == VD_VARIANT && vd_tensor_holds_handles(value);
}

static vd_code push(vd_call *c, array *a)
{
    if (a->limit >= 0 && a->count >= a->limit)
        return vd_invalid(c, "Stack[%s] overflowed its max_size (%" PRId64 ")", a->named.name,
                          a->limit);
    if (may_hold_stack(c->in[1]))
        return vd_invalid(c, "Stack[%s] cannot hold a stack, or a handle inside a variant",
                          a->named.name);
    VD_TRY(grow(c, a, a->count + 1));
    a->elements[a->count - 1].value = vd_ref(c->in[1]);
    return vd_output_share(c, 0, c->in[1], NULL);
}

static vd_code pop(vd_call *c, array *a)
{
    if (a->count == 0)
        return vd_invalid(c, "Stack[%s] is empty when calling Pop().", a->named.name);
    c->out[0] = a->elements[--a->count].value;
    return VD_OK;
}

#define SLOW VD_OP_STATEFUL
#define FAST (VD_OP_STATEFUL | VD_OP_INSTANT)
#define ON_ARRAY(flags, run, is_typed)                                                             \
    call_method, flags, &(const method)                                                            \
    {                                                                                              \
        &array_class, run, is_typed                                                                \
    }
#define ON_STACK(run, is_typed)                                                                    \
    call_method, FAST, &(const method)                                                             \
    {                                                                                              \
        &stack_class, run, is_typed                                                                \
    }
#define WRITES(inputs) "handle: resource, " inputs ", flow_in: float -> flow_out: float", "T: type"
#define GRADIENT " -> grad_handle: resource, flow_out: float", "source: string"

const vd_op vd_tensor_array_ops[] = {
    {"TensorArrayV3", "size: int32 -> handle: resource, flow: float",
     "dtype: type, element_shape: shape = ?, dynamic_size: bool = false, "
     "clear_after_read: bool = true, identical_element_shapes: bool = false, "
     "tensor_array_name: string = ''",
     create_array, FAST},
    {"TensorArrayWriteV3", WRITES("index: int32, value: T"), ON_ARRAY(FAST, write_one, true)},
    {"TensorArrayScatterV3", WRITES("indices: int32, value: T"), ON_ARRAY(SLOW, scatter, true)},
    {"TensorArraySplitV3", WRITES("value: T, lengths: int64"), ON_ARRAY(SLOW, split, true)},
    {"TensorArrayReadV3", "handle: resource, index: int32, flow_in: float -> value: dtype",
     "dtype: type", ON_ARRAY(FAST, read_one, true)},
    {"TensorArrayGatherV3", "handle: resource, indices: int32, flow_in: float -> value: dtype",
     "dtype: type, element_shape: shape = ?", ON_ARRAY(SLOW, gather, true)},
    {"TensorArrayConcatV3", "handle: resource, flow_in: float -> value: dtype, lengths: int64",
     "dtype: type, element_shape_except0: shape = ?", ON_ARRAY(SLOW, concat, true)},
    {"TensorArraySizeV3", "handle: resource, flow_in: float -> size: int32", "",
     ON_ARRAY(FAST, size, false)},
    {"TensorArrayGradV3", "handle: resource, flow_in: float" GRADIENT,
     ON_ARRAY(FAST, find_gradient, false)},
    {"TensorArrayGradWithShape",
     "handle: resource, flow_in: float, shape_to_prepend: int32" GRADIENT,
     ON_ARRAY(FAST, find_gradient, false)},
    {"TensorArrayCloseV3", "handle: resource ->", "", ON_ARRAY(FAST, close_array, false)},
    {"StackV2", "max_size: int32 -> handle: resource", "elem_type: type, stack_name: string = ''",
     create_stack, FAST},
    {"StackPushV2", "handle: resource, elem: T -> output: T", "T: type", ON_STACK(push, true)},
    {"StackPopV2", "handle: resource -> elem: elem_type", "elem_type: type", ON_STACK(pop, true)},
    {"StackCloseV2", "handle: resource ->", "", ON_STACK(close_array, false)},
    {0},
};
