#include "api/parameters/rows.h"

#include <inttypes.h>
#include <string.h>

#include "ps/rules.h"

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS, FEW_IDS = 32 };

typedef struct {
    uint64_t key; /* The id, made to sort as an unsigned number. */
    uint32_t part, position;
} entry;

#define SIGN_BIT ((uint64_t)1 << 63)

static vd_code allocate(vd_arena *arena, size_t count, size_t size, void *out, vd_error *err)
{
    size_t bytes;
    void *memory =
        __builtin_mul_overflow(count, size, &bytes) ? NULL : vd_arena_try_alloc(arena, bytes);
    memcpy(out, &memory, sizeof memory);
    return memory ? VD_OK
                  : vd_fail(err, VD_RESOURCE_EXHAUSTED, "There is no memory for %zu rows", count);
}

static void sort_few(entry *entries, size_t count)
{
    for (size_t i = 1, j; i < count; i++) {
        entry e = entries[i];
        for (j = i; j && (entries[j - 1].part != e.part ? entries[j - 1].part > e.part
                                                        : entries[j - 1].key > e.key);
             j--)
            entries[j] = entries[j - 1];
        entries[j] = e;
    }
}

/* With a `shift` past the key, the part. A table has fewer than DIGITS. */
static size_t digit_of(const entry *e, int shift)
{
    return (size_t)(shift < 64 ? e->key >> shift : e->part) % DIGITS;
}

/* A stable radix sort, which skips the digits that all keys share. A variable's parts are in the
 * order of its rows already. Returns whichever array has the result. */
static entry *sort_entries(entry *from, entry *to, size_t count, bool by_part)
{
    if (count <= FEW_IDS) {
        sort_few(from, count);
        return from;
    }
    uint64_t varying = 0;
    bool is_sorted = true;
    for (size_t i = 1; i < count; i++) {
        varying |= from[i].key ^ from[0].key;
        is_sorted &= from[i - 1].key <= from[i].key;
    }
    for (int shift = 0; shift < 64 + DIGIT_BITS; shift += DIGIT_BITS) {
        if (shift < 64 ? is_sorted || (varying >> shift) % DIGITS == 0 : !by_part)
            continue;
        uint32_t next[DIGITS] = {0};
        for (size_t i = 0; i < count; i++)
            next[digit_of(&from[i], shift)]++;
        for (uint32_t digit = 0, sum = 0; digit < DIGITS; digit++) {
            sum += next[digit];
            next[digit] = sum - next[digit];
        }
        for (size_t i = 0; i < count; i++)
            to[next[digit_of(&from[i], shift)]++] = from[i];
        entry *spare = from;
        from = to;
        to = spare;
    }
    return from;
}

static void group(vd_row_plan *plan, const vd_outline *outline, const entry *sorted, size_t count)
{
    int part = 0;
    int64_t part_end = outline->is_table ? 0 : vd_outline_first_row(outline, 1);
    for (size_t i = 0; i < count; i++) {
        plan->positions[i] = sorted[i].position;
        if (i && sorted[i].key == sorted[i - 1].key)
            continue;
        int64_t id = (int64_t)(sorted[i].key ^ SIGN_BIT);
        while (outline->is_table ? part < (int)sorted[i].part : id >= part_end) {
            plan->part_ends[part++] = plan->count;
            part_end = outline->is_table ? 0 : vd_outline_first_row(outline, part + 1);
        }
        plan->starts[plan->count] = (uint32_t)i;
        plan->ids[plan->count++] = id;
    }
    plan->starts[plan->count] = (uint32_t)count;
    while (part < outline->parts)
        plan->part_ends[part++] = plan->count;
}

