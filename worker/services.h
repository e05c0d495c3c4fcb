/* The methods that the worker half of a task serves. */
#ifndef VD_WORKER_SERVICES_H
#define VD_WORKER_SERVICES_H

#include "proto/tensorflow/worker.pb-c.h"
#include "worker/worker.h"

/* tensorflow.WorkerService. */
void vd_add_worker_service(vd_services *services, vd_worker *worker);

/* varden.v1.Task. */
void vd_add_task_service(vd_services *services, vd_worker *worker);

/* The two methods of the first that carry tensors. Their context is the worker. */
void vd_serve_run_graph(void *context, vd_request *request);
void vd_serve_recv_tensor(void *context, vd_request *request);

/* What GetStatus answers. */
Tensorflow__GetStatusResponse *vd_worker_status(const vd_worker *worker, vd_arena *arena);

/* A graph handle is a program's id in hex. */
static inline uint64_t vd_graph_handle_id(const char *handle)
{
    return strtoull(handle, NULL, 16);
}

#endif
