#include "common/formats/png.h"

#include <endian.h>
#include <string.h>
#include <zlib.h>

enum { MAX_BYTES = 1 << 30, CHUNK_START = 8, CHUNK_FRAME = 12, HEADER_SIZE = 13 };

static void put_word(uint8_t *at, uint32_t value)
{
    memcpy(at, &(uint32_t){htobe32(value)}, sizeof value);
}

/* Frames the `size` bytes already at chunk + CHUNK_START, and returns the place of the next. */
static uint8_t *close_chunk(uint8_t *chunk, const char type[4], size_t size)
{
    put_word(chunk, (uint32_t)size);
    memcpy(chunk + 4, type, 4);
    put_word(chunk + CHUNK_START + size, (uint32_t)crc32_z(0, chunk + 4, 4 + size));
    return chunk + CHUNK_FRAME + size;
}

vd_code vd_png_encode(vd_arena *arena, const vd_image *image, uint8_t **file, size_t *size,
                      vd_error *err)
{
    static const uint8_t signature[] = {0x89, 'P', 'N', 'G', '\r', '\n', 0x1a, '\n'};
    static const uint8_t color_types[] = {[1] = 0, [3] = 2, [4] = 6};
    if (image->height < 1 || image->width < 1 ||
        image->width > MAX_BYTES / image->channels / image->height)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A PNG image must have from 1 to %d bytes",
                       MAX_BYTES);
    size_t row = (size_t)(image->width * image->channels),
           plain = (row + 1) * (size_t)image->height;
    uLongf packed = compressBound(plain);
    uint8_t *lines = vd_arena_try_alloc(arena, plain);
    *file = vd_arena_try_alloc(arena, sizeof signature + 3 * CHUNK_FRAME + HEADER_SIZE + packed);
    if (!lines || !*file)
        return vd_fail(err, VD_RESOURCE_EXHAUSTED, "OOM when encoding a PNG image");
    for (size_t y = 0; y < (size_t)image->height; y++) {
        lines[y * (row + 1)] = 0; /* No filter. */
        memcpy(lines + y * (row + 1) + 1, image->pixels + y * row, row);
    }

    uint8_t *chunk = mempcpy(*file, signature, sizeof signature), *header = chunk + CHUNK_START;
    put_word(header, (uint32_t)image->width);
    put_word(header + 4, (uint32_t)image->height);
    memcpy(header + 8, (uint8_t[]){8, color_types[image->channels], 0, 0, 0}, 5);
    chunk = close_chunk(chunk, "IHDR", HEADER_SIZE);
    if (compress(chunk + CHUNK_START, &packed, lines, plain) != Z_OK)
        return vd_fail(err, VD_RESOURCE_EXHAUSTED, "OOM when compressing a PNG image");
    chunk = close_chunk(chunk, "IDAT", packed);
    *size = (size_t)(close_chunk(chunk, "IEND", 0) - *file);
    return VD_OK;
}
