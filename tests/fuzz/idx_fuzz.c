/* IDX files, alone and as a folder of images. The input is a byte of flags, the images and the
 * labels. The harness gzips a file whose flag is set, so that its checksum is right. */
#include "common/formats/idx.h"
#include "common/formats/image_set.h"
#include "tests/fuzz/fuzz.h"

enum { GZIP_IMAGES = 1, GZIP_LABELS = 2, AS_A_SET = 4 };

static const char *put(fuzz_env *env, const char *name, fuzz_bytes bytes, bool gzip)
{
    if (!gzip)
        return fuzz_write_file(env->arena, env->folder, name, bytes);
    return test_folder_write(&(test_folder){env->folder, env->arena},
                             vd_arena_format(env->arena, "%s.gz", name), bytes.data, bytes.len);
}

static void check_examples(const vd_examples *examples, int classes)
{
    fuzz_check_tensor(examples->images);
    assert_true(examples->images->shape.rank == 4 && examples->images->count > 0);
    assert_int_equal(examples->images->shape.dims[0], examples->labels->count);
    for (int64_t i = 0; i < examples->labels->count; i++)
        assert_true(((const uint8_t *)examples->labels->data)[i] < classes);
}

static void read_set(fuzz_env *env)
{
    vd_error err;
    vd_image_set set;
    if (vd_image_set_read(env->folder, &set, &err) != VD_OK)
        return;
    check_examples(&set.train, set.classes);
    check_examples(&set.test, set.classes);
    vd_image_set_end(&set);
}

bool fuzz_one(fuzz_env *env, fuzz_bytes input)
{
    uint8_t flags = fuzz_byte(&input);
    fuzz_bytes images = fuzz_part(&input), labels = fuzz_part(&input);
    const char *path = put(env, "train-images-idx3-ubyte", images, flags & GZIP_IMAGES);
    vd_error err;
    vd_tensor *tensor;
    if (vd_idx_read(path, &tensor, &err) != VD_OK) {
        assert_contains(err.message, path);
        return false;
    }
    fuzz_check_tensor(fuzz_keep(env, tensor));
    if (images.data[0] == 0)
        assert_memory_equal(tensor->data, images.data + images.len - tensor->count, tensor->count);
    if (flags & AS_A_SET) {
        put(env, "train-labels-idx1-ubyte", labels, flags & GZIP_LABELS);
        put(env, "t10k-images-idx3-ubyte", input.len ? fuzz_part(&input) : images, false);
        put(env, "t10k-labels-idx1-ubyte", input.len ? fuzz_part(&input) : labels, false);
        read_set(env);
    }
    return true;
}

void fuzz_make_seeds(fuzz_seeds *seeds)
{
    uint8_t pixels[] = {0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 10, 20, 30, 40};
    uint8_t classes[] = {0, 0, 8, 1, 0, 0, 0, 2, 1, 0};
    fuzz_bytes images = {sizeof pixels, pixels}, labels = {sizeof classes, classes};
    fuzz_bytes gzipped = fuzz_read_file(seeds->env->arena, put(seeds->env, "seed", images, true));
    for (unsigned flags = 0; flags < 2 * AS_A_SET; flags++) {
        fuzz_seed_byte(seeds, flags);
        fuzz_seed_part(seeds, flags == GZIP_LABELS ? gzipped : images);
        fuzz_seed_part(seeds, labels);
        if (flags == AS_A_SET)
            fuzz_seed_part(seeds, images);
        fuzz_seed_end(seeds);
    }
}
