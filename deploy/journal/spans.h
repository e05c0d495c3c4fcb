/* From step stats to the JSON events that Perfetto and Chrome's trace viewer read. */
#ifndef VD_DEPLOY_JOURNAL_SPANS_H
#define VD_DEPLOY_JOURNAL_SPANS_H

#include <jansson.h>

#include "common/cluster.h"
#include "proto/tensorflow/config.pb-c.h"

/* A new array. Each task is a process, in which the member that ran the step has lanes of its own:
 * as many as it takes for no two spans of a lane to overlap. Sorts the nodes of `stats`. */
json_t *vd_spans_of(Tensorflow__StepStats *stats, const vd_cluster *cluster,
                    const vd_member *runner, int64_t step, int replica);

#endif
