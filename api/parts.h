/* Wholes and their parts in a graph: what split variables and tables share. */
#ifndef VD_API_PARTS_H
#define VD_API_PARTS_H

#include "api/gradients/rules.h"
#include "common/digest.h"

/* What a table does where a split variable would work on rows that it can count. A table's `value`
 * is any output that stands for it, of a node that has its name. Its parts' gradients are sparse,
 * with ids for rows, and come from the rule of the op that takes a part's `handle`. */
struct vd_table_hooks {
    /* For varden_gather. */
    varden_output *(*gather)(varden_graph *g, const vd_variable *table, varden_output *ids);
    /* A new bool scalar, in a scope beside the part. */
    varden_output *(*is_initialized)(varden_graph *g, const vd_variable *part);
    /* One update of a part, after `ready`. `step` counts from 0, or is NULL. */
    varden_op *(*update)(const varden_optimizer *optimizer, const vd_variable *part,
                         vd_gradient gradient, varden_output *step, varden_op *ready);
    /* Of the whole table. It must add no node. */
    vd_code (*digest)(varden_session *session, const vd_variable *table, vd_digest *out,
                      vd_error *err);
};

/* Marks the node that is being built as part `index` of `whole`, and under varden_place_variables
 * sends it to that part's task. */
void vd_mark_part(varden_graph *g, varden_op_builder *b, const char *whole, int index);

#endif
