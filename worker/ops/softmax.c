/* Softmax over the last dimension, and the cross-entropy losses. */
#include <inttypes.h>

#include "common/vector_math.h"
#include "worker/op.h"

enum { LANES = 8, PIECE_ELEMENTS = 1 << 14 };

typedef enum { SOFTMAX, LOG_SOFTMAX, DENSE_LOSS, SPARSE_LOSS } softmax_kind;

typedef struct {
    softmax_kind kind;
    int64_t classes;
    const void *logits;
    const vd_tensor *labels;
    void *out, *loss; /* `out` is none of the inputs. */
} softmax_job;

/* Rows are often shorter than a vector, so exp runs over a whole piece at once. */
#define DEFINE_SOFTMAX(T)                                                                          \
    VD_INLINE T largest_##T(const T *x, int64_t count)                                             \
    {                                                                                              \
        T lanes[LANES], most = x[0];                                                               \
        int64_t i = 0;                                                                             \
        for (int k = 0; k < LANES; k++)                                                            \
            lanes[k] = most;                                                                       \
        for (; i + LANES <= count; i += LANES)                                                     \
            _Pragma("GCC unroll 1") for (int k = 0; k < LANES; k++) lanes[k] =                     \
                VD_MAX(x[i + k], lanes[k]);                                                        \
        for (; i < count; i++)                                                                     \
            most = VD_MAX(x[i], most);                                                             \
        for (int k = 0; k < LANES; k++)                                                            \
            most = VD_MAX(lanes[k], most);                                                         \
        return most;                                                                               \
    }                                                                                              \
                                                                                                   \
    VD_INLINE T total_##T(const T *x, int64_t count)                                               \
    {                                                                                              \
        double lanes[LANES] = {0}, sum = 0;                                                        \
        int64_t i = 0;                                                                             \
        for (; i + LANES <= count; i += LANES)                                                     \
            _Pragma("GCC unroll 1") for (int k = 0; k < LANES; k++) lanes[k] += x[i + k];          \
        for (; i < count; i++)                                                                     \
            sum += x[i];                                                                           \
        for (int k = 0; k < LANES; k++)                                                            \
            sum += lanes[k];                                                                       \
        return (T)sum;                                                                             \
    }                                                                                              \
                                                                                                   \
    VD_VECTORIZED static void softmax_rows_##T(void *context, int64_t begin, int64_t end)          \
    {                                                                                              \
        const softmax_job *job = context;                                                          \
        const int64_t n = job->classes;                                                            \
        const T *restrict logits = job->logits;                                                    \
        T *restrict out = job->out, *loss = job->loss;                                             \
        for (int64_t row = begin; row < end; row++) {                                              \
            T most = largest_##T(logits + row * n, n);                                             \
            for (int64_t i = row * n; i < (row + 1) * n; i++)                                      \
                out[i] = logits[i] - most;                                                         \
        }                                                                                          \
        for (int64_t i = begin * n; i < end * n; i++)                                              \
            out[i] = vd_exp(out[i]);                                                               \
        for (int64_t row = begin; row < end; row++) {                                              \
            const T *x = logits + row * n;                                                         \
            T *y = out + row * n, sum = total_##T(y, n);                                           \
            for (int64_t i = 0; job->kind != LOG_SOFTMAX && i < n; i++)                            \
                y[i] /= sum;                                                                       \
            if (job->kind == SOFTMAX)                                                              \
                continue;                                                                          \
            T most = largest_##T(x, n), log_sum = vd_log(sum);                                     \
            if (job->kind == LOG_SOFTMAX) {                                                        \
                for (int64_t i = 0; i < n; i++)                                                    \
                    y[i] = (x[i] - most) - log_sum;                                                \
            } else if (job->kind == SPARSE_LOSS) {                                                 \
                int64_t label = vd_tensor_index(job->labels, row);                                 \
                loss[row] = log_sum - (x[label] - most);                                           \
                y[label] -= 1;                                                                     \
            } else {                                                                               \
                const T *labels = (const T *)job->labels->data + row * n;                          \
                double row_loss = 0;                                                               \
                for (int64_t i = 0; i < n; i++) {                                                  \
                    row_loss += labels[i] * (log_sum - (x[i] - most));                             \
                    y[i] -= labels[i];                                                             \
                }                                                                                  \
                loss[row] = (T)row_loss;                                                           \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_SOFTMAX(float)
DEFINE_SOFTMAX(double)

static vd_code run_rows(vd_call *c, const vd_tensor *logits, const vd_tensor *labels)
{
    const vd_shape *shape = &logits->shape;
    if (labels)
        VD_TRY(vd_output_zeros(c, 0, VD_SHAPE(shape->dims[0])));
    VD_TRY(vd_output_new(c, c->n_out - 1, shape));
    if (logits->count == 0)
        return VD_OK;
    softmax_job job = {.kind = *(const softmax_kind *)c->variant,
                       .classes = shape->dims[shape->rank - 1],
                       .logits = logits->data,
                       .labels = labels,
                       .out = c->out[c->n_out - 1]->data,
                       .loss = c->out[0]->data};
    vd_parallel_for(c->pool, logits->count / job.classes, PIECE_ELEMENTS / job.classes,
                    logits->dtype == VD_F32 ? softmax_rows_float : softmax_rows_double, &job);
    return VD_OK;
}

static vd_code softmax(vd_call *c)
{
    if (c->in[0]->shape.rank < 1)
        return vd_invalid(c, "logits must have >= 1 dimension, got []");
    return run_rows(c, c->in[0], NULL);
}

/* The size of a dimension of a matrix, vector or scalar, counted from the last. */
static int64_t size_from_end(const vd_tensor *tensor, int back)
{
    return tensor->shape.rank > back ? tensor->shape.dims[tensor->shape.rank - 1 - back] : 1;
}

static vd_code stretch(vd_call *c, vd_tensor *from, const vd_shape *shape, vd_tensor **out)
{
    *out = from;
    if (vd_shape_equal(&from->shape, shape))
        return VD_OK;
    VD_TRY(vd_temporary(c, from->dtype, shape, out));
    int64_t width = size_from_end(from, 0), size = (int64_t)vd_dtype_size(from->dtype);
    for (int64_t row = 0; (*out)->count > 0 && row < shape->dims[0]; row++) {
        char *to = (char *)(*out)->data + row * shape->dims[1] * size;
        const char *source = (char *)from->data + row % size_from_end(from, 1) * width * size;
        (width == 1 ? vd_elements_fill : vd_elements_copy)(from->dtype, to, source, shape->dims[1]);
    }
    return VD_OK;
}

static vd_code dense_loss(vd_call *c)
{
    vd_tensor *logits = c->in[0], *labels = c->in[1];
    vd_shape shape = {VD_MAX(logits->shape.rank, labels->shape.rank)};
    if (shape.rank != 2)
        return vd_invalid(c, "logits and labels must be either 2-dimensional, or broadcasted to be "
                             "2-dimensional");
    for (int back = 0; back < 2; back++) {
        int64_t a = size_from_end(logits, back), b = size_from_end(labels, back);
        if (a != b && a != 1 && b != 1)
            return vd_invalid(
                c, "logits and labels must be broadcastable: logits_size=%s labels_size=%s",
                VD_SHAPE_TEXT(&logits->shape), VD_SHAPE_TEXT(&labels->shape));
        shape.dims[1 - back] = a == 1 ? b : a;
    }
    VD_TRY(stretch(c, logits, &shape, &logits));
    VD_TRY(stretch(c, labels, &shape, &labels));
    return run_rows(c, logits, labels);
}

static vd_code sparse_loss(vd_call *c)
{
    const vd_tensor *logits = c->in[0], *labels = c->in[1];
    if (logits->shape.rank != 2)
        return vd_invalid(c, "logits must be 2-D, but got shape %s", VD_SHAPE_TEXT(&logits->shape));
    if (labels->shape.rank != 1)
        return vd_invalid(c, "labels must be 1-D, but got shape %s", VD_SHAPE_TEXT(&labels->shape));
    if (labels->count != logits->shape.dims[0])
        return vd_invalid(c,
                          "logits and labels must have the same first dimension, got logits shape "
                          "%s and labels shape %s",
                          VD_SHAPE_TEXT(&logits->shape), VD_SHAPE_TEXT(&labels->shape));
    int64_t classes = logits->shape.dims[1];
    if (classes == 0)
        return vd_invalid(c, "Must have at least one class, but got logits shape %s",
                          VD_SHAPE_TEXT(&logits->shape));
    for (int64_t row = 0; row < labels->count; row++) {
        int64_t label = vd_tensor_index(labels, row);
        if (label < 0 || label >= classes)
            return vd_invalid(c,
                              "Received a label value of %" PRId64
                              " which is outside the valid range of [0, %" PRId64 ")",
                              label, classes);
    }
    return run_rows(c, logits, labels);
}

#define KIND(kind)                                                                                 \
    VD_OP_WIDENS, &(const softmax_kind)                                                            \
    {                                                                                              \
        kind                                                                                       \
    }
#define REALS "T: type(floats|halves)"

const vd_op vd_softmax_ops[] = {
    {"Softmax", "logits: T -> softmax: T", REALS, softmax, KIND(SOFTMAX)},
    {"LogSoftmax", "logits: T -> logsoftmax: T", REALS, softmax, KIND(LOG_SOFTMAX)},
    {"SoftmaxCrossEntropyWithLogits", "features: T, labels: T -> loss: T, backprop: T", REALS,
     dense_loss, KIND(DENSE_LOSS)},
    {"SparseSoftmaxCrossEntropyWithLogits", "features: T, labels: Tlabels -> loss: T, backprop: T",
     REALS ", Tlabels: type(index) = int64", sparse_loss, KIND(SPARSE_LOSS)},
    {0},
};
