#ifndef VD_COMMON_DTYPE_H
#define VD_COMMON_DTYPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The values are TensorFlow's DataType. */
typedef enum {
    VD_NO_TYPE = 0,
    VD_F32 = 1,
    VD_F64 = 2,
    VD_I32 = 3,
    VD_U8 = 4,
    VD_I16 = 5,
    VD_I8 = 6,
    VD_STRING = 7, /* Elements are vd_string. */
    VD_I64 = 9,
    VD_BOOL = 10, /* One byte, 0 or 1. */
    VD_BF16 = 14,
    VD_U16 = 17,
    VD_F16 = 19,
    VD_RESOURCE = 20, /* Elements are references to a vd_handle, or NULL. */
    VD_VARIANT = 21,  /* Elements are references to any vd_object, or NULL. */
    VD_U32 = 22,
    VD_U64 = 23,
    VD_REF = 31, /* Ours: what a reference edge carries. Like VD_RESOURCE, but never sent. */
    VD_DTYPE_LIMIT
} vd_dtype;

/* `data` comes from malloc and ends in a NUL that `size` leaves out; it may be NULL when empty. */
typedef struct {
    char *data;
    size_t size;
} vd_string;

/* The bytes in one element, or 0 for a type that varden lacks. Any number may be passed. */
size_t vd_dtype_size(vd_dtype dtype);

/* TensorFlow's spelling: "float", "int32", ... */
const char *vd_dtype_name(vd_dtype dtype);
vd_dtype vd_dtype_named(const char *name, size_t length);

/* Whether elements can be copied as bytes. */
static inline bool vd_dtype_is_plain(vd_dtype dtype)
{
    return dtype != VD_STRING && dtype != VD_RESOURCE && dtype != VD_VARIANT && dtype != VD_REF;
}

/* Conversions of the 16-bit floats, rounding to nearest even. */
float vd_f16_to_f32(uint16_t bits);
uint16_t vd_f32_to_f16(float value);
float vd_bf16_to_f32(uint16_t bits);
uint16_t vd_f32_to_bf16(float value);

/* The same for arrays; `dtype` is VD_F16 or VD_BF16. */
void vd_widen_halves(vd_dtype dtype, float *to, const uint16_t *from, int64_t count);
void vd_narrow_halves(vd_dtype dtype, uint16_t *to, const float *from, int64_t count);

#endif
