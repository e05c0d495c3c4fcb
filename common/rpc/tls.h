/* A TLS folder, read and checked once. It does not change, so any thread may use it. */
#ifndef VD_COMMON_RPC_TLS_H
#define VD_COMMON_RPC_TLS_H

#include <stdbool.h>

#include "common/error.h"

/* One whose own certificate has this DNS name expects it of every server, wherever that is. Anyone
 * else expects the host that was dialled. */
#define VD_CLUSTER_NAME "varden"

#define VD_AUTHORITY_FILE "ca.pem"
#define VD_CERTIFICATE_FILE "cert.pem"
#define VD_KEY_FILE "key.pem"

typedef struct {
    char *folder;
    char *authority, *certificate, *key; /* PEM. */
    bool has_cluster_name;
    struct ssl_ctx_st *context; /* The same for OpenSSL, as a client. */
} vd_tls;

VD_NODISCARD vd_code vd_tls_load(const char *folder, vd_tls **out, vd_error *err);

/* Accepts NULL. */
void vd_tls_free(vd_tls *tls);

/* Fails with UNAUTHENTICATED if our certificate is not valid at this time. */
VD_NODISCARD vd_code vd_tls_check_dates(const vd_tls *tls, vd_error *err);

/* gRPC reports every failed handshake as a closed socket. This connects to "host:port" itself, and
 * fails with UNAUTHENTICATED and the reason if the two ends cannot agree. It gives VD_OK when in
 * doubt. `tls` is NULL for plaintext. Blocks for up to a few seconds, on a thread that does not
 * take SIGPIPE. */
VD_NODISCARD vd_code vd_tls_diagnose(const vd_tls *tls, const char *address, vd_error *err);

#endif
