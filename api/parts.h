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

/* The split variable or table that `output` is, or NULL. */
static inline const vd_variable *vd_whole_of(const varden_output *output)
{
    return output && output->variable && output->variable->part_count ? output->variable : NULL;
}

/* `outputs`, with the `value` of each of its parts in the place of a whole. */
vd_outputs vd_leaves(varden_graph *g, size_t count, varden_output *const *outputs);

/* The rest is for split variables alone. */

/* A value of the whole shape, from one piece for each part. */
varden_output *vd_join_parts(varden_graph *g, const char *name, const vd_variable *whole,
                             varden_output *const *pieces);

/* The same, named "WHOLE/NAME", with pieces that `of_part` makes from the parts' `value`. */
varden_output *vd_join_each(varden_graph *g, const char *name, const vd_variable *whole,
                            varden_output *(*of_part)(varden_graph *g, varden_output *part));

/* One piece of `value` for each part. Those of a variable that is split alike are its own parts.
 * The list is never NULL. */
varden_output **vd_cut_like(varden_graph *g, const vd_variable *whole, varden_output *value);

/* The pieces that `value` was joined from, if they fit the parts, or else NULL. Using them goes
 * around a feed of `value`. */
varden_output **vd_joined_pieces(varden_graph *g, const vd_variable *whole, varden_output *value);

/* Begins one of the ops of worker/ops/parts.c. */
varden_op_builder *vd_begin_routing(varden_graph *g, const char *type, const vd_variable *whole,
                                    varden_output *indices, bool is_nd);

/* Gather, or GatherNd, in which each part sends only the chosen elements that it holds. */
varden_output *vd_gather_parts(varden_graph *g, const vd_variable *whole, varden_output *indices,
                               bool is_nd);

/* For varden_build_finish: the first whole that a node asks for itself, if any; what is built in
 * the node's place; and the graph's failure, and NULL, for a node that cannot take a whole. */
const vd_variable *vd_whole_asked_for(const varden_op_builder *b);
varden_op *vd_build_on_parts(varden_op_builder *b, const vd_variable *whole);
void *vd_refuse_whole(const varden_op_builder *b, const vd_variable *whole);

#endif
