#include "ps/tables/table_index.h"

#include <string.h>

static size_t bytes_of(const vd_index_segment *segment)
{
    return segment->size * sizeof *segment->entries;
}

void vd_index_clear(vd_index *index, vd_table_memory *memory)
{
    for (int k = 0; k < VD_INDEX_SEGMENTS; k++)
        vd_table_give(memory, index->segments[k].entries, bytes_of(&index->segments[k]));
    *index = (vd_index){0};
}

static void put(vd_index_segment *segment, vd_index_entry entry)
{
    uint32_t at = vd_index_home(segment, entry.tag);
    while (segment->entries[at].row != VD_NO_ROW)
        at = vd_index_after(segment, at);
    segment->entries[at] = entry;
    segment->count++;
}

static bool fits(uint64_t count, uint64_t size)
{
    return 5 * count <= 4 * size;
}

/* Sizes go up by half, and the segments' first sizes are spread over one such step. */
static uint32_t size_for(int k, uint64_t count)
{
    double size = 8 + 4.0 * k / VD_INDEX_SEGMENTS;
    while (!fits(count, (uint64_t)size))
        size *= 1.5;
    return (uint32_t)size;
}

static vd_code grow(vd_index_segment *segment, uint32_t size, vd_table_memory *memory,
                    vd_error *err)
{
    vd_index_segment old = *segment, grown = {.size = size};
    VD_TRY(vd_table_take(memory, bytes_of(&grown), &grown.entries, err));
    memset(grown.entries, 0xFF, bytes_of(&grown));
    for (uint32_t i = 0; i < old.size; i++)
        if (old.entries[i].row != VD_NO_ROW)
            put(&grown, old.entries[i]);
    vd_table_exclude(memory);
    *segment = grown;
    vd_table_readmit(memory);
    vd_table_give(memory, old.entries, bytes_of(&old));
    return VD_OK;
}

vd_code vd_index_reserve(vd_index *index, vd_table_memory *memory,
                         const uint32_t extra[VD_INDEX_SEGMENTS], vd_error *err)
{
    for (int k = 0; k < VD_INDEX_SEGMENTS; k++) {
        vd_index_segment *segment = &index->segments[k];
        uint64_t count = (uint64_t)segment->count + extra[k];
        if (!fits(count, segment->size))
            VD_TRY(grow(segment, size_for(k, count), memory, err));
    }
    return VD_OK;
}

void vd_index_add(vd_index *index, uint64_t hash, uint32_t row)
{
    put(&index->segments[vd_index_segment_of(hash)], (vd_index_entry){(uint32_t)hash, row});
}

static uint32_t distance(const vd_index_segment *segment, uint32_t from, uint32_t to)
{
    return to >= from ? to - from : to + (segment->size - from);
}

/* Later entries close the gap, so that no amount of eviction slows a search. */
void vd_index_remove(vd_index *index, uint64_t hash, uint32_t row)
{
    vd_index_segment *segment = &index->segments[vd_index_segment_of(hash)];
    vd_index_entry *entries = segment->entries;
    uint32_t gap = vd_index_home(segment, (uint32_t)hash);
    while (entries[gap].row != row)
        gap = vd_index_after(segment, gap);
    for (uint32_t at = vd_index_after(segment, gap); entries[at].row != VD_NO_ROW;
         at = vd_index_after(segment, at)) {
        uint32_t home = vd_index_home(segment, entries[at].tag);
        if (distance(segment, home, at) >= distance(segment, gap, at)) {
            entries[gap] = entries[at];
            gap = at;
        }
    }
    entries[gap].row = VD_NO_ROW;
    segment->count--;
}
