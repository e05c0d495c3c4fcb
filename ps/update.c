/* An update goes through memory once, in blocks that stay in the first-level cache. Averaging the
 * gradients, copying a value that a reader holds, widening halves, the rule itself and the moving
 * average all happen to one block before the next, so a rule is only a loop that works in place. */
#include "ps/update.h"

#include <inttypes.h>
#include <string.h>

#include "common/memory.h"

enum {
    MAX_VARS = 2 + VD_MAX_SLOTS,
    BLOCK = 1024,
    PIECE = 64 * BLOCK,
    MAX_ROW_GROUPS = 16,
    ROWS_AHEAD = 8,
    PREFETCHED_BYTES = 512,
    CACHE_LINE = 64,
};

typedef struct {
    const vd_update *update;
    vd_tensor *const *gradients; /* NULL in a sparse update. */
    int gradient_count;
    int64_t divisor;
    vd_dtype dtype, loop_dtype;
    size_t size;
    int count;
    vd_var *vars[MAX_VARS];     /* The variable, its slots, and any average. */
    vd_tensor *fresh[MAX_VARS]; /* Where a value that a reader holds is moving to. */
    char *data[MAX_VARS];       /* Where each is written. */
} job;

static job job_for(const vd_update *update, vd_dtype dtype)
{
    job j = {.update = update,
             .dtype = dtype,
             .loop_dtype = dtype == VD_F16 || dtype == VD_BF16 ? VD_F32 : dtype,
             .size = vd_dtype_size(dtype)};
    for (; j.count <= update->rule->slots; j.count++)
        j.vars[j.count] = update->vars[j.count];
    if (update->average)
        j.vars[j.count++] = update->average;
    return j;
}

static vd_code check_variables(const job *j, vd_error *err)
{
    const vd_update *update = j->update;
    for (int k = 0; k < j->count; k++) {
        const vd_var *var = j->vars[k];
        VD_TRY(vd_var_check(var, j->dtype, update->device, err));
        if (k > 0)
            VD_TRY(
                vd_var_check_like(j->vars[0], var->value, var->resource.name, update->device, err));
    }
    bool averages = update->average || j->gradient_count > 1 || j->divisor > 1;
    if (!update->rule->loop[j->loop_dtype] ||
        (averages && !vd_rule_moving_average.loop[j->loop_dtype]))
        return vd_fail(err, VD_INVALID_ARGUMENT, "This update is not defined for %s, of type %s",
                       j->vars[0]->resource.name, vd_dtype_name(j->dtype));
    return update->rule->check ? update->rule->check(&update->hyper, !j->gradients, err) : VD_OK;
}

/* Updates `count` elements from `at` on, at most a block of them if they must be widened.
 * `gradient` has the loop's type. */
static void apply(const job *j, int64_t at, const void *gradient, int64_t count)
{
    const vd_update *update = j->update;
    const bool widens = j->dtype != j->loop_dtype;
    float wide[MAX_VARS][BLOCK];
    void *stored[MAX_VARS], *state[MAX_VARS];
    for (int k = 0; k < j->count; k++) {
        stored[k] = j->data[k] + at * j->size;
        state[k] = widens ? wide[k] : stored[k];
        if (widens)
            vd_widen_halves(j->dtype, wide[k], stored[k], count);
    }
    update->rule->loop[j->loop_dtype](state, gradient, count, &update->hyper);
    if (update->average)
        vd_rule_moving_average.loop[j->loop_dtype](&state[j->count - 1], state[0], count,
                                                   &(vd_hyper){{update->decay}});
    for (int k = 0; widens && k < j->count; k++)
        vd_narrow_halves(j->dtype, stored[k], wide[k], count);
}

/* Up to a block of a gradient in the loop's type, in `spare` if it has to be converted. */
static const void *load(const job *j, const vd_tensor *gradient, int64_t at, int64_t count,
                        float *spare)
{
    const void *stored = (const char *)gradient->data + at * j->size;
    if (j->dtype == j->loop_dtype)
        return stored;
    vd_widen_halves(j->dtype, spare, stored, count);
    return spare;
}

