/* The worker's side of a table look-up. Split gives each part its distinct ids, and each id its
 * place among the rows that come back. Pool puts those rows together, in the order of the ids. */
#include <inttypes.h>
#include <string.h>

#include "common/cpu.h"
#include "common/hash.h"
#include "common/layout.h"
#include "ps/tables/table.h"
#include "ps/tables/table_ids.h"
#include "worker/op.h"

static vd_code prepare_split(vd_kernel *kernel, vd_error *err)
{
    int shards = kernel->n_out - 1;
    if (shards < 1 || shards > VD_TABLE_MAX_SHARDS)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A table has from 1 to %d shards, not %d",
                       VD_TABLE_MAX_SHARDS, shards);
    kernel->state = vd_arena_copy(kernel->arena, &(uint64_t){vd_random_id()}, sizeof(uint64_t));
    return VD_OK;
}

static vd_code split(vd_call *c)
{
    int shards = c->n_out - 1;
    int64_t count = c->in[0]->count, *distinct, unique;
    const int64_t *ids;
    VD_TRY(vd_input_ints(c, 0, &ids));
    VD_TRY(vd_scratch(c, count, sizeof *distinct, &distinct));
    VD_TRY(vd_output_new(c, shards, &c->in[0]->shape));
    int32_t *places = c->out[shards]->data;
    VD_TRY(vd_number_ids(c->kernel->env->buffers, *(const uint64_t *)c->kernel->state, ids, count,
                         distinct, places, &unique, c->err));

    vd_tensor *grouped;
    VD_TRY(vd_temporary(c, VD_I64, VD_SHAPE(unique), &grouped));
    int32_t next[VD_TABLE_MAX_SHARDS];
    memset(next, 0, shards * sizeof *next);
    for (int64_t i = 0; i < unique; i++)
        next[vd_shard_of_id(distinct[i], shards)]++;
    for (int32_t k = 0, first = 0; k < shards; k++) {
        int32_t size = next[k];
        c->out[k] = vd_tensor_view(grouped, first, VD_SHAPE(size));
        next[k] = first;
        first += size;
    }
    for (int64_t i = 0; i < unique; i++) {
        int32_t place = next[vd_shard_of_id(distinct[i], shards)]++;
        ((int64_t *)grouped->data)[place] = distinct[i];
        distinct[i] = place;
    }
    for (int64_t i = 0; i < count; i++)
        places[i] = (int32_t)distinct[places[i]];
    return VD_OK;
}

enum { PARTS, OFFSETS, WEIGHTS, POOLING };
typedef enum { NONE, SUM, MEAN } pooling;

/* With no pooling, each id is a bag. */
typedef struct {
    int parts;
    pooling pooling;
    int64_t width, distinct, count, bags;
    const int32_t *places;
    const int64_t *offsets; /* NULL if the bags are of one size. */
    const float *weights;   /* Or NULL. */
    vd_shape shape;         /* Of the result. */
} batch;

static int64_t bag_start(const batch *b, int64_t bag)
{
    return bag == b->bags ? b->count : b->offsets ? b->offsets[bag] : bag * (b->count / b->bags);
}

static vd_code read_parts(vd_call *c, batch *b)
{
    for (int k = 0; k < b->parts; k++) {
        VD_TRY(vd_input_rank(c, k, 2, 2));
        b->width = c->in[k]->shape.dims[1];
        if (b->width < 1 || b->width != c->in[0]->shape.dims[1])
            return vd_invalid(c, "The parts' rows must have one width, which is not 0");
        b->distinct += c->in[k]->shape.dims[0];
    }
    const vd_tensor *places = c->in[b->parts];
    b->places = places->data;
    b->count = places->count;
    for (int64_t i = 0; i < b->count; i++)
        if (b->places[i] < 0 || b->places[i] >= b->distinct)
            return vd_invalid(c, "Place %d is not in [0, %" PRId64 ")", b->places[i], b->distinct);
    return VD_OK;
}

