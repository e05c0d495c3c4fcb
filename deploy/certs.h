/* A cluster's certificates, and the flag that names them. */
#ifndef VD_DEPLOY_CERTS_H
#define VD_DEPLOY_CERTS_H

#include "deploy/command.h"

enum { VD_CERTIFICATE_DAYS = 3650 };

/* Only needed to make more certificates. It belongs on no other machine. */
#define VD_AUTHORITY_KEY_FILE "ca-key.pem"

/* Makes a TLS folder with a new authority. It fails with ALREADY_EXISTS rather than replace a file,
 * and a failure leaves none of its own. */
VD_NODISCARD vd_code vd_certs_make(const char *folder, int days, vd_error *err);

/* The same under the authority of an earlier folder, whose key is not copied. */
VD_NODISCARD vd_code vd_certs_issue(const char *folder, const char *authority, int days,
                                    vd_error *err);

/* The row of --tls. Sets `*folder` to its default: VARDEN_TLS, or NULL. */
vd_flag vd_tls_flag(const char **folder);

#endif
