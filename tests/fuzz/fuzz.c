#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <ftw.h>
#include <string.h>
#include <unistd.h>

#include "common/digest.h"
#include "common/formats/files.h"
#include "common/quota.h"
#include "common/variant.h"
#include "tests/support/samples.h"

static const char separator[] = "\n--\n";
enum { SEPARATOR_SIZE = sizeof separator - 1 };

fuzz_process fuzz_process_begin(void)
{
    return (fuzz_process){test_folder_new()};
}

void fuzz_process_end(fuzz_process *process)
{
    vd_unref(process->kept);
    test_folder_free(process->scratch);
}

static fuzz_env begin(fuzz_process *process)
{
    fuzz_env env = {vd_arena_new(), vd_buffers_new(), process->scratch->path, process};
    vd_quota_set_limit(env.buffers, FUZZ_MEMORY_LIMIT);
    return env;
}

static int remove_inner(const char *path, const struct stat *status, int kind, struct FTW *where)
{
    (void)status, (void)kind;
    return where->level ? remove(path) : 0;
}

static void end(fuzz_env *env)
{
    vd_unref(env->arena);
    assert_int_equal(vd_quota_held(env->buffers), 0);
    vd_unref(env->buffers);
    assert_int_equal(nftw(env->folder, remove_inner, 8, FTW_DEPTH | FTW_PHYS), 0);
}

bool fuzz_run(fuzz_process *process, fuzz_bytes input)
{
    fuzz_env env = begin(process);
    input.data = vd_arena_copy(env.arena, input.data, input.len);
    bool accepted = fuzz_one(&env, input);
    end(&env);
    return accepted;
}

size_t fuzz_all_seeds(fuzz_process *process, const fuzz_bytes **seeds)
{
    fuzz_env env = begin(process);
    fuzz_seeds made = {&env};
    fuzz_make_seeds(&made);
    fuzz_bytes *all = vd_arena_alloc(process->scratch->arena, made.done.count, sizeof *all);
    for (size_t i = 0; i < made.done.count; i++) {
        fuzz_bytes seed = made.done.items[i];
        all[i] =
            (fuzz_bytes){seed.len, vd_arena_copy(process->scratch->arena, seed.data, seed.len)};
    }
    end(&env);
    *seeds = all;
    return made.done.count;
}

uint8_t fuzz_byte(fuzz_bytes *input)
{
    if (input->len == 0)
        return 0;
    input->len--;
    return *input->data++;
}

fuzz_bytes fuzz_part(fuzz_bytes *input)
{
    const uint8_t *found = memmem(input->data, input->len, separator, SEPARATOR_SIZE);
    fuzz_bytes part = {found ? (size_t)(found - input->data) : input->len, input->data};
    size_t used = part.len + (found ? SEPARATOR_SIZE : 0);
    *input = (fuzz_bytes){input->len - used, input->data + used};
    return part;
}

void fuzz_seed_byte(fuzz_seeds *seeds, unsigned byte)
{
    *vd_rope_extend(&seeds->open, 1) = (uint8_t)byte;
}

void fuzz_seed_part(fuzz_seeds *seeds, fuzz_bytes bytes)
{
    if (bytes.len)
        vd_rope_append(&seeds->open, bytes.data, bytes.len);
    vd_rope_append(&seeds->open, separator, SEPARATOR_SIZE);
}

void fuzz_seed_message(fuzz_seeds *seeds, const void *message)
{
    vd_rope_append_message(&seeds->open, message);
    fuzz_seed_part(seeds, (fuzz_bytes){0});
}

void fuzz_seed_end(fuzz_seeds *seeds)
{
    vd_arena *arena = seeds->env->arena;
    VD_ARENA_PUSH(arena, &seeds->done, flatten_rope(arena, &seeds->open));
}

fuzz_bytes fuzz_read_file(vd_arena *arena, const char *path)
{
    vd_error err;
    vd_input_file file;
    assert_ok(vd_input_file_open(path, &file, &err), &err);
    fuzz_bytes bytes = {file.size, vd_arena_alloc(arena, file.size, 1)};
    assert_ok(vd_input_file_read(&file, 0, bytes.data, bytes.len, &err), &err);
    close(file.fd);
    return bytes;
}

const char *fuzz_write_file(vd_arena *arena, const char *folder, const char *name, fuzz_bytes bytes)
{
    const char *path = vd_arena_format(arena, "%s/%s", folder, name);
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    assert_int_equal(write(file, bytes.data, bytes.len), bytes.len);
    close(file);
    return path;
}

const char *fuzz_fixture(vd_arena *arena, const char *path)
{
    return vd_arena_format(arena, "%s/%s", FUZZ_SOURCE, path);
}

void *fuzz_keep(fuzz_env *env, void *object)
{
    vd_arena_keep(env->arena, object);
    vd_unref(object);
    return object;
}

void fuzz_check_tensor(const vd_tensor *tensor)
{
    vd_error err;
    int64_t count;
    assert_ok(vd_shape_count(&tensor->shape, &count, &err), &err);
    assert_int_equal(count, tensor->count);
    assert_true(vd_dtype_size(tensor->dtype) > 0);
    vd_digest_tensor(tensor);
    for (int64_t i = 0; tensor->dtype == VD_BOOL && i < count; i++)
        if (((const uint8_t *)tensor->data)[i] > 1)
            test_fail(__FILE__, __LINE__, "A bool is neither 0 nor 1");
    for (int64_t i = 0; tensor->dtype == VD_VARIANT && i < count; i++) {
        const vd_variant *variant = vd_variant_at(tensor, i);
        if (variant)
            assert_true(variant->depth <= VD_MAX_VARIANT_DEPTH);
    }
}
