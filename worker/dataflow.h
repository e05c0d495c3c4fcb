/* Which instructions of a run are ready, given the values produced so far. No locks: the executor
 * lets one thread in at a time.
 *
 * Every value belongs to one iteration of one loop frame, and is live or dead (NULL). An
 * instruction is ready when all its inputs have come, and dead if any of them is; a Merge is ready
 * with its first live input. An iteration ends when nothing in it is ready or running and the one
 * before it has ended, and a frame ends with its last iteration. */
#ifndef VD_WORKER_DATAFLOW_H
#define VD_WORKER_DATAFLOW_H

#include "worker/program.h"

typedef struct vd_iteration vd_iteration;

typedef struct {
    const vd_instruction *instruction;
    vd_iteration *iteration;
    vd_tensor **in; /* Its input slots, which whoever runs it empties. */
    bool dead;
} vd_ready;

typedef struct {
    const vd_program *program;
    struct vd_loop *root;
    VD_VEC(vd_ready) queue;
    size_t queue_head;
} vd_dataflow;

void vd_dataflow_start(vd_dataflow *flow, const vd_program *program);

/* Releases every value, at whatever point the run has reached. */
void vd_dataflow_end(vd_dataflow *flow);

/* The instruction that has been ready longest; false if none is. */
bool vd_dataflow_next(vd_dataflow *flow, vd_ready *ready);

/* Puts back an instruction that was taken and could not run yet. */
void vd_dataflow_retry(vd_dataflow *flow, vd_ready ready);

/* Passes on the outputs of an instruction, taking their references and leaving `out` all NULL.
 * If `ready->dead`, its control edges are dead too. */
void vd_dataflow_finish(vd_dataflow *flow, const vd_ready *ready, vd_tensor **out);

/* The rendezvous key of a _Send or _Recv. */
vd_key vd_ready_key(const vd_ready *ready);

#endif
