#include "ps/accumulator.h"

#include <inttypes.h>

#include "common/memory.h"
#include "ps/rules.h"

typedef struct {
    vd_gradient gradient;
    vd_tensor *terms; /* If sparse: how many gradients each row adds up, as int64. */
} total;

struct vd_accumulator {
    vd_monitor monitor;
    vd_accumulator_spec spec;
    int64_t step, count;
    total sum; /* Empty while the count is 0. */
    vd_line takers;
};

static void release(total *sum)
{
    vd_unref(sum->gradient.values);
    vd_unref(sum->gradient.indices);
    vd_unref(sum->terms);
    *sum = (total){0};
}

static int64_t row_width(const vd_tensor *values)
{
    return vd_shape_product(&values->shape, 1, values->shape.rank);
}

static char *row_of(const vd_tensor *values, int64_t row)
{
    return (char *)values->data + row * row_width(values) * vd_dtype_size(values->dtype);
}

static vd_code divide(vd_accumulator *accumulator, vd_buffers *buffers, vd_error *err)
{
    total *sum = &accumulator->sum;
    VD_TRY(vd_tensor_unshare(buffers, &sum->gradient.values, err));
    vd_tensor *values = sum->gradient.values;
    if (!sum->terms)
        vd_elements_divide(values->dtype, values->data, values->count, accumulator->count);
    for (int64_t row = 0; sum->terms && row < sum->terms->count; row++)
        vd_elements_divide(values->dtype, row_of(values, row), row_width(values),
                           vd_tensor_index(sum->terms, row));
    return VD_OK;
}

static vd_code take(vd_accumulator *accumulator, vd_accumulator_request *request)
{
    if (accumulator->spec.takes_mean && accumulator->count > 1)
        VD_TRY(divide(accumulator, request->buffers, request->waiter.err));
    request->result = accumulator->sum.gradient;
    accumulator->sum.gradient = (vd_gradient){0};
    release(&accumulator->sum);
    accumulator->count = 0;
    accumulator->step++;
    return VD_OK;
}

static void serve(vd_monitor *monitor)
{
    vd_accumulator *accumulator = (vd_accumulator *)monitor;
    vd_accumulator_request *request;
    while ((request = (vd_accumulator_request *)accumulator->takers.first) &&
           request->required <= accumulator->count)
        vd_waiter_wake(&request->waiter, take(accumulator, request));
}

static void explain(const vd_monitor *monitor, const vd_waiter *waiter, vd_error *text)
{
    const vd_accumulator *accumulator = (const vd_accumulator *)monitor;
    vd_error_append(
        text, "%" PRId64 " gradients of step %" PRId64 " in accumulator '%s', which has %" PRId64,
        ((const vd_accumulator_request *)waiter)->required, accumulator->step,
        monitor->resource.name, accumulator->count);
}

static void destroy(vd_object *object)
{
    vd_accumulator *accumulator = (vd_accumulator *)object;
    release(&accumulator->sum);
    vd_monitor_finish(&accumulator->monitor);
    free(accumulator);
}

/* The type name in TensorFlow's handles. */
const vd_class vd_accumulator_class = {"N10tensorflow26ConditionalAccumulatorBaseE", destroy};

vd_accumulator *vd_accumulator_new(const vd_accumulator_spec *spec, const char *container,
                                   const char *name)
{
    static const vd_monitor_hooks hooks = {serve, explain};
    vd_accumulator *accumulator = VD_NEW(vd_accumulator);
    vd_monitor_init(&accumulator->monitor, &vd_accumulator_class, &hooks, container, name);
    accumulator->spec = *spec;
    return accumulator;
}

const vd_accumulator_spec *vd_accumulator_spec_of(const vd_accumulator *accumulator)
{
    return &accumulator->spec;
}

static vd_code check_shape(const vd_shape *expected, const vd_shape *shape, vd_error *err)
{
    if (vd_shape_merge(expected, shape, NULL))
        return VD_OK;
    return vd_fail(err, VD_INVALID_ARGUMENT, "Shape mismatch: expected %s, got %s",
                   VD_SHAPE_TEXT(expected), VD_SHAPE_TEXT(shape));
}

static vd_code check_indices(const vd_shape *shape, const vd_tensor *indices, vd_error *err)
{
    for (int64_t i = 0; shape->rank > 0 && shape->dims[0] >= 0 && i < indices->count; i++)
        if (vd_tensor_index(indices, i) >= shape->dims[0])
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Shape mismatch: index of slice %" PRId64
                           " exceeded limits of shape %s; "
                           "index is %" PRId64,
                           i, VD_SHAPE_TEXT(shape), vd_tensor_index(indices, i));
    return VD_OK;
}

static vd_code check_gradient(const vd_accumulator *accumulator, vd_gradient gradient,
                              const vd_shape *whole, vd_error *err)
{
    vd_shape shape = gradient.values->shape;
    if (gradient.indices) {
        if (gradient.indices->shape.rank != 1 || shape.rank == 0 ||
            shape.dims[0] != gradient.indices->count)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Input indices should be a vector with one index for each row of the "
                           "values, but the shapes are %s and %s",
                           VD_SHAPE_TEXT(&gradient.indices->shape), VD_SHAPE_TEXT(&shape));
        VD_TRY(check_indices(&accumulator->spec.shape, gradient.indices, err));
        shape.dims[0] = -1;
    }
    VD_TRY(check_shape(&accumulator->spec.shape, whole, err));
    VD_TRY(check_shape(&accumulator->spec.shape, &shape, err));
    const vd_tensor *sum = accumulator->sum.gradient.values;
    return sum ? check_shape(&sum->shape, &shape, err) : VD_OK;
}

