#include "ps/tables/table_rows.h"

#include <string.h>

#include "common/hash.h"
#include "common/memory.h"
#include "ps/tables/table_ids.h"

enum { PAGE_BYTES = 64 << 10, HEAP_CHILDREN = 4, MAX_RECORDS = INT32_MAX };

void vd_rows_init(vd_rows *rows, vd_table_memory *memory, size_t payload, bool is_ordered)
{
    *rows = (vd_rows){.is_ordered = is_ordered, .salt = vd_random_id(), .memory = memory};
    vd_pages *pages = &rows->pages;
    pages->payload_at = (1 + is_ordered) * sizeof(int64_t);
    pages->stride = pages->payload_at + payload;
    while (2 << pages->shift <= VD_PAGE_ROWS && pages->stride << (pages->shift + 1) <= PAGE_BYTES)
        pages->shift++;
}

static size_t link_bytes(const vd_rows *rows)
{
    return sizeof(vd_heap_link) << rows->pages.shift;
}

void vd_rows_retract(vd_rows *rows, size_t page_count)
{
    while (rows->pages.page_count > page_count) {
        vd_page_entry *entry = &rows->pages.entries[--rows->pages.page_count];
        vd_unref(entry->page);
        vd_table_give(rows->memory, entry->links, link_bytes(rows));
    }
}

void vd_rows_finish(vd_rows *rows)
{
    vd_rows_retract(rows, 0);
    vd_table_give(rows->memory, rows->pages.entries, rows->entry_capacity * sizeof(vd_page_entry));
    vd_index_clear(&rows->index, rows->memory);
    *rows = (vd_rows){0};
}

/* Finding. Each pass over a batch starts the fetches that the next one needs. */

void vd_rows_find(const vd_rows *rows, const int64_t *ids, int64_t count, uint32_t *found)
{
    enum { BATCH = 32 };
    while (count > 0) {
        int size = (int)VD_MIN(count, BATCH);
        vd_index_probe probes[BATCH];
        for (int i = 0; i < size; i++)
            probes[i] = vd_index_start(&rows->index, vd_salted_hash(ids[i], rows->salt));
        for (int i = 0; i < size; i++) {
            found[i] = vd_index_next(&probes[i]);
            if (found[i] != VD_NO_ROW)
                __builtin_prefetch(vd_record(&rows->pages, found[i]));
        }
        for (int i = 0; i < size; i++)
            while (found[i] != VD_NO_ROW && vd_record_id(&rows->pages, found[i]) != ids[i])
                found[i] = vd_index_next(&probes[i]);
        ids += size;
        found += size;
        count -= size;
    }
}

/* Pages. */

static void destroy_page(vd_object *object)
{
    vd_page *page = (vd_page *)object;
    vd_table_memory *memory = page->memory;
    vd_table_give(memory, page, sizeof *page + page->bytes);
    vd_unref(memory);
}

/* A copy of `like`, or zeros. Either way its memory is mapped before the guard is taken. */
static vd_code new_page(const vd_rows *rows, const vd_page *like, vd_page **out, vd_error *err)
{
    static const vd_class page_class = {"table page", destroy_page};
    size_t bytes = rows->pages.stride << rows->pages.shift;
    vd_page *page;
    VD_TRY(vd_table_take(rows->memory, sizeof *page + bytes, &page, err));
    vd_object_init(&page->base, &page_class);
    page->memory = vd_ref(rows->memory);
    page->bytes = bytes;
    if (like)
        memcpy(page->records, like->records, bytes);
    else
        memset(page->records, 0, bytes);
    *out = page;
    return VD_OK;
}

static vd_code grow_entries(vd_rows *rows, vd_error *err)
{
    size_t before = rows->entry_capacity, capacity = before + before / 2 + 1;
    vd_page_entry *old = rows->pages.entries, *entries;
    VD_TRY(vd_table_take(rows->memory, capacity * sizeof *entries, &entries, err));
    if (old)
        memcpy(entries, old, before * sizeof *entries);
    vd_table_exclude(rows->memory);
    rows->pages.entries = entries;
    vd_table_readmit(rows->memory);
    rows->entry_capacity = capacity;
    vd_table_give(rows->memory, old, before * sizeof *entries);
    return VD_OK;
}

static vd_code add_page(vd_rows *rows, vd_error *err)
{
    vd_pages *pages = &rows->pages;
    if (pages->page_count == rows->entry_capacity)
        VD_TRY(grow_entries(rows, err));
    vd_page_entry entry = {0};
    VD_TRY(new_page(rows, NULL, &entry.page, err));
    if (rows->is_ordered) {
        vd_code rc = vd_table_take(rows->memory, link_bytes(rows), &entry.links, err);
        if (rc != VD_OK) {
            vd_unref(entry.page);
            return rc;
        }
        uint32_t first = (uint32_t)pages->page_count << pages->shift;
        for (uint32_t i = 0; i < 1u << pages->shift; i++)
            entry.links[i] = (vd_heap_link){first + i, first + i};
    }
    pages->entries[pages->page_count++] = entry;
    return VD_OK;
}

vd_code vd_rows_extend(vd_rows *rows, int64_t count, vd_error *err)
{
    if (count > MAX_RECORDS)
        return vd_fail(err, VD_RESOURCE_EXHAUSTED, "A part holds at most %d rows", MAX_RECORDS);
    while ((int64_t)rows->pages.page_count << rows->pages.shift < count)
        VD_TRY(add_page(rows, err));
    return VD_OK;
}

