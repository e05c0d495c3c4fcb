/* Numbers, shapes and tensors from a stream of choices, with the values that break things. A choice
 * of zero gives the most ordinary one. */
#ifndef VD_TESTS_FUZZ_ODD_VALUES_H
#define VD_TESTS_FUZZ_ODD_VALUES_H

#include "tests/fuzz/fuzz.h"

int64_t odd_int(fuzz_bytes *choices);
double odd_float(fuzz_bytes *choices);
const char *odd_text(fuzz_bytes *choices);

/* One that tensors can have. `allowed` has a bit for each type, or is 0 for any. */
vd_dtype odd_dtype(fuzz_bytes *choices, uint32_t allowed);

/* These shapes have few elements, or else none and perhaps huge dimensions. */
vd_shape odd_shape(fuzz_bytes *choices);
vd_shape odd_shape_near(fuzz_bytes *choices, const vd_shape *model);

/* Leaves handles and variants alone. */
void odd_set_element(fuzz_bytes *choices, vd_tensor *tensor, int64_t i);

/* In `arena`. */
vd_tensor *odd_tensor(vd_arena *arena, fuzz_bytes *choices, vd_dtype dtype, const vd_shape *shape);

#endif
