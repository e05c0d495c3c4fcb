/* Tensors of uniform, normal and truncated normal values, stateful and stateless, and shuffles. */
#include <inttypes.h>

#include "common/distributions.h"
#include "worker/ops/random_stream.h"

typedef enum { STATEFUL, SEEDS, KEY_COUNTER } stream_source;

typedef struct {
    stream_source source;
    vd_distribution distribution;
    bool bounded; /* The last two inputs are minval and maxval. */
} form;

/* A stateless op's stream follows its first input. */
static vd_code stream_for(vd_call *c, uint64_t blocks, vd_philox *stream)
{
    stream_source source = ((const form *)c->variant)->source;
    if (source != STATEFUL)
        return (source == SEEDS ? vd_input_seeds : vd_input_key_counter)(c, 1, stream);
    *stream = vd_random_reserve(c->kernel->state, blocks);
    return VD_OK;
}

static vd_code check_bounds(vd_call *c)
{
    const vd_tensor *least = c->in[c->n_in - 2], *limit = c->in[c->n_in - 1];
    for (int i = c->n_in - 2; i < c->n_in; i++)
        if (c->in[i]->shape.rank != 0)
            return vd_invalid(c, "%s must be 0-D, got shape %s", vd_input_name(c, i),
                              VD_SHAPE_TEXT(&c->in[i]->shape));
    bool narrow = vd_dtype_size(least->dtype) == 4;
    int64_t low = narrow ? *(const int32_t *)least->data : *(const int64_t *)least->data;
    int64_t high = narrow ? *(const int32_t *)limit->data : *(const int64_t *)limit->data;
    bool is_signed = least->dtype == VD_I32 || least->dtype == VD_I64;
    if (c->out[0]->count > 0 && (is_signed ? low >= high : (uint64_t)low >= (uint64_t)high))
        return vd_invalid(c, "Need minval < maxval, got %" PRId64 " >= %" PRId64, low, high);
    return VD_OK;
}

static void fold_into_bounds(void *context, int64_t begin, int64_t end)
{
    const vd_call *c = context;
#define FOLD(T)                                                                                    \
    T least = *(const T *)c->in[c->n_in - 2]->data, *out = c->out[0]->data;                        \
    T range = *(const T *)c->in[c->n_in - 1]->data - least;                                        \
    for (int64_t i = begin; i < end; i++)                                                          \
        out[i] = least + out[i] % range;
    if (vd_dtype_size(c->out[0]->dtype) == 4) {
        FOLD(uint32_t)
    } else {
        FOLD(uint64_t)
    }
}

static vd_code draw(vd_call *c)
{
    const form *f = c->variant;
    vd_shape shape;
    vd_philox stream;
    VD_TRY(vd_input_rank(c, 0, 1, 1));
    VD_TRY(vd_input_shape(c, 0, &shape));
    VD_TRY(vd_output_new(c, 0, &shape));
    vd_tensor *out = c->out[0];
    if (f->bounded)
        VD_TRY(check_bounds(c));
    VD_TRY(stream_for(c, 256 * (uint64_t)out->count, &stream));
    vd_random_fill(c->pool, stream, f->distribution, out->dtype, out->data, 0, out->count);
    if (f->bounded)
        vd_parallel_for(c->pool, out->count, 1 << 15, fold_into_bounds, c);
    return VD_OK;
}

static vd_code keyed_initial_value(vd_call *c)
{
    enum { DTYPE, DISTRIBUTION, KEY, OFFSET };
    vd_shape shape;
    VD_TRY(vd_input_shape(c, 0, &shape));
    VD_TRY(vd_output_new(c, 0, &shape));
    vd_random_fill(c->pool, vd_philox_keyed(c->kernel->env->seed, c->attr[KEY].s),
                   (vd_distribution)c->attr[DISTRIBUTION].i, c->out[0]->dtype, c->out[0]->data,
                   (uint64_t)c->attr[OFFSET].i, c->out[0]->count);
    return VD_OK;
}

static vd_code algorithm(vd_call *c)
{
    c->out[c->n_out - 1] = vd_tensor_scalar(VD_I32, &(int32_t){VD_ALGORITHM_PHILOX});
    return VD_OK;
}

static vd_code key_and_counter(vd_call *c)
{
    vd_philox stream;
    VD_TRY(vd_input_seeds(c, 0, &stream));
    VD_TRY(vd_output_new(c, 0, VD_SHAPE(1)));
    VD_TRY(vd_output_new(c, 1, VD_SHAPE(2)));
    uint64_t *key = c->out[0]->data, *counter = c->out[1]->data;
    *key = stream.key;
    counter[0] = stream.low;
    counter[1] = stream.high;
    return c->n_out == 3 ? algorithm(c) : VD_OK;
}

