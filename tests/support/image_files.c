#include "tests/support/image_files.h"

#include <string.h>

#include "common/hash.h"
#include "common/memory.h"

const char *test_write_idx(test_folder *folder, const char *name, const vd_shape *shape,
                           const uint8_t *elements)
{
    size_t header = 4 + 4 * (size_t)shape->rank, count = vd_shape_product(shape, 0, shape->rank);
    uint8_t *bytes = vd_alloc(header + count, 1);
    bytes[2] = 0x08;
    bytes[3] = (uint8_t)shape->rank;
    for (int i = 0; i < 4 * shape->rank; i++)
        bytes[4 + i] = (uint8_t)(shape->dims[i / 4] >> (24 - 8 * (i % 4)));
    memcpy(bytes + header, elements, count);
    const char *path = test_folder_write(folder, name, bytes, header + count);
    free(bytes);
    return path;
}

static void write_part(test_folder *folder, const char *images_name, const char *labels_name,
                       int count, int side)
{
    uint8_t *images = vd_alloc(count, (size_t)side * side), *labels = vd_alloc(count, 1);
    for (int i = 0; i < count * side * side; i++) {
        int image = i / (side * side), row = i / side % side, column = i % side;
        int quarter = 2 * (row >= side / 2) + (column >= side / 2);
        labels[image] = (uint8_t)(vd_hash(&image, sizeof image, count) % TEST_CLASSES);
        images[i] = (uint8_t)(vd_hash(&i, sizeof i, count) % 160 + 90 * (quarter == labels[image]));
    }
    test_write_idx(folder, images_name, VD_SHAPE(count, side, side), images);
    test_write_idx(folder, labels_name, VD_SHAPE(count), labels);
    free(images);
    free(labels);
}

void test_write_image_set(test_folder *folder, int side)
{
    write_part(folder, "train-images-idx3-ubyte", "train-labels-idx1-ubyte", TEST_TRAIN_IMAGES,
               side);
    write_part(folder, "t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz", TEST_TEST_IMAGES,
               side);
}
