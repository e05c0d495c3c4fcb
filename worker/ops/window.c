#include "worker/ops/window.h"

#include <inttypes.h>
#include <string.h>

enum {
    PIECE_BYTES = 512 << 10, /* One thread's share of a copy. */
    SQUARE_SIDE = 32,        /* Of a transposed tile, whose rows all stay in the cache. */
    LEAST_VIEW_BYTES = 1024, /* Less is copied, so as not to keep a large source alive. */
};

static void make_dense(vd_window *w)
{
    int64_t stride = 1;
    for (int i = w->rank - 1; i >= 0; i--) {
        w->strides[i] = stride;
        stride *= w->dims[i];
    }
}

vd_window vd_window_as(const vd_tensor *tensor, const vd_shape *shape)
{
    vd_window w = {tensor->dtype, tensor->data, shape->rank};
    memcpy(w.dims, shape->dims, (size_t)shape->rank * sizeof *w.dims);
    make_dense(&w);
    return w;
}

vd_window vd_window_of(const vd_tensor *tensor)
{
    return vd_window_as(tensor, &tensor->shape);
}

static bool is_empty(const vd_window *w)
{
    for (int i = 0; i < w->rank; i++)
        if (w->dims[i] == 0)
            return true;
    return false;
}

void vd_window_narrow(vd_window *w, int axis, int64_t begin, int64_t size, int64_t step)
{
    w->dims[axis] = size;
    if (!is_empty(w))
        w->data += begin * w->strides[axis] * (int64_t)vd_dtype_size(w->dtype);
    if (size > 1)
        w->strides[axis] *= step;
}

void vd_window_reverse(vd_window *w, int axis)
{
    vd_window_narrow(w, axis, w->dims[axis] - 1, w->dims[axis], -1);
}

void vd_window_permute(vd_window *w, const int *order)
{
    vd_window before = *w;
    for (int i = 0; i < w->rank; i++) {
        w->dims[i] = before.dims[order[i]];
        w->strides[i] = before.strides[order[i]];
    }
}

void vd_window_insert(vd_window *w, int axis, int64_t size)
{
    for (int i = w->rank++; i > axis; i--) {
        w->dims[i] = w->dims[i - 1];
        w->strides[i] = w->strides[i - 1];
    }
    w->dims[axis] = size;
    w->strides[axis] = 0;
}

void vd_window_split(vd_window *w, int axis, int64_t outer, int64_t inner)
{
    vd_window_insert(w, axis, outer);
    w->dims[axis + 1] = inner;
    w->strides[axis] = inner * w->strides[axis + 1];
}

bool vd_window_broadcast(vd_window *w, const vd_window *like)
{
    int added = like->rank - w->rank;
    if (added < 0)
        return false;
    for (int i = 0; i < w->rank; i++)
        if (w->dims[i] != 1 && w->dims[i] != like->dims[added + i])
            return false;
    for (int i = like->rank - 1; i >= 0; i--) {
        bool repeats = i < added || w->dims[i - added] == 1;
        w->strides[i] = repeats ? 0 : w->strides[i - added];
        w->dims[i] = like->dims[i];
    }
    w->rank = like->rank;
    return true;
}

/* An axis of a copy, with its strides in bytes. */
typedef struct {
    int64_t size, to, from;
} copy_axis;

/* The two innermost axes are cut into tiles, and `outer` counts through all tiles, fastest first.
 */
typedef struct {
    vd_dtype dtype;
    int64_t element;
    char *to;
    const char *from;
    copy_axis columns, rows;
    int64_t tile_columns, tile_rows;
    int rank;
    copy_axis outer[VD_MAX_WINDOW_RANK];
} copy_plan;

static inline void copy_spaced(char *to, const char *from, copy_axis run, size_t element)
{
    for (int64_t i = 0; i < run.size; i++)
        memcpy(to + i * run.to, from + i * run.from, element);
}

