#include "worker/ops/indexing.h"

#include <inttypes.h>

#include "common/halves.h"
#include "common/quota.h"
#include "common/string_bytes.h"
#include "worker/ops/elementwise.h"

enum {
    CACHE_LINE = 64,
    ROWS_AHEAD = 8,          /* How far prefetching runs ahead of copying. */
    PREFETCH_BYTES = 512,    /* Of a row. Beyond that the hardware has noticed. */
    PIECE_BYTES = 256 << 10, /* One thread's share of a gather. */
};

vd_code vd_indices_widen(vd_call *c, const vd_tensor *indices, const int64_t **out)
{
    int64_t *wide = indices->data;
    if (indices->dtype != VD_I64)
        VD_TRY(vd_scratch(c, indices->count, sizeof *wide, &wide));
    *out = wide;
#define WIDEN(dtype, type)                                                                         \
    case dtype:                                                                                    \
        for (int64_t i = 0, n = indices->count; i < n; i++)                                        \
            wide[i] = (int64_t)((const type *)indices->data)[i];                                   \
        return VD_OK
    switch (indices->dtype) {
        WIDEN(VD_I32, int32_t);
        WIDEN(VD_I16, int16_t);
        WIDEN(VD_U16, uint16_t);
        WIDEN(VD_I8, int8_t);
        WIDEN(VD_U8, uint8_t);
    case VD_I64:
        return VD_OK;
    default:
        return vd_invalid(c, "Indices cannot be of type %s", vd_dtype_name(indices->dtype));
    }
#undef WIDEN
}

void vd_blame_element(vd_call *c, const char *name, const vd_shape *shape, int rank, int64_t at)
{
    vd_shape position = {rank};
    for (int i = rank - 1; i >= 0; i--) {
        position.dims[i] = at % shape->dims[i];
        at /= shape->dims[i];
    }
    vd_error_set(c->err, VD_INVALID_ARGUMENT, "%s%s = ", name,
                 rank ? VD_SHAPE_TEXT(&position) : "");
}

vd_code vd_indices_within(vd_call *c, const char *name, const vd_tensor *indices, int64_t limit,
                          const int64_t **out)
{
    VD_TRY(vd_indices_widen(c, indices, out));
    const int64_t *values = *out;
    for (int64_t i = 0; i < indices->count; i++) {
        if ((uint64_t)values[i] >= (uint64_t)limit) {
            vd_blame_element(c, name, &indices->shape, indices->shape.rank, i);
            vd_error_append(c->err, "%" PRId64 " is not in [0, %" PRId64 ")", values[i], limit);
            return VD_INVALID_ARGUMENT;
        }
    }
    return VD_OK;
}

vd_code vd_output_indices(vd_call *c, int i, const vd_shape *shape, const int64_t *values)
{
    VD_TRY(vd_output_new(c, i, shape));
    vd_tensor *out = c->out[i];
    if (out->dtype == VD_I64) {
        vd_elements_copy(VD_I64, out->data, values, out->count);
        return VD_OK;
    }
    for (int64_t k = 0; k < out->count; k++) {
        if (values[k] != (int32_t)values[k])
            return vd_invalid(c, "The result %" PRId64 " does not fit in an int32", values[k]);
        ((int32_t *)out->data)[k] = (int32_t)values[k];
    }
    return VD_OK;
}

/* The source is a series of matrices of `limit` rows, and every `shared` of them in turn use the
 * next `chosen.count` indices. */
typedef struct {
    vd_tensor *to;
    const vd_tensor *from;
    vd_rows chosen;
    int64_t limit, shared;
} gathering;

static void prefetch_row(const char *row, int64_t bytes)
{
    for (int64_t at = 0; at < VD_MIN(bytes, PREFETCH_BYTES); at += CACHE_LINE)
        __builtin_prefetch(row + at);
}

