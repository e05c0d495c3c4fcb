#include "common/rpc/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "common/formats/data_file.h"
#include "common/memory.h"

enum { MAX_FILE_BYTES = 4 << 20 };

static int use_authority(SSL_CTX *context, const char *path)
{
    return SSL_CTX_load_verify_locations(context, path, NULL);
}

static int use_key(SSL_CTX *context, const char *path)
{
    return SSL_CTX_use_PrivateKey_file(context, path, SSL_FILETYPE_PEM);
}

static vd_code load_file(vd_tls *tls, const char *name, const char *role,
                         int (*use)(SSL_CTX *context, const char *path), char **text, vd_error *err)
{
    char *path = vd_format("%s/%s", tls->folder, name);
    vd_data_file file;
    vd_code rc = vd_data_file_read(path, MAX_FILE_BYTES, &file, err);
    if (rc == VD_OK) {
        *text = vd_format("%.*s", (int)file.size, file.size ? (const char *)file.bytes : "");
        OPENSSL_cleanse(file.bytes, file.size);
        free(file.bytes);
        ERR_clear_error();
        if (use(tls->context, path) != 1) {
            const char *reason = ERR_reason_error_string(ERR_peek_error());
            rc = vd_fail(err, VD_INVALID_ARGUMENT, "%s is not %s in PEM form (%s)", path, role,
                         reason ? reason : "it cannot be read");
        }
    }
    free(path);
    return rc;
}

vd_code vd_tls_check_dates(const vd_tls *tls, vd_error *err)
{
    const X509 *own = SSL_CTX_get0_certificate(tls->context);
    bool is_early = X509_cmp_current_time(X509_get0_notBefore(own)) > 0;
    if (!is_early && X509_cmp_current_time(X509_get0_notAfter(own)) > 0)
        return VD_OK;
    struct tm when = {0};
    char date[32];
    ASN1_TIME_to_tm(is_early ? X509_get0_notBefore(own) : X509_get0_notAfter(own), &when);
    strftime(date, sizeof date, "%Y-%m-%d %H:%M UTC", &when);
    return vd_fail(err, VD_UNAUTHENTICATED, "%s/" VD_CERTIFICATE_FILE " %s %s", tls->folder,
                   is_early ? "is not valid until" : "expired on", date);
}

static vd_code load(vd_tls *tls, vd_error *err)
{
    /* An empty passphrase, or OpenSSL would ask the terminal for one. */
    SSL_CTX_set_default_passwd_cb_userdata(tls->context, "");
    VD_TRY(load_file(tls, VD_AUTHORITY_FILE, "an authority's certificate", use_authority,
                     &tls->authority, err));
    VD_TRY(
        load_file(tls, VD_KEY_FILE, "a private key with no passphrase", use_key, &tls->key, err));
    VD_TRY(load_file(tls, VD_CERTIFICATE_FILE, "a usable certificate",
                     SSL_CTX_use_certificate_chain_file, &tls->certificate, err));
    if (SSL_CTX_check_private_key(tls->context) != 1)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "%s/" VD_KEY_FILE " is not the key of %s/" VD_CERTIFICATE_FILE, tls->folder,
                       tls->folder);
    tls->has_cluster_name = X509_check_host(SSL_CTX_get0_certificate(tls->context), VD_CLUSTER_NAME,
                                            0, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT, NULL) == 1;
    return vd_tls_check_dates(tls, err);
}

vd_code vd_tls_load(const char *folder, vd_tls **out, vd_error *err)
{
    vd_tls *tls = VD_NEW(vd_tls);
    tls->folder = vd_strdup(folder);
    tls->context = SSL_CTX_new(TLS_client_method());
    if (!tls->context)
        vd_out_of_memory();
    vd_code rc = load(tls, err);
    ERR_clear_error(); /* gRPC may later read this thread's queue of errors as its own. */
    if (rc == VD_OK)
        *out = tls;
    else
        vd_tls_free(tls);
    return vd_error_wrap(err, rc, "Cannot set up TLS");
}

void vd_tls_free(vd_tls *tls)
{
    if (!tls)
        return;
    SSL_CTX_free(tls->context);
    if (tls->key)
        OPENSSL_cleanse(tls->key, strlen(tls->key));
    free(tls->key);
    free(tls->certificate);
    free(tls->authority);
    free(tls->folder);
    free(tls);
}
