/* How a step fails toward a caller that has set store_errors_in_response_body. As a gRPC status,
 * UNAVAILABLE would make a stock caller repeat the step. */
#ifndef VD_WORKER_ERROR_REPLY_H
#define VD_WORKER_ERROR_REPLY_H

#include "common/rpc/rpc.h"

/* `response` points to an empty RunStepResponse or RunGraphResponse. */
#define VD_REPLY_WITH_ERROR(request, response, err)                                                \
    do {                                                                                           \
        (response)->status_code = (int32_t)(err)->code;                                            \
        (response)->status_error_message = (char *)(err)->message;                                 \
        vd_request_reply_message(request, response);                                               \
    } while (0)

#endif
