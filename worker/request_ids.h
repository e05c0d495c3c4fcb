/* Remembers recent request ids, so that a call that a client retries does not run twice. */
#ifndef VD_WORKER_REQUEST_IDS_H
#define VD_WORKER_REQUEST_IDS_H

#include <stdint.h>

#include "common/error.h"

enum { VD_REMEMBERED_REQUESTS = 100000 };

typedef struct vd_request_ids vd_request_ids;

vd_request_ids *vd_request_ids_new(void);
void vd_request_ids_free(vd_request_ids *ids);

/* Any thread. ABORTED for a repeat; the id 0 is never one. */
VD_NODISCARD vd_code vd_request_ids_admit(vd_request_ids *ids, int64_t id, const char *method,
                                          vd_error *err);

#endif