static vd_code shuffle(vd_call *c)
{
    vd_tensor *in = c->in[0];
    int64_t rows = in->count > 1 ? in->shape.dims[0] : 1, *order;
    vd_philox_reader reader = {0};
    VD_TRY(stream_for(c, (uint64_t)(rows + 2) / 4, &reader.stream));
    if (rows == 1)
        return vd_output_share(c, 0, in, NULL);
    VD_TRY(vd_output_new(c, 0, &in->shape));
    VD_TRY(vd_scratch(c, rows, sizeof *order, &order));
    for (int64_t i = 0; i < rows; i++)
        order[i] = i;
    int64_t width = in->count / rows, bytes = width * (int64_t)vd_dtype_size(in->dtype);
    for (int64_t i = 0; i < rows; i++) {
        uint64_t left = rows - i;
        uint64_t pick = i + (left > UINT32_MAX ? vd_philox_below(&reader, left)
                                               : vd_philox_next(&reader) % left);
        vd_elements_copy(in->dtype, (char *)c->out[0]->data + i * bytes,
                         (const char *)in->data + order[pick] * bytes, width);
        order[pick] = order[i];
    }
    return VD_OK;
}

#define FORM(...) (&(const form){__VA_ARGS__})
#define REALS "dtype: type(floats|halves)"
#define WORDS "dtype: type(index|uint32|uint64)"
#define BOUNDS ", minval: dtype, maxval: dtype"
#define KEYED "key: uint64, counter: uint64, alg: int32"
#define TSEED "Tseed: type(index) = int64"

#define V1(name, bounds, dtype, ...)                                                               \
    {                                                                                              \
        name, "shape: T, seed: Tseed" bounds " -> output: dtype",                                  \
            dtype ", T: type(index) = int32, " TSEED, draw, 0, FORM(SEEDS, __VA_ARGS__)            \
    }
#define V2(name, bounds, dtype, ...)                                                               \
    {                                                                                              \
        name, "shape: Tshape, " KEYED bounds " -> output: dtype",                                  \
            dtype ", Tshape: type(index) = int32", draw, 0, FORM(KEY_COUNTER, __VA_ARGS__)         \
    }
#define STATEFUL_OP(name, ports, attrs, run, ...)                                                  \
    {                                                                                              \
        name, ports, VD_SEED_ATTRS attrs, run, VD_RANDOM_FLAGS, FORM(STATEFUL, __VA_ARGS__),       \
            vd_prepare_random                                                                      \
    }
#define REAL_FORMS(name, stateless_name, distribution)                                             \
    STATEFUL_OP(name, "shape: T -> output: dtype", REALS ", T: type(index)", draw, distribution),  \
        V1(stateless_name, "", REALS " = float", distribution),                                    \
        V2(stateless_name "V2", "", REALS " = float", distribution)

const vd_op vd_random_ops[] = {
    REAL_FORMS("RandomUniform", "StatelessRandomUniform", VD_UNIFORM),
    REAL_FORMS("RandomStandardNormal", "StatelessRandomNormal", VD_NORMAL),
    REAL_FORMS("TruncatedNormal", "StatelessTruncatedNormal", VD_TRUNCATED_NORMAL),
    STATEFUL_OP("RandomUniformInt", "shape: T, minval: Tout, maxval: Tout -> output: Tout",
                "Tout: type(index), T: type(index)", draw, VD_UNIFORM, true),
    V1("StatelessRandomUniformInt", BOUNDS, "dtype: type(index)", VD_UNIFORM, true),
    V2("StatelessRandomUniformIntV2", BOUNDS, WORDS, VD_UNIFORM, true),
    V1("StatelessRandomUniformFullInt", "", WORDS " = uint64", VD_UNIFORM),
    V2("StatelessRandomUniformFullIntV2", "", WORDS " = uint64", VD_UNIFORM),
    {"StatelessRandomGetKeyCounter", "seed: Tseed -> key: uint64, counter: uint64", TSEED,
     key_and_counter, VD_OP_INSTANT},
    {"StatelessRandomGetKeyCounterAlg", "seed: Tseed -> " KEYED, TSEED, key_and_counter,
     VD_OP_INSTANT},
    {"StatelessRandomGetAlg", "-> alg: int32", "", algorithm, VD_OP_INSTANT},
    STATEFUL_OP("RandomShuffle", "value: T -> output: T", "T: type", shuffle, VD_UNIFORM),
    {"StatelessShuffle", "value: T, " KEYED " -> output: T", "T: type", shuffle, 0,
     FORM(KEY_COUNTER)},
    /* Ours: elements from `offset` on of the endless tensor that the cluster seed and `key` name.
     */
    {"VardenRandomInit", "shape: int64 -> output: dtype",
     "dtype: type(floats), distribution: enum(uniform|normal|truncated_normal), key: string, "
     "offset: int = 0",
     keyed_initial_value},
    {0},
};
