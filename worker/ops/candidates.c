/* The candidate samplers behind sampled softmax and noise-contrastive losses. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <pthread.h>

#include "worker/ops/random_stream.h"

enum {
    NUM_TRUE = VD_SEED_ATTR_COUNT,
    NUM_SAMPLED,
    UNIQUE,
    RANGE_MAX,
    VOCAB_FILE,
    DISTORTION,
    NUM_RESERVED_IDS,
    NUM_SHARDS,
    SHARD,
    UNIGRAMS,
};

typedef enum { ALL, UNIFORM, LOG_UNIFORM, LEARNED, FIXED } sampler_kind;

/* A weight for each class, as a binary tree: node i adds nodes 2i and 2i + 1, and the classes are
 * the nodes from `range` on. It belongs to the session, because a sampler may learn. */
typedef struct {
    vd_resource resource;
    pthread_mutex_t mutex;
    vd_tensor *nodes;
} class_weights;

typedef struct {
    sampler_kind kind;
    int64_t range;
    vd_random_stream *stream;
    class_weights *weights; /* For LEARNED and FIXED. */
} sampler;

static void destroy_weights(vd_object *object)
{
    class_weights *weights = (class_weights *)object;
    vd_resource_finish(&weights->resource);
    pthread_mutex_destroy(&weights->mutex);
    vd_unref(weights->nodes);
    free(weights);
}

static const vd_class weights_class = {"ClassWeights", destroy_weights};

static int64_t draw_class(const sampler *s, vd_philox_reader *reader)
{
    if (s->kind == UNIFORM)
        return (int64_t)vd_philox_below(reader, s->range);
    if (s->kind == LOG_UNIFORM)
        return ((uint64_t)exp(vd_philox_unit(reader) * log1p((double)s->range)) - 1) % s->range;
    const double *nodes = s->weights->nodes->data;
    double wanted = vd_philox_unit(reader) * nodes[1];
    int64_t at = 1;
    while (at < s->range) {
        at *= 2;
        if (wanted >= nodes[at] && nodes[at + 1] > 0)
            wanted -= nodes[at++];
    }
    return at - s->range;
}

static float expected_count(const sampler *s, int64_t class, int64_t sampled, int64_t tries)
{
    if (s->kind == ALL)
        return 1;
    double chance = 1 / (double)s->range;
    if (s->kind == LOG_UNIFORM) {
        chance = log1p(1 / ((double)class + 1)) / log1p((double)s->range);
    } else if (s->weights) {
        const double *nodes = s->weights->nodes->data;
        chance = nodes[s->range + class] / nodes[1];
    }
    return (float)(tries == sampled ? chance * (double)tries
                                    : -expm1((double)tries * log1p(-chance)));
}

/* Returns how many draws it took, or 0 if the classes that are missing are too rare to wait for. */
static int64_t draw_classes(const sampler *s, bool unique, int64_t *classes, int64_t count)
{
    vd_philox_reader reader = {vd_random_reserve(s->stream, 512 * (uint64_t)count)};
    vd_map seen = {0};
    int64_t found = 0, tries = 0;
    for (; found < count && (tries - (1 << 22)) / 4096 < found; tries++) {
        int64_t *class = &classes[found];
        *class = s->kind == ALL ? found : draw_class(s, &reader);
        found += !unique || !vd_map_put(&seen, class, sizeof *class, class);
    }
    vd_map_clear(&seen, NULL);
    return found == count ? tries : 0;
}

static bool fill_outputs(vd_call *c, const sampler *s)
{
    const vd_tensor *truth = c->in[0], *sampled = c->out[0];
    int64_t tries = draw_classes(s, c->attr[UNIQUE].b, sampled->data, sampled->count);
    if (tries == 0)
        return false;
    for (int k = 1; k <= 2; k++)
        for (int64_t i = 0; i < c->out[k]->count; i++)
            ((float *)c->out[k]->data)[i] = expected_count(
                s, vd_tensor_index(k == 1 ? truth : sampled, i), sampled->count, tries);
    for (int64_t i = 0; s->kind == LEARNED && i < truth->count; i++)
        for (int64_t at = s->range + vd_tensor_index(truth, i); at > 0; at /= 2)
            ((double *)s->weights->nodes->data)[at] += 1;
    return true;
}

