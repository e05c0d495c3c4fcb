#include "tests/support/stores.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/formats/files.h"
#include "common/layout.h"
#include "tests/support/samples.h"

enum { SPLIT_ROWS = 7, SPLIT_PARTS = 3, TABLE_PARTS = 2, WIDTH = 2 };

static void *kept(vd_arena *arena, void *object)
{
    vd_arena_keep(arena, object);
    vd_unref(object);
    return object;
}

vd_store *empty_store(vd_arena *arena)
{
    return kept(arena, vd_store_new());
}

vd_image *image_of(vd_arena *arena, vd_store *store)
{
    return kept(arena, vd_image_take(store));
}

static vd_var *put(vd_store *store, vd_var *fresh, vd_tensor *value)
{
    vd_var *var = vd_store_intern(store, fresh);
    vd_var_assign(var, value);
    vd_unref(var);
    return var;
}

vd_var *set_variable(vd_store *store, const char *name, vd_tensor *value)
{
    return put(store, vd_var_new(&vd_resource_var_class, "ps", name), value);
}

/* Every id is updated twice and so admitted, but for the last, which stays pending. */
static void add_table_part(vd_arena *arena, vd_store *store, uint64_t seed, int rows, int part)
{
    vd_error err;
    vd_table *table =
        kept(arena,
             vd_store_intern(store, vd_table_new(NULL, "ps", vd_part_name(arena, "table", part))));
    vd_table_spec spec = {WIDTH, TABLE_PARTS, part, .offset = 0.5f, .admit_after = 2, .max_age = 9};
    assert_ok(vd_table_initialize(table, &spec, &err), &err);
    for (int count = rows; count >= rows - 1; count--) {
        vd_tensor *ids = sample_tensor_of(arena, &seed, VD_I64, VD_SHAPE(count));
        vd_tensor *gradient = sample_tensor_of(arena, &seed, VD_F32, VD_SHAPE(count, WIDTH));
        for (int64_t i = 0, id = -3; i < count; id++)
            if (vd_shard_of_id(id, TABLE_PARTS) == part)
                vd_tensor_set_index(ids, i++, id);
        for (int64_t i = 0; i < gradient->count; i++)
            ((float *)gradient->data)[i] = (float)sample_below(&seed, 1000) / 8;
        vd_table_update update = {&vd_rule_momentum, {{0.5, 0.25}}, 0, -1};
        assert_ok(vd_table_apply(table, &update, ids, gradient, &err), &err);
    }
}

vd_store *sample_store(vd_arena *arena, uint64_t seed, int rows, int task, int tasks)
{
    vd_error err;
    vd_store *store = empty_store(arena);
    const vd_shape *whole = VD_SHAPE(SPLIT_ROWS, WIDTH);
    for (int k = 0; k < SPLIT_PARTS; k++) {
        vd_shape shape = vd_part_shape(whole, SPLIT_PARTS, k);
        vd_tensor *value = sample_tensor_of(arena, &seed, VD_I16, &shape);
        if (k % tasks != task)
            continue;
        vd_var *var = set_variable(store, vd_part_name(arena, "split", k), value);
        int64_t first_row = vd_part_first_row(SPLIT_ROWS, SPLIT_PARTS, k);
        assert_ok(vd_var_set_part(var, "split", whole, first_row, &err), &err);
    }
    for (int k = task; k < TABLE_PARTS; k += tasks)
        add_table_part(arena, store, seed + k, rows, k);
    if (task != 0)
        return store;
    set_variable(store, "step", sample_tensor_of(arena, &seed, VD_I64, VD_SCALAR));
    put(store, vd_var_new(&vd_ref_var_class, "ps", "words"),
        sample_tensor_of(arena, &seed, VD_STRING, VD_SHAPE(2)));
    put(store, vd_var_new(&vd_resource_var_class, "other", "flags"),
        sample_tensor_of(arena, &seed, VD_BOOL, VD_SHAPE(3, 0)));
    vd_unref(vd_store_intern(store, vd_note_new("ps", "note", "declared", 8)));
    return store;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static const char *sorted_text(vd_arena *arena, vd_file_names lines, const char *separator)
{
    const char *text = "";
    if (lines.count)
        qsort(lines.items, lines.count, sizeof *lines.items, by_text);
    for (size_t i = 0; i < lines.count; i++)
        text = vd_arena_format(arena, "%s%s%s", text, i ? separator : "", lines.items[i]);
    return text;
}

static const char *content_text(vd_arena *arena, const vd_image_item *item)
{
    char digest[VD_DIGEST_TEXT_SIZE];
    if (item->note)
        return vd_arena_strndup(arena, (const char *)item->note->bytes, item->note->size);
    if (item->frozen)
        return vd_arena_format(arena, "%s after %lld steps",
                               vd_digest_format(vd_table_image_digest(item->frozen), digest),
                               (long long)vd_table_image_status(item->frozen).steps);
    return vd_arena_format(arena, "%s of %s %s from %lld",
                           vd_digest_format(vd_digest_tensor(item->value), digest),
                           item->part.whole ? item->part.whole : "-",
                           VD_SHAPE_TEXT(&item->part.shape), (long long)item->part.first_row);
}

const char *store_text(vd_arena *arena, vd_store *store)
{
    vd_image *image = vd_image_take(store);
    vd_file_names lines = {0};
    for (size_t i = 0; i < image->items.count; i++) {
        const vd_image_item *item = &image->items.items[i];
        const char *line = vd_arena_format(arena, "%s in %s, %s: %s", item->name, item->container,
                                           item->class->name, content_text(arena, item));
        VD_ARENA_PUSH(arena, &lines, line);
    }
    vd_unref(image);
    return sorted_text(arena, lines, "\n");
}

const char *folder_text(vd_arena *arena, const char *path)
{
    vd_error err;
    vd_file_names names;
    assert_ok(vd_list_folder(arena, path, &names, &err), &err);
    return sorted_text(arena, names, " ");
}

void flip_byte(const char *path, uint64_t offset)
{
    uint8_t byte = 0;
    int file = open(path, O_RDWR | O_CLOEXEC);
    assert_int_equal(pread(file, &byte, 1, (off_t)offset), 1);
    byte ^= 1 << offset % 8;
    assert_int_equal(pwrite(file, &byte, 1, (off_t)offset), 1);
    close(file);
}
