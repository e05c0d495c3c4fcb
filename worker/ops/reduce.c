#include "worker/ops/reduce.h"

#include <math.h>

const vd_reducer vd_sum = {vd_add_loops, 0};
const vd_reducer vd_product = {vd_mul_loops, 1};
const vd_reducer vd_minimum = {vd_min_loops, INFINITY};
const vd_reducer vd_maximum = {vd_max_loops, -INFINITY};
const vd_reducer vd_sum_of_squares = {vd_add_loops, 0, vd_square_loops};

vd_number vd_reducer_identity(const vd_reducer *reducer, vd_dtype dtype)
{
    static const struct {
        int64_t least, most;
    } limits[VD_DTYPE_LIMIT] = {
        [VD_I8] = {INT8_MIN, INT8_MAX},
        [VD_I16] = {INT16_MIN, INT16_MAX},
        [VD_I32] = {INT32_MIN, INT32_MAX},
        [VD_I64] = {INT64_MIN, INT64_MAX},
    };
    if (dtype == VD_F32 || dtype == VD_F64 || !isinf(reducer->identity))
        return vd_number_of(dtype, reducer->identity);
    int64_t most = limits[dtype].most ? limits[dtype].most : -1; /* All ones, if unsigned. */
    vd_number identity;
    vd_cast_elements(dtype, &identity, VD_I64, reducer->identity < 0 ? &limits[dtype].least : &most,
                     1);
    return identity;
}

enum {
    BLOCK = 4096, /* Elements that one task keeps in cache. */
    SHORT = 32,   /* A run this short is not worth a call of its own. */
    WIDE = 128,   /* A row this long is. */
    WIDE_ROWS = 128,
};

/* One level of the tree: each `rows` rows of from[outer, length, inner] become a row of
 * to[outer, blocks, inner]. */
typedef struct {
    vd_loop combine, map;
    int64_t size; /* Of an element. */
    const char *from;
    char *to;
    int64_t outer, length, inner, rows, blocks;
} level;

/* The elements at `from` after the level's map, which puts them in `buffer`. */
static const char *mapped(const level *l, void *buffer, const char *from, int64_t count)
{
    if (!l->map)
        return from;
    l->map(buffer, &(vd_operand){from, 1}, count);
    return buffer;
}

/* Many short runs, each reduced to one element: works across the runs. */
static void reduce_short_runs(void *context, int64_t begin, int64_t end)
{
    const level *l = context;
    vd_number buffer[BLOCK];
    for (int64_t at = begin, count; at < end; at += count) {
        count = VD_MIN(BLOCK / l->length, end - at);
        const char *from = mapped(l, buffer, l->from + at * l->length * l->size, count * l->length);
        char *to = l->to + at * l->size;
        for (int64_t i = 1; i < l->length; i++) {
            vd_operand so_far = i == 1 ? (vd_operand){from, l->length} : (vd_operand){to, 1};
            l->combine(to, (vd_operand[]){so_far, {from + i * l->size, l->length}}, count);
        }
    }
}

/* Narrow rows: folds the second half of a block onto the first until one row is left. */
static void reduce_by_halves(void *context, int64_t begin, int64_t end)
{
    const level *l = context;
    const int64_t row_size = l->inner * l->size;
    vd_number buffer[BLOCK];
    for (int64_t task = begin; task < end; task++) {
        int64_t first = task % l->blocks * l->rows, rows = VD_MIN(l->rows, l->length - first);
        const char *from = l->from + (task / l->blocks * l->length + first) * row_size;
        from = mapped(l, buffer, from, rows * l->inner);
        while (rows > 1) {
            int64_t half = rows / 2;
            rows -= half;
            vd_combine(l->combine, buffer, from, from + rows * row_size, half * l->inner);
            if (rows > half && from != (char *)buffer)
                memcpy((char *)buffer + half * row_size, from + half * row_size, row_size);
            from = (char *)buffer;
        }
        memcpy(l->to + task * row_size, from, row_size);
    }
}

