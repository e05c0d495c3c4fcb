/* When each node of a traced step ran, on this task and on those that report to it. Reference-
 * counted. Any thread. */
#ifndef VD_WORKER_TRACE_H
#define VD_WORKER_TRACE_H

#include "common/clock.h"
#include "common/graph/graph.h"
#include "proto/tensorflow/config.pb-c.h"

/* Of one task's nodes. Later ones, as of a long loop, are left out. */
enum { VD_MAX_TRACED_NODES = 100000, VD_MAX_TRACED_TEXT = 32 << 20 };

typedef struct vd_trace vd_trace;

vd_trace *vd_trace_new(void);

/* Copies what it needs of `node`, which ran on `task`. */
void vd_trace_note(vd_trace *trace, const char *task, const vd_node *node, vd_time began,
                   vd_time ended);

/* Adds another task's, or nothing for NULL. Keeps a reference to `owner`, which holds them. */
void vd_trace_merge(vd_trace *trace, const Tensorflow__StepStats *stats, vd_arena *owner);

/* What it has so far, valid as long as `arena`. */
Tensorflow__StepStats *vd_trace_stats(vd_trace *trace, vd_arena *arena);

#endif
