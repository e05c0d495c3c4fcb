/* Mutual TLS: whom a task lets in, and what the others are told. */
#include <netdb.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <unistd.h>

#include "api/server.h"
#include "common/formats/data_file.h"
#include "common/rpc/address.h"
#include "common/rpc/runtime.h"
#include "deploy/certs.h"
#include "tests/support/client_cluster.h"
#include "tests/support/folder.h"

typedef struct {
    test_folder *folder;
    /* TLS folders. The intruder trusts our authority, but its certificate is from the other. */
    const char *ours, *other, *intruder;
    varden_server *server;
    test_cluster *cluster;
    client *client;
    vd_rpc *rpc;
    vd_error err;
} fixture;

static const char *make_folder(fixture *f, const char *name)
{
    const char *path = test_folder_file(f->folder, name);
    assert_ok(vd_certs_make(path, 1, &f->err), &f->err);
    return path;
}

static int set_up(void **state)
{
    fixture *f = *state = VD_NEW(fixture);
    f->folder = test_folder_new();
    f->ours = make_folder(f, "ours");
    f->other = make_folder(f, "other");
    f->intruder = make_folder(f, "intruder");
    const char *trusted = test_folder_file(f->folder, "intruder/ca.pem");
    assert_int_equal(unlink(trusted), 0);
    assert_int_equal(symlink("../ours/ca.pem", trusted), 0);
    f->client = client_new("");
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    vd_rpc_free(f->rpc);
    client_free(f->client);
    varden_server_free(f->server);
    test_cluster_free(f->cluster);
    test_folder_free(f->folder);
    free(f);
    return 0;
}

/* Returns its address, or NULL. */
static const char *serve(fixture *f, const char *tls, const char *listen)
{
    varden_server_options *options = varden_server_options_new();
    varden_server_options_set_tls(options, tls);
    varden_server_options_set_listen(options, listen);
    f->server = varden_server_start(options, f->client->status);
    varden_server_options_free(options);
    if (!f->server)
        return NULL;
    f->client->target = varden_server_target(f->server);
    return f->client->target + strlen("grpc://");
}

/* A stream begins as a call does. */
static vd_code call(fixture *f, const char *tls, const char *address, const char *path)
{
    vd_rpc_free(f->rpc);
    f->rpc = NULL;
    assert_ok(vd_rpc_open(tls, &f->rpc, &f->err), &f->err);
    vd_callee callee = {vd_channel_new(f->rpc, address), "the server", address};
    vd_code rc =
        vd_ask_with(&callee, path, &(vd_rope){0}, &(vd_patience){.deadline = vd_deadline_in(60000)},
                    NULL, NULL, &f->err);
    vd_unref(callee.channel);
    return rc;
}

static void every_method_refuses_strangers(void **state)
{
    fixture *f = *state;
    const char *address = serve(f, f->ours, NULL);
    assert_non_null(address);
    const vd_services *services = &f->server->task->services;
    assert_true(services->methods.count > 20);
    for (size_t i = 0; i < services->methods.count; i++) {
        const char *path = services->methods.items[i].path;
        assert_error(call(f, NULL, address, path), &f->err, VD_UNAUTHENTICATED, "requires TLS");
        assert_error(call(f, f->intruder, address, path), &f->err, VD_UNAUTHENTICATED,
                     "refuses the TLS certificate");
    }
    assert_ok(call(f, f->ours, address, VD_WORKER_METHOD("GetStatus")), &f->err);
}

