#include "deploy/certs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include "common/formats/files.h"
#include "common/hash.h"
#include "common/rpc/tls.h"

/* The clocks of a cluster's machines may differ by this much. */
enum { BACKDATED_SECONDS = 24 * 3600, SERIAL_BITS = 127 };

typedef struct {
    X509 *certificate;
    EVP_PKEY *key;
} identity;

static void release(identity *who)
{
    X509_free(who->certificate);
    EVP_PKEY_free(who->key);
}

static bool add_extensions(X509 *certificate, X509 *issuer)
{
    static const struct {
        int id;
        const char *of_authority, *of_member;
    } rows[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0", "critical,CA:FALSE"},
        {NID_key_usage, "critical,keyCertSign,cRLSign", "critical,digitalSignature"},
        {NID_subject_key_identifier, "hash", "hash"},
        {NID_authority_key_identifier, NULL, "keyid"},
        {NID_ext_key_usage, NULL, "serverAuth,clientAuth"},
        {NID_subject_alt_name, NULL, "DNS:" VD_CLUSTER_NAME},
    };
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    bool ok = true;
    for (size_t i = 0; ok && i < VD_COUNT(rows); i++) {
        const char *value = issuer == certificate ? rows[i].of_authority : rows[i].of_member;
        if (!value)
            continue;
        X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, rows[i].id, value);
        ok = extension && X509_add_ext(certificate, extension, -1);
        X509_EXTENSION_free(extension);
    }
    return ok;
}

/* An authority is its own `issuer`. */
static vd_code create(identity *who, const identity *issuer, int days, vd_error *err)
{
    char name[64] = VD_CLUSTER_NAME;
    if (issuer == who) /* Distinct, so that one ca.pem can list an old authority and a new one. */
        snprintf(name, sizeof name, "varden authority %016" PRIx64, vd_random_id());
    X509 *made = who->certificate = X509_new();
    who->key = EVP_EC_gen("P-256");
    BIGNUM *serial = BN_new();
    bool ok = made && who->key && serial && X509_set_version(made, X509_VERSION_3) &&
              BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
              BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(made)) &&
              X509_gmtime_adj(X509_getm_notBefore(made), -BACKDATED_SECONDS) &&
              X509_time_adj_ex(X509_getm_notAfter(made), days, 0, NULL) &&
              X509_NAME_add_entry_by_NID(X509_get_subject_name(made), NID_commonName, MBSTRING_ASC,
                                         (const unsigned char *)name, -1, -1, 0) &&
              X509_set_issuer_name(made, X509_get_subject_name(issuer->certificate)) &&
              X509_set_pubkey(made, who->key) && add_extensions(made, issuer->certificate) &&
              X509_sign(made, issuer->key, EVP_sha256());
    BN_free(serial);
    if (ok)
        return VD_OK;
    char reason[256];
    ERR_error_string_n(ERR_get_error(), reason, sizeof reason);
    return vd_fail(err, VD_INTERNAL, "Cannot make a certificate: %s", reason);
}

/* A file has a certificate or a key. */
typedef struct {
    const char *name;
    identity content;
} pem_file;

static vd_code write_new(const char *path, identity content, vd_error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, content.key ? 0600 : 0644);
    if (fd < 0 && errno == EEXIST)
        return vd_fail(err, VD_ALREADY_EXISTS,
                       "%s exists, and certificates are never replaced. Choose another folder",
                       path);
    if (fd < 0)
        return vd_file_error(err, "create", path);
    BIO *file = BIO_new_fd(fd, BIO_NOCLOSE);
    bool written = file && (content.key ? PEM_write_bio_PrivateKey(file, content.key, NULL, NULL, 0,
                                                                   NULL, NULL)
                                        : PEM_write_bio_X509(file, content.certificate));
    vd_code rc = written && fsync(fd) == 0 ? VD_OK : vd_file_error(err, "write", path);
    BIO_free(file);
    close(fd);
    if (rc != VD_OK)
        unlink(path);
    return rc;
}

static vd_code write_folder(const char *folder, const identity *authority, bool with_its_key,
                            int days, vd_error *err)
{
    if (!*folder)
        return vd_fail(err, VD_INVALID_ARGUMENT, "The folder's name is empty");
    identity member = {0};
    vd_code rc = create(&member, authority, days, err);
    if (rc == VD_OK)
        rc = vd_make_folder(folder, err);
    const pem_file files[] = {
        {VD_AUTHORITY_FILE, {.certificate = authority->certificate}},
        {VD_CERTIFICATE_FILE, {.certificate = member.certificate}},
        {VD_KEY_FILE, {.key = member.key}},
        {VD_AUTHORITY_KEY_FILE, {.key = authority->key}},
    };
    vd_arena *arena = vd_arena_new();
    const char *paths[VD_COUNT(files)];
    size_t done = 0;
    while (rc == VD_OK && done < VD_COUNT(files) - !with_its_key) {
        paths[done] = vd_arena_format(arena, "%s/%s", folder, files[done].name);
        rc = write_new(paths[done], files[done].content, err);
        done += rc == VD_OK;
    }
    if (rc == VD_OK)
        rc = vd_sync_folder(folder, err);
    while (rc != VD_OK && done > 0)
        unlink(paths[--done]);
    vd_unref(arena);
    release(&member);
    return rc;
}

vd_code vd_certs_make(const char *folder, int days, vd_error *err)
{
    identity authority = {0};
    vd_code rc = create(&authority, &authority, VD_MAX(days, VD_CERTIFICATE_DAYS), err);
    if (rc == VD_OK)
        rc = write_folder(folder, &authority, true, days, err);
    release(&authority);
    return rc;
}

static vd_code open_in(const char *folder, const char *name, FILE **file, vd_error *err)
{
    char *path = vd_format("%s/%s", folder, name);
    *file = fopen(path, "re");
    vd_code rc = *file ? VD_OK : vd_file_error(err, "open", path);
    free(path);
    return rc;
}

static vd_code read_authority(const char *folder, identity *authority, vd_error *err)
{
    FILE *file;
    VD_TRY(open_in(folder, VD_AUTHORITY_FILE, &file, err));
    authority->certificate = PEM_read_X509(file, NULL, NULL, "");
    fclose(file);
    VD_TRY(open_in(folder, VD_AUTHORITY_KEY_FILE, &file, err));
    authority->key = PEM_read_PrivateKey(file, NULL, NULL, "");
    fclose(file);
    if (!authority->certificate || !authority->key ||
        !X509_check_private_key(authority->certificate, authority->key))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       VD_AUTHORITY_FILE " and " VD_AUTHORITY_KEY_FILE
                                         " in %s are not a certificate and its key, in PEM form",
                       folder);
    if (X509_cmp_current_time(X509_get0_notAfter(authority->certificate)) <= 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "The authority in %s has expired", folder);
    return VD_OK;
}

vd_code vd_certs_issue(const char *folder, const char *authority, int days, vd_error *err)
{
    identity issuer = {0};
    vd_code rc = read_authority(authority, &issuer, err);
    if (rc == VD_OK)
        rc = write_folder(folder, &issuer, false, days, err);
    release(&issuer);
    return rc;
}

vd_flag vd_tls_flag(const char **folder)
{
    const char *inherited = getenv("VARDEN_TLS");
    *folder = inherited && *inherited ? inherited : NULL;
    return (vd_flag){"tls", NULL, "FOLDER",
                     "Mutual TLS, with the files of `varden certs` (or set VARDEN_TLS)",
                     .text = folder};
}
