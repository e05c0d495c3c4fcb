/* Convolution and its two gradients, on images with channels last and filters laid out as
 * [taps..., input channels of a group, output channels].
 *
 * The batch is cut into pieces that depend only on the shapes, and one thread computes a piece. The
 * pieces of a filter gradient are added in order. So the thread count never changes a bit. */
#ifndef VD_WORKER_OPS_CONV_ENGINE_H
#define VD_WORKER_OPS_CONV_ENGINE_H

#include <pthread.h>

#include "worker/ops/sweep.h"

/* Which of the three tensors is computed from the other two. The values index `data` below. */
typedef enum { VD_CONV_INPUT, VD_CONV_FILTER, VD_CONV_OUTPUT } vd_conv_role;

/* No size is zero. */
typedef struct {
    vd_dtype dtype; /* VD_F32, VD_F64 or VD_I32. */
    vd_conv_role result;
    vd_sweep sweep;
    int64_t in_channels, out_channels, groups;
} vd_conv;

static inline int64_t vd_conv_filter_count(const vd_conv *conv)
{
    return conv->sweep.taps * (conv->in_channels / conv->groups) * conv->out_channels;
}

/* One algorithm, made ready for one convolution. Immutable, and ended with vd_unref. */
typedef struct vd_conv_plan {
    vd_object base;
    vd_conv conv;
    int64_t piece;        /* Images in every piece but the last. */
    int64_t packed_count; /* Elements in the algorithm's own form of the filter. */
    int64_t scratch_bytes;

    /* Fills `packed` from `filter`, or the other way round for a filter gradient. NULL if they are
     * the same. These return false when memory runs out. */
    bool (*repack)(const struct vd_conv_plan *plan, void *packed, void *filter);
    bool (*run)(const struct vd_conv_plan *plan, void *const data[3], int64_t images,
                void *scratch);
} vd_conv_plan;

/* The algorithms. The first takes any convolution; the others return NULL for one that they cannot
 * do well. A plan may choose a larger piece than it is offered. */
vd_conv_plan *vd_conv_plan_columns(const vd_conv *conv, int64_t piece);
vd_conv_plan *vd_conv_plan_onednn(const vd_conv *conv, int64_t piece);
vd_conv_plan *vd_conv_plan_winograd(const vd_conv *conv, int64_t piece);

/* A kernel's plans for the latest few shapes. Any thread. */
typedef struct {
    pthread_mutex_t mutex;
    vd_conv_plan *plans[4];
    unsigned made;
} vd_conv_cache;

void vd_conv_cache_init(vd_conv_cache *cache);
void vd_conv_cache_finish(vd_conv_cache *cache);

/* A new reference to the fastest plan. */
vd_conv_plan *vd_conv_plan_for(vd_conv_cache *cache, const vd_conv *conv);

typedef struct {
    const vd_conv_plan *plan;
    void *data[3];

    /* Optional: runs on output pixels, counted through the batch, while they are in cache. */
    void (*finish)(const void *context, void *output, int64_t first_pixel, int64_t pixels);
    const void *context;
} vd_conv_job;

VD_NODISCARD vd_code vd_conv_run(const vd_environment *env, const vd_conv_job *job, vd_error *err);

#endif