static void take_from_matrix(vd_dtype dtype, char *to, const char *from, vd_rows chosen)
{
    int64_t bytes = chosen.width * (int64_t)vd_dtype_size(dtype);
    bool is_plain = vd_dtype_is_plain(dtype);
    for (int64_t i = 0; i < chosen.count; i++, to += bytes) {
        if (i + ROWS_AHEAD < chosen.count && chosen.rows[i + ROWS_AHEAD] >= 0)
            prefetch_row(from + chosen.rows[i + ROWS_AHEAD] * bytes, bytes);
        int64_t offset = chosen.rows[i] * bytes;
        if (offset < 0)
            vd_elements_zero(dtype, to, chosen.width);
        else if (is_plain && bytes == 4)
            memcpy(to, from + offset, 4);
        else if (is_plain && bytes == 8)
            memcpy(to, from + offset, 8);
        else
            vd_elements_copy(dtype, to, from + offset, chosen.width);
    }
}

static void take_piece(void *context, int64_t begin, int64_t end)
{
    const gathering *g = context;
    int64_t count = g->chosen.count;
    int64_t bytes = g->chosen.width * (int64_t)vd_dtype_size(g->to->dtype);
    while (begin < end) {
        int64_t matrix = begin / count, first = begin % count;
        vd_rows part = {g->chosen.rows + matrix / g->shared * count + first,
                        VD_MIN(count - first, end - begin), g->chosen.width};
        take_from_matrix(g->to->dtype, (char *)g->to->data + begin * bytes,
                         (const char *)g->from->data + matrix * g->limit * bytes, part);
        begin += part.count;
    }
}

static void take(vd_pool *pool, gathering *g)
{
    if (g->to->count == 0)
        return;
    int64_t bytes = g->chosen.width * (int64_t)vd_dtype_size(g->to->dtype);
    vd_parallel_for(pool, g->to->count / g->chosen.width, PIECE_BYTES / VD_MAX(bytes, 16),
                    take_piece, g);
}

void vd_rows_take(vd_pool *pool, vd_tensor *to, const vd_tensor *from, vd_rows chosen)
{
    take(pool, &(gathering){to, from, chosen, 0, 1});
}

static vd_code take_if_it_fits(vd_call *c, gathering *g)
{
    size_t bytes = 0;
    vd_rows chosen = g->chosen;
    for (int64_t i = 0; g->to->dtype == VD_STRING && i * chosen.width < g->to->count; i++) {
        int64_t matrix = i / chosen.count;
        int64_t row = chosen.rows[matrix / g->shared * chosen.count + i % chosen.count];
        if (row >= 0)
            bytes += vd_string_bytes(
                VD_STRING, vd_tensor_at(g->from, (matrix * g->limit + row) * chosen.width),
                chosen.width);
    }
    if (bytes >= VD_LARGE_BUFFER)
        VD_TRY(vd_quota_check(c->kernel->env->buffers, bytes, "strings", c->err));
    take(c->pool, g);
    return VD_OK;
}

vd_code vd_rows_output(vd_call *c, const vd_tensor *from, vd_rows chosen)
{
    return take_if_it_fits(c, &(gathering){c->out[0], from, chosen, 0, 1});
}

static vd_code resolve_batch(vd_call *c, const vd_shape *params, const vd_shape *indices, int axis,
                             int64_t batch_dims, int *batch)
{
    if (batch_dims < -indices->rank || batch_dims > indices->rank)
        return vd_invalid(c, "Expected batch_dims in the range [%d, %d], but got %" PRId64,
                          -indices->rank, indices->rank, batch_dims);
    *batch = (int)(batch_dims < 0 ? batch_dims + indices->rank : batch_dims);
    if (*batch > axis)
        return vd_invalid(c, "batch_dims (%d) must be less than or equal to axis (%d).", *batch,
                          axis);
    for (int i = 0; i < *batch; i++)
        if (params->dims[i] != indices->dims[i])
            return vd_invalid(
                c, "params.shape[%d]: %" PRId64 " should be equal to indices.shape[%d]: %" PRId64,
                i, params->dims[i], i, indices->dims[i]);
    return VD_OK;
}

