/* Gathers a running cluster's variables and tables into one checkpoint on the caller's disk. It
 * holds one chunk at a time, and blocks. */
#ifndef VD_MASTER_EXPORT_H
#define VD_MASTER_EXPORT_H

#include <stdint.h>

#include "common/error.h"

typedef struct {
    const char *target; /* "grpc://host:port", of any varden task. */
    const char *tls;    /* A TLS folder, or NULL. */
    int64_t timeout_ms; /* For each answer. */
} vd_export_source;

/* `*step` is that of the run of training, or -1 if there is none. A failure leaves `prefix` as it
 * was. */
VD_NODISCARD vd_code vd_export_cluster(const vd_export_source *source, const char *prefix,
                                       int64_t *step, vd_error *err);

#endif
