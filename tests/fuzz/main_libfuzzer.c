/* libFuzzer's entry points. With $VARDEN_FUZZ_SEEDS, the seeds are first written to that folder. */
#include <string.h>

#include "tests/fuzz/mutate.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

/* libFuzzer passes no context. */
static fuzz_process process;

static void end_process(void)
{
    fuzz_process_end(&process);
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    (void)argc, (void)argv;
    process = fuzz_process_begin();
    atexit(end_process);
    vd_arena *arena = process.scratch->arena;
    const char *folder = getenv("VARDEN_FUZZ_SEEDS");
    const fuzz_bytes *seeds;
    for (size_t i = folder ? fuzz_all_seeds(&process, &seeds) : 0; i-- > 0;)
        fuzz_write_file(arena, folder, vd_arena_format(arena, "seed-%zu", i), seeds[i]);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_run(&process, (fuzz_bytes){size, (uint8_t *)data});
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    if (!fuzz_part_type || seed % 8 == 0)
        return LLVMFuzzerMutate(data, size, max_size);
    vd_arena *arena = vd_arena_new();
    fuzz_bytes changed = fuzz_mutate(arena, (fuzz_bytes){size, data}, seed, LLVMFuzzerMutate);
    bool fits = changed.len > 0 && changed.len <= max_size;
    if (fits)
        memcpy(data, changed.data, changed.len);
    vd_unref(arena);
    return fits ? changed.len : LLVMFuzzerMutate(data, size, max_size);
}
