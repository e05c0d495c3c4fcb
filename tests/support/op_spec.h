/* One node of the C API, described in text, for tables of cases. Any trouble fails the test.
 *
 * Inputs are words such as "f2,3" (a placeholder of that shape, with ? for a size that the graph is
 * not told, or f* for an unknown rank) and "i2,2=0,1,1,0" (a constant with its elements: i is
 * int32, l int64 and b bool). Attrs are words such as "axis=1", "padding=SAME" and "ksize=1,2,2,1".
 */
#ifndef VD_TESTS_SUPPORT_OP_SPEC_H
#define VD_TESTS_SUPPORT_OP_SPEC_H

#include "api/varden.h"
#include "common/shape.h"

/* Makes the input for a word that is not a constant. `kind` is its first letter. */
typedef varden_output *op_spec_input(varden_graph *g, char kind, const vd_shape *shape,
                                     void *context);

enum { OP_SPEC_MOST_INPUTS = 8 };

/* Returns how many there are. */
size_t op_spec_inputs(varden_graph *g, const char *words, op_spec_input *make, void *context,
                      varden_output *inputs[OP_SPEC_MOST_INPUTS]);

/* NULL if the graph fails. `attrs` may be NULL. */
varden_op *op_spec_node(varden_graph *g, const char *type, size_t count, varden_output **inputs,
                        const char *attrs);

#endif
