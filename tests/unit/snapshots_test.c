#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/formats/checksum.h"
#include "common/formats/data_file.h"
#include "common/formats/files.h"
#include "ps/storage/snapshot_names.h"
#include "tests/support/samples.h"
#include "tests/support/stores.h"

enum { ROWS = 3 };

static const vd_snapshot_owner owner = {"ps", 1, 2, 42};

typedef struct {
    test_folder *folder;
    vd_arena *arena;
    const char *path; /* Of the task's folder. */
    vd_snapshots *snapshots;
    vd_error err;
} fixture;

/* The library's calls land here. While `steps` is armed, each is recorded by its first letter, and
 * one of them fails. */
static struct {
    bool is_armed;
    char letters[256];
    int count, failing;
} steps;

static bool step_fails(char letter)
{
    if (!steps.is_armed)
        return false;
    steps.letters[steps.count++] = letter;
    errno = ENOSPC;
    return steps.count == steps.failing;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */
#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

FILE *fopen(const char *path, const char *mode)
{
    return step_fails('o') ? NULL : REAL(fopen)(path, mode);
}

ssize_t write(int file, const void *bytes, size_t size)
{
    return step_fails('w') ? -1 : REAL(write)(file, bytes, size);
}

int fflush(FILE *stream)
{
    return step_fails('f') ? EOF : REAL(fflush)(stream);
}

int fclose(FILE *stream)
{
    int result = REAL(fclose)(stream);
    return step_fails('c') ? EOF : result;
}

/* No test cuts the power, so the order of syncs is what counts, and they need not happen. */
int fsync(int file)
{
    struct stat status;
    return fstat(file, &status) != 0 || step_fails(S_ISDIR(status.st_mode) ? 'd' : 's') ? -1 : 0;
}

int rename(const char *from, const char *to)
{
    return step_fails('r') ? -1 : REAL(rename)(from, to);
}

int unlink(const char *path)
{
    return step_fails('u') ? -1 : REAL(unlink)(path);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void reopen(fixture *f)
{
    vd_snapshots_close(f->snapshots);
    f->snapshots = NULL;
    assert_ok(vd_snapshots_open(f->folder->path, &owner, &f->snapshots, &f->err), &f->err);
}

static int set_up(void **state)
{
    fixture *f = *state = VD_NEW(fixture);
    f->folder = test_folder_new();
    f->arena = f->folder->arena;
    f->path = test_folder_file(f->folder, "ps-1");
    reopen(f);
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    steps.is_armed = false;
    vd_snapshots_close(f->snapshots);
    test_folder_free(f->folder);
    free(f);
    return 0;
}

static vd_snapshot numbered(uint64_t id, bool whole)
{
    return (vd_snapshot){id, 10 * (int64_t)id, 0xe0, whole};
}

static const char *path_of(fixture *f, uint64_t id, bool whole)
{
    vd_snapshot snapshot = numbered(id, whole);
    return vd_snapshot_path(f->arena, f->path, &snapshot);
}

static vd_code write_store(fixture *f, uint64_t id, vd_store *store)
{
    vd_snapshot snapshot = numbered(id, false);
    return vd_snapshots_write(f->snapshots, &snapshot, image_of(f->arena, store), &f->err);
}

/* The id is also the seed of the content. */
static vd_code take(fixture *f, uint64_t id)
{
    VD_TRY(write_store(f, id, sample_store(f->arena, id, ROWS, 0, 1)));
    return vd_snapshots_mark_whole(f->snapshots, id, &f->err);
}

static vd_code restore(fixture *f, uint64_t id, vd_store *store)
{
    vd_image *image;
    VD_TRY(vd_snapshots_load(f->snapshots, id, NULL, &image, &f->err));
    vd_image_install(image, store);
    vd_unref(image);
    return VD_OK;
}

static void assert_restores(fixture *f, uint64_t id)
{
    vd_store *store = empty_store(f->arena);
    assert_ok(restore(f, id, store), &f->err);
    assert_string_equal(store_text(f->arena, store),
                        store_text(f->arena, sample_store(f->arena, id, ROWS, 0, 1)));
}

/* "3 2* 1*": the ids, with a star for whole. */
static const char *listed(fixture *f)
{
    vd_snapshot *parts;
    size_t count;
    assert_ok(vd_snapshots_list(f->snapshots, &parts, &count, &f->err), &f->err);
    const char *text = "";
    for (size_t i = 0; i < count; i++)
        text = vd_arena_format(f->arena, "%s%s%d%s", text, i ? " " : "", (int)parts[i].id,
                               parts[i].whole ? "*" : "");
    free(parts);
    return text;
}

static void a_snapshot_replaces_all_that_a_store_holds(void **state)
{
    fixture *f = *state;
    vd_store *original = sample_store(f->arena, 1, 70000, 0, 2), *store;
    const char *before = store_text(f->arena, original);
    vd_image *image = image_of(f->arena, original);
    set_variable(original, "step", sample_tensor_of(f->arena, &(uint64_t){9}, VD_I64, VD_SCALAR));
    assert_ok(vd_snapshots_write(f->snapshots, &(vd_snapshot){1, -1, UINT64_MAX}, image, &f->err),
              &f->err);

    store = sample_store(f->arena, 2, ROWS, 0, 1);
    vd_unref(vd_store_intern(store, vd_note_new("ps", "later", "x", 1)));
    vd_var *step = set_variable(store, "step", NULL);
    reopen(f);
    assert_ok(restore(f, 1, store), &f->err);
    assert_string_equal(store_text(f->arena, store), before);
    assert_true(vd_var_is_initialized(step));
    assert_error(restore(f, 2, store), &f->err, VD_NOT_FOUND, "no snapshot 2");
}

static void the_newest_two_whole_ones_are_kept(void **state)
{
    fixture *f = *state;
    vd_store *store = empty_store(f->arena);
    const char *foreign = test_folder_write(f->folder, "ps-1/1-step-notes.whole", "x", 1);
    assert_ok(take(f, 1), &f->err);
    assert_ok(take(f, 2), &f->err);
    for (uint64_t id = 3; id <= 6; id++)
        assert_ok(write_store(f, id, store), &f->err);
    assert_error(write_store(f, 2, store), &f->err, VD_ALREADY_EXISTS, "snapshot 2");
    vd_snapshots_discard(f->snapshots, 6);
    vd_snapshots_discard(f->snapshots, 2);
    assert_string_equal(listed(f), "5 4 3 2* 1*");
    for (int repeat = 0; repeat < 2; repeat++)
        assert_ok(vd_snapshots_mark_whole(f->snapshots, 4, &f->err), &f->err);
    assert_string_equal(listed(f), "5 4* 2*");

    assert_ok(vd_snapshots_set_aside(f->snapshots, 4, &f->err), &f->err);
    assert_ok(take(f, 7), &f->err);
    assert_string_equal(listed(f), "7* 2*");
    assert_ok(vd_snapshots_set_aside(f->snapshots, 7, &f->err), &f->err);
    assert_int_equal(unlink(foreign), 0);
    assert_string_equal(folder_text(f->arena, f->path),
                        "00000002-step-20-epoch-00000000000000e0.whole "
                        "00000007-step-70-epoch-00000000000000e0.damaged lock");
}

static void a_failure_at_any_step_loses_nothing(void **state)
{
    fixture *f = *state;
    vd_store *large = empty_store(f->arena), *loaded = empty_store(f->arena);
    set_variable(large, "v", sample_tensor_of(f->arena, &(uint64_t){1}, VD_I64, VD_SHAPE(600000)));
    uint64_t id = 1;
    for (int failing = 1; failing <= steps.count + 1; failing++, id += 3) {
        assert_ok(take(f, id), &f->err);
        assert_ok(take(f, id + 1), &f->err);
        const char *before = folder_text(f->arena, f->path);
        memset(&steps, 0, sizeof steps);
        steps.failing = failing;
        steps.is_armed = true;
        vd_code written = write_store(f, id + 2, large);
        vd_code rc = written ? written : vd_snapshots_mark_whole(f->snapshots, id + 2, &f->err);
        steps.is_armed = false;

        bool is_harmless = failing > steps.count || steps.letters[failing - 1] == 'u';
        if (is_harmless)
            assert_ok(rc, &f->err);
        else
            assert_error(rc, &f->err, VD_RESOURCE_EXHAUSTED, f->path);
        if (written != VD_OK)
            assert_string_equal(folder_text(f->arena, f->path), before);
        reopen(f);
        assert_restores(f, id + 1);
        if (rc != VD_OK) {
            assert_restores(f, id);
            continue;
        }
        assert_ok(restore(f, id + 2, loaded), &f->err);
        assert_string_equal(store_text(f->arena, loaded), store_text(f->arena, large));
    }
    /* The bytes are synced before they get a name, and each name before anything relies on it. */
    assert_true(steps.failing > steps.count);
    assert_contains(steps.letters, "owww");
    assert_string_equal(strchr(steps.letters, 'f'), "fscrdrdu");
}

static void a_full_disk_leaves_the_folder_as_it_was(void **state)
{
    fixture *f = *state;
    assert_ok(take(f, 1), &f->err);
    const char *before = folder_text(f->arena, f->path);
    vd_store *large = sample_store(f->arena, 2, 5000, 0, 1);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    for (rlim_t room = 0; room < 300000; room = 7 * room + 10) {
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){room, usual.rlim_max});
        vd_code rc = write_store(f, 2, large);
        setrlimit(RLIMIT_FSIZE, &usual);
        assert_error(rc, &f->err, VD_RESOURCE_EXHAUSTED, "File too large");
        assert_string_equal(folder_text(f->arena, f->path), before);
    }
    assert_restores(f, 1);
    assert_ok(write_store(f, 2, large), &f->err);
}