static vd_code order_ids(vd_arena *arena, vd_row_plan *plan, const vd_outline *outline,
                         vd_error *err)
{
    const int64_t *ids = plan->item.ids;
    size_t count = plan->item.id_count;
    for (size_t i = 0; !outline->is_table && i < count; i++)
        if (ids[i] < 0 || ids[i] >= outline->rows)
            return vd_outline_no_such_row(outline, ids[i], err);
    entry *entries;
    VD_TRY(allocate(arena, 2 * count, sizeof *entries, &entries, err));
    VD_TRY(allocate(arena, count, sizeof *plan->ids, &plan->ids, err));
    VD_TRY(allocate(arena, count, sizeof *plan->rows, &plan->rows, err));
    VD_TRY(allocate(arena, count, sizeof *plan->positions, &plan->positions, err));
    VD_TRY(allocate(arena, count + 1, sizeof *plan->starts, &plan->starts, err));
    plan->part_ends = vd_arena_alloc(arena, (size_t)outline->parts, sizeof *plan->part_ends);
    for (size_t i = 0; i < count; i++)
        entries[i] = (entry){
            (uint64_t)ids[i] ^ SIGN_BIT,
            outline->is_table ? (uint32_t)vd_shard_of_id(ids[i], outline->parts) : 0, (uint32_t)i};
    group(plan, outline, sort_entries(entries, entries + count, count, outline->is_table), count);
    return VD_OK;
}

static size_t bag_end(const varden_item *item, size_t bag)
{
    return bag + 1 < item->bag_count ? (size_t)item->offsets[bag + 1] : item->id_count;
}

static vd_code check_bags(const vd_outline *outline, const varden_item *item, vd_error *err)
{
    if (outline->dtype != VD_F32)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Only float32 rows are pooled, and '%s' has %s",
                       outline->name, vd_dtype_name(outline->dtype));
    if (item->bag_count ? item->offsets[0] != 0 : item->id_count != 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "The first bag for '%s' must start at 0",
                       outline->name);
    for (size_t bag = 1; bag < item->bag_count; bag++)
        if (item->offsets[bag] < item->offsets[bag - 1] ||
            (size_t)item->offsets[bag] > item->id_count)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Bag %zu for '%s' starts at %" PRId64
                           ", which is before the previous one or past the %zu ids",
                           bag, outline->name, item->offsets[bag], item->id_count);
    return VD_OK;
}

static vd_code make_scratch(vd_arena *arena, vd_row_plan *plan, size_t rows, vd_error *err)
{
    plan->scratch_bytes = rows * plan->row_bytes;
    return allocate(arena, rows, plan->row_bytes, &plan->scratch, err);
}

static vd_code plan_pull(vd_arena *arena, vd_row_plan *plan, vd_error *err)
{
    varden_item *item = &plan->item;
    if (!item->offsets) {
        for (size_t k = 0; k < plan->count; k++)
            plan->rows[k] = (char *)item->into + plan->positions[plan->starts[k]] * plan->row_bytes;
        return VD_OK;
    }
    item->offsets = vd_arena_copy(arena, item->offsets, item->bag_count * sizeof *item->offsets);
    VD_TRY(make_scratch(arena, plan, plan->count, err));
    VD_TRY(allocate(arena, item->id_count, sizeof *plan->travels_as, &plan->travels_as, err));
    for (size_t k = 0; k < plan->count; k++) {
        plan->rows[k] = plan->scratch + k * plan->row_bytes;
        for (size_t i = plan->starts[k]; i < plan->starts[k + 1]; i++)
            plan->travels_as[plan->positions[i]] = (uint32_t)k;
    }
    return VD_OK;
}

static void add_row(const vd_row_plan *plan, void *sum, const void *term)
{
    int64_t width = (int64_t)(plan->row_bytes / vd_dtype_size(plan->dtype));
    if (vd_rule_add.loop[plan->dtype])
        vd_rule_add.loop[plan->dtype](&sum, term, width, NULL);
    else
        vd_elements_add(plan->dtype, sum, term, width);
}

static void divide_by_bag(const vd_row_plan *plan, void *row, size_t bag)
{
    size_t size = bag_end(&plan->item, bag) - (size_t)plan->item.offsets[bag];
    if (plan->item.mean && size > 1)
        vd_elements_divide(VD_F32, row, (int64_t)(plan->row_bytes / sizeof(float)), (int64_t)size);
}

