/* Attrs of our own, by which one layer tells another something about a node. TensorFlow ignores
 * attrs that start with an underscore. */
#ifndef VD_COMMON_GRAPH_MARKS_H
#define VD_COMMON_GRAPH_MARKS_H

/* From a client to the master. */

/* String, on a variable: "round_robin" or "by_size" picks its task in the job that it asks for. */
#define VD_MARK_SPREAD "_varden_spread"
/* Bool, on an assignment: reads in the same step wait for it even if the variable has a value. */
#define VD_MARK_INITIALIZER "_varden_initializer"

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