static void every_flipped_or_lost_byte_is_found(void **state)
{
    fixture *f = *state;
    assert_ok(take(f, 1), &f->err);
    assert_ok(take(f, 2), &f->err);
    vd_store *store = empty_store(f->arena);
    const char *path = path_of(f, 2, true);
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    for (off_t at = 0; at < status.st_size; at++) {
        flip_byte(path, (uint64_t)at);
        reopen(f);
        assert_error(restore(f, 2, store), &f->err, VD_DATA_LOSS, path);
        flip_byte(path, (uint64_t)at);
    }
    assert_restores(f, 2);
    for (off_t size = status.st_size + 1; size >= 0; size--) {
        assert_int_equal(truncate(path, size), 0);
        if (size != status.st_size)
            assert_error(restore(f, 2, store), &f->err, VD_DATA_LOSS, path);
    }
    assert_string_equal(store_text(f->arena, store), "");
    assert_restores(f, 1);

    assert_int_equal(rename(path_of(f, 1, true), path), 0);
    assert_error(restore(f, 2, store), &f->err, VD_DATA_LOSS, "its name");
}

/* Gives every piece its right checksum, as far as the lengths lead. */
static void reseal(uint8_t *file, size_t size)
{
    uint32_t crc = 0;
    uint64_t length = 12;
    for (size_t at = 0, piece = 0; length <= size - at && size - at - length >= 4; piece++) {
        crc = vd_crc32c(crc, file + at, length);
        memcpy(file + at + length, &(uint32_t){vd_crc_mask(crc)}, 4);
        at += length + 4;
        if (piece % 2)
            memcpy(&length, file + at - 12, 8);
        else
            length = 8;
    }
}

