#include "common/layout.h"

#include <string.h>
#include <zlib.h>

int vd_part_count(vd_dtype dtype, const vd_shape *whole)
{
    int64_t count;
    vd_error ignored;
    if (!vd_dtype_is_plain(dtype) || vd_shape_count(whole, &count, &ignored) != VD_OK)
        return 1;
    int64_t bytes = count * (int64_t)vd_dtype_size(dtype);
    if (bytes <= VD_SPLIT_ABOVE_BYTES)
        return 1;
    int64_t round = (int64_t)VD_PART_MULTIPLE * VD_PART_BYTES;
    int64_t parts = (bytes + round - 1) / round * VD_PART_MULTIPLE;
    return (int)VD_MIN(VD_MIN(parts, VD_MAX_PARTS), whole->dims[0]);
}

int64_t vd_part_first_row(int64_t rows, int parts, int index)
{
    return rows / parts * index + VD_MIN(rows % parts, index);
}

vd_shape vd_part_shape(const vd_shape *whole, int parts, int index)
{
    vd_shape shape = *whole;
    if (parts > 1)
        shape.dims[0] = whole->dims[0] / parts + (index < whole->dims[0] % parts);
    return shape;
}

char *vd_part_name(vd_arena *arena, const char *whole, int index)
{
    return vd_arena_format(arena, "%s" VD_PART_INFIX "%d", whole, index);
}

int vd_part_task(const char *whole, int index, int tasks)
{
    uint64_t start = crc32_z(0, (const Bytef *)whole, strlen(whole));
    return (int)((start + (uint64_t)index) % (uint64_t)tasks);
}

char *vd_slot_name(vd_arena *arena, const char *whole, const char *optimizer, int slot)
{
    return slot ? vd_arena_format(arena, "%s/%s_%d", whole, optimizer, slot)
                : vd_arena_format(arena, "%s/%s", whole, optimizer);
}