vd_code vd_gather(vd_call *c, const vd_tensor *params, const vd_tensor *indices, int64_t axis,
                  int64_t batch_dims)
{
    const vd_shape *from = &params->shape, *by = &indices->shape;
    if (from->rank == 0)
        return vd_invalid(c, "params must be at least 1 dimensional");
    int along, batch;
    VD_TRY(vd_resolve_axis(c, axis, from->rank, &along));
    VD_TRY(resolve_batch(c, from, by, along, batch_dims, &batch));
    vd_shape shape = {0};
    VD_TRY(vd_shape_extend(&shape, from, 0, along, c->err));
    VD_TRY(vd_shape_extend(&shape, by, batch, by->rank, c->err));
    VD_TRY(vd_shape_extend(&shape, from, along + 1, from->rank, c->err));
    VD_TRY(vd_output_new(c, 0, &shape));
    if (c->out[0]->count == 0)
        return VD_OK;
    vd_rows chosen = {NULL, vd_shape_product(by, batch, by->rank),
                      vd_shape_product(from, along + 1, from->rank)};
    VD_TRY(vd_indices_within(c, "indices", indices, from->dims[along], &chosen.rows));
    return take_if_it_fits(c, &(gathering){c->out[0], params, chosen, from->dims[along],
                                           vd_shape_product(from, batch, along)});
}

static void differ(void *out, const vd_operand *in, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        ((bool *)out)[i] = ((const bool *)in[0].data)[i] != ((const bool *)in[1].data)[i];
}

static vd_loop loop_for(vd_scatter_mode mode, vd_dtype dtype)
{
    static const vd_loop *const loops[] = {
        [VD_SCATTER_ADD] = vd_add_loops, [VD_SCATTER_SUB] = vd_sub_loops,
        [VD_SCATTER_MIN] = vd_min_loops, [VD_SCATTER_MAX] = vd_max_loops,
        [VD_SCATTER_MUL] = vd_mul_loops, [VD_SCATTER_DIV] = vd_div_loops};
    if (dtype == VD_BOOL && mode == VD_SCATTER_SUB)
        return differ;
    return loops[dtype == VD_BOOL && mode == VD_SCATTER_ADD ? VD_SCATTER_MAX : mode][dtype];
}

static void combine_widened(const void *mode, float *to, const float *from, int64_t count)
{
    vd_combine(loop_for(*(const vd_scatter_mode *)mode, VD_F32), to, to, from, count);
}

static void combine_row(vd_scatter_mode mode, vd_dtype dtype, void *to, const void *from,
                        int64_t count)
{
    if (dtype == VD_F16 || dtype == VD_BF16)
        vd_combine_halves(dtype, to, from, count, combine_widened, &mode);
    else
        vd_combine(loop_for(mode, dtype), to, to, from, count);
}

void vd_rows_scatter(vd_scatter_mode mode, vd_tensor *target, const vd_tensor *updates,
                     vd_rows chosen)
{
    int64_t bytes = chosen.width * (int64_t)vd_dtype_size(target->dtype);
    char *to = target->data;
    const char *from = updates->data;
    for (int64_t i = 0; i < chosen.count; i++, from += bytes) {
        if (i + ROWS_AHEAD < chosen.count && chosen.rows[i + ROWS_AHEAD] >= 0)
            prefetch_row(to + chosen.rows[i + ROWS_AHEAD] * bytes, bytes);
        if (chosen.rows[i] < 0)
            continue;
        if (mode == VD_SCATTER_UPDATE)
            vd_elements_copy(target->dtype, to + chosen.rows[i] * bytes, from, chosen.width);
        else
            combine_row(mode, target->dtype, to + chosen.rows[i] * bytes, from, chosen.width);
    }
}

bool vd_ignores_bad_indices(const vd_attr *policy)
{
    return strcmp(policy->s, "IGNORE") == 0;
}

