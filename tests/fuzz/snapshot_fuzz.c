/* Snapshot files. After a first byte of zero comes a file as it is. Otherwise each part is a
 * record, to which the harness adds its length and checksums. */
#include <string.h>

#include "common/formats/checksum.h"
#include "ps/storage/snapshot_file.h"
#include "tests/fuzz/restored.h"
#include "tests/support/samples.h"
#include "tests/support/stores.h"

enum { PREAMBLE_SIZE = 12, CHECKSUM_SIZE = 4 };

static void put_checked(vd_rope *file, uint32_t *crc, const void *bytes, size_t size)
{
    *crc = vd_crc32c(*crc, bytes, size);
    uint32_t checksum = vd_crc_mask(*crc);
    vd_rope_append(file, bytes, size);
    vd_rope_append(file, &checksum, sizeof checksum);
}

static fuzz_bytes frame_records(fuzz_env *env, fuzz_bytes input)
{
    vd_rope file = {0};
    uint32_t crc = 0;
    fuzz_bytes preamble = fuzz_part(&input);
    put_checked(&file, &crc, preamble.data, preamble.len);
    while (input.len) {
        fuzz_bytes record = fuzz_part(&input);
        uint64_t length = record.len;
        put_checked(&file, &crc, &length, sizeof length);
        put_checked(&file, &crc, record.data, record.len);
    }
    return flatten_rope(env->arena, &file);
}

bool fuzz_one(fuzz_env *env, fuzz_bytes input)
{
    if (fuzz_byte(&input))
        input = frame_records(env, input);
    const char *path = fuzz_write_file(env->arena, env->folder, "snapshot", input);
    vd_error err;
    vd_image *image;
    vd_snapshot_label label;
    if (vd_snapshot_file_label(env->arena, path, &label, &err) != VD_OK ||
        vd_snapshot_file_read(path, env->buffers, &image, &err) != VD_OK)
        return false;
    vd_store *store = empty_store(env->arena);
    vd_image_install(fuzz_keep(env, image), store);
    fuzz_use_restored(env, store);
    return true;
}

static void seed_file(fuzz_seeds *seeds, const char *path)
{
    fuzz_bytes file = fuzz_read_file(seeds->env->arena, path);
    fuzz_seed_byte(seeds, 0);
    vd_rope_append(&seeds->open, file.data, file.len);
    fuzz_seed_end(seeds);

    fuzz_seed_byte(seeds, 1);
    fuzz_seed_part(seeds, (fuzz_bytes){PREAMBLE_SIZE, file.data});
    uint64_t length;
    for (size_t at = PREAMBLE_SIZE + CHECKSUM_SIZE; at < file.len; at += length + CHECKSUM_SIZE) {
        memcpy(&length, file.data + at, sizeof length);
        at += sizeof length + CHECKSUM_SIZE;
        fuzz_seed_part(seeds, (fuzz_bytes){length, file.data + at});
    }
    fuzz_seed_end(seeds);
}

void fuzz_make_seeds(fuzz_seeds *seeds)
{
    vd_arena *arena = seeds->env->arena;
    seed_file(seeds, fuzz_fixture(arena, "tests/unit/snapshot_v1"));
    for (int task = 0; task < 3; task++) {
        vd_error err;
        vd_draft draft;
        const vd_image *image = image_of(arena, sample_store(arena, 1, 3, task, 3));
        const char *path = vd_arena_format(arena, "%s/seed", seeds->env->folder);
        assert_ok(vd_draft_open(arena, path, &draft, &err), &err);
        assert_ok(vd_snapshot_file_write(&draft, &(vd_snapshot_owner){"ps", task, 3},
                                         &(vd_snapshot){1, 2, 3}, image, &err),
                  &err);
        assert_ok(vd_draft_close(&draft, &err), &err);
        seed_file(seeds, draft.path);
    }
}
