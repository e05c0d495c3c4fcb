/* Finds a row's number from the hash of its id. It is many small open-addressing tables that grow
 * one at a time, at staggered sizes: so growth never takes long, and memory has no steps or peaks.
 *
 * One writer at a time. Readers may run beside it if they hold the `guard` of vd_table_memory. */
#ifndef VD_PS_TABLES_TABLE_INDEX_H
#define VD_PS_TABLES_TABLE_INDEX_H

#include "ps/tables/table_memory.h"

enum { VD_INDEX_SEGMENTS = 256 };

#define VD_NO_ROW UINT32_MAX

typedef struct {
    uint32_t tag; /* The low half of the hash. */
    uint32_t row; /* VD_NO_ROW in an empty entry. */
} vd_index_entry;

typedef struct {
    vd_index_entry *entries; /* Never full. */
    uint32_t size, count;
} vd_index_segment;

/* Starts zeroed. */
typedef struct {
    vd_index_segment segments[VD_INDEX_SEGMENTS];
} vd_index;

void vd_index_clear(vd_index *index, vd_table_memory *memory);

static inline unsigned vd_index_segment_of(uint64_t hash)
{
    return hash >> 56;
}

/* Makes room for extra[k] more entries in segment k. Takes the guard when it needs to. */
VD_NODISCARD vd_code vd_index_reserve(vd_index *index, vd_table_memory *memory,
                                      const uint32_t extra[VD_INDEX_SEGMENTS], vd_error *err);

/* With the guard held. There is room, or the entry is there. */
void vd_index_add(vd_index *index, uint64_t hash, uint32_t row);
void vd_index_remove(vd_index *index, uint64_t hash, uint32_t row);

/* A walk over the rows that may have a hash. */
typedef struct {
    const vd_index_segment *segment;
    uint32_t tag, at;
} vd_index_probe;

static inline uint32_t vd_index_home(const vd_index_segment *segment, uint32_t tag)
{
    return (uint64_t)tag * segment->size >> 32;
}

static inline uint32_t vd_index_after(const vd_index_segment *segment, uint32_t at)
{
    return at + 1 == segment->size ? 0 : at + 1;
}

/* Also starts to fetch the first entry. */
static inline vd_index_probe vd_index_start(const vd_index *index, uint64_t hash)
{
    const vd_index_segment *segment = &index->segments[vd_index_segment_of(hash)];
    vd_index_probe probe = {segment, (uint32_t)hash, vd_index_home(segment, (uint32_t)hash)};
    if (segment->size)
        __builtin_prefetch(&segment->entries[probe.at]);
    return probe;
}

/* VD_NO_ROW ends the walk. */
static inline uint32_t vd_index_next(vd_index_probe *probe)
{
    while (probe->segment->size) {
        vd_index_entry entry = probe->segment->entries[probe->at];
        probe->at = vd_index_after(probe->segment, probe->at);
        if (entry.row == VD_NO_ROW || entry.tag == probe->tag)
            return entry.row;
    }
    return VD_NO_ROW;
}

#endif