/* Wide rows: adds them up in turn, a block of columns at a time. */
static void reduce_wide_rows(void *context, int64_t begin, int64_t end)
{
    const level *l = context;
    const int64_t across = (l->inner - 1) / BLOCK + 1, row_size = l->inner * l->size;
    vd_number buffer[BLOCK];
    for (int64_t task = begin; task < end; task++) {
        int64_t block = task / across, first = block % l->blocks * l->rows;
        int64_t column = task % across * BLOCK, width = VD_MIN(BLOCK, l->inner - column);
        const char *from =
            l->from + (block / l->blocks * l->length + first) * row_size + column * l->size;
        char *to = l->to + block * row_size + column * l->size;
        memcpy(to, mapped(l, buffer, from, width), width * l->size);
        for (int64_t row = 1; row < VD_MIN(l->rows, l->length - first); row++)
            vd_combine(l->combine, to, to, mapped(l, buffer, from + row * row_size, width), width);
    }
}

static void run_level(vd_pool *pool, level *l)
{
    int64_t tasks = l->outer * l->blocks;
    int64_t grain = VD_ELEMENT_GRAIN / (VD_MIN(l->rows, l->length) * VD_MIN(l->inner, BLOCK));
    if (l->inner >= WIDE)
        vd_parallel_for(pool, tasks * ((l->inner - 1) / BLOCK + 1), grain, reduce_wide_rows, l);
    else if (l->inner == 1 && l->length > 1 && l->length <= SHORT && l->outer >= l->length)
        vd_parallel_for(pool, tasks, grain, reduce_short_runs, l);
    else
        vd_parallel_for(pool, tasks, grain, reduce_by_halves, l);
}

/* The run of neighbours in `axes` that has the most elements. Other dimensions of size
 * one do not break a run. With nothing to reduce, the run is empty. */
static void longest_run(const vd_shape *shape, uint32_t axes, int *begin, int *end)
{
    *begin = *end = 0;
    int64_t longest = 1, length = 1;
    for (int i = 0, start = 0; i < shape->rank; i++) {
        if (axes >> i & 1 || shape->dims[i] == 1) {
            length *= shape->dims[i];
        } else {
            length = 1;
            start = i + 1;
        }
        if (length > longest) {
            longest = length;
            *begin = start;
            *end = i + 1;
        }
    }
}

vd_code vd_reduce(vd_call *c, const vd_reducer *reducer, const vd_tensor *input, uint32_t axes,
                  vd_tensor **out)
{
    vd_dtype dtype = input->dtype;
    vd_shape kept = {0}, left = input->shape;
    for (int i = 0; i < left.rank; i++)
        if (!(axes >> i & 1))
            kept.dims[kept.rank++] = left.dims[i];
    VD_TRY(vd_temporary(c, dtype, &kept, out));
    if (input->count == 0) {
        vd_number identity = vd_reducer_identity(reducer, dtype);
        vd_elements_fill(dtype, (*out)->data, &identity, (*out)->count);
        return VD_OK;
    }
    level l = {reducer->combine[dtype], reducer->map ? reducer->map[dtype] : NULL,
               (int64_t)vd_dtype_size(dtype), input->data};
    while (l.from != (*out)->data) {
        int begin, end;
        longest_run(&left, axes, &begin, &end);
        l.outer = vd_shape_product(&left, 0, begin);
        l.length = vd_shape_product(&left, begin, end);
        l.inner = vd_shape_product(&left, end, left.rank);
        l.rows = l.inner >= WIDE ? WIDE_ROWS : BLOCK / l.inner;
        l.blocks = (l.length - 1) / l.rows + 1;
        l.to = (*out)->data;
        if (l.outer * l.blocks * l.inner > (*out)->count)
            VD_TRY(vd_scratch(c, l.outer * l.blocks * l.inner, l.size, &l.to));
        run_level(c->pool, &l);
        /* A run ends in an axis of `axes`, so that is where its blocks go. */
        for (int i = begin; i < end; i++)
            left.dims[i] = i == end - 1 ? l.blocks : 1;
        l.from = l.to;
        l.map = NULL;
    }
    return VD_OK;
}
