/* Where random ops get their Philox streams. */
#ifndef VD_WORKER_OPS_RANDOM_STREAM_H
#define VD_WORKER_OPS_RANDOM_STREAM_H

#include "common/philox.h"
#include "worker/op.h"

/* What a stateful random op's row starts its attrs with, and its flags. */
#define VD_SEED_ATTRS "seed: int = 0, seed2: int = 0, "
enum { VD_RANDOM_FLAGS = VD_OP_STATEFUL | VD_OP_RANDOM, VD_SEED_ATTR_COUNT = 2 };

/* The start of the stream for a node's attrs seed and seed2. If both are 0 it comes from the
 * cluster seed and the node's name, and from the task's too unless the values initialize state. */
vd_philox vd_node_stream(const vd_kernel *kernel);

/* A node's position in its stream, which every plan of a session shares. */
typedef struct vd_random_stream vd_random_stream;

/* For `prepare`. Valid as long as the kernel. */
vd_random_stream *vd_random_stream_of(const vd_kernel *kernel);

/* A whole `prepare`, for a kernel whose only state is its stream. */
vd_code vd_prepare_random(vd_kernel *kernel, vd_error *err);

/* Any thread. Returns the current position, and moves on by `blocks`. */
vd_philox vd_random_reserve(vd_random_stream *stream, uint64_t blocks);

/* The stream of a stateless op, from the pair of seeds at input `i`. */
VD_NODISCARD vd_code vd_input_seeds(vd_call *c, int i, vd_philox *stream);

/* The same from the inputs key, counter and alg, which start at `i`. */
VD_NODISCARD vd_code vd_input_key_counter(vd_call *c, int i, vd_philox *stream);
enum { VD_ALGORITHM_PHILOX = 1, VD_ALGORITHM_AUTOMATIC = 3 };

#endif