static void nonsense_under_right_checksums_is_survived(void **state)
{
    fixture *f = *state;
    assert_ok(take(f, 1), &f->err);
    vd_data_file file;
    assert_ok(vd_data_file_read(path_of(f, 1, true), 1 << 20, &file, &f->err), &f->err);
    size_t accepted = 0;
    for (size_t at = 0; at < file.size; at++) {
        uint8_t *changed = vd_arena_copy(f->arena, file.bytes, file.size);
        changed[at] ^= (uint8_t)(0x81 >> at % 3);
        reseal(changed, file.size);
        test_folder_write(f->folder, strstr(path_of(f, 1, true), "ps-1/"), changed, file.size);
        vd_store *store = empty_store(f->arena);
        vd_code rc = restore(f, 1, store);
        if (rc != VD_OK)
            assert_contains(f->err.message, f->path);
        else
            accepted += *store_text(f->arena, store) != '\0';
    }
    assert_in_range(accepted, file.size / 4, file.size * 3 / 4);
    free(file.bytes);
}

static void another_clusters_snapshots_are_refused(void **state)
{
    fixture *f = *state;
    assert_ok(take(f, 1), &f->err);
    vd_snapshots *other;
    const char *dir = f->folder->path;
    assert_error(vd_snapshots_open(dir, &owner, &other, &f->err), &f->err, VD_UNAVAILABLE,
                 "in use");
    vd_snapshots_close(f->snapshots);
    f->snapshots = NULL;
    assert_error(vd_snapshots_open(dir, &(vd_snapshot_owner){"ps", 1, 3, 42}, &other, &f->err),
                 &f->err, VD_FAILED_PRECONDITION, "one of 2 ps tasks, and now there are 3");
    assert_error(vd_snapshots_open(dir, &(vd_snapshot_owner){"ps", 1, 2, 7}, &other, &f->err),
                 &f->err, VD_FAILED_PRECONDITION, "seed 42, not 7");
    const char *moved = test_folder_file(f->folder, "ps-0");
    assert_int_equal(rename(f->path, moved), 0);
    assert_error(vd_snapshots_open(dir, &(vd_snapshot_owner){"ps", 0, 2, 42}, &other, &f->err),
                 &f->err, VD_FAILED_PRECONDITION, "task ps:1, not by ps:0");
    assert_int_equal(rename(moved, f->path), 0);

    struct {
        char magic[8];
        uint32_t version, checksum;
    } future = {{'v', 'd', 's', 'n', 'a', 'p', '\r', '\n'}, 2};
    future.checksum = vd_crc_mask(vd_crc32c(0, &future, sizeof future - sizeof future.checksum));
    test_folder_write(f->folder, strstr(path_of(f, 2, true), "ps-1/"), &future, sizeof future);
    assert_error(vd_snapshots_open(dir, &owner, &other, &f->err), &f->err, VD_FAILED_PRECONDITION,
                 "format version 2");
}

