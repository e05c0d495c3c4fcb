/* The methods that the master half of a task serves. */
#ifndef VD_MASTER_SERVICES_H
#define VD_MASTER_SERVICES_H

#include "master/plan.h"

/* tensorflow.MasterService. */
void vd_add_master_service(vd_services *services, vd_master *master);

/* The two of its methods that carry tensors. Their context is the master. */
void vd_serve_run_step(void *context, vd_request *request);
void vd_serve_run_callable(void *context, vd_request *request);

/* What a session keeps for a callable's handle. */
typedef struct {
    vd_object base;
    vd_plan *plan;
    int64_t timeout_ms;
    bool is_traced;
} vd_callable;

/* A repeated string field of a request, as vd_names. */
#define VD_FIELD_NAMES(message, field)                                                             \
    ((vd_names){(const char *const *)(message)->field, (message)->n_##field})

#endif
