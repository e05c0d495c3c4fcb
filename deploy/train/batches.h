/* Batches of examples, as functions of their position alone: no worker has a place to lose. */
#ifndef VD_DEPLOY_TRAIN_BATCHES_H
#define VD_DEPLOY_TRAIN_BATCHES_H

#include "common/formats/image_set.h"

/* Which of `count` examples is at `position` of the endless stream in which each epoch holds them
 * all, in an order of its own. */
int64_t vd_shuffled_example(uint64_t seed, int64_t count, int64_t position);

/* Copies `size` examples into new tensors, from `first` on: of that stream, or with a NULL `seed`
 * in their own order. The caller ends `batch` with vd_examples_end, also after a failure. */
VD_NODISCARD vd_code vd_batch_take(const vd_examples *examples, const uint64_t *seed, int64_t first,
                                   int64_t size, vd_examples *batch, vd_error *err);

#endif