/* The first `batch` axes of `indices` list positions, and the next one their coordinates. */
static vd_code resolve_nd(vd_call *c, const char *noun, const vd_shape *shape,
                          const vd_tensor *indices, int batch, bool ignore_bad, vd_rows *out)
{
    int64_t depth = batch < indices->shape.rank ? indices->shape.dims[batch] : 1;
    if (depth > shape->rank)
        return vd_invalid(
            c, "index innermost dimension length must be <= params rank; saw: %" PRId64 " vs. %d",
            depth, shape->rank);
    const int64_t *position;
    int64_t *rows, count = vd_shape_product(&indices->shape, 0, batch);
    VD_TRY(vd_indices_widen(c, indices, &position));
    VD_TRY(vd_scratch(c, count, sizeof *rows, &rows));
    for (int64_t i = 0; i < count; i++, position += depth) {
        rows[i] = 0;
        for (int k = 0; k < depth && rows[i] >= 0; k++) {
            bool is_inside = (uint64_t)position[k] < (uint64_t)shape->dims[k];
            rows[i] = is_inside ? rows[i] * shape->dims[k] + position[k] : -1;
        }
        if (rows[i] < 0 && !ignore_bad) {
            vd_blame_element(c, "indices", &indices->shape, batch, i);
            for (int k = 0; k < depth; k++)
                vd_error_append(c->err, "%s%" PRId64, k ? ", " : "[", position[k]);
            vd_error_append(c->err, "] does not index into %s %s", noun, VD_SHAPE_TEXT(shape));
            return VD_INVALID_ARGUMENT;
        }
    }
    *out = (vd_rows){rows, count, vd_shape_product(shape, (int)depth, shape->rank)};
    return VD_OK;
}

vd_code vd_rows_for_gather_nd(vd_call *c, const vd_shape *shape, const vd_tensor *indices,
                              bool ignore_bad, vd_rows *out)
{
    if (shape->rank == 0)
        return vd_invalid(c, "params must be at least a vector");
    if (indices->shape.rank == 0)
        return vd_invalid(c, "indices must be at least a vector");
    VD_TRY(resolve_nd(c, "param shape", shape, indices, indices->shape.rank - 1, ignore_bad, out));
    if (out->count > 0 && vd_shape_product(shape, 0, shape->rank) == 0)
        return vd_invalid(c,
                          "Requested more than 0 entries, but params is empty.  Params shape: %s",
                          VD_SHAPE_TEXT(shape));
    return VD_OK;
}

vd_code vd_rows_for_scatter_nd(vd_call *c, const vd_shape *shape, const vd_tensor *indices,
                               const vd_shape *updates, bool ignore_bad, vd_rows *out)
{
    const vd_shape *by = &indices->shape;
    if (shape->rank == 0)
        return vd_invalid(c, "Output must be at least 1-D, got shape: []");
    if (by->rank == 0)
        return vd_invalid(c, "Indices shape must have rank at least one. Found: []");
    bool has_work = indices->count > 0 || vd_shape_product(updates, 0, updates->rank) > 0;
    if (has_work && vd_shape_product(shape, 0, shape->rank) == 0)
        return vd_invalid(c, "Indices and updates specified for empty output shape %s",
                          VD_SHAPE_TEXT(shape));

    /* A vector of indices is a list of rows. */
    int batch = VD_MAX(by->rank - 1, 1);
    int64_t depth = by->rank > 1 ? by->dims[batch] : 1;
    vd_shape wanted = {0};
    VD_TRY(vd_shape_extend(&wanted, by, 0, batch, c->err));
    VD_TRY(vd_shape_extend(&wanted, shape, (int)VD_MIN(depth, shape->rank), shape->rank, c->err));
    if (updates->rank < batch ||
        memcmp(updates->dims, by->dims, (size_t)batch * sizeof *by->dims) != 0)
        return vd_invalid(c,
                          "Dimensions [0,%d) of indices[shape=%s] must match dimensions [0,%d) of "
                          "updates[shape=%s]",
                          batch, VD_SHAPE_TEXT(by), batch, VD_SHAPE_TEXT(updates));
    if (!vd_shape_equal(updates, &wanted))
        return vd_invalid(
            c,
            "Dimensions [%" PRId64
            ",%d) of input[shape=%s] must match dimensions [%d,%d) of updates[shape=%s]",
            depth, shape->rank, VD_SHAPE_TEXT(shape), batch, updates->rank, VD_SHAPE_TEXT(updates));
    return resolve_nd(c, "shape", shape, indices, batch, ignore_bad, out);
}