static void an_unfinished_write_is_removed(void **state)
{
    fixture *f = *state;
    vd_draft draft;
    assert_ok(vd_draft_open(f->arena, path_of(f, 1, false), &draft, &f->err), &f->err);
    assert_ok(vd_draft_close(&draft, &f->err), &f->err);
    assert_string_equal(listed(f), "");
    reopen(f);
    assert_string_equal(folder_text(f->arena, f->path), "lock");
}

/* The file is what take(f, 1) wrote when version 1 was new. */
static void version_1_still_loads(void **state)
{
    fixture *f = *state;
    const char *stored =
        vd_arena_format(f->arena, "%s/tests/unit/snapshot_v1", getenv("VARDEN_SOURCE"));
    assert_int_equal(symlink(stored, path_of(f, 1, true)), 0);
    reopen(f);
    assert_restores(f, 1);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_snapshot_replaces_all_that_a_store_holds),
        TEST(the_newest_two_whole_ones_are_kept),
        TEST(a_failure_at_any_step_loses_nothing),
        TEST(a_full_disk_leaves_the_folder_as_it_was),
        TEST(every_flipped_or_lost_byte_is_found),
        TEST(nonsense_under_right_checksums_is_survived),
        TEST(another_clusters_snapshots_are_refused),
        TEST(an_unfinished_write_is_removed),
        TEST(version_1_still_loads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