static vd_code read_offsets(vd_call *c, batch *b)
{
    int input = b->parts + 1;
    VD_TRY(vd_input_rank(c, input, 1, 1));
    b->offsets = c->in[input]->data;
    b->bags = c->in[input]->count;
    if (bag_start(b, 0) != 0)
        return vd_invalid(c, "The first of the offsets must be 0");
    for (int64_t i = 1; i < b->bags; i++)
        if (b->offsets[i] < b->offsets[i - 1] || b->offsets[i] > b->count)
            return vd_invalid(c,
                              "offsets[%" PRId64 "] is %" PRId64 ", but must be from the one before"
                              " it, %" PRId64 ", to the number of ids, %" PRId64,
                              i, b->offsets[i], b->offsets[i - 1], b->count);
    return VD_OK;
}

static vd_code read_batch(vd_call *c, batch *b)
{
    *b = (batch){(int)c->attr[PARTS].i, (pooling)c->attr[POOLING].i};
    int64_t offsets = c->attr[OFFSETS].i, weights = c->attr[WEIGHTS].i;
    if (b->parts < 1 || offsets > (b->pooling != NONE) || weights > (b->pooling != NONE))
        return vd_invalid(c, "It takes one part or more, and for pooling at most one tensor each "
                             "of offsets and weights");
    VD_TRY(read_parts(c, b));
    const vd_shape *ids = &c->in[b->parts]->shape;
    if (b->pooling == NONE) {
        b->bags = b->count;
        b->shape = *ids;
        return vd_shape_push(&b->shape, b->width, c->err);
    }
    if (ids->rank != (offsets ? 1 : 2))
        return vd_invalid(c, "Ids must be a vector with offsets or a matrix without, but are %s",
                          VD_SHAPE_TEXT(ids));
    b->bags = ids->dims[0];
    if (offsets)
        VD_TRY(read_offsets(c, b));
    b->shape = *VD_SHAPE(b->bags, b->width);
    const vd_tensor *given = weights ? c->in[b->parts + 1 + offsets] : NULL;
    if (given && !vd_shape_equal(&given->shape, ids))
        return vd_invalid(c, "Weights must have the shape of the ids, %s, not %s",
                          VD_SHAPE_TEXT(ids), VD_SHAPE_TEXT(&given->shape));
    b->weights = given ? given->data : NULL;
    return VD_OK;
}

/* The start of each row of `parts`, by place. */
static vd_code list_rows(vd_call *c, const batch *b, vd_tensor *const *parts, float ***out)
{
    float **rows;
    VD_TRY(vd_scratch(c, b->distinct, sizeof *rows, &rows));
    *out = rows;
    for (int k = 0; k < b->parts; k++)
        for (int64_t i = 0; i < parts[k]->shape.dims[0]; i++)
            *rows++ = (float *)parts[k]->data + i * b->width;
    return VD_OK;
}

static float weight_of(const batch *b, int64_t i)
{
    return b->weights ? b->weights[i] : 1;
}

static float divisor_of(const batch *b, int64_t begin, int64_t end)
{
    if (b->pooling != MEAN)
        return 1;
    double sum = 0;
    for (int64_t i = begin; i < end; i++)
        sum += weight_of(b, i);
    return (float)sum;
}

VD_INLINE void add_scaled(float *restrict sum, const float *restrict row, float factor,
                          int64_t width)
{
    for (int64_t k = 0; k < width; k++)
        sum[k] += row[k] * factor;
}

VD_VECTORIZED static void pool_bags(const batch *b, float *const *rows, float *out)
{
    const int64_t width = b->width;
    for (int64_t bag = 0; bag < b->bags; bag++, out += width) {
        int64_t begin = bag_start(b, bag), end = bag_start(b, bag + 1);
        float divisor = divisor_of(b, begin, end);
        if (divisor == 0)
            continue;
        for (int64_t i = begin; i < end; i++)
            add_scaled(out, rows[b->places[i]], weight_of(b, i), width);
        for (int64_t k = 0; k < width; k++)
            out[k] /= divisor;
    }
}