static void copy_run(const copy_plan *p, char *to, const char *from, copy_axis run)
{
    bool is_dense = run.to == p->element;
    if (is_dense && run.from == p->element)
        vd_elements_copy(p->dtype, to, from, run.size);
    else if (is_dense && run.from == 0 && run.size > 64)
        vd_elements_fill(p->dtype, to, from, run.size);
    else if (!vd_dtype_is_plain(p->dtype))
        for (int64_t i = 0; i < run.size; i++)
            vd_elements_copy(p->dtype, to + i * run.to, from + i * run.from, 1);
    else if (p->element == 1)
        copy_spaced(to, from, run, 1);
    else if (p->element == 2)
        copy_spaced(to, from, run, 2);
    else if (p->element == 4)
        copy_spaced(to, from, run, 4);
    else
        copy_spaced(to, from, run, 8);
}

static void copy_tiles(void *context, int64_t begin, int64_t end)
{
    const copy_plan *p = context;
    int64_t at[VD_MAX_WINDOW_RANK] = {0}, to = 0, from = 0, rest = begin;
    for (int i = 0; rest > 0; i++) {
        at[i] = rest % p->outer[i].size;
        rest /= p->outer[i].size;
        to += at[i] * p->outer[i].to;
        from += at[i] * p->outer[i].from;
    }
    for (int64_t tile = begin; tile < end; tile++) {
        copy_axis run = p->columns;
        run.size = VD_MIN(p->tile_columns, run.size - at[0] * p->tile_columns);
        int64_t rows = VD_MIN(p->tile_rows, p->rows.size - at[1] * p->tile_rows);
        for (int64_t r = 0; r < rows; r++)
            copy_run(p, p->to + to + r * p->rows.to, p->from + from + r * p->rows.from, run);
        for (int i = 0; i < p->rank; i++) {
            to += p->outer[i].to;
            from += p->outer[i].from;
            if (++at[i] < p->outer[i].size)
                break;
            to -= at[i] * p->outer[i].to;
            from -= at[i] * p->outer[i].from;
            at[i] = 0;
        }
    }
}

/* Lists the axes innermost first, merging those that continue each other. Leaves at least two. */
static void collapse(copy_plan *p, const vd_window *to, const vd_window *from)
{
    for (int i = to->rank - 1; i >= 0; i--) {
        copy_axis axis = {to->dims[i], to->strides[i] * p->element, from->strides[i] * p->element};
        if (axis.size == 1)
            continue;
        copy_axis *last = p->rank ? &p->outer[p->rank - 1] : NULL;
        if (last && axis.to == last->to * last->size && axis.from == last->from * last->size)
            last->size *= axis.size;
        else
            p->outer[p->rank++] = axis;
    }
    while (p->rank < 2)
        p->outer[p->rank++] = (copy_axis){1};
}

static copy_axis in_tiles(copy_axis axis, int64_t side)
{
    return (copy_axis){(axis.size + side - 1) / side, axis.to * side, axis.from * side};
}

/* If the source is contiguous along an outer axis, makes that the rows. */
static bool arrange_transposition(copy_plan *p)
{
    if (llabs(p->outer[0].from) <= p->element)
        return false;
    for (int i = 1; i < p->rank; i++) {
        copy_axis axis = p->outer[i];
        if (axis.from == p->element) {
            p->outer[i] = p->outer[1];
            p->outer[1] = axis;
            return true;
        }
    }
    return false;
}

void vd_window_copy(vd_pool *pool, const vd_window *to, const vd_window *from)
{
    if (is_empty(to))
        return;
    copy_plan p = {to->dtype, (int64_t)vd_dtype_size(to->dtype), to->data, from->data};
    collapse(&p, to, from);
    int64_t piece = PIECE_BYTES / p.element, widest = piece, area = piece / 4;
    if (arrange_transposition(&p)) {
        widest = SQUARE_SIDE;
        area = SQUARE_SIDE * SQUARE_SIDE;
    }
    p.columns = p.outer[0];
    p.rows = p.outer[1];
    p.tile_columns = VD_MIN(p.columns.size, widest);
    p.tile_rows = VD_MIN(p.rows.size, VD_MAX(area / p.tile_columns, 1));
    p.outer[0] = in_tiles(p.columns, p.tile_columns);
    p.outer[1] = in_tiles(p.rows, p.tile_rows);
    int64_t tiles = 1;
    for (int i = 0; i < p.rank; i++)
        tiles *= p.outer[i].size;
    vd_parallel_for(pool, tiles, piece / (p.tile_columns * p.tile_rows), copy_tiles, &p);
}

