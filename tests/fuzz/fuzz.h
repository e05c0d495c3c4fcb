/* What a fuzz target defines, and what it may use. A target works on bytes, in its own process,
 * and opens no socket. It reports a fault by crashing or by a failed assertion. */
#ifndef VD_TESTS_FUZZ_FUZZ_H
#define VD_TESTS_FUZZ_FUZZ_H

#include "common/tensor.h"
#include "common/wire/rope.h"
#include "tests/support/folder.h"

typedef ProtobufCBinaryData fuzz_bytes;

/* What lasts from one input to the next. */
typedef struct {
    test_folder *scratch;
    void *kept; /* The target's own: a reference to something that is slow to make, or NULL. */
} fuzz_process;

/* One input's surroundings. When it ends, all memory must have been given back to `buffers`. */
typedef struct {
    vd_arena *arena;
    vd_buffers *buffers; /* Limited to FUZZ_MEMORY_LIMIT. */
    const char *folder;  /* Empty at first. */
    fuzz_process *process;
} fuzz_env;

enum { FUZZ_MEMORY_LIMIT = 4 << 20 };

typedef struct {
    fuzz_env *env;
    vd_rope open; /* The seed that is being written. */
    VD_VEC(fuzz_bytes) done;
} fuzz_seeds;

/* Each target defines these two. The first says whether the product accepted the input, which it
 * must for many seeds: so a change of format cannot leave a target stuck at the first check. */
bool fuzz_one(fuzz_env *env, fuzz_bytes input);
void fuzz_make_seeds(fuzz_seeds *seeds);

/* A target whose parts are protobuf messages defines this too, and has them changed field by field
 * (mutate.h). It consumes what precedes the message. */
__attribute__((weak)) const ProtobufCMessageDescriptor *fuzz_part_type(fuzz_bytes *part);

/* For the two main programs. The seeds last as long as the process. */
fuzz_process fuzz_process_begin(void);
void fuzz_process_end(fuzz_process *process);
bool fuzz_run(fuzz_process *process, fuzz_bytes input);
size_t fuzz_all_seeds(fuzz_process *process, const fuzz_bytes **seeds);

/* Reading an input. Past its end come zeros and empty parts. */

uint8_t fuzz_byte(fuzz_bytes *input);
#define FUZZ_PICK(input, array) ((array)[fuzz_byte(input) % VD_COUNT(array)])

/* The bytes up to the next separator. Unlike a length, that survives an insertion. */
fuzz_bytes fuzz_part(fuzz_bytes *input);

/* Writing a seed. */

void fuzz_seed_byte(fuzz_seeds *seeds, unsigned byte);
void fuzz_seed_part(fuzz_seeds *seeds, fuzz_bytes bytes);
void fuzz_seed_message(fuzz_seeds *seeds, const void *message);
void fuzz_seed_end(fuzz_seeds *seeds);

/* Files. What is returned lives in `arena`. */

fuzz_bytes fuzz_read_file(vd_arena *arena, const char *path);
const char *fuzz_write_file(vd_arena *arena, const char *folder, const char *name,
                            fuzz_bytes bytes);

/* `path` starts at the top of the source tree. */
const char *fuzz_fixture(vd_arena *arena, const char *path);

/* Hands the caller's reference over to the arena. */
void *fuzz_keep(fuzz_env *env, void *object);

/* Checks that a tensor which the product made is well formed, and touches all of its bytes. */
void fuzz_check_tensor(const vd_tensor *tensor);

#endif
