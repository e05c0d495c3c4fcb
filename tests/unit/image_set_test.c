#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/formats/idx.h"
#include "common/formats/image_set.h"
#include "tests/support/image_files.h"

enum { CIFAR_RECORD = 3073 };
static const uint8_t pixels[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, labels[] = {2, 0};

static void write_parts(test_folder *folder, const char *const names[4])
{
    test_write_idx(folder, names[0], VD_SHAPE(2, 2, 3), pixels);
    test_write_idx(folder, names[1], VD_SHAPE(2), labels);
    test_write_idx(folder, names[2], VD_SHAPE(1, 2, 3), pixels + 6);
    test_write_idx(folder, names[3], VD_SHAPE(1), labels + 1);
}

static const char *const usual[] = {"train-images-idx3-ubyte", "train-labels-idx1-ubyte",
                                    "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"};

static void assert_holds_the_parts(const test_folder *folder)
{
    vd_image_set set;
    vd_error err;
    assert_ok(vd_image_set_read(folder->path, &set, &err), &err);
    assert_string_equal(VD_SHAPE_TEXT(&set.train.images->shape), "[2,2,3,1]");
    assert_memory_equal(set.train.images->data, pixels, 12);
    assert_memory_equal(set.train.labels->data, labels, 2);
    assert_string_equal(VD_SHAPE_TEXT(&set.test.images->shape), "[1,2,3,1]");
    assert_memory_equal(set.test.images->data, pixels + 6, 6);
    assert_int_equal(set.classes, 3);
    vd_image_set_end(&set);
}

static void assert_refused(const char *folder, vd_code code, const char *text)
{
    vd_image_set set = {0};
    vd_error err;
    assert_error(vd_image_set_read(folder, &set, &err), &err, code, text);
    assert_null(set.train.images);
}

static void the_usual_names_are_found(void **state)
{
    static const char *const names[][4] = {
        {"train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz", "t10k-images-idx3-ubyte.gz",
         "t10k-labels-idx1-ubyte.gz"},
        {"train-images.idx3-ubyte", "train-labels.idx1-ubyte", "t10k-images.idx3-ubyte",
         "t10k-labels.idx1-ubyte"},
        {"emnist-train-images-idx3-ubyte", "emnist-train-labels-idx1-ubyte.gz",
         "emnist-test-images-idx3-ubyte", "emnist-test-labels-idx1-ubyte"},
        {"Train_Images.idx", "Train_Labels.idx", "Test_Images.idx", "Test_Labels.idx"},
    };
    for (size_t i = 0; i < VD_COUNT(names); i++) {
        test_folder_free(*state);
        *state = test_folder_new();
        write_parts(*state, names[i]);
        assert_holds_the_parts(*state);
    }
}

static void what_unpacking_leaves_behind_is_harmless(void **state)
{
    write_parts(*state, usual);
    test_write_idx(*state, "train-images-idx3-ubyte.gz", VD_SHAPE(2, 2, 3), pixels);
    test_write_idx(*state, "train-images.idx3-ubyte", VD_SHAPE(2, 2, 3), pixels);
    test_folder_write(*state, "._train-labels-idx1-ubyte", "junk", 4);
    assert_int_equal(mkdir(test_folder_file(*state, "test-labels-idx1-ubyte"), 0700), 0);
    assert_holds_the_parts(*state);

    test_write_idx(*state, "other-train-images-idx3-ubyte", VD_SHAPE(2, 2, 3), pixels);
    assert_refused(((test_folder *)*state)->path, VD_INVALID_ARGUMENT, "could be meant");
}

static void a_file_cut_anywhere_is_refused(void **state)
{
    static const char *const names[] = {"plain", "packed.gz"};
    for (size_t i = 0; i < VD_COUNT(names); i++) {
        const char *path = test_write_idx(*state, names[i], VD_SHAPE(2, 2, 3), pixels);
        struct stat file;
        assert_int_equal(stat(path, &file), 0);
        for (off_t size = file.st_size - 1; size >= 0; size--) {
            vd_tensor *tensor = NULL;
            vd_error err;
            assert_int_equal(truncate(path, size), 0);
            assert_error(vd_idx_read(path, &tensor, &err), &err, VD_DATA_LOSS, "is truncated");
            assert_contains(err.message, path);
            assert_null(tensor);
        }
    }
}

static void a_wrong_gzip_checksum_is_refused(void **state)
{
    const char *path = test_write_idx(*state, "packed.gz", VD_SHAPE(2, 2, 3), pixels);
    FILE *file = fopen(path, "r+");
    assert_non_null(file);
    assert_int_equal(fseek(file, -8, SEEK_END), 0);
    fputs("1234", file);
    fclose(file);
    vd_error err;
    assert_error(vd_idx_read(path, &(vd_tensor *){0}, &err), &err, VD_DATA_LOSS,
                 "packed.gz is damaged");
}

static void a_wrong_header_is_refused(void **state)
{
    static const struct {
        const char *bytes;
        size_t size;
        vd_code code;
        const char *text;
    } cases[] = {
        {"<html>", 6, VD_INVALID_ARGUMENT, "is not an IDX file"},
        {"\0\0\x08\xff", 4, VD_INVALID_ARGUMENT, "is not an IDX file"},
        {"\0\0\x0d\1\0\0\0\0", 8, VD_INVALID_ARGUMENT, "type 0x0d"},
        {"\0\0\x08\1\0\0\0\1xy", 10, VD_DATA_LOSS, "is longer than"},
        {"\0\0\x08\2\xff\xff\xff\xff\0\0\xff\xff", 12, VD_DATA_LOSS, "is truncated"},
        {"\0\0\x08\2\xff\xff\xff\xff\xff\xff\xff\xff", 12, VD_INVALID_ARGUMENT, "/file: "},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        const char *path = test_folder_write(*state, "file", cases[i].bytes, cases[i].size);
        vd_error err;
        assert_error(vd_idx_read(path, &(vd_tensor *){0}, &err), &err, cases[i].code,
                     cases[i].text);
    }
}

static void files_that_do_not_fit_together_are_named(void **state)
{
    test_folder *folder = *state;
    const struct {
        int file;
        const vd_shape *shape;
        const char *text;
    } cases[] = {
        {1, VD_SHAPE(3), "train-labels-idx1-ubyte has 3 labels, but"},
        {1, VD_SHAPE(2, 3), "train-labels-idx1-ubyte is not a list of labels"},
        {0, VD_SHAPE(2), "train-images-idx3-ubyte holds no images"},
        {0, VD_SHAPE(2, 0, 3), "train-images-idx3-ubyte holds no images"},
        {2, VD_SHAPE(1, 3, 2), "t10k-images-idx3-ubyte are [1,3,2,1]"},
        {3, VD_SHAPE(1), "t10k-labels-idx1-ubyte has the label 3"},
    };
    assert_refused(test_folder_file(folder, "absent"), VD_NOT_FOUND, "absent: No such file");
    assert_refused(folder->path, VD_NOT_FOUND, "neither IDX files");
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        write_parts(folder, usual);
        test_write_idx(folder, usual[cases[i].file], cases[i].shape, pixels + 2);
        assert_refused(folder->path, VD_INVALID_ARGUMENT, cases[i].text);
    }
    assert_int_equal(unlink(test_folder_file(folder, usual[3])), 0);
    assert_refused(folder->path, VD_NOT_FOUND, "no file t10k-labels-idx1-ubyte");
}

