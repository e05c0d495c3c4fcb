/* Short ways to build nodes that the C API has no function for. */
#ifndef VD_TESTS_SUPPORT_CLIENT_OPS_H
#define VD_TESTS_SUPPORT_CLIENT_OPS_H

#include "api/varden.h"

varden_output *text_constant(varden_graph *g, const char *value);

/* A node with these single inputs, which may get more, and attrs. */
varden_op_builder *begin_op(varden_graph *g, const char *op, size_t count,
                            varden_output *const *inputs);
varden_output *first_output(varden_op_builder *builder);

/* An unbounded queue of one component, and the op that adds to it. */
varden_output *new_queue(varden_graph *g, varden_dtype dtype);
varden_op *enqueue(varden_graph *g, varden_output *queue, varden_output *value);

/* `op` is the kind of table. */
varden_output *new_lookup_table(varden_graph *g, const char *op, varden_dtype key,
                                varden_dtype value);

#endif
