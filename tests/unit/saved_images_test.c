#include <string.h>
#include <unistd.h>

#include "common/formats/bundle_index.h"
#include "ps/storage/checkpoint.h"
#include "ps/storage/snapshot_export.h"
#include "ps/storage/snapshot_names.h"
#include "tests/support/samples.h"
#include "tests/support/stores.h"

enum { ROWS = 4 };

static vd_code save_from(vd_arena *arena, const vd_save *save, uint64_t seed, int rows, int tasks,
                         vd_error *err)
{
    for (int t = 0; t < tasks; t++)
        VD_TRY(vd_save_write(save, t, image_of(arena, sample_store(arena, seed, rows, t, tasks)),
                             err));
    return vd_save_merge(save, tasks, err);
}

static vd_code restore(const char *prefix, vd_store *store, bool (*may_lack)(const char *),
                       vd_error *err)
{
    vd_image *image;
    VD_TRY(vd_checkpoint_load(NULL, prefix, store, may_lack, NULL, &image, err));
    vd_image_assign(image, store);
    vd_unref(image);
    return VD_OK;
}

static void assert_holds(vd_arena *arena, const char *prefix, uint64_t seed, int rows, int tasks)
{
    vd_error err;
    for (int t = 0; t < tasks; t++) {
        vd_store *store = sample_store(arena, 999, 2, t, tasks);
        assert_ok(restore(prefix, store, NULL, &err), &err);
        assert_string_equal(store_text(arena, store),
                            store_text(arena, sample_store(arena, seed, rows, t, tasks)));
    }
}

static void any_number_of_tasks_restores_what_any_number_saved(void **state)
{
    test_folder *folder = *state;
    vd_error err;
    vd_save save = {NULL, test_folder_file(folder, "m"), 1};
    for (int savers = 4; savers >= 1; savers--) {
        int rows = savers == 2 ? 140000 : ROWS; /* Columns of more than a chunk. */
        assert_ok(save_from(folder->arena, &save, savers, rows, savers, &err), &err);
        assert_holds(folder->arena, save.prefix, savers, rows, 5 - savers);
    }
    assert_string_equal(folder_text(folder->arena, folder->path), "m.data-00000-of-00001 m.index");
}

static void a_save_that_lacks_a_part_is_refused(void **state)
{
    test_folder *folder = *state;
    vd_arena *arena = folder->arena;
    vd_error err;
    vd_save save = {NULL, test_folder_file(folder, "m"), 1};
    assert_ok(save_from(arena, &save, 1, ROWS, 1, &err), &err);
    static const char *const complaints[] = {"table: the tasks hold 1 of its 2 parts",
                                             "split: the tasks hold 10 of its 14 elements"};
    for (int empty = 1; empty < 3; empty++) {
        vd_store *stores[3];
        for (int t = 0; t < 3; t++)
            stores[t] = sample_store(arena, 2, ROWS, t, 3);
        void *lost = empty == 1
                         ? vd_store_find(stores[1], "ps", vd_table_class.name, "table/part_1")
                         : vd_ref(set_variable(stores[2], "split/part_2", NULL));
        vd_store_remove(stores[empty], lost);
        vd_unref(lost);
        for (int t = 0; t < 3; t++)
            assert_ok(vd_save_write(&save, t, image_of(arena, stores[t]), &err), &err);
        assert_error(vd_save_merge(&save, 3, &err), &err, VD_FAILED_PRECONDITION,
                     complaints[empty - 1]);
    }
    assert_error(vd_save_merge(&save, 1, &err), &err, VD_NOT_FOUND, "share a file system");
    assert_string_equal(folder_text(arena, folder->path), "m.data-00000-of-00001 m.index");
    assert_holds(arena, save.prefix, 1, ROWS, 1);
}

static bool is_extra(const char *name)
{
    return strcmp(name, "extra") == 0;
}