vd_code vd_rows_unshare(vd_rows *rows, uint32_t row, vd_error *err)
{
    vd_page_entry *entry = &rows->pages.entries[row >> rows->pages.shift];
    vd_page *shared = entry->page, *copy;
    if (vd_is_sole_reference(shared))
        return VD_OK;
    VD_TRY(new_page(rows, shared, &copy, err));
    vd_table_exclude(rows->memory);
    entry->page = copy;
    vd_table_readmit(rows->memory);
    vd_unref(shared);
    return VD_OK;
}

vd_pages vd_rows_freeze(const vd_rows *rows)
{
    vd_pages frozen = rows->pages;
    frozen.entries = vd_alloc(frozen.page_count, sizeof *frozen.entries);
    for (size_t i = 0; i < frozen.page_count; i++) {
        frozen.entries[i] = rows->pages.entries[i];
        frozen.entries[i].links = NULL;
        vd_ref(frozen.entries[i].page);
    }
    return frozen;
}

void vd_pages_release(vd_pages *frozen)
{
    for (size_t i = 0; i < frozen->page_count; i++)
        vd_unref(frozen->entries[i].page);
    free(frozen->entries);
}

/* The heap. Most records are leaves, and the busy ones nearly all, so a touch seldom moves one. */

static vd_heap_link *link_at(const vd_pages *pages, int64_t i)
{
    return &pages->entries[i >> pages->shift].links[i & ((1 << pages->shift) - 1)];
}

static void seat(vd_pages *pages, uint32_t row, int64_t place)
{
    link_at(pages, place)->row = row;
    link_at(pages, row)->place = (uint32_t)place;
}

static bool is_staler(const vd_pages *pages, uint32_t a, uint32_t b)
{
    int64_t step_a = vd_record_step(pages, a), step_b = vd_record_step(pages, b);
    return step_a != step_b ? step_a < step_b : vd_record_id(pages, a) < vd_record_id(pages, b);
}

/* These two move other rows into a vacant place, and give the place that is right for `row`. */
static int64_t rise(vd_pages *pages, uint32_t row, int64_t place)
{
    while (place > 0) {
        int64_t above = (place - 1) / HEAP_CHILDREN;
        uint32_t parent = link_at(pages, above)->row;
        if (!is_staler(pages, row, parent))
            break;
        seat(pages, parent, place);
        place = above;
    }
    return place;
}

static int64_t sink(vd_pages *pages, uint32_t row, int64_t place)
{
    for (;;) {
        int64_t first = place * HEAP_CHILDREN + 1, next = place;
        uint32_t stalest = row;
        for (int64_t at = first; at < VD_MIN(first + HEAP_CHILDREN, pages->count); at++) {
            uint32_t child = link_at(pages, at)->row;
            if (is_staler(pages, child, stalest)) {
                stalest = child;
                next = at;
            }
        }
        if (next == place)
            return place;
        seat(pages, stalest, place);
        place = next;
    }
}

uint32_t vd_rows_stalest(const vd_rows *rows)
{
    return link_at(&rows->pages, 0)->row;
}

/* Changes. */

static uint32_t free_row(const vd_rows *rows, int64_t nth)
{
    int64_t place = rows->pages.count + nth;
    return rows->is_ordered ? link_at(&rows->pages, place)->row : (uint32_t)place;
}

vd_code vd_rows_reserve(vd_rows *rows, const int64_t *ids, int64_t count, vd_error *err)
{
    if (count == 0)
        return VD_OK;
    VD_TRY(vd_rows_extend(rows, rows->pages.count + count, err));
    uint32_t extra[VD_INDEX_SEGMENTS] = {0};
    for (int64_t i = 0; i < count; i++) {
        VD_TRY(vd_rows_unshare(rows, free_row(rows, i), err));
        extra[vd_index_segment_of(vd_salted_hash(ids[i], rows->salt))]++;
    }
    return vd_index_reserve(&rows->index, rows->memory, extra, err);
}

static void flip_used(vd_pages *pages, uint32_t row)
{
    uint32_t within = row & ((1u << pages->shift) - 1);
    pages->entries[row >> pages->shift].used[within / 64] ^= (uint64_t)1 << within % 64;
}

uint32_t vd_rows_add(vd_rows *rows, int64_t id, int64_t step)
{
    vd_pages *pages = &rows->pages;
    uint32_t row = free_row(rows, 0);
    vd_record_int *head = (vd_record_int *)vd_record(pages, row);
    head[0] = id;
    if (rows->is_ordered) {
        head[1] = step;
        seat(pages, row, rise(pages, row, pages->count));
    }
    pages->count++;
    flip_used(pages, row);
    vd_index_add(&rows->index, vd_salted_hash(id, rows->salt), row);
    return row;
}

void vd_rows_touch(vd_rows *rows, uint32_t row, int64_t step)
{
    vd_pages *pages = &rows->pages;
    if (!rows->is_ordered)
        return;
    ((vd_record_int *)vd_record(pages, row))[1] = step;
    seat(pages, row, sink(pages, row, link_at(pages, row)->place));
}

/* Writes to no page, so it needs no memory even while they are shared. */
void vd_rows_remove(vd_rows *rows, uint32_t row)
{
    vd_pages *pages = &rows->pages;
    vd_index_remove(&rows->index, vd_salted_hash(vd_record_id(pages, row), rows->salt), row);
    flip_used(pages, row);
    pages->count--;
    uint32_t last = link_at(pages, pages->count)->row;
    if (last == row)
        return;
    seat(pages, last, sink(pages, last, rise(pages, last, link_at(pages, row)->place)));
    seat(pages, row, pages->count);
}