static vd_code add_dense(vd_tensor **sum, vd_tensor *term, vd_buffers *buffers, vd_error *err)
{
    if (!*sum) {
        *sum = vd_ref(term);
        return VD_OK;
    }
    VD_TRY(vd_tensor_unshare(buffers, sum, err));
    vd_elements_add(term->dtype, (*sum)->data, term->data, term->count);
    return VD_OK;
}

/* Merges two lists of rows as if both ascended, adding those that meet, and returns the length.
 * With a NULL `to` it only counts. Lists in any other order keep every row, some unmerged. */
static int64_t merge(const total *sum, vd_gradient term, const total *to)
{
    const int64_t old_count = sum->terms ? sum->terms->count : 0, new_count = term.indices->count;
    const int64_t width = row_width(term.values);
    int64_t length = 0;
    for (int64_t i = 0, k = 0; i < old_count || k < new_count; length++) {
        int64_t old_index = i < old_count ? vd_tensor_index(sum->gradient.indices, i) : INT64_MAX;
        int64_t new_index = k < new_count ? vd_tensor_index(term.indices, k) : INT64_MAX;
        bool has_old = i < old_count && old_index <= new_index;
        bool has_new = k < new_count && new_index <= old_index;
        if (to) {
            char *row = row_of(to->gradient.values, length);
            vd_elements_copy(term.values->dtype, row,
                             has_old ? row_of(sum->gradient.values, i) : row_of(term.values, k),
                             width);
            if (has_old && has_new)
                vd_elements_add(term.values->dtype, row, row_of(term.values, k), width);
            ((int64_t *)to->gradient.indices->data)[length] = VD_MIN(old_index, new_index);
            ((int64_t *)to->terms->data)[length] =
                (has_old ? vd_tensor_index(sum->terms, i) : 0) + has_new;
        }
        i += has_old;
        k += has_new;
    }
    return length;
}

static vd_code merge_into(const total *sum, vd_gradient term, total *to, vd_buffers *buffers,
                          vd_error *err)
{
    vd_shape shape = term.values->shape;
    shape.dims[0] = merge(sum, term, NULL);
    VD_TRY(vd_tensor_new(buffers, term.values->dtype, &shape, &to->gradient.values, err));
    VD_TRY(vd_tensor_new(buffers, VD_I64, VD_SHAPE(shape.dims[0]), &to->gradient.indices, err));
    VD_TRY(vd_tensor_new(buffers, VD_I64, VD_SHAPE(shape.dims[0]), &to->terms, err));
    merge(sum, term, to);
    return VD_OK;
}

static vd_code add_sparse(total *sum, vd_gradient term, vd_buffers *buffers, vd_error *err)
{
    total merged = {0};
    vd_code rc = merge_into(sum, term, &merged, buffers, err);
    release(rc == VD_OK ? sum : &merged);
    if (rc == VD_OK)
        *sum = merged;
    return rc;
}

static vd_code add(vd_accumulator *accumulator, vd_gradient gradient, const vd_shape *shape,
                   vd_buffers *buffers, vd_error *err)
{
    VD_TRY(check_gradient(accumulator, gradient, shape, err));
    if (gradient.indices)
        VD_TRY(add_sparse(&accumulator->sum, gradient, buffers, err));
    else
        VD_TRY(add_dense(&accumulator->sum.gradient.values, gradient.values, buffers, err));
    accumulator->count++;
    return VD_OK;
}

vd_code vd_accumulator_add(vd_accumulator *accumulator, int64_t step, vd_gradient gradient,
                           const vd_shape *shape, vd_buffers *buffers, vd_error *err)
{
    vd_monitor_enter(&accumulator->monitor);
    vd_code rc = step < accumulator->step ? VD_OK : add(accumulator, gradient, shape, buffers, err);
    vd_monitor_leave(&accumulator->monitor);
    return rc;
}

void vd_accumulator_take(vd_accumulator *accumulator, vd_accumulator_request *request)
{
    if (request->required <= 0) {
        vd_error_set(request->waiter.err, VD_INVALID_ARGUMENT,
                     "Argument num_required must be positive, but was %" PRId64, request->required);
        vd_waiter_wake(&request->waiter, VD_INVALID_ARGUMENT);
        return;
    }
    vd_monitor_enter(&accumulator->monitor);
    vd_line_join(&accumulator->takers, &accumulator->monitor, &request->waiter);
    vd_monitor_leave(&accumulator->monitor);
}

void vd_accumulator_set_step(vd_accumulator *accumulator, int64_t step)
{
    vd_monitor_enter(&accumulator->monitor);
    accumulator->step = step;
    vd_monitor_leave(&accumulator->monitor);
}

int64_t vd_accumulator_count(vd_accumulator *accumulator)
{
    vd_monitor_enter(&accumulator->monitor);
    int64_t count = accumulator->count;
    vd_monitor_leave(&accumulator->monitor);
    return count;
}
