/* Changes protobuf messages field by field, so that they still parse and reach what lies behind. */
#ifndef VD_TESTS_FUZZ_MUTATE_H
#define VD_TESTS_FUZZ_MUTATE_H

#include "tests/fuzz/fuzz.h"

/* Changes bytes in place, and returns how many there then are. */
typedef size_t fuzz_byte_mutator(uint8_t *data, size_t size, size_t max_size);

/* The input with one part changed, in `arena`. Empty if that part is not a message. */
fuzz_bytes fuzz_mutate(vd_arena *arena, fuzz_bytes input, uint64_t seed,
                       fuzz_byte_mutator *mutate_bytes);

#endif