static vd_code pool(vd_call *c)
{
    batch b;
    float **rows;
    VD_TRY(read_batch(c, &b));
    VD_TRY(list_rows(c, &b, c->in, &rows));
    if (b.pooling != NONE) {
        VD_TRY(vd_output_zeros(c, 0, &b.shape));
        pool_bags(&b, rows, c->out[0]->data);
        return VD_OK;
    }
    VD_TRY(vd_output_new(c, 0, &b.shape));
    for (int64_t i = 0; i < b.count; i++)
        memcpy((float *)c->out[0]->data + i * b.width, rows[b.places[i]], b.width * sizeof(float));
    return VD_OK;
}

VD_VECTORIZED static void spread_gradient(const batch *b, const float *dy, float *const *sums)
{
    for (int64_t bag = 0; bag < b->bags; bag++, dy += b->width) {
        int64_t begin = bag_start(b, bag), end = bag_start(b, bag + 1);
        float divisor = divisor_of(b, begin, end);
        for (int64_t i = begin; divisor != 0 && i < end; i++)
            add_scaled(sums[b->places[i]], dy, weight_of(b, i) / divisor, b->width);
    }
}

/* In a mean, a weight also takes a share from the others. */
static void weight_gradient(const batch *b, const float *dy, float *const *rows, float *out)
{
    for (int64_t bag = 0; bag < b->bags; bag++, dy += b->width) {
        int64_t begin = bag_start(b, bag), end = bag_start(b, bag + 1);
        float divisor = divisor_of(b, begin, end), pooled = 0;
        for (int64_t i = begin; divisor != 0 && i < end; i++) {
            for (int64_t k = 0; k < b->width; k++)
                out[i] += dy[k] * rows[b->places[i]][k];
            pooled += out[i] * b->weights[i];
        }
        for (int64_t i = begin; b->pooling == MEAN && divisor != 0 && i < end; i++)
            out[i] = (out[i] - pooled / divisor) / divisor;
    }
}

static vd_code pool_gradient(vd_call *c)
{
    batch b;
    VD_TRY(read_batch(c, &b));
    const vd_tensor *dy = c->in[c->n_in - 1];
    if (!vd_shape_equal(&dy->shape, &b.shape))
        return vd_invalid(c, "The gradient must have shape %s, not %s", VD_SHAPE_TEXT(&b.shape),
                          VD_SHAPE_TEXT(&dy->shape));
    for (int k = 0; k < b.parts; k++)
        VD_TRY(vd_output_zeros(c, k, &c->in[k]->shape));
    float **rows;
    VD_TRY(list_rows(c, &b, c->out, &rows));
    spread_gradient(&b, dy->data, rows);
    if (!b.weights)
        return VD_OK;
    VD_TRY(vd_output_zeros(c, b.parts, &c->in[b.parts]->shape));
    VD_TRY(list_rows(c, &b, c->in, &rows));
    weight_gradient(&b, dy->data, rows, c->out[b.parts]->data);
    return VD_OK;
}

#define POOL_PORTS "parts: N*float, places: int32, offsets: O*int64, weights: W*float"
#define POOL_ATTRS "N: int, O: int, W: int, pooling: enum(none|sum|mean)"

const vd_op vd_table_pooling_ops[] = {
    {"VardenTableSplit", "ids: T -> parts: N*int64, places: int32", "N: int, T: type(index)", split,
     .prepare = prepare_split},
    {"VardenTablePool", POOL_PORTS " -> output: float", POOL_ATTRS, pool},
    {"VardenTablePoolGrad",
     POOL_PORTS ", gradient: float -> part_gradients: N*float, weight_gradients: W*float",
     POOL_ATTRS, pool_gradient},
    {0},
};
