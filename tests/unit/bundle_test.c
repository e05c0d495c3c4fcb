#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/formats/bundle_index.h"
#include "common/formats/checksum.h"
#include "common/formats/data_file.h"
#include "tests/support/folder.h"
#include "tests/support/samples.h"

static vd_code read_tensor(vd_arena *arena, const char *prefix, const char *name,
                           const vd_bundle_slice *slice, vd_tensor **out, vd_error *err)
{
    vd_bundle *bundle;
    VD_TRY(vd_bundle_open(prefix, &bundle, err));
    vd_code rc = vd_bundle_read(bundle, NULL, name, slice, out, err);
    if (rc == VD_OK) {
        vd_arena_keep(arena, *out);
        vd_unref(*out);
    }
    vd_unref(bundle);
    return rc;
}

static vd_tensor *restored(vd_arena *arena, const char *prefix, const char *name,
                           const vd_bundle_slice *slice)
{
    vd_error err;
    vd_tensor *tensor;
    assert_ok(read_tensor(arena, prefix, name, slice, &tensor, &err), &err);
    return tensor;
}

static vd_code read_everything(const char *prefix, vd_error *err)
{
    vd_bundle *bundle;
    VD_TRY(vd_bundle_open(prefix, &bundle, err));
    const char *const *names;
    vd_code rc = VD_OK;
    for (size_t i = 0, count = vd_bundle_names(bundle, &names); i < count && rc == VD_OK; i++) {
        vd_tensor *tensor = NULL;
        rc = vd_bundle_read(bundle, NULL, names[i], NULL, &tensor, err);
        vd_unref(tensor);
    }
    vd_unref(bundle);
    return rc;
}

static vd_bundle_slice *slice_of(vd_arena *arena, const char *text)
{
    vd_error err;
    vd_bundle_slice *slice = vd_arena_alloc(arena, 1, sizeof *slice);
    assert_ok(vd_bundle_slice_parse(text, slice, &err), &err);
    return slice;
}

static vd_bytes contents(vd_arena *arena, const char *path)
{
    vd_error err;
    vd_data_file file;
    assert_ok(vd_data_file_read(path, 1 << 24, &file, &err), &err);
    vd_bytes bytes = {file.size, vd_arena_copy(arena, file.bytes, file.size)};
    free(file.bytes);
    return bytes;
}

