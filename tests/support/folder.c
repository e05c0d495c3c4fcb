#include "tests/support/folder.h"

#include <fnmatch.h>
#include <ftw.h>
#include <stdio.h>
#include <zlib.h>

test_folder *test_folder_new(void)
{
    vd_arena *arena = vd_arena_new();
    const char *parent = getenv("TMPDIR");
    char *path = vd_arena_format(arena, "%s/varden-test-XXXXXX", parent ? parent : "/tmp");
    assert_non_null(mkdtemp(path));
    return vd_arena_copy(arena, &(test_folder){path, arena}, sizeof(test_folder));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *where)
{
    (void)status, (void)kind, (void)where;
    return remove(path);
}

void test_folder_free(test_folder *folder)
{
    if (!folder)
        return;
    assert_int_equal(nftw(folder->path, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    vd_unref(folder->arena);
}

int test_folder_set_up(void **state)
{
    *state = test_folder_new();
    return 0;
}

int test_folder_tear_down(void **state)
{
    test_folder_free(*state);
    return 0;
}

const char *test_folder_file(test_folder *folder, const char *name)
{
    return vd_arena_format(folder->arena, "%s/%s", folder->path, name);
}

const char *test_folder_write(test_folder *folder, const char *name, const void *bytes, size_t size)
{
    const char *path = test_folder_file(folder, name);
    gzFile file = gzopen(path, fnmatch("*.gz", name, 0) ? "wbT" : "wb1");
    assert_non_null(file);
    assert_int_equal(gzfwrite(bytes, 1, size, file), size);
    assert_int_equal(gzclose(file), Z_OK);
    return path;
}
