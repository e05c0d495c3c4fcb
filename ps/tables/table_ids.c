#include "ps/tables/table_ids.h"

#include <inttypes.h>
#include <string.h>

#include "common/tensor.h"

vd_code vd_number_ids(vd_buffers *buffers, uint64_t salt, const int64_t *ids, int64_t count,
                      int64_t *distinct, int32_t *numbers, int64_t *distinct_count, vd_error *err)
{
    if (count > INT32_MAX)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A batch has at most %d ids, not %" PRId64,
                       INT32_MAX, count);
    int64_t size = 1;
    while (size < 3 * count)
        size *= 2;
    vd_tensor *scratch;
    VD_TRY(vd_tensor_new(buffers, VD_I32, VD_SHAPE(size), &scratch, err));
    int32_t *seen = memset(scratch->data, 0xFF, vd_tensor_bytes(scratch)), next = 0;
    uint64_t mask = (uint64_t)size - 1;
    for (int64_t i = 0; i < count; i++) {
        uint64_t at = vd_salted_hash(ids[i], salt) & mask;
        while (seen[at] >= 0 && distinct[seen[at]] != ids[i])
            at = (at + 1) & mask;
        if (seen[at] < 0) {
            distinct[next] = ids[i];
            seen[at] = next++;
        }
        if (numbers)
            numbers[i] = seen[at];
    }
    *distinct_count = next;
    vd_unref(scratch);
    return VD_OK;
}