static void update_piece(void *context, int64_t begin, int64_t end)
{
    const job *j = context;
    float spare[BLOCK];
    union {
        float f32[BLOCK];
        double f64[BLOCK];
    } mean;
    for (int64_t at = begin; at < end; at += BLOCK) {
        int64_t count = VD_MIN(BLOCK, end - at);
        const void *gradient = load(j, j->gradients[0], at, count, spare);
        if (j->gradient_count > 1 || j->divisor > 1) {
            gradient = memcpy(&mean, gradient, count * vd_dtype_size(j->loop_dtype));
            for (int r = 1; r < j->gradient_count; r++)
                vd_elements_add(j->loop_dtype, &mean, load(j, j->gradients[r], at, count, spare),
                                count);
            vd_elements_divide(j->loop_dtype, &mean, count, j->divisor);
        }
        for (int k = 0; k < j->count; k++)
            if (j->fresh[k])
                memcpy(j->data[k] + at * j->size, (char *)j->vars[k]->value->data + at * j->size,
                       count * j->size);
        apply(j, at, gradient, count);
    }
}

static vd_code choose_destinations(job *j, vd_error *err)
{
    for (int k = 0; k < j->count; k++) {
        vd_tensor *value = j->vars[k]->value;
        int first = 0;
        while (j->vars[first] != j->vars[k])
            first++;
        if (first == k && !vd_tensor_is_exclusive(value))
            VD_TRY(vd_tensor_new(j->update->buffers, j->dtype, &value->shape, &j->fresh[k], err));
        j->data[k] = (j->fresh[first] ? j->fresh[first] : value)->data;
    }
    return VD_OK;
}

static vd_code update_dense_locked(job *j, vd_error *err)
{
    VD_TRY(check_variables(j, err));
    const vd_var *var = j->vars[0];
    for (int r = 0; r < j->gradient_count; r++)
        VD_TRY(vd_var_check_like(var, j->gradients[r], "its update", j->update->device, err));
    VD_TRY(choose_destinations(j, err));
    vd_parallel_for(j->update->pool, var->value->count, PIECE, update_piece, j);
    for (int k = 0; k < j->count; k++) {
        if (j->fresh[k]) {
            vd_tensor *old = j->vars[k]->value;
            j->vars[k]->value = j->fresh[k];
            j->fresh[k] = old;
        }
    }
    return VD_OK;
}

vd_code vd_update_dense(const vd_update *update, vd_tensor *const *gradients, int count,
                        vd_error *err)
{
    job j = job_for(update, gradients[0]->dtype);
    j.gradients = gradients;
    j.gradient_count = count;
    j.divisor = update->divisor ? update->divisor : count;
    vd_vars_lock(j.vars, j.count);
    vd_code rc = update_dense_locked(&j, err);
    vd_vars_unlock(j.vars, j.count);
    for (int k = 0; k < j.count; k++)
        vd_unref(j.fresh[k]);
    return rc;
}

static vd_code check_rows(const vd_var *var, const vd_tensor *gradient, const vd_tensor *indices,
                          vd_error *err)
{
    const vd_shape *shape = &var->value->shape;
    if (shape->rank == 0)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "var must be at least 1 dimensional, but %s is not", var->resource.name);
    if (indices->shape.rank != 1)
        return vd_fail(err, VD_INVALID_ARGUMENT, "indices must be one-dimensional, but are %s",
                       VD_SHAPE_TEXT(&indices->shape));
    vd_shape wanted = *shape;
    wanted.dims[0] = indices->count;
    if (!vd_shape_equal(&gradient->shape, &wanted))
        return vd_fail(
            err, VD_INVALID_ARGUMENT,
            "var and grad must match in dimension 1 and above, and grad must be the same "
            "size as indices in the first dimension: expected %s, got %s",
            VD_SHAPE_TEXT(&wanted), VD_SHAPE_TEXT(&gradient->shape));
    for (int64_t i = 0; i < indices->count; i++) {
        int64_t row = vd_tensor_index(indices, i);
        if (row < 0 || row >= shape->dims[0])
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Index %" PRId64 " at offset %" PRId64
                           " in indices is out of range: %s has %" PRId64 " rows",
                           row, i, var->resource.name, shape->dims[0]);
    }
    return VD_OK;
}

