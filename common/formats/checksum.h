/* CRC-32C, as TensorFlow's files use it. */
#ifndef VD_COMMON_FORMATS_CHECKSUM_H
#define VD_COMMON_FORMATS_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

/* Extends `crc`, which is 0 for no bytes. */
uint32_t vd_crc32c(uint32_t crc, const void *data, size_t size);

/* The form that is stored, so that a checksum of checksums stays strong. */
static inline uint32_t vd_crc_mask(uint32_t crc)
{
    return (crc >> 15 | crc << 17) + 0xa282ead8;
}

#endif
