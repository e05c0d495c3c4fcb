#include "common/dtype.h"

#include <string.h>

/* Types with no size are known by name only, for error messages. */
static const struct {
    const char *name;
    size_t size;
} dtypes[VD_DTYPE_LIMIT] = {
    [VD_F32] = {"float", 4},
    [VD_F64] = {"double", 8},
    [VD_I32] = {"int32", 4},
    [VD_U8] = {"uint8", 1},
    [VD_I16] = {"int16", 2},
    [VD_I8] = {"int8", 1},
    [VD_STRING] = {"string", sizeof(vd_string)},
    [8] = {"complex64"},
    [VD_I64] = {"int64", 8},
    [VD_BOOL] = {"bool", 1},
    [11] = {"qint8"},
    [12] = {"quint8"},
    [13] = {"qint32"},
    [VD_BF16] = {"bfloat16", 2},
    [VD_U16] = {"uint16", 2},
    [18] = {"complex128"},
    [VD_F16] = {"half", 2},
    [VD_RESOURCE] = {"resource", sizeof(void *)},
    [VD_VARIANT] = {"variant", sizeof(void *)},
    [VD_U32] = {"uint32", 4},
    [VD_U64] = {"uint64", 8},
    [VD_REF] = {"reference", sizeof(void *)},
};

size_t vd_dtype_size(vd_dtype dtype)
{
    return (unsigned)dtype < VD_DTYPE_LIMIT ? dtypes[dtype].size : 0;
}

const char *vd_dtype_name(vd_dtype dtype)
{
    return (unsigned)dtype < VD_DTYPE_LIMIT && dtypes[dtype].name ? dtypes[dtype].name : "unknown";
}

vd_dtype vd_dtype_named(const char *name, size_t length)
{
    for (int d = 0; d < VD_REF; d++)
        if (dtypes[d].size && !strncmp(dtypes[d].name, name, length) && !dtypes[d].name[length])
            return (vd_dtype)d;
    return VD_NO_TYPE;
}

typedef union {
    float value;
    uint32_t bits;
} word;

float vd_f16_to_f32(uint16_t bits)
{
    uint32_t magnitude = bits & 0x7fffu;
    word wide;
    if (magnitude < 0x400)
        wide.value = (float)magnitude * 0x1p-24f;
    else
        wide.bits = (magnitude << 13) + (magnitude < 0x7c00 ? 112u << 23 : 224u << 23);
    wide.bits |= (uint32_t)(bits & 0x8000) << 16;
    return wide.value;
}

uint16_t vd_f32_to_f16(float value)
{
    word wide = {value};
    uint32_t sign = wide.bits >> 16 & 0x8000;
    wide.bits &= 0x7fffffff;
    if (wide.bits >= 143u << 23)
        return (uint16_t)(sign | (wide.bits > 0x7f800000 ? 0x7e00 : 0x7c00));
    if (wide.bits < 113u << 23) {
        wide.value += 0.5f; /* The sum's last bit is worth 2^-24, so the addition rounds for us. */
        return (uint16_t)(sign | (wide.bits & 0x7ff));
    }
    return (uint16_t)(sign | (wide.bits - (112u << 23) + 0xfff + (wide.bits >> 13 & 1)) >> 13);
}

float vd_bf16_to_f32(uint16_t bits)
{
    return (word){.bits = (uint32_t)bits << 16}.value;
}

uint16_t vd_f32_to_bf16(float value)
{
    uint32_t bits = (word){value}.bits;
    if ((bits & 0x7fffffff) > 0x7f800000)
        return (uint16_t)((bits >> 16 & 0x8000) | 0x7fc0);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

void vd_widen_halves(vd_dtype dtype, float *to, const uint16_t *from, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] = dtype == VD_F16 ? vd_f16_to_f32(from[i]) : vd_bf16_to_f32(from[i]);
}

void vd_narrow_halves(vd_dtype dtype, uint16_t *to, const float *from, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] = dtype == VD_F16 ? vd_f32_to_f16(from[i]) : vd_f32_to_bf16(from[i]);
}
