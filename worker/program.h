/* A partition compiled for the executor: kernels made, edges resolved to slots, nothing left to
 * look up by name. Shared by every step that runs it, and ended with vd_unref. */
#ifndef VD_WORKER_PROGRAM_H
#define VD_WORKER_PROGRAM_H

#include "common/graph/topology.h"
#include "worker/op_table.h"
#include "worker/route.h"
#include "worker/session.h"

typedef struct vd_instruction vd_instruction;

typedef struct {
    const vd_instruction *target;
    int output, input; /* Both VD_CONTROL on a control edge. */
    bool is_last_use;  /* Of this output, whose reference then moves instead of being copied. */
} vd_wire;

/* A read that may have to wait for its variable's assignment: see common/graph/marks.h. */
typedef struct {
    int input, gate;
    bool always;
} vd_gate_wait;

/* What a kernel's latest run took, from which the executor guesses the next. */
typedef struct {
    atomic_llong nanoseconds; /* Negative until it has run. */
    atomic_llong input_bytes;
} vd_cost;

struct vd_instruction {
    vd_kernel kernel; /* Without an `op` for a feed or a fetch. */
    vd_flow flow;
    int index;      /* Among the instructions of its frame. */
    int first_slot; /* Of its inputs, among the slots of its frame. */
    const vd_wire *wires, *wires_end;
    vd_cost *cost;

    int child_frame;       /* Enter. */
    bool is_constant;      /* Enter. */
    int exit_index;        /* Exit: its place in its frame's exits. */
    int dead_limit;        /* Merge: how many dead inputs make it dead. */
    const vd_route *route; /* _Send and _Recv. */

    int opens_gate; /* Or -1. */
    int wait_count;
    const vd_gate_wait *waits;
};

/* An instruction's progress in one iteration. */
typedef struct {
    int missing;    /* Inputs yet to come. For a Merge, control inputs only. */
    int dead;       /* Dead inputs so far. */
    int live_input; /* Merge: 1 + the input that came first; 0 for none yet; -1 once it has run. */
} vd_progress;

typedef struct {
    uint64_t name_hash;
    int slot_count, enter_count;
    int child_count, child_index; /* The frames directly inside it, and its place in its parent. */
    int64_t parallel_iterations;
    VD_VEC(vd_progress) start; /* By instruction index. */
    VD_VEC(const vd_instruction *) exits;
} vd_frame_layout;

typedef struct {
    vd_object base;
    vd_worker_session *session;
    vd_graph *graph;
    vd_instruction *instructions; /* By node id. */
    size_t kernel_count;
    vd_frame_layout *frames;
    VD_VEC(const vd_instruction *) roots;
    VD_VEC(int) gate_assignments; /* For each gate, how many instructions can open it. */
    vd_peers peers;
    int max_outputs;
    bool serves_pulls; /* Whether a value may have to outlive the run, until RecvTensor takes it. */
} vd_program;

/* Takes over `graph`, also on failure. */
VD_NODISCARD vd_code vd_program_new(vd_graph *graph, const vd_op_table *ops,
                                    vd_worker_session *session, vd_program **out, vd_error *err);

#endif
