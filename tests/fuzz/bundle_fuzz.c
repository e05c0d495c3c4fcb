/* Checkpoints. The input is a byte, the index, and each data file. After a zero the index is a
 * whole file, and otherwise the entries of one block, around which the harness builds a file.
 * Either way it repairs the checksums of blocks, and then those of tensors. */
#include <string.h>

#include "common/formats/bundle_index.h"
#include "common/formats/checksum.h"
#include "common/wire/tensor_proto.h"
#include "common/wire/varint.h"
#include "ps/storage/saved.h"
#include "tests/fuzz/restored.h"
#include "tests/support/samples.h"
#include "tests/support/stores.h"

enum { TRAILER = 5, HANDLES = 40, FOOTER = 48, MOST_SHARDS = 2 };

/* Where the handle at *at points, as a block without its trailer. Empty if that is outside. */
static fuzz_bytes follow(fuzz_bytes file, const uint8_t **at, const uint8_t *end)
{
    uint64_t offset, size;
    if (!vd_varint_get(at, end, &offset) || !vd_varint_get(at, end, &size) || offset > file.len ||
        size > file.len || offset + size + TRAILER > file.len)
        return (fuzz_bytes){0, file.data};
    return (fuzz_bytes){size, file.data + offset};
}

/* The metaindex, the index, and the first block that the index names. */
static void find_blocks(fuzz_bytes file, fuzz_bytes blocks[3])
{
    const uint8_t *at = file.data + file.len - FOOTER, *end = at + HANDLES;
    blocks[0] = follow(file, &at, end);
    blocks[1] = follow(file, &at, end);
    at = blocks[1].data;
    end = at + blocks[1].len;
    uint64_t shared, fresh, size;
    bool has_entry = vd_varint_get(&at, end, &shared) && vd_varint_get(&at, end, &fresh) &&
                     vd_varint_get(&at, end, &size) && fresh < (size_t)(end - at);
    at = has_entry ? at + fresh : end;
    blocks[2] = follow(file, &at, end);
}

static void repair_blocks(fuzz_bytes file)
{
    if (file.len < FOOTER)
        return;
    fuzz_bytes blocks[3];
    find_blocks(file, blocks);
    for (fuzz_bytes *block = blocks; block < blocks + VD_COUNT(blocks); block++) {
        uint32_t crc = vd_crc_mask(vd_crc32c(0, block->data, block->len + 1));
        if (block->len)
            memcpy(block->data + block->len + 1, &crc, sizeof crc);
    }
}

/* Appends a block, writes its handle, and returns the handle's length. */
static size_t put_block(vd_rope *file, const uint8_t *content, size_t size, uint8_t *handle)
{
    size_t length = vd_varint_put(handle, file->size);
    length += vd_varint_put(handle + length, size + sizeof(uint32_t));
    vd_rope_append(file, content, size);
    vd_rope_append(file, (uint8_t[sizeof(uint32_t) + TRAILER]){0}, sizeof(uint32_t) + TRAILER);
    return length;
}

static fuzz_bytes build_index(fuzz_env *env, fuzz_bytes entries)
{
    vd_rope file = {0};
    uint8_t entry[3 + 2 * VD_MAX_VARINT] = {0}, footer[HANDLES] = {0};
    entry[2] = (uint8_t)put_block(&file, entries.data, entries.len, entry + 3);
    size_t length = put_block(&file, entry, 0, footer);
    put_block(&file, entry, 3 + (size_t)entry[2], footer + length);
    vd_rope_append(&file, footer, sizeof footer);
    vd_rope_append(&file, "\x57\xfb\x80\x8b\x24\x75\x47\xdb", FOOTER - HANDLES);
    return flatten_rope(env->arena, &file);
}

static void repair_entry(vd_bundle_entry *entry, fuzz_bytes file)
{
    if ((uint64_t)entry->offset + (uint64_t)entry->size > file.len)
        return;
    const uint8_t *at = file.data + entry->offset, *end = at + entry->size;
    uint32_t crc = 0;
    if ((vd_dtype)entry->dtype == VD_STRING) {
        vd_error err;
        vd_shape shape;
        assert_ok(vd_shape_from_proto(entry->shape, &shape, &err), &err);
        uint64_t length;
        for (int64_t left = vd_shape_product(&shape, 0, shape.rank);
             left > 0 && vd_varint_get(&at, end, &length); left--)
            crc = vd_bundle_crc_length(crc, length);
        uint32_t of_lengths = vd_crc_mask(crc);
        memcpy((uint8_t *)at, &of_lengths, VD_MIN(sizeof of_lengths, (size_t)(end - at)));
    }
    entry->crc32c = vd_crc_mask(vd_crc32c(crc, at, (size_t)(end - at)));
}

