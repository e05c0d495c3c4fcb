/* Conversions between element types. */
#include "worker/ops/loops.h"

/* C leaves a float that does not fit undefined. These give the least integer, as x86-64 does. */
VD_INLINE int32_t real_to_int32(double x)
{
    return fabs(x) < 0x1p31 ? (int32_t)x : INT32_MIN;
}

VD_INLINE int64_t real_to_int64(double x)
{
    return fabs(x) < 0x1p63 ? (int64_t)x : INT64_MIN;
}

VD_INLINE uint64_t real_to_uint64(double x)
{
    return x >= 0 && x < 0x1p64 ? (uint64_t)x : (uint64_t)real_to_int64(x);
}

#define CONVERSION(dtype, type, source_speed, name, R, speed, e)                                   \
    VD_LOOP(name##_##dtype, type, R, speed, 1, e)

#define CASTS_TO(name, R, speed, from_real)                                                        \
    VD_FLOATS(CONVERSION, name, R, speed, from_real)                                               \
    VD_INTEGERS(CONVERSION, name, R, speed, x)                                                     \
    VD_BOOLS(CONVERSION, name, R, speed, x != 0)                                                   \
    static const vd_loops name = VD_TABLE(VD_ORDERED, name);

CASTS_TO(to_float, float, FAST, x)
CASTS_TO(to_double, double, PLAIN, x)
CASTS_TO(to_bool, bool, PLAIN, x != 0)
CASTS_TO(to_8_bits, uint8_t, PLAIN, real_to_int32(x))
CASTS_TO(to_16_bits, uint16_t, PLAIN, real_to_int32(x))
CASTS_TO(to_int32, int32_t, PLAIN, real_to_int32(x))
CASTS_TO(to_uint32, uint32_t, PLAIN, real_to_int64(x))
CASTS_TO(to_int64, int64_t, PLAIN, real_to_int64(x))
CASTS_TO(to_uint64, uint64_t, PLAIN, real_to_uint64(x))

vd_loop vd_cast_loop(vd_dtype to, vd_dtype from)
{
    static const vd_loop *const tables[VD_DTYPE_LIMIT] = {
        [VD_F32] = to_float,  [VD_F64] = to_double,  [VD_BOOL] = to_bool,   [VD_I8] = to_8_bits,
        [VD_U8] = to_8_bits,  [VD_I16] = to_16_bits, [VD_U16] = to_16_bits, [VD_I32] = to_int32,
        [VD_U32] = to_uint32, [VD_I64] = to_int64,   [VD_U64] = to_uint64,
    };
    return tables[to] ? tables[to][from] : NULL;
}

vd_code vd_converted(vd_call *c, vd_tensor *tensor, vd_dtype dtype, vd_tensor **out)
{
    *out = tensor;
    if (tensor->dtype == dtype)
        return VD_OK;
    vd_loop loop = vd_cast_loop(dtype, tensor->dtype);
    if (!loop)
        return vd_fail(c->err, VD_UNIMPLEMENTED, "Cast %s to %s is not supported",
                       vd_dtype_name(tensor->dtype), vd_dtype_name(dtype));
    VD_TRY(vd_temporary(c, dtype, &tensor->shape, out));
    vd_broadcast_loop(c->pool, loop, *out, &tensor, 1);
    return VD_OK;
}

vd_code vd_output_converted(vd_call *c, int i, vd_tensor *tensor)
{
    VD_TRY(vd_converted(c, tensor, vd_output_type(c, i), &tensor));
    return vd_output_share(c, i, tensor, NULL);
}

/* 0 for a type that is no float. */
static int fraction_bits(vd_dtype dtype)
{
    static const int bits[VD_DTYPE_LIMIT] = {
        [VD_BF16] = 7, [VD_F16] = 10, [VD_F32] = 23, [VD_F64] = 52};
    return bits[dtype];
}

/* Clears the bits that the narrower type lacks, which leaves nothing to round. */
static vd_code truncate_to(vd_call *c, int kept_bits)
{
    vd_tensor *wide, *cut;
    VD_TRY(vd_converted(c, c->in[0], VD_F64, &wide));
    VD_TRY(vd_temporary(c, VD_F64, &wide->shape, &cut));
    for (int64_t i = 0; i < wide->count; i++) {
        union {
            double value;
            uint64_t bits;
        } x = {((double *)wide->data)[i]};
        if (!isnan(x.value))
            x.bits &= UINT64_MAX << (fraction_bits(VD_F64) - kept_bits);
        ((double *)cut->data)[i] = x.value;
    }
    return vd_output_converted(c, 0, cut);
}

static vd_code cast(vd_call *c)
{
    enum { FROM, TO, TRUNCATE };
    int kept_bits = fraction_bits(c->attr[TO].type);
    /* TensorFlow truncates to bfloat16 only from float. */
    bool truncates =
        c->attr[TRUNCATE].b && (c->attr[TO].type != VD_BF16 || c->attr[FROM].type == VD_F32);
    if (truncates && kept_bits > 0 && kept_bits < fraction_bits(c->attr[FROM].type))
        return truncate_to(c, kept_bits);
    return vd_output_converted(c, 0, c->in[0]);
}

const vd_op vd_cast_ops[] = {
    {"Cast", "x: SrcT -> y: DstT", "SrcT: type, DstT: type, Truncate: bool = false", cast,
     VD_OP_WIDENS},
    {0},
};
