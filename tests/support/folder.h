/* A temporary folder. Any trouble fails the test. */
#ifndef VD_TESTS_SUPPORT_FOLDER_H
#define VD_TESTS_SUPPORT_FOLDER_H

#include "common/arena.h"
#include "tests/support/test.h"

typedef struct {
    const char *path;
    vd_arena *arena; /* Holds the folder, and the paths that are handed out. */
} test_folder;

test_folder *test_folder_new(void);

/* Removes it with all that it holds. Accepts NULL. */
void test_folder_free(test_folder *folder);

/* The same two as a cmocka set-up and tear-down, with the folder as the state. */
int test_folder_set_up(void **state);
int test_folder_tear_down(void **state);

const char *test_folder_file(test_folder *folder, const char *name);

/* Gzipped if the name ends in .gz. Returns the path. */
const char *test_folder_write(test_folder *folder, const char *name, const void *bytes,
                              size_t size);

#endif