static vd_code check_true_classes(vd_call *c)
{
    const vd_shape *shape = &c->in[0]->shape;
    if (shape->rank != 2 || shape->dims[1] != c->attr[NUM_TRUE].i)
        return vd_invalid(c,
                          "true_classes must be a matrix with num_true (%" PRId64
                          ") columns, but has shape %s",
                          c->attr[NUM_TRUE].i, VD_SHAPE_TEXT(shape));
    return VD_OK;
}

static vd_code sample(vd_call *c)
{
    const sampler *s = c->kernel->state;
    VD_TRY(check_true_classes(c));
    for (int64_t i = 0; i < c->in[0]->count; i++) {
        int64_t class = vd_tensor_index(c->in[0], i);
        if (class < 0 || class >= s->range)
            return vd_invalid(c,
                              "`true_candidate` out of range [0, %" PRId64 "), received %" PRId64,
                              s->range, class);
    }
    if (c->attr[UNIQUE].b && c->attr[NUM_SAMPLED].i > s->range)
        return vd_invalid(c, "Sampler's range is too small.");
    VD_TRY(vd_output_new(c, 0, VD_SHAPE(c->attr[NUM_SAMPLED].i)));
    VD_TRY(vd_output_new(c, 1, &c->in[0]->shape));
    VD_TRY(vd_output_new(c, 2, &c->out[0]->shape));
    if (s->kind == LEARNED)
        pthread_mutex_lock(&s->weights->mutex);
    bool filled = fill_outputs(c, s);
    if (s->kind == LEARNED)
        pthread_mutex_unlock(&s->weights->mutex);
    return filled ? VD_OK : vd_invalid(c, "Too few classes are likely enough for a unique sample");
}

/* Reserved ids come first, with no weight. A shard has every num_shards-th id. */
static vd_code read_unigrams(const vd_attr *attr, double *weights, int64_t range, vd_error *err)
{
    int64_t shards = attr[NUM_SHARDS].i, shard = attr[SHARD].i, reserved = attr[NUM_RESERVED_IDS].i;
    if (attr[VOCAB_FILE].count > 0)
        return vd_fail(err, VD_UNIMPLEMENTED, "vocab_file is not supported: pass unigrams instead");
    if (attr[UNIGRAMS].count == 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Must provide either vocab_file or unigrams.");
    if (shard < 0 || shard >= shards)
        return vd_fail(err, VD_INVALID_ARGUMENT, "shard must be in [0, num_shards)");
    int64_t count = reserved > shard ? VD_MIN((reserved - shard - 1) / shards, range) + 1 : 0;
    for (int64_t i = 0, id = count; i < (int64_t)attr[UNIGRAMS].count; i++, id++) {
        if (id % shards != shard || count++ >= range)
            continue;
        weights[count - 1] = powf(attr[UNIGRAMS].items[i].f, attr[DISTORTION].f);
        if (!(weights[count - 1] >= 0 && isfinite(weights[count - 1])))
            return vd_fail(err, VD_INVALID_ARGUMENT, "unigrams must be finite and not negative");
    }
    if (count != range)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "range is %" PRId64 " must be equal to weights size %" PRId64, range, count);
    return VD_OK;
}

static vd_code weigh_classes(const vd_kernel *kernel, sampler *s, vd_error *err)
{
    class_weights *fresh = VD_NEW(class_weights);
    vd_resource_init(&fresh->resource, &weights_class, "", kernel->node->name);
    pthread_mutex_init(&fresh->mutex, NULL);
    vd_code rc = vd_tensor_new(NULL, VD_F64, VD_SHAPE(2, s->range), &fresh->nodes, err);
    if (rc != VD_OK)
        goto out;
    double *nodes = fresh->nodes->data;
    vd_elements_fill(VD_F64, nodes + s->range, &(double){s->kind == LEARNED}, s->range);
    if (s->kind == FIXED && (rc = read_unigrams(kernel->attr, nodes + s->range, s->range, err)))
        goto out;
    for (int64_t at = s->range - 1; at > 0; at--)
        nodes[at] = nodes[2 * at] + nodes[2 * at + 1];
    if (s->kind == LEARNED)
        fresh = vd_store_intern(kernel->env->private, fresh);
    if (fresh->nodes->count != 2 * s->range)
        rc = vd_fail(err, VD_INVALID_ARGUMENT, "A sampler of this name has another range_max");
    vd_arena_keep(kernel->arena, s->weights = fresh);
out:
    vd_unref(fresh);
    return rc;
}