static void a_restore_that_fails_changes_nothing(void **state)
{
    test_folder *folder = *state;
    vd_arena *arena = folder->arena;
    vd_error err;
    vd_save save = {NULL, test_folder_file(folder, "m"), 1};
    assert_ok(save_from(arena, &save, 1, ROWS, 2, &err), &err);
    vd_store *store = sample_store(arena, 2, ROWS, 0, 1);
    const char *before = store_text(arena, store);

    const char *shard = vd_bundle_data_path(arena, save.prefix, 1, 2);
    vd_input_file file;
    assert_ok(vd_input_file_open(shard, &file, &err), &err);
    close(file.fd);
    for (uint64_t at = 0; at < file.size; at++) {
        flip_byte(shard, at);
        assert_error(restore(save.prefix, store, NULL, &err), &err, VD_DATA_LOSS, shard);
        flip_byte(shard, at);
    }
    assert_int_equal(rename(shard, test_folder_file(folder, "away")), 0);
    assert_error(restore(save.prefix, store, NULL, &err), &err, VD_NOT_FOUND, shard);
    assert_int_equal(rename(test_folder_file(folder, "away"), shard), 0);
    assert_string_equal(store_text(arena, store), before);

    set_variable(store, "extra", sample_tensor(arena, &(uint64_t){1}));
    assert_error(restore(save.prefix, store, NULL, &err), &err, VD_NOT_FOUND, "Key extra");
    assert_ok(restore(save.prefix, store, is_extra, &err), &err);
    set_variable(store, "step", sample_tensor_of(arena, &(uint64_t){1}, VD_I64, VD_SHAPE(2)));
    assert_error(restore(save.prefix, store, is_extra, &err), &err, VD_INVALID_ARGUMENT,
                 "step is int64 [2], but was saved as int64 []");
}

static void slices_are_cut_from_pieces_of_many_chunks(void **state)
{
    test_folder *folder = *state;
    vd_arena *arena = folder->arena;
    vd_error err;
    const char *prefix = test_folder_file(folder, "m");
    vd_tensor *whole = sample_tensor_of(arena, &(uint64_t){1}, VD_I32, VD_SHAPE(900, 1000));
    vd_bundle_writer *writer;
    assert_ok(vd_bundle_writer_new(prefix, &writer, &err), &err);
    assert_ok(vd_bundle_begin(writer, "v", VD_I32, &whole->shape, NULL, &err), &err);
    assert_ok(vd_bundle_append(writer, whole->data, 5, &err), &err);
    assert_error(vd_bundle_commit(writer, &err), &err, VD_DATA_LOSS,
                 "lacks its last 3599995 bytes");
    vd_bundle_writer_free(writer);
    assert_string_equal(folder_text(arena, folder->path), "");

    assert_ok(vd_bundle_write(prefix, &(vd_bundle_item){"v", whole}, 1, &err), &err);
    static const char *const specs[] = {"900 1000 0,1:-", "900 1000 200,500:7,11", "900 1000 -:-",
                                        "900 1000 899,1:999,1"};
    vd_bundle_slice slices[VD_COUNT(specs)], all = vd_bundle_slice_all(&whole->shape);
    vd_tensor *read[VD_COUNT(specs)];
    for (size_t k = 0; k < VD_COUNT(specs); k++)
        assert_ok(vd_bundle_slice_parse(specs[k], &slices[k], &err), &err);
    vd_bundle *bundle;
    assert_ok(vd_bundle_open(prefix, &bundle, &err), &err);
    assert_ok(vd_bundle_read_slices(bundle, NULL, "v", slices, VD_COUNT(specs), read, &err), &err);
    for (size_t k = 0; k < VD_COUNT(specs); k++) {
        vd_tensor *wanted = sample_tensor_of(arena, &(uint64_t){2}, VD_I32, &slices[k].shape);
        vd_bundle_slice_copy(wanted, &slices[k], whole, &all);
        assert_true(same_tensor(read[k], wanted));
        vd_unref(read[k]);
    }
    flip_byte(vd_bundle_data_path(arena, prefix, 0, 1), 5);
    assert_error(vd_bundle_read(bundle, NULL, "v", slices, read, &err), &err, VD_DATA_LOSS,
                 "Checksum");
    vd_unref(bundle);
}

