/* Records of one size by id: the id, if the set is ordered the step of its last touch, and a
 * payload. They lie in small pages that never move, which frozen copies share until one is written.
 * An ordered set can also remove records, and knows its stalest one.
 *
 * One writer at a time. It first reserves, which may fail or take long but changes nothing that can
 * be seen. Then, holding the memory's guard, it makes changes that cannot fail. */
#ifndef VD_PS_TABLES_TABLE_ROWS_H
#define VD_PS_TABLES_TABLE_ROWS_H

#include "ps/tables/table_index.h"

enum { VD_PAGE_ROWS = 256 }; /* At most. */

/* Records have no padding. */
typedef int64_t vd_record_int __attribute__((aligned(4), may_alias));

typedef struct {
    vd_object base;
    vd_table_memory *memory;
    size_t bytes;
    char records[];
} vd_page;

/* Link i tells which row is at place i of the
 * heap, and at which place row i is. The places after the last record hold the free rows. */
typedef struct {
    uint32_t row, place;
} vd_heap_link;

typedef struct {
    vd_page *page;
    vd_heap_link *links; /* Only in an ordered set. */
    uint64_t used[VD_PAGE_ROWS / 64];
} vd_page_entry;

/* What a set and its frozen copy have in common. */
typedef struct {
    vd_page_entry *entries;
    size_t page_count;
    int64_t count;
    size_t stride, payload_at;
    int shift; /* A page has 1 << shift records. */
} vd_pages;

typedef struct {
    vd_pages pages;
    size_t entry_capacity;
    bool is_ordered;
    uint64_t salt; /* Secret, so that nobody can choose ids that collide. */
    vd_index index;
    vd_table_memory *memory;
} vd_rows;

/* Borrows `memory`. vd_rows_finish also accepts a zeroed set, and leaves one. */
void vd_rows_init(vd_rows *rows, vd_table_memory *memory, size_t payload, bool is_ordered);
void vd_rows_finish(vd_rows *rows);

static inline char *vd_record(const vd_pages *pages, uint32_t row)
{
    return pages->entries[row >> pages->shift].page->records +
           (row & ((1u << pages->shift) - 1)) * pages->stride;
}

static inline int64_t vd_record_id(const vd_pages *pages, uint32_t row)
{
    return ((const vd_record_int *)vd_record(pages, row))[0];
}

static inline int64_t vd_record_step(const vd_pages *pages, uint32_t row)
{
    return ((const vd_record_int *)vd_record(pages, row))[1];
}

static inline void *vd_record_payload(const vd_pages *pages, uint32_t row)
{
    return vd_record(pages, row) + pages->payload_at;
}

/* Starts to fetch the head of a record, with up to `payload` bytes of its payload. */
static inline void vd_record_prefetch(const vd_pages *pages, uint32_t row, size_t payload)
{
    enum { LINE = 64, MOST = 8 * LINE };
    const char *record = vd_record(pages, row);
    size_t size = pages->payload_at + (payload < MOST ? payload : MOST);
    for (size_t at = 0; at < size; at += LINE)
        __builtin_prefetch(record + at);
    __builtin_prefetch(record + size - 1);
}

/* The row of each id, or VD_NO_ROW. */
void vd_rows_find(const vd_rows *rows, const int64_t *ids, int64_t count, uint32_t *found);

/* Reserving: for adding these ids, and for writing to a row. */
VD_NODISCARD vd_code vd_rows_reserve(vd_rows *rows, const int64_t *ids, int64_t count,
                                     vd_error *err);
VD_NODISCARD vd_code vd_rows_unshare(vd_rows *rows, uint32_t row, vd_error *err);

/* Makes pages for `count` records in all. Until one is removed, rows are handed out in order. */
VD_NODISCARD vd_code vd_rows_extend(vd_rows *rows, int64_t count, vd_error *err);

/* Gives back the pages after the first `page_count`, which have never been used. */
void vd_rows_retract(vd_rows *rows, size_t page_count);

/* Changes. A new record's payload is left as it is. Touching never lowers a record's step. */
uint32_t vd_rows_add(vd_rows *rows, int64_t id, int64_t step);
void vd_rows_touch(vd_rows *rows, uint32_t row, int64_t step);
void vd_rows_remove(vd_rows *rows, uint32_t row);

/* The row with the lowest step, and among those the lowest id. The set is not empty. */
uint32_t vd_rows_stalest(const vd_rows *rows);

/* For the writer. The copy may then be read and released on any thread. */
vd_pages vd_rows_freeze(const vd_rows *rows);
void vd_pages_release(vd_pages *frozen);

#endif
