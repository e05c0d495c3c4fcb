#include "deploy/train/batches.h"

#include <string.h>

#include "common/philox.h"

int64_t vd_shuffled_example(uint64_t seed, int64_t count, int64_t position)
{
    vd_philox order = vd_philox_keyed(seed, "training examples");
    order.high = (uint64_t)(position / count);
    return (int64_t)vd_philox_permute(order, (uint64_t)(position % count), (uint64_t)count);
}

vd_code vd_batch_take(const vd_examples *examples, const uint64_t *seed, int64_t first,
                      int64_t size, vd_examples *batch, vd_error *err)
{
    vd_shape shape = examples->images->shape;
    int64_t count = shape.dims[0], bytes = examples->images->count / count;
    shape.dims[0] = size;
    *batch = (vd_examples){0};
    VD_TRY(vd_tensor_new(NULL, VD_U8, &shape, &batch->images, err));
    VD_TRY(vd_tensor_new(NULL, VD_U8, VD_SHAPE(size), &batch->labels, err));

    const uint8_t *all_images = examples->images->data, *all_labels = examples->labels->data;
    uint8_t *images = batch->images->data, *labels = batch->labels->data;
    for (int64_t i = 0; i < size; i++) {
        int64_t example = seed ? vd_shuffled_example(*seed, count, first + i) : first + i;
        memcpy(images + i * bytes, all_images + example * bytes, (size_t)bytes);
        labels[i] = all_labels[example];
    }
    return VD_OK;
}
