#include "ps/merge.h"

#include <string.h>

#include "ps/rules.h"
#include "ps/tables/table_ids.h"

static void add_up(const vd_sparse_rows *lists, int count, const int32_t *places, vd_tensor *sums)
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

/* `scratch` has room for all the ids, and then for the place of each among the distinct ones. */
static vd_code merge(vd_buffers *buffers, const vd_sparse_rows *lists, int count, int64_t divisor,
                     vd_tensor *scratch, vd_sparse_rows *out, vd_error *err)
{
    int64_t *ids = scratch->data, total = 0;
    for (int k = 0; k < count; k++)
        for (int64_t i = 0; i < lists[k].ids->count; i++)
            ids[total++] = vd_tensor_index(lists[k].ids, i);
    int32_t *places = vd_tensor_at(scratch, total);
    vd_shape shape = lists->values->shape;
    /* An address differs between runs, which is all that a salt needs. */
    VD_TRY(vd_number_ids(buffers, (uintptr_t)ids, ids, total, ids, places, &shape.dims[0], err));
    if (count == 1 && divisor == 1 && shape.dims[0] == total) {
        *out = (vd_sparse_rows){vd_ref(lists->ids), vd_ref(lists->values)};
        return VD_OK;
    }
    VD_TRY(vd_tensor_new(buffers, lists->values->dtype, &shape, &out->values, err));
    add_up(lists, count, places, out->values);
    if (divisor > 1)
        vd_elements_divide(out->values->dtype, out->values->data, out->values->count, divisor);
    out->ids = vd_tensor_view(scratch, 0, VD_SHAPE(shape.dims[0]));
    return VD_OK;
}

vd_code vd_merge_rows(vd_buffers *buffers, const vd_sparse_rows *lists, int count, int64_t divisor,
                      vd_sparse_rows *out, vd_error *err)
{
    int64_t total = 0;
    for (int k = 0; k < count; k++)
        total += lists[k].ids->count;
    vd_tensor *scratch;
    VD_TRY(vd_tensor_new(buffers, VD_I64, VD_SHAPE(total + (total + 1) / 2), &scratch, err));
    vd_code rc = merge(buffers, lists, count, divisor, scratch, out, err);
    vd_unref(scratch);
    return rc;
}