/* Whether the server goes on to speak HTTP/2, which every method needs. */
static bool is_let_in(SSL_CTX *context, const char *address)
{
    struct addrinfo *found;
    vd_error err;
    assert_ok(vd_look_up(address, &found, &err), &err);
    int fd = socket(found->ai_family, SOCK_STREAM, 0);
    int connected = connect(fd, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    assert_int_equal(connected, 0);
    SSL *ssl = SSL_new(context);
    SSL_set_fd(ssl, fd);
    SSL_set_alpn_protos(ssl, (const unsigned char *)"\2h2", 3);
    bool heard = SSL_connect(ssl) > 0 && SSL_read(ssl, (char[1]){0}, 1) == 1;
    SSL_free(ssl);
    close(fd);
    return heard;
}

static void tls_with_no_certificate_is_refused(void **state)
{
    fixture *f = *state;
    const char *address = serve(f, f->ours, NULL);
    assert_non_null(address);
    vd_tls *member;
    assert_ok(vd_tls_load(f->ours, &member, &f->err), &f->err);
    SSL_CTX *anonymous = SSL_CTX_new(TLS_client_method());
    for (int version = TLS1_2_VERSION; version <= TLS1_3_VERSION; version++) {
        SSL_CTX_set_max_proto_version(anonymous, version);
        SSL_CTX_set_max_proto_version(member->context, version);
        assert_false(is_let_in(anonymous, address));
        assert_true(is_let_in(member->context, address));
    }
    SSL_CTX_free(anonymous);
    vd_tls_free(member);
}

/* With no timeout: a session waits for its master for as long as it takes. */
static void assert_no_session(fixture *f, const char *tls, const char *reason)
{
    client *c = f->client;
    varden_session_options_set_tls(c->options, tls);
    assert_null(varden_session_new(c->g, c->target, c->options, c->status));
    assert_status(c, varden_status_code(c->status), VARDEN_UNAUTHENTICATED, reason);
}

static void a_mismatch_ends_the_wait_for_a_master(void **state)
{
    fixture *f = *state;
    assert_non_null(serve(f, f->ours, NULL));
    assert_no_session(f, NULL, "requires TLS");
    assert_no_session(f, f->other, "from another authority");
    assert_no_session(f, f->intruder, "refuses the TLS certificate");
    varden_server_free(f->server);
    assert_non_null(serve(f, NULL, NULL));
    assert_no_session(f, f->ours, "does not use TLS");
}

static void an_expired_certificate_is_named(void **state)
{
    fixture *f = *state;
    const char *expired = test_folder_file(f->folder, "expired");
    assert_ok(vd_certs_issue(expired, f->ours, -1, &f->err), &f->err);
    assert_null(serve(f, expired, NULL));
    assert_message(f->client, "expired/cert.pem expired on 2");
    assert_non_null(serve(f, f->ours, NULL));
    assert_no_session(f, expired, "expired/cert.pem expired on 2");
}

static void replace_by_file(fixture *f, char **text, const char *name)
{
    vd_data_file file;
    assert_ok(vd_data_file_read(test_folder_file(f->folder, name), 1 << 16, &file, &f->err),
              &f->err);
    free(*text);
    *text = vd_format("%.*s", (int)file.size, (const char *)file.bytes);
    free(file.bytes);
}

static void a_certificate_that_expires_after_start_up_is_refused(void **state)
{
    fixture *f = *state;
    assert_ok(vd_certs_issue(test_folder_file(f->folder, "old"), f->ours, -1, &f->err), &f->err);
    assert_ok(vd_rpc_open(f->ours, &f->rpc, &f->err), &f->err);
    replace_by_file(f, &f->rpc->tls->certificate, "old/cert.pem");
    replace_by_file(f, &f->rpc->tls->key, "old/key.pem");
    int port;
    assert_ok(vd_rpc_listen(f->rpc, "127.0.0.1:0", NULL, 0, &port, &f->err), &f->err);
    f->client->target = vd_arena_format(f->folder->arena, "grpc://127.0.0.1:%d", port);
    assert_no_session(f, f->ours, "certificate has expired");
}

static void a_server_is_known_by_its_certificate_at_any_address(void **state)
{
    fixture *f = *state;
    const char *second = test_folder_file(f->folder, "second");
    assert_ok(vd_certs_issue(second, f->ours, 1, &f->err), &f->err);
    for (const char *const *host = WORDS("localhost:0", "127.0.0.77:0"); *host; host++) {
        varden_server_free(f->server);
        const char *address = serve(f, second, *host);
        assert_non_null(address);
        assert_ok(call(f, f->ours, address, VD_WORKER_METHOD("GetStatus")), &f->err);
    }
}

static void tasks_talk_over_tls_and_name_one_that_does_not(void **state)
{
    fixture *f = *state;
    f->cluster = test_cluster_new("ps=2,worker=1");
    test_cluster_start(f->cluster, "ps", 1, NULL);
    test_cluster_start_all(f->cluster, WORDS("--tls", f->ours));
    client *c = f->client;
    c->target = test_cluster_target(f->cluster, "worker", 0);
    varden_session_options_set_tls(c->options, f->ours);
    varden_output *near = variable_on(c->g, "/job:ps/task:0", "near", FLOATS(c->g, 1, 2), 0);
    client_run(c, varden_variable_initializer(c->g, near));
    assert_values(c, varden_call(c->g, "Neg", VARDEN_OUTPUTS(near)), -1, -2);

    varden_output *far = variable_on(c->g, "/job:ps/task:1", "far", FLOAT(c->g, 3), 0);
    assert_status(c, client_try(c, NULL, varden_variable_initializer(c->g, far), NULL),
                  VARDEN_UNAUTHENTICATED, "does not use TLS");
    assert_message(c, test_cluster_address(f->cluster, "ps", 1));
    assert_values(c, near, 1, 2);
}

static void pull_and_push_takes_the_same_folder(void **state)
{
    fixture *f = *state;
    f->cluster = test_cluster_new("ps=1");
    test_cluster_start_all(f->cluster, WORDS("--tls", f->ours));
    const char *target = test_cluster_target(f->cluster, "ps", 0);
    varden_status *status = f->client->status;
    varden_client_options *options = varden_client_options_new();
    varden_client_options_set_tls(options, f->ours);
    varden_client *trusted = varden_client_new(target, options, status);
    varden_client_options_free(options);
    varden_client_free(trusted);
    assert_succeeds(f->client, varden_status_code(status));
    assert_null(varden_client_new(target, NULL, status));
    assert_status(f->client, varden_status_code(status), VARDEN_UNAUTHENTICATED, "TLS");
}

#define with_folders(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    const struct CMUnitTest tests[] = {
        with_folders(every_method_refuses_strangers),
        with_folders(tls_with_no_certificate_is_refused),
        with_folders(a_mismatch_ends_the_wait_for_a_master),
        with_folders(an_expired_certificate_is_named),
        with_folders(a_certificate_that_expires_after_start_up_is_refused),
        with_folders(a_server_is_known_by_its_certificate_at_any_address),
        with_folders(tasks_talk_over_tls_and_name_one_that_does_not),
        with_folders(pull_and_push_takes_the_same_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
