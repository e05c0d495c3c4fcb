#include "ps/merge.h"

#include <string.h>

#include "ps/rules.h"

/* Open addressing from an id to its place among the distinct ones. */
typedef struct {
    int64_t *slots; /* A place plus one, or 0. */
    int64_t *ids, count;
    uint64_t mask, salt;
} numbering;

/* The salt differs between runs, so no set of ids collides in all of them. */
static int64_t number(numbering *n, int64_t id)
{
    uint64_t h = ((uint64_t)id ^ n->salt) * 0x9e3779b97f4a7c15;
    h = (h ^ h >> 32) * 0xd6e8feb86659fd93;
    for (h ^= h >> 32;; h++) {
        int64_t *slot = &n->slots[h & n->mask];
        if (!*slot) {
            n->ids[n->count] = id;
            *slot = ++n->count;
        }
        if (n->ids[*slot - 1] == id)
            return *slot - 1;
    }
}

static void add_up(const vd_sparse_rows *lists, int count, const int64_t *places, vd_tensor *sums)
{
    int64_t begun = 0, width = sums->count ? sums->count / sums->shape.dims[0] : 0;
    for (const vd_sparse_rows *list = lists; list < lists + count; list++) {
        for (int64_t i = 0; i < list->ids->count; i++, places++) {
            void *sum = vd_tensor_at(sums, *places * width);
            const void *row = vd_tensor_at(list->values, i * width);
            if (*places < begun) {
                vd_elements_add(sums->dtype, sum, row, width);
            } else {
                memcpy(sum, row, width * vd_dtype_size(sums->dtype));
                begun++;
            }
        }
    }
}

vd_code vd_merge_rows(vd_buffers *buffers, const vd_sparse_rows *lists, int count, int64_t divisor,
                      vd_sparse_rows *out, vd_error *err)
{
    int64_t total = 0, slots = 2;
    for (int k = 0; k < count; k++)
        total += lists[k].ids->count;
    while (slots < 2 * total)
        slots *= 2;
    vd_tensor *scratch; /* The distinct ids, each row's place among them, and the slots. */
    VD_TRY(vd_tensor_new(buffers, VD_I64, VD_SHAPE(2 * total + slots), &scratch, err));
    int64_t *places = vd_tensor_at(scratch, total);
    numbering n = {places + total, scratch->data, 0, (uint64_t)slots - 1, (uintptr_t)places};
    memset(n.slots, 0, (size_t)slots * sizeof *n.slots);
    for (int64_t k = 0, at = 0; k < count; k++)
        for (int64_t i = 0; i < lists[k].ids->count; i++)
            places[at++] = number(&n, vd_tensor_index(lists[k].ids, i));

    vd_code rc = VD_OK;
    vd_shape shape = lists->values->shape;
    shape.dims[0] = n.count;
    if (count == 1 && divisor == 1 && n.count == total) {
        *out = (vd_sparse_rows){vd_ref(lists->ids), vd_ref(lists->values)};
    } else if ((rc = vd_tensor_new(buffers, lists->values->dtype, &shape, &out->values, err)) ==
               VD_OK) {
        add_up(lists, count, places, out->values);
        if (divisor > 1)
            vd_elements_divide(out->values->dtype, out->values->data, out->values->count, divisor);
        out->ids = vd_tensor_view(scratch, 0, VD_SHAPE(n.count));
    }
    vd_unref(scratch);
    return rc;
}
