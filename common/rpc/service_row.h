/* For the files that define a table of vd_service_row. */
#ifndef VD_COMMON_RPC_SERVICE_ROW_H
#define VD_COMMON_RPC_SERVICE_ROW_H

#include "common/rpc/service.h"

/* A method whose messages are STEM_request and STEM_response. The rest is `serve`, and any more. */
#define VD_SERVICE_ROW(path, stem, ...)                                                            \
    {                                                                                              \
        path, &stem##_request__descriptor, &stem##_response__descriptor, __VA_ARGS__               \
    }

#endif
