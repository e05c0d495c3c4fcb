/* Ops that find where elements stand in order. Among equals, the first wins. */
#include <inttypes.h>

#include "worker/ops/loops.h"
#include "worker/ops/reduce.h"

/* Starts from `worst`, so that NaN is never chosen over a number. */
typedef int64_t (*finder)(const void *data, int64_t step, int64_t count, const void *worst);

#define FINDER(dtype, T, speed, name, beats)                                                       \
    static int64_t name##_##dtype(const void *data, int64_t step, int64_t count,                   \
                                  const void *worst)                                               \
    {                                                                                              \
        T best;                                                                                    \
        memcpy(&best, worst, sizeof best);                                                         \
        int64_t found = 0;                                                                         \
        for (int64_t i = 0; i < count; i++) {                                                      \
            T x = ((const T *)data)[i * step];                                                     \
            found = x beats best ? i : found;                                                      \
            best = x beats best ? x : best;                                                        \
        }                                                                                          \
        return found;                                                                              \
    }

VD_ORDERED(FINDER, find_max, >)
VD_ORDERED(FINDER, find_min, <)

typedef struct {
    const vd_reducer *reducer;
    finder find[VD_DTYPE_LIMIT];
} extreme;

static const extreme largest = {&vd_maximum, VD_TABLE(VD_ORDERED, find_max)};
static const extreme smallest = {&vd_minimum, VD_TABLE(VD_ORDERED, find_min)};

typedef struct {
    finder find;
    vd_number worst;
    const vd_tensor *input;
    int64_t length, inner;
    int64_t *positions;
} search;

static void search_range(void *context, int64_t begin, int64_t end)
{
    const search *s = context;
    size_t size = vd_dtype_size(s->input->dtype);
    for (int64_t i = begin; i < end; i++) {
        int64_t start = i / s->inner * s->length * s->inner + i % s->inner;
        s->positions[i] =
            s->find((char *)s->input->data + start * size, s->inner, s->length, &s->worst);
    }
}

/* Like vd_input_int for a scalar, but takes int16 too. */
static vd_code read_scalar(vd_call *c, int i, int64_t *value)
{
    VD_TRY(vd_input_rank(c, i, 0, 0));
    vd_cast_elements(VD_I64, value, c->in[i]->dtype, c->in[i]->data, 1);
    return VD_OK;
}

static vd_code arg_extreme(vd_call *c)
{
    const vd_tensor *input = c->in[0];
    const vd_shape *shape = &input->shape;
    int64_t axis;
    VD_TRY(read_scalar(c, 1, &axis));
    if (axis < -shape->rank || axis >= shape->rank)
        return vd_invalid(c, "Expected dimension in the range [%d, %d), but got %" PRId64,
                          -shape->rank, shape->rank, axis);
    int at = (int)(axis < 0 ? axis + shape->rank : axis);
    if (shape->dims[at] == 0)
        return vd_invalid(c, "Reduction axis %" PRId64 " is empty in shape %s", axis,
                          VD_SHAPE_TEXT(shape));
    vd_shape kept = {0};
    vd_tensor *positions;
    VD_TRY(vd_shape_extend(&kept, shape, 0, at, c->err));
    VD_TRY(vd_shape_extend(&kept, shape, at + 1, shape->rank, c->err));
    VD_TRY(vd_temporary(c, VD_I64, &kept, &positions));
    const extreme *wanted = c->variant;
    search s = {wanted->find[input->dtype],
                vd_reducer_identity(wanted->reducer, input->dtype),
                input,
                shape->dims[at],
                vd_shape_product(shape, at + 1, shape->rank),
                positions->data};
    vd_parallel_for(c->pool, positions->count, VD_ELEMENT_GRAIN / s.length, search_range, &s);
    return vd_output_converted(c, 0, positions);
}

/* Keys are in the order of their numbers, with NaN last and the two zeros equal. */
static uint64_t key_of_real(double x)
{
    union {
        double value;
        uint64_t bits;
    } number = {x == 0 ? 0 : x};
    return isnan(x) ? UINT64_MAX : x < 0 ? ~number.bits : number.bits | 1ULL << 63;
}