void vd_window_fill(vd_pool *pool, const vd_window *to, const void *element)
{
    vd_window_copy(pool, to, &(vd_window){to->dtype, (char *)element});
}

bool vd_window_is_contiguous(const vd_window *w)
{
    int64_t stride = 1;
    for (int i = w->rank - 1; i >= 0; i--) {
        if (w->dims[i] != 1 && w->strides[i] != stride)
            return false;
        stride *= w->dims[i];
    }
    return true;
}

static vd_code extract(vd_call *c, vd_tensor *source, const vd_window *w, const vd_shape *shape,
                       vd_tensor **out)
{
    int64_t count, element = (int64_t)vd_dtype_size(w->dtype);
    VD_TRY(vd_shape_count(shape, &count, c->err));
    if (count > 0 && (count == source->count || count * element >= LEAST_VIEW_BYTES) &&
        vd_window_is_contiguous(w)) {
        *out = vd_tensor_view(source, (w->data - (char *)source->data) / element, shape);
        return VD_OK;
    }
    VD_TRY(vd_tensor_new(c->kernel->env->buffers, w->dtype, shape, out, c->err));
    vd_window to = *w;
    to.data = (*out)->data;
    make_dense(&to);
    vd_window_copy(c->pool, &to, w);
    return VD_OK;
}

vd_code vd_output_window(vd_call *c, int i, vd_tensor *source, const vd_window *w,
                         const vd_shape *shape)
{
    return extract(c, source, w, shape, &c->out[i]);
}

vd_shape vd_window_shape(const vd_window *w)
{
    vd_shape shape = {w->rank};
    memcpy(shape.dims, w->dims, (size_t)w->rank * sizeof *w->dims);
    return shape;
}

vd_code vd_output_as_seen(vd_call *c, int i, vd_tensor *source, const vd_window *w)
{
    vd_shape shape = vd_window_shape(w);
    return extract(c, source, w, &shape, &c->out[i]);
}

vd_code vd_padded(vd_call *c, vd_tensor *source, const int64_t *margins, const void *element,
                  vd_tensor **out)
{
    vd_shape shape = source->shape;
    for (int i = 0; i < shape.rank; i++) {
        int64_t before = margins[2 * i], after = margins[2 * i + 1], *size = &shape.dims[i];
        if (before < 0 || after < 0)
            return vd_invalid(c, "Paddings must be non-negative: %" PRId64 " %" PRId64, before,
                              after);
        if (__builtin_add_overflow(*size, before, size) ||
            __builtin_add_overflow(*size, after, size))
            return vd_invalid(c, "The paddings of dimension %d are too large", i);
    }
    *out = source;
    if (vd_shape_equal(&shape, &source->shape))
        return VD_OK;
    VD_TRY(vd_temporary(c, source->dtype, &shape, out));
    vd_window inside = vd_window_of(*out), from = vd_window_of(source);
    for (int i = 0; i < shape.rank; i++) {
        for (int side = 0; element && side < 2; side++) {
            vd_window margin = inside;
            int64_t size = margins[2 * i + side];
            vd_window_narrow(&margin, i, side ? shape.dims[i] - size : 0, size, 1);
            vd_window_fill(c->pool, &margin, element);
        }
        vd_window_narrow(&inside, i, margins[2 * i], from.dims[i], 1);
    }
    vd_window_copy(c->pool, &inside, &from);
    return VD_OK;
}

vd_code vd_transposed(vd_call *c, vd_tensor *source, const int *order, vd_tensor **out)
{
    vd_window w = vd_window_of(source);
    vd_window_permute(&w, order);
    vd_shape shape = vd_window_shape(&w);
    VD_TRY(extract(c, source, &w, &shape, out));
    vd_call_hold(c, *out);
    return VD_OK;
}

vd_code vd_broadcasted(vd_call *c, vd_tensor *source, const vd_shape *shape, vd_tensor **out)
{
    *out = source;
    if (vd_shape_equal(&source->shape, shape))
        return VD_OK;
    VD_TRY(vd_temporary(c, source->dtype, shape, out));
    vd_window to = vd_window_of(*out), from = vd_window_of(source);
    vd_window_broadcast(&from, &to);
    vd_window_copy(c->pool, &to, &from);
    return VD_OK;
}