/* Sets *source_of to the bag of each position, and *sources to the gradient of each bag's rows. */
static vd_code unpool(vd_arena *arena, const vd_row_plan *plan, const char **sources,
                      uint32_t **source_of, vd_error *err)
{
    const varden_item *item = &plan->item;
    VD_TRY(allocate(arena, item->id_count, sizeof **source_of, source_of, err));
    for (size_t bag = 0; bag < item->bag_count; bag++)
        for (size_t i = (size_t)item->offsets[bag]; i < bag_end(item, bag); i++)
            (*source_of)[i] = (uint32_t)bag;
    if (!item->mean || !item->size)
        return VD_OK;
    memcpy(plan->scratch, item->from, item->size);
    for (size_t bag = 0; bag < item->bag_count; bag++)
        divide_by_bag(plan, plan->scratch + bag * plan->row_bytes, bag);
    *sources = plan->scratch;
    return VD_OK;
}

static vd_code plan_push(vd_arena *arena, vd_row_plan *plan, bool sums, vd_error *err)
{
    const varden_item *item = &plan->item;
    size_t scaled = item->offsets && item->mean ? item->bag_count : 0, merged = 0;
    for (size_t k = 0; sums && k < plan->count; k++)
        merged += plan->starts[k + 1] - plan->starts[k] > 1;
    VD_TRY(make_scratch(arena, plan, scaled + merged, err));
    const char *sources = item->from;
    uint32_t *source_of = NULL;
    if (item->offsets)
        VD_TRY(unpool(arena, plan, &sources, &source_of, err));
    char *spare = plan->scratch + scaled * plan->row_bytes;
    for (size_t k = 0; k < plan->count; k++) {
        size_t end = plan->starts[k + 1], first = sums ? plan->starts[k] : end - 1;
        for (size_t i = first; i < end; i++) {
            size_t position = plan->positions[i];
            const char *row =
                sources + (source_of ? source_of[position] : position) * plan->row_bytes;
            if (i > first) {
                add_row(plan, plan->rows[k], row);
            } else if (end - first == 1) {
                plan->rows[k] = (char *)row;
            } else {
                plan->rows[k] = memcpy(spare, row, plan->row_bytes);
                spare += plan->row_bytes;
            }
        }
    }
    return VD_OK;
}

vd_code vd_row_plan_new(vd_arena *arena, const vd_outline *outline, const varden_item *item,
                        vd_row_use use, vd_row_plan **out, vd_error *err)
{
    if (item->id_count >= UINT32_MAX || item->bag_count >= UINT32_MAX)
        return vd_fail(err, VD_INVALID_ARGUMENT, "An item has fewer than 2^32 ids and bags");
    if (item->offsets)
        VD_TRY(check_bags(outline, item, err));
    vd_row_plan *plan = *out = vd_arena_alloc(arena, 1, sizeof *plan);
    plan->item = *item;
    plan->dtype = outline->dtype;
    plan->row_bytes = outline->row_bytes;
    VD_TRY(order_ids(arena, plan, outline, err));
    if (!plan->row_bytes) {
        plan->item.bag_count = 0;
        return VD_OK;
    }
    return use == VD_ROWS_PULLED ? plan_pull(arena, plan, err)
                                 : plan_push(arena, plan, use == VD_ROWS_SUMMED, err);
}

void vd_row_plan_spread(const vd_row_plan *plan)
{
    const varden_item *item = &plan->item;
    char *into = item->into;
    size_t bytes = plan->row_bytes;
    for (size_t k = 0; bytes && !item->offsets && k < plan->count; k++)
        for (size_t i = plan->starts[k] + 1; i < plan->starts[k + 1]; i++)
            memcpy(into + plan->positions[i] * bytes, plan->rows[k], bytes);
    for (size_t bag = 0; item->offsets && bag < item->bag_count; bag++) {
        memset(into + bag * bytes, 0, bytes);
        for (size_t i = (size_t)item->offsets[bag]; i < bag_end(item, bag); i++)
            add_row(plan, into + bag * bytes, plan->rows[plan->travels_as[i]]);
        divide_by_bag(plan, into + bag * bytes, bag);
    }
}