#define KEY(dtype, type, speed, name, e) VD_LOOP(name##_##dtype, type, uint64_t, PLAIN, 1, e)
VD_FLOATS(KEY, key, key_of_real(x))
VD_SIGNED(KEY, key, (uint64_t)x ^ 1ULL << 63)
VD_UNSIGNED(KEY, key, x)
static const vd_loops key_loops = VD_TABLE(VD_NUMBERS, key);

static bool ranks_below(const uint64_t *keys, int64_t a, int64_t b)
{
    return keys[a] < keys[b] || (keys[a] == keys[b] && a > b);
}

/* Puts `entry` in the place of heap[at], keeping the lowest ranked position at the root. */
static void sift_down(int64_t *heap, int64_t count, int64_t at, int64_t entry, const uint64_t *keys)
{
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && ranks_below(keys, heap[child + 1], heap[child]);
        if (!ranks_below(keys, heap[child], entry))
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

/* The positions of the `k` largest keys, best first. */
static void select_best(int64_t *best, int64_t k, const uint64_t *keys, int64_t count)
{
    for (int64_t i = k - 1; i >= 0; i--)
        sift_down(best, k, i, i, keys);
    for (int64_t i = k; i < count; i++)
        if (keys[i] > keys[best[0]])
            sift_down(best, k, 0, i, keys);
    for (int64_t left = k - 1; left > 0; left--) {
        int64_t entry = best[left];
        best[left] = best[0];
        sift_down(best, left, 0, entry, keys);
    }
}

typedef struct {
    const vd_tensor *input;
    int64_t length, k, grain;
    uint64_t *keys; /* A row for each piece of `grain` rows. */
    char *values;
    int64_t *positions;
} selection;

static void select_range(void *context, int64_t begin, int64_t end)
{
    const selection *s = context;
    size_t size = vd_dtype_size(s->input->dtype);
    uint64_t *keys = s->keys + begin / s->grain * s->length;
    for (int64_t row = begin; row < end; row++) {
        const char *from = (char *)s->input->data + row * s->length * size;
        int64_t *best = s->positions + row * s->k;
        key_loops[s->input->dtype](keys, &(vd_operand){from, 1}, s->length);
        select_best(best, s->k, keys, s->length);
        for (int64_t i = 0; i < s->k; i++)
            memcpy(s->values + (row * s->k + i) * size, from + best[i] * size, size);
    }
}

/* k is the last input, or in the older ops the first attr. */
static vd_code read_k(vd_call *c, int input, int64_t *k)
{
    if (c->n_in > input)
        return read_scalar(c, input, k);
    *k = c->attr[0].i;
    return VD_OK;
}

static vd_code top_k(vd_call *c)
{
    selection s = {c->in[0]};
    vd_shape shape = s.input->shape;
    VD_TRY(read_k(c, 1, &s.k));
    if (s.k < 0)
        return vd_invalid(c, "Need k >= 0, got %" PRId64, s.k);
    if (shape.rank == 0)
        return vd_invalid(c, "input must be >= 1-D, got shape []");
    s.length = shape.dims[shape.rank - 1];
    if (s.length < s.k)
        return vd_invalid(c, "input must have at least k columns. Had %" PRId64 ", needed %" PRId64,
                          s.length, s.k);
    vd_dtype index_type = vd_output_type(c, 1);
    if (index_type != VD_I64 && s.length > (index_type == VD_I16 ? INT16_MAX : INT32_MAX))
        return vd_invalid(c, "input has too many columns for indices of type %s",
                          vd_dtype_name(index_type));
    shape.dims[shape.rank - 1] = s.k;
    vd_tensor *positions;
    VD_TRY(vd_output_new(c, 0, &shape));
    VD_TRY(vd_temporary(c, VD_I64, &shape, &positions));
    if (positions->count > 0) {
        enum { MOST_PIECES = 64 };
        int64_t rows = positions->count / s.k;
        s.grain = VD_MAX(VD_ELEMENT_GRAIN / 4 / s.length, rows / MOST_PIECES) + 1;
        s.values = c->out[0]->data;
        s.positions = positions->data;
        VD_TRY(vd_scratch(c, ((rows - 1) / s.grain + 1) * s.length, sizeof *s.keys, &s.keys));
        vd_parallel_for(c->pool, rows, s.grain, select_range, &s);
    }
    return vd_output_converted(c, 1, positions);
}

/* A tie counts for the target. A row that is not finite has no best classes. */
static bool is_among_best(const float *row, int64_t classes, int64_t target, int64_t k)
{
    if (target < 0 || target >= classes)
        return false;
    int64_t better = 0;
    for (int64_t i = 0; i < classes; i++) {
        if (!isfinite(row[i]))
            return false;
        better += row[i] > row[target];
    }
    return better < k;
}

static vd_code in_top_k(vd_call *c)
{
    const vd_tensor *predictions = c->in[0], *targets = c->in[1];
    int64_t k;
    VD_TRY(read_k(c, 2, &k));
    VD_TRY(vd_input_rank(c, 0, 2, 2));
    VD_TRY(vd_input_rank(c, 1, 1, 1));
    if (predictions->shape.dims[0] != targets->count)
        return vd_invalid(
            c, "First dimension of predictions %" PRId64 " must match length of targets %" PRId64,
            predictions->shape.dims[0], targets->count);
    VD_TRY(vd_output_new(c, 0, &targets->shape));
    int64_t classes = predictions->shape.dims[1];
    for (int64_t i = 0; i < targets->count; i++)
        ((bool *)c->out[0]->data)[i] = is_among_best((float *)predictions->data + i * classes,
                                                     classes, vd_tensor_index(targets, i), k);
    return VD_OK;
}

static vd_code prepare_bucketize(vd_kernel *kernel, vd_error *err)
{
    const vd_attr *boundaries = &kernel->attr[0];
    for (size_t i = 1; i < boundaries->count; i++)
        if (boundaries->items[i].f < boundaries->items[i - 1].f)
            return vd_fail(err, VD_INVALID_ARGUMENT, "Expected sorted boundaries");
    return VD_OK;
}

static vd_code bucketize(vd_call *c)
{
    const vd_attr *boundaries = &c->attr[0];
    vd_tensor *input = c->in[0];
    /* An integer meets a boundary as a float. */
    VD_TRY(vd_converted(c, input, input->dtype == VD_F64 ? VD_F64 : VD_F32, &input));
    VD_TRY(vd_converted(c, input, VD_F64, &input));
    VD_TRY(vd_output_new(c, 0, &input->shape));
    for (int64_t i = 0; i < input->count; i++) {
        size_t low = 0, high = boundaries->count;
        while (low < high) {
            size_t middle = low + (high - low) / 2;
            if (((double *)input->data)[i] < boundaries->items[middle].f)
                high = middle;
            else
                low = middle + 1;
        }
        ((int32_t *)c->out[0]->data)[i] = (int32_t)low;
    }
    return VD_OK;
}

#define ARG_PORTS "input: T, dimension: Tidx -> output: output_type"
#define ARG_ATTRS                                                                                  \
    "T: type(floats|halves|ints|bool), Tidx: type(int16|index) = int32, "                          \
    "output_type: type(int16|uint16|index) = int64"

const vd_op vd_ranking_ops[] = {
    {"ArgMax", ARG_PORTS, ARG_ATTRS, arg_extreme, VD_OP_WIDENS, &largest},
    {"ArgMin", ARG_PORTS, ARG_ATTRS, arg_extreme, VD_OP_WIDENS, &smallest},
    {"TopK", "input: T -> values: T, indices: int32", "k: int, " VD_T_NUMBER, top_k, VD_OP_WIDENS},
    {"TopKV2", "input: T, k: Tk -> values: T, indices: index_type",
     VD_T_NUMBER ", Tk: type(int16|index) = int32, index_type: type(int16|index) = int32", top_k,
     VD_OP_WIDENS},
    {"InTopK", "predictions: float, targets: T -> precision: bool",
     "k: int, T: type(index) = int32", in_top_k},
    {"InTopKV2", "predictions: float, targets: T, k: T -> precision: bool",
     "T: type(index) = int32", in_top_k},
    {"Bucketize", "input: T -> output: int32", "boundaries: list(float), T: type(floats|index)",
     bucketize, .prepare = prepare_bucketize},
    {0},
};
