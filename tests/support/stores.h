/* Stores with some of everything that a ps keeps, for tests of images. Any trouble fails the test.
 */
#ifndef VD_TESTS_SUPPORT_STORES_H
#define VD_TESTS_SUPPORT_STORES_H

#include "ps/storage/image_items.h"
#include "tests/support/folder.h"

/* All of these belong to `arena`. */
vd_store *empty_store(vd_arena *arena);
vd_image *image_of(vd_arena *arena, vd_store *store);

/* What task `task` of `tasks` holds of a model whose values follow from `seed`: plain variables
 * "step", "words" and "flags", the three parts of "split" and the two of the table "table", and a
 * note. Each table part has had `rows` ids updated. */
vd_store *sample_store(vd_arena *arena, uint64_t seed, int rows, int task, int tasks);

/* Sets a resource variable in the container "ps". */
vd_var *set_variable(vd_store *store, const char *name, vd_tensor *value);

/* A line for each thing in the store, with a digest of its content, in order of name. */
const char *store_text(vd_arena *arena, vd_store *store);

/* The names in a folder, in order, with spaces between them. */
const char *folder_text(vd_arena *arena, const char *path);

/* Flips one bit of a file. */
void flip_byte(const char *path, uint64_t offset);

#endif
