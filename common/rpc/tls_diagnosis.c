/* Finds out why a connection that was accepted came to nothing. A verdict ends a wait that might
 * have succeeded, so it needs evidence that a peer which is starting or stopping cannot give. */
#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/rpc/address.h"
#include "common/rpc/tls.h"

/* What an HTTP/2 client says first. The server answers with a frame of this type. */
static const char greeting[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0";
enum { FRAME_TYPE_AT = 3, SETTINGS_FRAME = 4 };

/* A socket on which nothing blocks for over a second, or -1. */
static int connect_to(const char *address)
{
    static const struct timeval limit = {.tv_sec = 1};
    struct addrinfo *found;
    vd_error ignored;
    if (vd_look_up(address, &found, &ignored) != VD_OK)
        return -1;
    int fd = -1;
    for (const struct addrinfo *a = found; a && fd < 0; a = a->ai_next) {
        fd = socket(a->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (fd >= 0 && (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) != 0 ||
                        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) != 0 ||
                        connect(fd, a->ai_addr, a->ai_addrlen) != 0)) {
            close(fd);
            fd = -1;
        }
    }
    freeaddrinfo(found);
    return fd;
}

static bool speaks_plaintext(const char *address)
{
    int fd = connect_to(address);
    if (fd < 0)
        return false;
    char answer[FRAME_TYPE_AT + 1];
    bool speaks = send(fd, greeting, sizeof greeting - 1, MSG_NOSIGNAL) > 0 &&
                  recv(fd, answer, sizeof answer, MSG_WAITALL) == sizeof answer && !answer[0] &&
                  answer[FRAME_TYPE_AT] == SETTINGS_FRAME;
    close(fd);
    return speaks;
}

typedef struct {
    bool speaks_tls, refused_us;
    long flaw; /* Of the peer's certificate: X509_V_OK, or what is wrong. */
} handshake;

/* With a NULL `name`, only finds out whether the peer speaks TLS. */
static handshake shake_hands(SSL_CTX *context, const char *address, const char *name)
{
    static const unsigned char protocols[] = "\2h2";
    handshake result = {0};
    int fd = connect_to(address);
    if (fd < 0)
        return result;
    SSL *ssl = SSL_new(context);
    if (ssl && SSL_set_fd(ssl, fd) && SSL_set1_host(ssl, name) &&
        SSL_set_alpn_protos(ssl, protocols, sizeof protocols - 1) == 0) {
        SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
        char byte;
        int outcome = SSL_connect(ssl);
        if (outcome > 0) /* In TLS 1.3 the server judges us only after that. */
            outcome = SSL_read(ssl, &byte, 1);
        result.flaw = SSL_get_verify_result(ssl);
        result.speaks_tls = result.flaw != X509_V_OK || SSL_get0_peer_certificate(ssl);
        result.refused_us =
            result.speaks_tls && outcome <= 0 && SSL_get_error(ssl, outcome) != SSL_ERROR_WANT_READ;
    }
    SSL_free(ssl);
    ERR_clear_error();
    close(fd);
    return result;
}

static vd_code diagnose_plaintext(const char *address, vd_error *err)
{
    if (speaks_plaintext(address))
        return VD_OK;
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    bool speaks_tls = shake_hands(context, address, NULL).speaks_tls;
    SSL_CTX_free(context);
    if (!speaks_tls)
        return VD_OK;
    return vd_fail(err, VD_UNAUTHENTICATED,
                   "%s requires TLS, and this side has no certificate. Give it the cluster's TLS "
                   "folder (--tls, or VARDEN_TLS)",
                   address);
}

static vd_code explain_flaw(const vd_tls *tls, const char *address, const char *name, long flaw,
                            vd_error *err)
{
    switch (flaw) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return vd_fail(err, VD_UNAUTHENTICATED,
                       "The TLS certificate of %s is not for the name '%s'", address, name);
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
        return vd_fail(err, VD_UNAUTHENTICATED,
                       "The TLS certificate of %s is from another authority than "
                       "%s/" VD_AUTHORITY_FILE,
                       address, tls->folder);
    default:
        return vd_fail(err, VD_UNAUTHENTICATED, "The TLS certificate of %s is refused: %s", address,
                       X509_verify_cert_error_string(flaw));
    }
}

vd_code vd_tls_diagnose(const vd_tls *tls, const char *address, vd_error *err)
{
    if (!tls)
        return diagnose_plaintext(address, err);
    VD_TRY(vd_tls_check_dates(tls, err));
    char host[NI_MAXHOST];
    if (!vd_split_address(address, host))
        return VD_OK;
    const char *name = tls->has_cluster_name ? VD_CLUSTER_NAME : host;
    handshake first = shake_hands(tls->context, address, name);
    if (first.flaw != X509_V_OK)
        return explain_flaw(tls, address, name, first.flaw, err);
    /* A peer that is stopping hangs up in the same way, but not twice. */
    if (first.refused_us && shake_hands(tls->context, address, name).refused_us)
        return vd_fail(err, VD_UNAUTHENTICATED,
                       "%s refuses the TLS certificate %s/" VD_CERTIFICATE_FILE
                       ", which must be from its authority and allow client authentication",
                       address, tls->folder);
    if (!first.speaks_tls && speaks_plaintext(address))
        return vd_fail(err, VD_UNAUTHENTICATED,
                       "%s does not use TLS, and this side does. Give both the same --tls, or "
                       "neither",
                       address);
    return VD_OK;
}