static void write_data(fuzz_env *env, const vd_bundle *bundle, fuzz_bytes input)
{
    for (int shard = 0; shard < VD_MIN(bundle->shards, MOST_SHARDS); shard++) {
        fuzz_bytes file = fuzz_part(&input);
        for (size_t i = 0; i < bundle->rows.count; i++) {
            vd_bundle_entry *entry = (vd_bundle_entry *)bundle->rows.items[i].message;
            if (entry->shard_id == shard)
                repair_entry(entry, file);
        }
        fuzz_write_file(env->arena, env->folder,
                        vd_bundle_data_path(env->arena, "m", shard, bundle->shards), file);
    }
}

/* Reads it whole, and then as two halves of its last axis. */
static bool read_tensor(fuzz_env *env, const vd_bundle *bundle, const char *name)
{
    vd_error err;
    vd_bundle_info info;
    vd_tensor *whole, *halves[2];
    assert_ok(vd_bundle_describe(bundle, name, &info, &err), &err);
    vd_bundle_stored_elements(bundle, name);
    bool is_read = vd_bundle_read(bundle, env->buffers, name, NULL, &whole, &err) == VD_OK;
    if (is_read)
        fuzz_check_tensor(fuzz_keep(env, whole));
    int axis = info.shape.rank - 1;
    if (axis < 0)
        return is_read;
    vd_bundle_slice slices[] = {vd_bundle_slice_all(&info.shape), vd_bundle_slice_all(&info.shape)};
    slices[0].open[axis] = slices[1].open[axis] = false;
    slices[1].start[axis] = slices[0].shape.dims[axis] /= 2;
    slices[1].shape.dims[axis] -= slices[1].start[axis];
    if (vd_bundle_read_slices(bundle, env->buffers, name, slices, 2, halves, &err) == VD_OK)
        for (int k = 0; k < 2; k++)
            fuzz_check_tensor(fuzz_keep(env, halves[k]));
    return is_read;
}

static void read_table(fuzz_env *env, const vd_bundle *bundle, const char *part, vd_store *store)
{
    vd_error err;
    vd_table_status status;
    vd_table_loader *loader;
    if (vd_saved_table_status(bundle, part, &status, &err) != VD_OK)
        return;
    vd_table *table =
        fuzz_keep(env, vd_store_intern(store, vd_table_new(env->buffers, "ps", part)));
    if (vd_saved_table_read(bundle, table, status.spec.width, status.spec.shards, env->buffers,
                            &loader, &err) == VD_OK)
        vd_table_install(table, fuzz_keep(env, loader));
}

bool fuzz_one(fuzz_env *env, fuzz_bytes input)
{
    bool is_whole = !fuzz_byte(&input);
    fuzz_bytes index = is_whole ? fuzz_part(&input) : build_index(env, fuzz_part(&input));
    repair_blocks(index);
    fuzz_write_file(env->arena, env->folder, "m.index", index);
    vd_error err;
    vd_bundle *bundle;
    if (vd_bundle_open(vd_arena_format(env->arena, "%s/m", env->folder), &bundle, &err) != VD_OK)
        return false;
    write_data(env, fuzz_keep(env, bundle), input);

    bool all_read = true;
    vd_store *store = empty_store(env->arena);
    const char *const *names;
    for (size_t i = 0, count = vd_bundle_names(bundle, &names); i < count; i++) {
        all_read &= read_tensor(env, bundle, names[i]);
        if (vd_saved_table_name(env->arena, bundle, names[i]))
            read_table(env, bundle, vd_folder_of(env->arena, names[i]), store);
    }
    fuzz_use_restored(env, store);
    return all_read;
}

static void seed_checkpoint(fuzz_seeds *seeds, const char *prefix, int shards)
{
    vd_arena *arena = seeds->env->arena;
    fuzz_bytes index = fuzz_read_file(arena, vd_bundle_index_path(arena, prefix)), blocks[3];
    find_blocks(index, blocks);
    uint32_t restarts;
    memcpy(&restarts, blocks[2].data + blocks[2].len - sizeof restarts, sizeof restarts);
    blocks[2].len -= (restarts + 1) * sizeof restarts;
    for (unsigned form = 0; form < 2; form++) {
        fuzz_seed_byte(seeds, form);
        fuzz_seed_part(seeds, form ? blocks[2] : index);
        for (int k = 0; k < shards; k++)
            fuzz_seed_part(seeds,
                           fuzz_read_file(arena, vd_bundle_data_path(arena, prefix, k, shards)));
        fuzz_seed_end(seeds);
    }
}

void fuzz_make_seeds(fuzz_seeds *seeds)
{
    vd_arena *arena = seeds->env->arena;
    seed_checkpoint(seeds, fuzz_fixture(arena, "tests/unit/checkpoint_v1/m"), 1);
    seed_checkpoint(seeds, fuzz_fixture(arena, "tests/unit/stock_checkpoint/m-3"), 2);

    vd_error err;
    const char *prefix = vd_arena_format(arena, "%s/seed", seeds->env->folder);
    const vd_image *image = image_of(arena, sample_store(arena, 1, 3, 1, 4));
    assert_ok(vd_saved_write_bundle(prefix, image, &err), &err);
    seed_checkpoint(seeds, prefix, 1);
}
