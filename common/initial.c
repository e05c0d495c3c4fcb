#include "common/initial.h"

#include <math.h>

/* The last two axes are the inputs and outputs, and any before them a filter's window. */
static double unit_of(const vd_shape *shape, bool counts_outputs)
{
    int rank = shape->rank;
    double window = rank > 2 ? (double)vd_shape_product(shape, 0, rank - 2) : 1;
    double out = rank > 0 ? (double)shape->dims[rank - 1] : 1;
    double in = rank > 1 && shape->dims[rank - 2] >= 0 ? (double)shape->dims[rank - 2] : out;
    return 1 / sqrt(fmax(1, window * (counts_outputs ? in + out : in)));
}

vd_affine vd_glorot(const vd_shape *shape)
{
    double unit = unit_of(shape, true);
    return (vd_affine){-sqrt(6) * unit, 2 * sqrt(6) * unit};
}

vd_affine vd_he(const vd_shape *shape)
{
    const double truncated_deviation = 0.87962566103423978;
    return (vd_affine){0, sqrt(2) / truncated_deviation * unit_of(shape, false)};
}

vd_code vd_element_from_double(vd_dtype dtype, double value, void *element, vd_error *err)
{
#define STORE(name, type, fits, x)                                                                 \
    case name:                                                                                     \
        if (!(fits))                                                                               \
            break;                                                                                 \
        *(type *)element = (type)(x);                                                              \
        return VD_OK
#define WHOLE(name, type, least, limit)                                                            \
    STORE(name, type, value >= (least) && value < (limit) && value == floor(value), value)
    switch (dtype) {
        STORE(VD_F32, float, true, value);
        STORE(VD_F64, double, true, value);
        STORE(VD_F16, uint16_t, true, vd_f32_to_f16((float)value));
        STORE(VD_BF16, uint16_t, true, vd_f32_to_bf16((float)value));
        STORE(VD_BOOL, bool, true, value != 0);
        WHOLE(VD_I8, int8_t, -0x1p7, 0x1p7);
        WHOLE(VD_I16, int16_t, -0x1p15, 0x1p15);
        WHOLE(VD_I32, int32_t, -0x1p31, 0x1p31);
        WHOLE(VD_I64, int64_t, -0x1p63, 0x1p63);
        WHOLE(VD_U8, uint8_t, 0, 0x1p8);
        WHOLE(VD_U16, uint16_t, 0, 0x1p16);
        WHOLE(VD_U32, uint32_t, 0, 0x1p32);
        WHOLE(VD_U64, uint64_t, 0, 0x1p64);
    default:
        break;
    }
#undef WHOLE
#undef STORE
    return vd_fail(err, VD_INVALID_ARGUMENT, "%g is not a value of type %s", value,
                   vd_dtype_name(dtype));
}
