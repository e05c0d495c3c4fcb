#ifndef VD_TESTS_FUZZ_RESTORED_H
#define VD_TESTS_FUZZ_RESTORED_H

#include "ps/store.h"
#include "tests/fuzz/fuzz.h"

/* Does what a task would next do with state that came from a file: reads it, describes it for a
 * checkpoint, and trains its tables. */
void fuzz_use_restored(fuzz_env *env, vd_store *store);

#endif
