/* How variables and tables are cut into parts, what the parts are called, and where they live.
 *
 * The cut depends on type and shape alone, never on the cluster, so a graph need not know how many
 * tasks there are and a part can move to any of them. Stored state and clients in other languages
 * rely on this arithmetic: it must never change. */
#ifndef VD_COMMON_LAYOUT_H
#define VD_COMMON_LAYOUT_H

#include "common/arena.h"
#include "common/dtype.h"
#include "common/shape.h"

enum {
    VD_SPLIT_ABOVE_BYTES = 4 << 20,
    VD_PART_BYTES = 64 << 20,
    VD_PART_MULTIPLE = 12, /* Shares out evenly over 2, 3, 4, 6 or 12 tasks. */
    VD_MAX_PARTS = 1024 * VD_PART_MULTIPLE,
    VD_DEFAULT_TABLE_SHARDS = 24,
};

/* 1 for a variable that stays whole: one of at most VD_SPLIT_ABOVE_BYTES, of strings, or of a shape
 * that vd_shape_count refuses. Otherwise the least multiple of VD_PART_MULTIPLE that leaves
 * VD_PART_BYTES or less to each part, but at most its number of rows and VD_MAX_PARTS. */
int vd_part_count(vd_dtype dtype, const vd_shape *whole);

/* Where part `index` of `parts` starts; `index` may be `parts`, for the end. The first rows % parts
 * of them have one row more than the rest. */
int64_t vd_part_first_row(int64_t rows, int parts, int index);
vd_shape vd_part_shape(const vd_shape *whole, int parts, int index);

/* The part that holds `row`, which is in [0, rows). `parts` is at most `rows`. */
static inline int vd_part_of_row(int64_t rows, int parts, int64_t row)
{
    int64_t least = rows / parts, longer = rows % parts;
    return (int)(row < longer * (least + 1) ? row / (least + 1) : (row - longer) / least);
}

/* The virtual shard of a table that holds `id`: the top 32 bits of SplitMix64's finalizer, scaled
 * to [0, shards). Every step wraps as a uint64, as it does in NumPy. */
static inline int vd_shard_of_id(int64_t id, int shards)
{
    uint64_t x = (uint64_t)id;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    x ^= x >> 31;
    return (int)((x >> 32) * (uint64_t)shards >> 32);
}

/* The int64 variable that counts the steps, for graphs and for pull and push alike. */
#define VD_STEP_COUNTER "global_step"

/* "WHOLE/part_INDEX". */
#define VD_PART_INFIX "/part_"
char *vd_part_name(vd_arena *arena, const char *whole, int index);

/* The position, among the `tasks` of a job, of the one that holds a part: (CRC-32 of the whole's
 * name + index) mod tasks, with zlib's CRC. A variable that is placed by name counts as part 0. */
int vd_part_task(const char *whole, int index, int tasks);

/* "WHOLE/OPTIMIZER" for slot 0, then "WHOLE/OPTIMIZER_1" and so on, as in "weights/Adam_1". A slot
 * is cut as its variable is, so its parts are "weights/Adam_1/part_K". Each lives with the
 * variable's part K, wherever the slot's own name would put it. */
char *vd_slot_name(vd_arena *arena, const char *whole, const char *optimizer, int slot);

#endif