static void cifar_planes_become_channels(void **state)
{
    test_folder *folder = *state;
    uint8_t records[3][CIFAR_RECORD] = {{4}, {9}, {1}};
    for (int channel = 0; channel < 3; channel++)
        records[2][1 + 1024 * channel + 32 * 5 + 7] = (uint8_t)(10 + channel);
    test_folder_write(folder, "data_batch_2.bin.gz", records[2], CIFAR_RECORD);
    test_folder_write(folder, "data_batch_1.bin", records, 2 * CIFAR_RECORD);
    assert_refused(folder->path, VD_NOT_FOUND, "no file test_batch.bin");
    test_folder_write(folder, "test_batch.bin", records, CIFAR_RECORD);

    vd_image_set set;
    vd_error err;
    assert_ok(vd_image_set_read(folder->path, &set, &err), &err);
    assert_string_equal(VD_SHAPE_TEXT(&set.train.images->shape), "[3,32,32,3]");
    assert_memory_equal(set.train.labels->data, "\4\11\1", 3);
    const uint8_t(*images)[32][32][3] = set.train.images->data;
    assert_memory_equal(images[2][5][7], "\12\13\14", 3);
    assert_int_equal(set.test.labels->count, 1);
    assert_int_equal(set.classes, 10);
    vd_image_set_end(&set);

    test_folder_write(folder, "test_batch.bin", records, 2 * CIFAR_RECORD - 1);
    assert_refused(folder->path, VD_DATA_LOSS, "test_batch.bin is truncated");
    records[1][0] = 10;
    test_folder_write(folder, "data_batch_1.bin", records, sizeof records);
    assert_refused(folder->path, VD_DATA_LOSS, "data_batch_1.bin: record 2 has the label 10");
}

#define IN_FOLDER(test)                                                                            \
    cmocka_unit_test_setup_teardown(test, test_folder_set_up, test_folder_tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(the_usual_names_are_found),
        IN_FOLDER(what_unpacking_leaves_behind_is_harmless),
        IN_FOLDER(a_file_cut_anywhere_is_refused),
        IN_FOLDER(a_wrong_gzip_checksum_is_refused),
        IN_FOLDER(a_wrong_header_is_refused),
        IN_FOLDER(files_that_do_not_fit_together_are_named),
        IN_FOLDER(cifar_planes_become_channels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
