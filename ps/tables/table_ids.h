/* Hashing ids, and finding the repeats in a batch of them. Any thread. */
#ifndef VD_PS_TABLES_TABLE_IDS_H
#define VD_PS_TABLES_TABLE_IDS_H

#include <stdint.h>

#include "common/buffers.h"
#include "common/error.h"

/* With a salt from vd_random_id, nobody can choose ids that collide. No result depends on it. */
static inline uint64_t vd_salted_hash(int64_t id, uint64_t salt)
{
    uint64_t x = (uint64_t)id ^ salt;
    x = (x ^ x >> 32) * 0xD6E8FEB86659FD93;
    x = (x ^ x >> 32) * 0xD6E8FEB86659FD93;
    return x ^ x >> 32;
}

/* Writes each id once to `distinct`, which has room for all and may be `ids` itself, in the order
 * in which they first appear. `numbers`, or NULL, gets the place there of each of `ids`. */
VD_NODISCARD vd_code vd_number_ids(vd_buffers *buffers, uint64_t salt, const int64_t *ids,
                                   int64_t count, int64_t *distinct, int32_t *numbers,
                                   int64_t *distinct_count, vd_error *err);

#endif