static void saves_stay_under_the_file_root(void **state)
{
    test_folder *folder = *state;
    vd_error err;
    const char *inside = test_folder_file(folder, "root");
    assert_ok(vd_make_folder(inside, &err), &err);
    vd_file_root root;
    assert_ok(vd_file_root_init(&root, inside, &err), &err);
    vd_save save = {&root, "m", 1};
    assert_ok(save_from(folder->arena, &save, 1, ROWS, 2, &err), &err);
    assert_holds(folder->arena, test_folder_file(folder, "root/m"), 1, ROWS, 1);

    vd_image *image;
    save.prefix = "../m";
    assert_error(save_from(folder->arena, &save, 1, ROWS, 2, &err), &err, VD_PERMISSION_DENIED,
                 "..");
    assert_error(vd_checkpoint_load(&root, test_folder_file(folder, "m"),
                                    empty_store(folder->arena), NULL, NULL, &image, &err),
                 &err, VD_PERMISSION_DENIED, "outside");
    assert_string_equal(folder_text(folder->arena, folder->path), "root");
    free(root.folder);
}

/* Snapshots 1 and 2 are whole, the second by one task's mark, and 3 was never finished. */
static void leave_snapshots(test_folder *folder, int task)
{
    vd_error err;
    vd_snapshots *snapshots;
    assert_ok(
        vd_snapshots_open(folder->path, &(vd_snapshot_owner){"ps", task, 2}, &snapshots, &err),
        &err);
    for (int id = 1; id <= 3; id++) {
        vd_image *image = image_of(folder->arena, sample_store(folder->arena, id, ROWS, task, 2));
        assert_ok(vd_snapshots_write(snapshots, &(vd_snapshot){id, id + 10}, image, &err), &err);
        if (id <= 1 + task)
            assert_ok(vd_snapshots_mark_whole(snapshots, id, &err), &err);
    }
    vd_snapshots_close(snapshots);
}

static void a_state_folder_exports_its_newest_sound_snapshot(void **state)
{
    test_folder *folder = *state;
    vd_error err;
    int64_t step;
    const char *prefix = test_folder_file(folder, "out/m");
    assert_error(vd_export_snapshot(folder->path, prefix, &step, &err), &err, VD_NOT_FOUND,
                 "holds no snapshots");
    leave_snapshots(folder, 0);
    assert_error(vd_export_snapshot(folder->path, prefix, &step, &err), &err, VD_NOT_FOUND, "ps-1");
    leave_snapshots(folder, 1);
    for (int id = 2; id >= 1; id--) {
        assert_ok(vd_export_snapshot(folder->path, prefix, &step, &err), &err);
        assert_int_equal(step, id + 10);
        assert_holds(folder->arena, prefix, id, ROWS, 3);
        flip_byte(vd_snapshot_path(folder->arena, test_folder_file(folder, "ps-1"),
                                   &(vd_snapshot){id, step, 0, true}),
                  100);
    }
    assert_error(vd_export_snapshot(folder->path, prefix, &step, &err), &err, VD_DATA_LOSS, "ps-1");
    assert_string_equal(folder_text(folder->arena, test_folder_file(folder, "out")),
                        "m.data-00000-of-00002 m.data-00001-of-00002 m.index");
}

/* The files are what save_from wrote, with seed 1 on one task, when version 1 of tables was new. */
static void tables_of_version_1_still_restore(void **state)
{
    vd_arena *arena = ((test_folder *)*state)->arena;
    assert_holds(arena,
                 vd_arena_format(arena, "%s/tests/unit/checkpoint_v1/m", getenv("VARDEN_SOURCE")),
                 1, ROWS, 2);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, test_folder_set_up, test_folder_tear_down)
    const struct CMUnitTest tests[] = {
        TEST(any_number_of_tasks_restores_what_any_number_saved),
        TEST(a_save_that_lacks_a_part_is_refused),
        TEST(a_restore_that_fails_changes_nothing),
        TEST(slices_are_cut_from_pieces_of_many_chunks),
        TEST(saves_stay_under_the_file_root),
        TEST(a_state_folder_exports_its_newest_sound_snapshot),
        TEST(tables_of_version_1_still_restore),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
