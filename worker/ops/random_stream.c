#include "worker/ops/random_stream.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/graph/attr.h"
#include "common/graph/marks.h"
#include "common/hash.h"

struct vd_random_stream {
    vd_resource resource;
    vd_philox start;
    atomic_ullong used;
};

static void destroy(vd_object *object)
{
    vd_resource_finish((vd_resource *)object);
    free(object);
}

static const vd_class stream_class = {"RandomStream", destroy};

vd_philox vd_node_stream(const vd_kernel *kernel)
{
    const vd_node *node = kernel->node;
    const vd_environment *env = kernel->env;
    vd_philox stream = {.key = vd_node_int(node, "seed", 0), .high = vd_node_int(node, "seed2", 0)};
    if (stream.key || stream.high)
        return stream;
    stream = vd_philox_keyed(env->seed, node->name);
    if (strcmp(env->job, "ps") != 0 && !vd_node_bool(node, VD_MARK_INITIAL_VALUE, false))
        stream.high = vd_hash_text(env->task, 0);
    return stream;
}

vd_random_stream *vd_random_stream_of(const vd_kernel *kernel)
{
    vd_random_stream *stream = VD_NEW(vd_random_stream);
    stream->start = vd_node_stream(kernel);
    /* Plans may mark one node differently, and each must then get the stream that it asks for. */
    char container[40];
    snprintf(container, sizeof container, "%" PRIx64 ".%" PRIx64, stream->start.key,
             stream->start.high);
    vd_resource_init(&stream->resource, &stream_class, container, kernel->node->name);
    stream = vd_store_intern(kernel->env->private, stream);
    vd_arena_keep(kernel->arena, stream);
    vd_unref(stream);
    return stream;
}

vd_code vd_prepare_random(vd_kernel *kernel, vd_error *err)
{
    (void)err;
    kernel->state = vd_random_stream_of(kernel);
    return VD_OK;
}

vd_philox vd_random_reserve(vd_random_stream *stream, uint64_t blocks)
{
    return vd_philox_skip(stream->start, atomic_fetch_add(&stream->used, blocks));
}

vd_code vd_input_seeds(vd_call *c, int i, vd_philox *stream)
{
    const vd_tensor *seeds = c->in[i];
    if (!vd_shape_equal(&seeds->shape, VD_SHAPE(2)))
        return vd_invalid(c, "seed must have shape [2], not %s", VD_SHAPE_TEXT(&seeds->shape));
    *stream = vd_philox_scrambled(vd_tensor_index(seeds, 0), vd_tensor_index(seeds, 1));
    return VD_OK;
}

vd_code vd_input_key_counter(vd_call *c, int i, vd_philox *stream)
{
    const vd_tensor *key = c->in[i], *counter = c->in[i + 1];
    VD_TRY(vd_input_rank(c, i + 2, 0, 0));
    int algorithm = *(const int32_t *)c->in[i + 2]->data;
    if (!vd_shape_equal(&key->shape, VD_SHAPE(1)))
        return vd_invalid(c, "key must have shape [1], not %s", VD_SHAPE_TEXT(&key->shape));
    if (algorithm != VD_ALGORITHM_PHILOX && algorithm != VD_ALGORITHM_AUTOMATIC)
        return vd_invalid(c, "Unsupported algorithm id: %d. Only Philox is available", algorithm);
    if (counter->shape.rank != 1 || counter->count < 2)
        return vd_invalid(c, "counter must be a vector with length at least 2; got shape: %s",
                          VD_SHAPE_TEXT(&counter->shape));
    const uint64_t *halves = counter->data;
    *stream = (vd_philox){*(const uint64_t *)key->data, halves[0], halves[1]};
    return VD_OK;
}
