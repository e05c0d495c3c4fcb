/* A task's /metrics page, in Prometheus's text format. */
#ifndef VD_MASTER_MONITOR_METRICS_H
#define VD_MASTER_MONITOR_METRICS_H

#include "master/task.h"

typedef struct vd_metrics vd_metrics;

/* `task` has a socket, and outlives the result. With `whole_cluster`, each request makes it ask the
 * other tasks for theirs. Refuses an address beyond loopback unless the task is set to be insecure.
 */
VD_NODISCARD vd_code vd_metrics_start(vd_task *task, const char *address, bool whole_cluster,
                                      vd_metrics **out, vd_error *err);

const char *vd_metrics_url(const vd_metrics *metrics);

/* Accepts NULL. */
void vd_metrics_stop(vd_metrics *metrics);

#endif