static int count_files(const test_folder *folder)
{
    DIR *listing = opendir(folder->path);
    assert_non_null(listing);
    int count = -2;
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

static const char *const stock_files[] = {"m-3.index", "m-3.data-00000-of-00002",
                                          "m-3.data-00001-of-00002"};

static const char *copy_stock_checkpoint(test_folder *folder)
{
    for (size_t i = 0; i < VD_COUNT(stock_files); i++) {
        vd_bytes bytes = contents(
            folder->arena, vd_arena_format(folder->arena, "%s/tests/unit/stock_checkpoint/%s",
                                           getenv("VARDEN_SOURCE"), stock_files[i]));
        test_folder_write(folder, stock_files[i], bytes.data, bytes.len);
    }
    return test_folder_file(folder, "m-3");
}

static void checksums_and_slice_keys_are_tensorflows(void **state)
{
    vd_arena *arena = ((test_folder *)*state)->arena;
    assert_int_equal(vd_crc_mask(vd_crc32c(vd_crc32c(0, "1234", 4), "56789", 5)), 0xc78ab0e5);
    vd_bytes key = vd_bundle_slice_key(arena, "p", slice_of(arena, "200 2 100,100:0,2"));
    assert_int_equal(key.len, 12);
    assert_memory_equal(key.data, "\0p\0\1\1\2\xc0\x64\xc0\x64\x80\x82", 12);
    key = vd_bundle_slice_key(arena, "\xff", slice_of(arena, "9000 2 8192,63:-"));
    assert_int_equal(key.len, 13);
    assert_memory_equal(key.data, "\0\xff\0\0\1\1\2\xe0\x20\0\xbf\x80\x7f", 13);
}

static void bad_slices_are_refused(void **state)
{
    (void)state;
    static const char *const bad[] = {"-",
                                      "4",
                                      "4 ",
                                      "4 0",
                                      "4 0,0",
                                      "4 2,3",
                                      "4 -1,2",
                                      "4 -:-",
                                      "4 4 -",
                                      "4 4 -:",
                                      "x -",
                                      "4 0,2 ",
                                      "-4 -",
                                      "4 4 --",
                                      "4 9223372036854775807,2",
                                      "4294967296 4294967296 -:-"};
    for (size_t i = 0; i < VD_COUNT(bad); i++) {
        vd_error err;
        vd_bundle_slice slice;
        assert_error(vd_bundle_slice_parse(bad[i], &slice, &err), &err, VD_INVALID_ARGUMENT,
                     bad[i]);
    }
}

static void a_stock_checkpoint_is_read_and_written_alike(void **state)
{
    test_folder *folder = *state;
    vd_arena *arena = folder->arena;
    vd_error err;
    const char *stock = copy_stock_checkpoint(folder);
    vd_tensor *table = restored(arena, stock, "table", NULL);
    assert_true(vd_shape_equal(&table->shape, VD_SHAPE(100, 2)));
    for (int i = 0; i < 200; i++)
        assert_int_equal(((int16_t *)table->data)[i], i);
    assert_memory_equal(restored(arena, stock, "table", slice_of(arena, "100 2 69,2:1,1"))->data,
                        ((int16_t[]){139, 141}), 4);
    assert_string_equal(((vd_string *)restored(arena, stock, "words", NULL)->data)[2].data,
                        "\"\xff");

    vd_bundle_item items[] = {{"table", NULL, slice_of(arena, "100 2 0,70:-")},
                              {"step"},
                              {"words"},
                              {"table", NULL, slice_of(arena, "100 2 70,30:0,2")},
                              {"weights"}};
    for (size_t i = 0; i < VD_COUNT(items); i++)
        items[i].tensor = restored(arena, stock, items[i].name, items[i].slice);
    const char *parts[] = {test_folder_file(folder, "a"), test_folder_file(folder, "b")};
    const char *ours = test_folder_file(folder, "new/folder/m");
    assert_ok(vd_bundle_write(parts[0], items, 3, &err), &err);
    assert_ok(vd_bundle_write(parts[1], items + 3, 2, &err), &err);
    assert_ok(vd_bundle_merge(parts, 2, ours, &err), &err);
    assert_int_equal(count_files(folder), 4);
    for (int i = 0; i < 2; i++)
        assert_int_equal(vd_bytes_compare(contents(arena, vd_bundle_data_path(arena, ours, i, 2)),
                                          contents(arena, vd_bundle_data_path(arena, stock, i, 2))),
                         0);
    /* The indexes differ only after the data block, in the key that locates it. */
    vd_bytes index = contents(arena, vd_bundle_index_path(arena, stock));
    assert_memory_equal(contents(arena, vd_bundle_index_path(arena, ours)).data, index.data,
                        index.len - 68);
}

static void all_damage_is_data_loss_naming_the_file(void **state)
{
    test_folder *folder = *state;
    vd_error err;
    const char *prefix = copy_stock_checkpoint(folder);
    for (size_t f = 0; f < VD_COUNT(stock_files); f++) {
        const char *path = test_folder_file(folder, stock_files[f]);
        vd_bytes bytes = contents(folder->arena, path);
        int fd = open(path, O_WRONLY | O_CLOEXEC);
        for (size_t at = 0; at < bytes.len; at++) {
            for (int bit = 0; bit <= 8; bit++) {
                uint8_t flipped = bytes.data[at] ^ (uint8_t)(1 << bit);
                if (bit < 8)
                    assert_int_equal(pwrite(fd, &flipped, 1, (off_t)at), 1);
                else
                    assert_int_equal(ftruncate(fd, (off_t)at), 0);
                assert_error(read_everything(prefix, &err), &err, VD_DATA_LOSS, path);
            }
            assert_int_equal(pwrite(fd, bytes.data, bytes.len, 0), bytes.len);
        }
        close(fd);
        assert_ok(read_everything(prefix, &err), &err);
    }
    unlink(test_folder_file(folder, stock_files[2]));
    assert_error(read_everything(prefix, &err), &err, VD_NOT_FOUND, stock_files[2]);
}

/* A checksum proves nothing about who wrote the file. */
static void damage_under_a_right_checksum_is_survived(void **state)
{
    test_folder *folder = *state;
    vd_error err;
    const char *prefix = copy_stock_checkpoint(folder);
    vd_bytes index = contents(folder->arena, test_folder_file(folder, stock_files[0]));
    size_t checked = (index.data[index.len - 48] & 0x7f) + 128u * index.data[index.len - 47] - 4;
    int fd = open(test_folder_file(folder, stock_files[0]), O_WRONLY | O_CLOEXEC);
    int refused = 0, accepted = 0;
    for (size_t bit = 0; bit < 8 * checked; bit++) {
        index.data[bit / 8] ^= 1 << bit % 8;
        uint32_t crc = vd_crc_mask(vd_crc32c(0, index.data, checked));
        memcpy(index.data + checked, &crc, sizeof crc);
        assert_int_equal(pwrite(fd, index.data, index.len, 0), index.len);
        index.data[bit / 8] ^= 1 << bit % 8;
        vd_code rc = read_everything(prefix, &err);
        assert_true(rc == VD_OK || !strstr(err.message, "block checksum"));
        ++*(rc == VD_OK ? &accepted : &refused);
    }
    close(fd);
    assert_true(refused > accepted && accepted > 0);
}

static void many_tensors_of_every_type_come_back(void **state)
{
    test_folder *folder = *state;
    vd_error err;
    uint64_t seed = 1;
    enum { COUNT = 1500 }; /* With these names, enough for several blocks. */
    vd_bundle_item *items = vd_arena_alloc(folder->arena, COUNT, sizeof *items);
    for (int i = 0; i < COUNT; i++) {
        items[i].name = vd_arena_format(folder->arena, "layer/%d/%400d", i * 7 % COUNT, i);
        items[i].tensor = sample_tensor(folder->arena, &seed);
    }
    const char *prefix = test_folder_file(folder, "m");
    assert_ok(vd_bundle_write(prefix, items, COUNT, &err), &err);
    vd_bundle *bundle;
    assert_ok(vd_bundle_open(prefix, &bundle, &err), &err);
    for (int i = 0; i < COUNT; i++) {
        vd_tensor *tensor;
        assert_ok(vd_bundle_read(bundle, NULL, items[i].name, NULL, &tensor, &err), &err);
        assert_true(same_tensor(tensor, items[i].tensor));
        vd_unref(tensor);
    }
    vd_unref(bundle);
}

static void slices_must_cover_without_overlap(void **state)
{
    test_folder *folder = *state;
    vd_arena *arena = folder->arena;
    vd_error err;
    vd_tensor *pair = sample_tensor_of(arena, &(uint64_t){1}, VD_STRING, VD_SHAPE(2)), *out;
    const char *prefix = test_folder_file(folder, "m");
    vd_bundle_item items[] = {{"v", pair, slice_of(arena, "4 0,2")},
                              {"v", pair, slice_of(arena, "4 1,2")},
                              {"v", pair, slice_of(arena, "5 3,2")}};
    assert_ok(vd_bundle_write(prefix, items, 1, &err), &err);
    assert_true(same_tensor(restored(arena, prefix, "v", items[0].slice), pair));
    assert_error(read_tensor(arena, prefix, "v", NULL, &out, &err), &err, VD_INVALID_ARGUMENT,
                 "sufficient slices");
    assert_ok(vd_bundle_write(prefix, items, 2, &err), &err);
    assert_error(read_tensor(arena, prefix, "v", NULL, &out, &err), &err, VD_DATA_LOSS, "overlap");
    assert_error(vd_bundle_write(prefix, items, 3, &err), &err, VD_INVALID_ARGUMENT, "whole shape");
    items[1].slice = NULL;
    assert_error(vd_bundle_write(prefix, items, 2, &err), &err, VD_INVALID_ARGUMENT, "Duplicate");
    assert_int_equal(count_files(folder), 2);
}

/* The library's renames and links land here. Each is a moment at which the writer could die, so
 * the checkpoint must be whole; and any one of them can be made to fail. */
static struct {
    vd_arena *arena;
    const char *prefix;
    int steps, failing_step;
} watch;

static int version_at(const char *prefix)
{
    int first = *(int32_t *)restored(watch.arena, prefix, "0", NULL)->data;
    assert_int_equal(*(int32_t *)restored(watch.arena, prefix, "1", NULL)->data, first);
    return first;
}

static bool step_fails(void)
{
    if (!watch.prefix)
        return false;
    version_at(watch.prefix);
    errno = ENOSPC;
    return ++watch.steps == watch.failing_step;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
int rename(const char *from, const char *to)
{
    return step_fails() ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int link(const char *from, const char *to)
{
    return step_fails() ? -1 : linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}

static vd_code save_version(test_folder *parts, const char *prefix, int shards, int32_t version,
                            vd_error *err)
{
    vd_tensor *value = sample_tensor_of(parts->arena, &(uint64_t){0}, VD_I32, VD_SCALAR);
    *(int32_t *)value->data = version;
    vd_bundle_item items[] = {{"0", value}, {"1", value}};
    if (shards == 1)
        return vd_bundle_write(prefix, items, 2, err);
    const char *names[] = {test_folder_file(parts, "parts/0"), test_folder_file(parts, "parts/1")};
    for (int i = 0; i < 2; i++)
        VD_TRY(vd_bundle_write(names[i], items + i, 1, err));
    return vd_bundle_merge(names, 2, prefix, err);
}

static void overwriting_always_leaves_a_whole_checkpoint(void **state)
{
    test_folder *folder = *state;
    vd_error err;
    const char *prefix = test_folder_file(folder, "m");
    watch.arena = folder->arena;
    for (int layouts = 0; layouts < 4; layouts++) {
        int before = 1 + layouts / 2, after = 1 + layouts % 2, step = 0;
        for (vd_code rc = VD_UNKNOWN; rc != VD_OK;) {
            assert_ok(save_version(folder, prefix, before, 1, &err), &err);
            watch.prefix = prefix;
            watch.steps = 0;
            watch.failing_step = ++step;
            rc = save_version(folder, prefix, after, 2, &err);
            watch.prefix = NULL;
            assert_true(rc == VD_OK || rc == VD_RESOURCE_EXHAUSTED);
            assert_true(version_at(prefix) == 2 || rc != VD_OK);
        }
        assert_true(step > 2);
        if (layouts == 0)
            assert_int_equal(count_files(folder), 2);
    }
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, test_folder_set_up, test_folder_tear_down)
    const struct CMUnitTest tests[] = {
        TEST(checksums_and_slice_keys_are_tensorflows),
        TEST(bad_slices_are_refused),
        TEST(a_stock_checkpoint_is_read_and_written_alike),
        TEST(all_damage_is_data_loss_naming_the_file),
        TEST(damage_under_a_right_checksum_is_survived),
        TEST(many_tensors_of_every_type_come_back),
        TEST(slices_must_cover_without_overlap),
        TEST(overwriting_always_leaves_a_whole_checkpoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