vd_code vd_update_check(const vd_update *update, const vd_tensor *gradient,
                        const vd_tensor *indices, vd_error *err)
{
    job j = job_for(update, gradient->dtype);
    j.gradients = indices ? NULL : (vd_tensor *const *)&gradient;
    j.divisor = update->divisor;
    vd_vars_lock(j.vars, j.count);
    vd_code rc = check_variables(&j, err);
    if (rc == VD_OK)
        rc = indices ? check_rows(j.vars[0], gradient, indices, err)
                     : vd_var_check_like(j.vars[0], gradient, "its gradient", update->device, err);
    vd_vars_unlock(j.vars, j.count);
    return rc;
}

static void prefetch_row(const job *j, int64_t at, int64_t width)
{
    size_t bytes = VD_MIN(width * j->size, PREFETCHED_BYTES);
    for (int k = 0; k < j->count; k++)
        for (size_t offset = 0; offset < bytes; offset += CACHE_LINE)
            __builtin_prefetch(j->data[k] + at * j->size + offset, 1);
}

typedef struct {
    const job *j;
    const vd_tensor *gradient, *indices;
    int64_t width, groups; /* A power of two. */
} row_job;

/* The first position from `i` on whose row is in the group. */
static int64_t next_in_group(const row_job *rows, int64_t group, int64_t i)
{
    for (; i < rows->indices->count; i++) {
        uint64_t mixed = (uint64_t)vd_tensor_index(rows->indices, i) * 0x9e3779b97f4a7c15 >> 32;
        if (((int64_t)mixed & (rows->groups - 1)) == group)
            break;
    }
    return i;
}

/* A row belongs to one group, so its updates keep their order on any number of threads. */
static void update_row_group(void *context, int64_t group, int64_t end)
{
    (void)end;
    const row_job *rows = context;
    const int64_t width = rows->width, total = rows->indices->count;
    int64_t fetched[ROWS_AHEAD], next = next_in_group(rows, group, 0);
    float spare[BLOCK];
    for (int64_t done = 0, begun = 0; done < begun || next < total; done++) {
        for (; begun < done + ROWS_AHEAD && next < total; begun++) {
            prefetch_row(rows->j, vd_tensor_index(rows->indices, next) * width, width);
            fetched[begun % ROWS_AHEAD] = next;
            next = next_in_group(rows, group, next + 1);
        }
        int64_t i = fetched[done % ROWS_AHEAD];
        for (int64_t at = 0; at < width; at += BLOCK) {
            int64_t count = VD_MIN(BLOCK, width - at);
            apply(rows->j, vd_tensor_index(rows->indices, i) * width + at,
                  load(rows->j, rows->gradient, i * width + at, count, spare), count);
        }
    }
}

static vd_code update_rows_locked(job *j, const vd_tensor *gradient, const vd_tensor *indices,
                                  vd_error *err)
{
    VD_TRY(check_variables(j, err));
    VD_TRY(check_rows(j->vars[0], gradient, indices, err));
    if (gradient->count == 0)
        return VD_OK;
    for (int k = 0; k < j->count; k++) {
        VD_TRY(vd_tensor_unshare(j->update->buffers, &j->vars[k]->value, err));
        j->data[k] = j->vars[k]->value->data;
    }
    row_job rows = {j, gradient, indices, gradient->count / indices->count, 1};
    /* Every group reads all the indices, so narrow rows are not worth many. */
    while (rows.groups < VD_MIN(MAX_ROW_GROUPS, VD_MIN(gradient->count / PIECE, rows.width / 4)))
        rows.groups *= 2;
    vd_parallel_for(j->update->pool, rows.groups, 1, update_row_group, &rows);
    return VD_OK;
}

vd_code vd_update_rows(const vd_update *update, const vd_tensor *gradient, const vd_tensor *indices,
                       vd_error *err)
{
    job j = job_for(update, gradient->dtype);
    vd_vars_lock(j.vars, j.count);
    vd_code rc = update_rows_locked(&j, gradient, indices, err);
    vd_vars_unlock(j.vars, j.count);
    return rc;
}
