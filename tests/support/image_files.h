/* Small data sets on disk. Any trouble fails the test. */
#ifndef VD_TESTS_SUPPORT_IMAGE_FILES_H
#define VD_TESTS_SUPPORT_IMAGE_FILES_H

#include "common/shape.h"
#include "tests/support/folder.h"

enum { TEST_TRAIN_IMAGES = 256, TEST_TEST_IMAGES = 230, TEST_CLASSES = 4 };

/* Gzipped if the name ends in .gz. Returns the path. */
const char *test_write_idx(test_folder *folder, const char *name, const vd_shape *shape,
                           const uint8_t *elements);

/* Four IDX files with MNIST's names, of noisy squares whose brightest quarter is their class. */
void test_write_image_set(test_folder *folder, int side);

#endif
