#include "worker/ops/conv_engine.h"

#include "worker/ops/elementwise.h"

/* In multiply-adds. Less than the first is not worth compiling a kernel for. */
enum { TINY_WORK = 1 << 16, PIECE_WORK = 4 << 20 };

void vd_conv_cache_init(vd_conv_cache *cache)
{
    *cache = (vd_conv_cache){0};
    pthread_mutex_init(&cache->mutex, NULL);
}

void vd_conv_cache_finish(vd_conv_cache *cache)
{
    for (size_t i = 0; i < VD_COUNT(cache->plans); i++)
        vd_unref(cache->plans[i]);
    pthread_mutex_destroy(&cache->mutex);
}

/* Every piece of a filter gradient costs a whole filter to store and add, so there are few. */
static int64_t count_gradient_pieces(const vd_sweep *sweep, double work)
{
    enum { FEW = 4, MOST = 32, FEW_PIXELS = 256, MANY_PIXELS = 2048 };
    int64_t pieces = 1, pixels = sweep->batch * sweep->out_pixels;
    while (pieces < MOST && work >= 2.0 * PIECE_WORK * pieces &&
           pixels >= 2 * pieces * (pieces < FEW ? FEW_PIXELS : MANY_PIXELS))
        pieces *= 2;
    return pieces;
}

static vd_conv_plan *make_plan(const vd_conv *conv)
{
    int64_t batch = conv->sweep.batch;
    double image_work = (double)conv->sweep.out_pixels * (double)vd_conv_filter_count(conv);
    double work = image_work * (double)batch;
    int64_t piece = conv->result == VD_CONV_FILTER
                        ? (batch - 1) / count_gradient_pieces(&conv->sweep, work) + 1
                        : VD_MIN((int64_t)(PIECE_WORK / image_work) + 1, batch);
    vd_conv_plan *plan = NULL;
    if (conv->dtype == VD_F32 && work > TINY_WORK && !(plan = vd_conv_plan_winograd(conv, piece)))
        plan = vd_conv_plan_onednn(conv, piece);
    return plan ? plan : vd_conv_plan_columns(conv, piece);
}

vd_conv_plan *vd_conv_plan_for(vd_conv_cache *cache, const vd_conv *conv)
{
    vd_conv_plan *plan = NULL;
    pthread_mutex_lock(&cache->mutex);
    for (size_t i = 0; i < VD_COUNT(cache->plans); i++)
        if (cache->plans[i] && memcmp(&cache->plans[i]->conv, conv, sizeof *conv) == 0)
            plan = cache->plans[i];
    if (!plan) {
        vd_conv_plan **slot = &cache->plans[cache->made++ % VD_COUNT(cache->plans)];
        vd_unref(*slot);
        plan = *slot = make_plan(conv);
    }
    vd_ref(plan);
    pthread_mutex_unlock(&cache->mutex);
    return plan;
}

typedef struct {
    const vd_conv_job *job;
    vd_buffers *buffers;
    char *packed; /* The filter, or one gradient of it for each piece. */
    int64_t pieces, element_size;
    atomic_bool failed;
} conv_run;

static void run_piece(void *context, int64_t begin, int64_t end)
{
    conv_run *run = context;
    const vd_conv_job *job = run->job;
    const vd_conv_plan *plan = job->plan;
    const vd_conv *conv = &plan->conv;
    int64_t size = run->element_size, pixels = conv->sweep.out_pixels;
    int64_t copy = conv->result == VD_CONV_FILTER ? begin / plan->piece : 0;
    void *const data[3] = {
        (char *)job->data[VD_CONV_INPUT] + begin * conv->sweep.in_pixels * conv->in_channels * size,
        run->packed + copy * plan->packed_count * size,
        (char *)job->data[VD_CONV_OUTPUT] + begin * pixels * conv->out_channels * size};
    vd_tensor *scratch = NULL;
    vd_error ignored;
    if (vd_tensor_new(run->buffers, VD_U8, VD_SHAPE(plan->scratch_bytes), &scratch, &ignored) ||
        !plan->run(plan, data, end - begin, scratch->data))
        atomic_store(&run->failed, true);
    else if (job->finish)
        job->finish(job->context, data[VD_CONV_OUTPUT], begin * pixels, (end - begin) * pixels);
    vd_unref(scratch);
}

static void add_pieces(void *context, int64_t begin, int64_t end)
{
    const conv_run *run = context;
    const vd_conv_plan *plan = run->job->plan;
    char *sum = run->packed + begin * run->element_size;
    for (int64_t i = 1; i < run->pieces; i++)
        vd_combine(vd_add_loops[plan->conv.dtype], sum, sum,
                   sum + i * plan->packed_count * run->element_size, end - begin);
}

static bool run_pieces(vd_pool *pool, conv_run *run)
{
    const vd_conv_plan *plan = run->job->plan;
    void *filter = run->job->data[VD_CONV_FILTER];
    bool makes_filter = plan->conv.result == VD_CONV_FILTER;
    if (!makes_filter && plan->repack && !plan->repack(plan, run->packed, filter))
        return false;
    vd_parallel_for(pool, plan->conv.sweep.batch, plan->piece, run_piece, run);
    if (atomic_load(&run->failed) || !makes_filter)
        return !atomic_load(&run->failed);
    vd_parallel_for(pool, plan->packed_count, 1 << 15, add_pieces, run);
    if (plan->repack)
        return plan->repack(plan, run->packed, filter);
    memcpy(filter, run->packed, plan->packed_count * run->element_size);
    return true;
}

vd_code vd_conv_run(const vd_environment *env, const vd_conv_job *job, vd_error *err)
{
    const vd_conv_plan *plan = job->plan;
    const vd_conv *conv = &plan->conv;
    conv_run run = {job, env->buffers, job->data[VD_CONV_FILTER],
                    (conv->sweep.batch - 1) / plan->piece + 1, (int64_t)vd_dtype_size(conv->dtype)};
    vd_tensor *packed = NULL;
    if (plan->repack || conv->result == VD_CONV_FILTER) {
        int64_t copies = conv->result == VD_CONV_FILTER ? run.pieces : 1;
        VD_TRY(vd_tensor_new(env->buffers, conv->dtype, VD_SHAPE(copies, plan->packed_count),
                             &packed, err));
        run.packed = packed->data;
    }
    bool done = run_pieces(env->pool, &run);
    vd_unref(packed);
    return done ? VD_OK : vd_fail(err, VD_RESOURCE_EXHAUSTED, "No memory for a convolution");
}
