/* Attrs of our own, by which one layer tells another something about a node. TensorFlow ignores
 * attrs that start with an underscore. */
#ifndef VD_COMMON_GRAPH_MARKS_H
#define VD_COMMON_GRAPH_MARKS_H

/* TensorFlow's own: each string of the attr _class is this, and a node to share a device with. */
#define VD_COLOCATION_PREFIX "loc:@"

/* From a client to the master. */

/* String, on a variable or table: "round_robin", "by_size" or "by_name" picks its task in the job
 * that it asks for. By name, a part goes where vd_part_task says. */
#define VD_MARK_SPREAD "_varden_spread"
/* On a part of a variable or table: the whole's name (a string), and the part's index (an int). */
#define VD_MARK_PART_OF "_varden_part_of"
#define VD_MARK_PART_INDEX "_varden_part_index"
/* Shape, on a part of a variable: that of the whole. */
#define VD_MARK_WHOLE_SHAPE "_varden_whole_shape"
/* Bool, on an assignment: reads in the same step wait for it even if the variable has a value. */
#define VD_MARK_INITIALIZER "_varden_initializer"

/* From one graph pass to a later one. */

/* Bool, on a node that the step must run even if nothing uses it. */
#define VD_MARK_TARGET "_varden_target"
/* Bool, on a node that only forwards its input 0, and is best placed beside it. */
#define VD_MARK_FOLLOWS "_varden_follows"
/* Bool, on a node of an unknown op in a function: which outputs its users mean is not known. */
#define VD_MARK_UNKNOWN_PORTS "_varden_unknown_ports"

/* From the master to the executor. A gate belongs to one variable in one step. It opens when one
 * of its assignments has run, or all have turned out dead. Gates are numbered from 0 in a plan. */

/* Int, on an assignment outside any loop: the gate that it opens. */
#define VD_MARK_OPENS_GATE "_varden_opens_gate"
/* Ints, in threes: an input that is a variable, its gate, and 1 to wait even if it has a value. */
#define VD_MARK_AWAITS_GATES "_varden_awaits_gates"
/* String, on a read that no assignment can precede: the cycle, added to its error. */
#define VD_MARK_INIT_CYCLE "_varden_init_cycle"
/* Bool, on a random op whose values only reach assignments: its seed leaves out the task. */
#define VD_MARK_INITIAL_VALUE "_varden_initial_value"
/* Bool, on a _Send and its _Recv between two varden tasks: the value goes over their link. */
#define VD_MARK_PUSHED "_varden_pushed"
/* Int, on the _Recv of a feed or the _Send of a fetch: its position in the step's list. Such a
 * node is never bound to a signature, and so needs no other attr, not even a type. */
#define VD_MARK_SLOT "_varden_slot"

#endif