static vd_code prepare(vd_kernel *kernel, vd_error *err)
{
    sampler *s = kernel->state = vd_arena_alloc(kernel->arena, 1, sizeof *s);
    s->kind = *(const sampler_kind *)kernel->op->variant;
    s->range = kernel->attr[s->kind == ALL ? NUM_SAMPLED : RANGE_MAX].i;
    if (s->range < 1 || kernel->attr[NUM_TRUE].i < 1 || kernel->attr[NUM_SAMPLED].i < 1)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "num_true, num_sampled and range_max must be at least 1");
    s->stream = vd_random_stream_of(kernel);
    if (s->kind != LEARNED && s->kind != FIXED)
        return VD_OK;
    if (s->range >= INT32_MAX)
        return vd_fail(err, VD_INVALID_ARGUMENT, "range_max must be below 2^31 - 1");
    return weigh_classes(kernel, s, err);
}

/* `positions` maps a sampled class to its last place in the sample. */
static vd_code list_hits(vd_call *c, const vd_map *positions)
{
    const int64_t *truth = c->in[0]->data, *sampled = c->in[1]->data;
    int64_t hits = 0;
    for (int64_t i = 0; i < c->in[0]->count; i++)
        hits += vd_map_get(positions, &truth[i], sizeof *truth) != NULL;
    for (int k = 0; k < 3; k++)
        VD_TRY(vd_output_new(c, k, VD_SHAPE(hits)));
    for (int64_t i = 0, hit = 0; hit < hits; i++) {
        const int64_t *place = vd_map_get(positions, &truth[i], sizeof *truth);
        if (!place)
            continue;
        ((int32_t *)c->out[0]->data)[hit] = (int32_t)(i / c->attr[NUM_TRUE].i);
        ((int64_t *)c->out[1]->data)[hit] = place - sampled;
        ((float *)c->out[2]->data)[hit++] = -FLT_MAX;
    }
    return VD_OK;
}

static vd_code accidental_hits(vd_call *c)
{
    VD_TRY(check_true_classes(c));
    VD_TRY(vd_input_rank(c, 1, 1, 1));
    int64_t *sampled = c->in[1]->data;
    vd_map positions = {0};
    for (int64_t i = 0; i < c->in[1]->count; i++)
        vd_map_put(&positions, &sampled[i], sizeof *sampled, &sampled[i]);
    vd_code rc = list_hits(c, &positions);
    vd_map_clear(&positions, NULL);
    return rc;
}

#define SAMPLER(name, attrs, kind)                                                                 \
    {                                                                                              \
        name "CandidateSampler",                                                                   \
            "true_classes: int64 -> sampled_candidates: int64, true_expected_count: float, "       \
            "sampled_expected_count: float",                                                       \
            VD_SEED_ATTRS "num_true: int, num_sampled: int, unique: bool" attrs, sample,           \
            VD_RANDOM_FLAGS, &(const sampler_kind){kind}, prepare                                  \
    }
#define RANGE ", range_max: int"

const vd_op vd_candidates_ops[] = {
    SAMPLER("All", "", ALL),
    SAMPLER("Uniform", RANGE, UNIFORM),
    SAMPLER("LogUniform", RANGE, LOG_UNIFORM),
    SAMPLER("LearnedUnigram", RANGE, LEARNED),
    SAMPLER("ThreadUnsafeUnigram", RANGE, LEARNED),
    SAMPLER("FixedUnigram",
            RANGE ", vocab_file: string = '', distortion: float = 1, num_reserved_ids: int = 0, "
                  "num_shards: int = 1, shard: int = 0, unigrams: list(float) = []",
            FIXED),
    {"ComputeAccidentalHits",
     "true_classes: int64, sampled_candidates: int64 -> indices: int32, ids: int64, weights: float",
     VD_SEED_ATTRS "num_true: int", accidental_hits},
    {0},
};
