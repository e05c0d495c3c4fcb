/* Which addresses a task listens on, and which files it lets a request name. */
#include <net/if.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file_root.h"
#include "deploy/certs.h"
#include "tests/support/client.h"
#include "tests/support/client_ops.h"
#include "tests/support/folder.h"

typedef struct {
    test_folder *folder;
    client *c;
    varden_server_options *options;
    varden_server *server;
} fixture;

static const char *at(fixture *f, const char *name)
{
    return test_folder_file(f->folder, name);
}

static int set_up(void **state)
{
    fixture *f = *state = VD_NEW(fixture);
    f->folder = test_folder_new();
    f->c = client_new("");
    f->options = varden_server_options_new();
    static const char *const folders[] = {"root", "root/sub", "root2"};
    for (size_t i = 0; i < VD_COUNT(folders); i++)
        assert_int_equal(mkdir(at(f, folders[i]), 0777), 0);
    test_folder_write(f->folder, "root/sub/open", "open\n", 5);
    test_folder_write(f->folder, "root2/secret", "secret\n", 7);
    static const char *const links[][2] = {
        {"root/door", "../root2"},      {"root/leak", "../root2/secret"},
        {"root/void", "../root2/new"},  {"root/loop", "loop"},
        {"root/inner", "sub"},          {"alias", "root"},
        {"root/a.index", "../root2/x"}, {"root/b.data-00000-of-00001", "../root2/secret"},
    };
    for (size_t i = 0; i < VD_COUNT(links); i++)
        assert_int_equal(symlink(links[i][1], at(f, links[i][0])), 0);
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    client_free(f->c);
    varden_server_free(f->server);
    varden_server_options_free(f->options);
    test_folder_free(f->folder);
    free(f);
    return 0;
}

static varden_code start(fixture *f, const char *listen)
{
    client_clear(f->c);
    varden_server_free(f->server);
    varden_server_options_set_listen(f->options, listen);
    f->server = varden_server_start(f->options, f->c->status);
    if (f->server)
        f->c->target = vd_arena_format(f->folder->arena, "grpc://127.0.0.1%s",
                                       strrchr(varden_server_target(f->server), ':'));
    return varden_status_code(f->c->status);
}

static void start_confined(fixture *f)
{
    varden_server_options_set_file_root(f->options, at(f, "alias"));
    assert_succeeds(f->c, start(f, NULL));
}

/* Every op that takes a path. */

static varden_output *texts(varden_graph *g, const char *value)
{
    return varden_constant(g, VARDEN_STRING, VARDEN_INTS(1), &value);
}

static varden_op *read_file(client *c, const char *path)
{
    return varden_build_finish(
        begin_op(c->g, "ReadFile", VARDEN_OUTPUTS(text_constant(c->g, path))));
}

static varden_op *read_line(client *c, const char *path)
{
    varden_output *queue = new_queue(c->g, VARDEN_STRING);
    client_run(c, enqueue(c->g, queue, text_constant(c->g, path)));
    varden_output *reader = first_output(varden_build(c->g, "TextLineReaderV2", NULL));
    return varden_build_finish(begin_op(c->g, "ReaderReadV2", VARDEN_OUTPUTS(reader, queue)));
}

static varden_op *fill_table(client *c, const char *path)
{
    varden_output *table = new_lookup_table(c->g, "HashTableV2", VARDEN_STRING, VARDEN_INT64);
    varden_op_builder *b = begin_op(c->g, "InitializeTableFromTextFileV2",
                                    VARDEN_OUTPUTS(table, text_constant(c->g, path)));
    varden_attr_int(b, "key_index", -2);
    varden_attr_int(b, "value_index", -1);
    return varden_build_finish(b);
}

static varden_op *print_to(client *c, const char *path)
{
    varden_op_builder *b = begin_op(c->g, "PrintV2", VARDEN_OUTPUTS(text_constant(c->g, "line")));
    varden_attr_string(b, "output_stream", vd_arena_format(c->arena, "file://%s", path));
    return varden_build_finish(b);
}

static varden_op_builder *begin_checkpoint(varden_graph *g, const char *op, const char *prefix)
{
    return begin_op(g, op, VARDEN_OUTPUTS(text_constant(g, prefix), texts(g, "x"), texts(g, "")));
}

static varden_op *save(client *c, const char *prefix)
{
    varden_op_builder *b = begin_checkpoint(c->g, "SaveV2", prefix);
    varden_build_inputs(b, VARDEN_OUTPUTS(FLOAT(c->g, 5)));
    return varden_build_finish(b);
}

static varden_op *restore(client *c, const char *prefix)
{
    varden_op_builder *b = begin_checkpoint(c->g, "RestoreV2", prefix);
    varden_attr_types(b, "dtypes", VARDEN_ARRAY(varden_dtype, VARDEN_FLOAT32));
    return varden_build_finish(b);
}

static varden_op *merge(client *c, const char *part, const char *prefix)
{
    return varden_build_finish(
        begin_op(c->g, "MergeV2Checkpoints",
                 VARDEN_OUTPUTS(texts(c->g, part), text_constant(c->g, prefix))));
}

static varden_op *merge_from(client *c, const char *prefix)
{
    return merge(c, prefix, "merged");
}

static varden_op *merge_into(client *c, const char *prefix)
{
    return merge(c, "part", prefix);
}

static varden_output *match(client *c, const char *pattern)
{
    return varden_call(c->g, "MatchingFiles", VARDEN_OUTPUTS(text_constant(c->g, pattern)));
}

typedef varden_op *file_op(client *c, const char *path);
static file_op *const file_ops[] = {read_file, read_line, fill_table, print_to, NULL};
static file_op *const checkpoint_ops[] = {save, restore, merge_from, merge_into, NULL};

static void assert_denied(client *c, file_op *const *ops, const char *path)
{
    for (; *ops; ops++)
        assert_status(c, client_try(c, NULL, (*ops)(c, path), NULL), VARDEN_PERMISSION_DENIED,
                      "--file-root");
}

static void no_op_leaves_the_root(void **state)
{
    fixture *f = *state;
    client *c = f->c;
    start_confined(f);
    client_run(c, save(c, "part"));
    const char *outside[] = {
        at(f, "root2/secret"), at(f, "root/../root2/secret"), "../root2/secret", "door/secret",
        "door/new/deeper",     "absent/../../root2/secret",   "void/below",      "loop/x"};
    for (size_t i = 0; i < VD_COUNT(outside); i++) {
        assert_denied(c, file_ops, outside[i]);
        assert_denied(c, checkpoint_ops, outside[i]);
    }
    assert_denied(c, file_ops, "leak");
    assert_denied(c, file_ops, "void");
    /* These are inside, but the names made from them are not. */
    assert_denied(c, checkpoint_ops, "a");
    assert_denied(c, checkpoint_ops, "b");
    assert_denied(c, checkpoint_ops, at(f, "root"));

    vd_paths found = {0};
    vd_error err;
    assert_ok(vd_confined_matches(NULL, c->arena, at(f, "root2/*"), &found, &err), &err);
    assert_int_equal(found.count, 1);
    struct stat secret;
    assert_int_equal(stat(found.items[0], &secret), 0);
    assert_int_equal(secret.st_size, 7);
}

static void every_op_works_inside_the_root(void **state)
{
    fixture *f = *state;
    client *c = f->c;
    start_confined(f);
    const char *inside[] = {"sub/open", "inner/open", "./sub//open", at(f, "alias/sub/open")};
    for (size_t i = 0; i < VD_COUNT(inside); i++)
        client_run(c, read_file(c, inside[i]));
    for (file_op *const *op = file_ops; *op; op++)
        client_run(c, (*op)(c, "sub/open"));
    client_run(c, save(c, "new/temp/part"));
    client_run(c, merge(c, "new/temp/part", "inner/mo..del"));
    assert_values(c, varden_op_output(restore(c, at(f, "root/sub/mo..del")), 0), 5);
    assert_status(c, client_try(c, NULL, read_file(c, "absent"), NULL), VARDEN_NOT_FOUND, "absent");
}

static void a_pattern_finds_nothing_outside(void **state)
{
    fixture *f = *state;
    client *c = f->c;
    start_confined(f);
    assert_string_equal(client_words(c, client_fetch(c, match(c, at(f, "alias/[ds]*/*")))),
                        at(f, "alias/sub/open"));
    for (const char *const *p = (const char *[]){"*/secret", "le?k", ".*/root2", ".*/ro*/sub", 0};
         *p; p++)
        assert_int_equal(varden_tensor_count(client_fetch(c, match(c, *p))), 0);
    for (const char *const *p = (const char *[]){at(f, "*"), "door/*", "../*", "/*", 0}; *p; p++)
        assert_status(c, client_try(c, match(c, *p), NULL, NULL), VARDEN_PERMISSION_DENIED,
                      "--file-root");
}

static void the_root_must_be_a_folder(void **state)
{
    fixture *f = *state;
    varden_server_options_set_file_root(f->options, at(f, "absent"));
    assert_status(f->c, start(f, NULL), VARDEN_INVALID_ARGUMENT, "No such file");
    varden_server_options_set_file_root(f->options, at(f, "root2/secret"));
    assert_status(f->c, start(f, NULL), VARDEN_INVALID_ARGUMENT, "is not a folder");
}

static void plaintext_stays_on_loopback(void **state)
{
    fixture *f = *state;
    static const char *const exposed[] = {"0.0.0.0:0", "0:0", "[::]:0", "[::ffff:0.0.0.0]:0"};
    for (size_t i = 0; i < VD_COUNT(exposed); i++)
        assert_status(f->c, start(f, exposed[i]), VARDEN_FAILED_PRECONDITION, "--insecure");
    assert_status(f->c, start(f, "no..host:1"), VARDEN_INVALID_ARGUMENT, "cannot be resolved");
    assert_succeeds(f->c, start(f, "127.8.0.1:0"));
    assert_succeeds(f->c, start(f, "localhost:0"));
    client_run(f->c, read_file(f->c, at(f, "root2/secret")));
}

/* The process's new network has nothing but loopback. */
static bool leave_the_network(void)
{
    if (unshare(CLONE_NEWNET) != 0)
        return false;
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    assert_int_equal(
        ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}), 0);
    close(fd);
    return true;
}

static void beyond_loopback_files_need_a_root(void **state)
{
    fixture *f = *state;
    client *c = f->c;
    if (!leave_the_network()) {
        print_message("Making a network namespace needs root\n");
        skip();
    }
    varden_server_options_set_insecure(f->options, true);
    assert_succeeds(c, start(f, "0.0.0.0:0"));
    assert_denied(c, file_ops, at(f, "root/sub/open"));
    assert_denied(c, checkpoint_ops, at(f, "root/model"));
    assert_status(c, client_try(c, match(c, at(f, "*")), NULL, NULL), VARDEN_PERMISSION_DENIED,
                  "--file-root");

    vd_error err;
    assert_ok(vd_certs_make(at(f, "tls"), 1, &err), &err);
    varden_server_options_set_insecure(f->options, false);
    varden_server_options_set_tls(f->options, at(f, "tls"));
    varden_session_options_set_tls(c->options, at(f, "tls"));
    assert_succeeds(c, start(f, "0.0.0.0:0"));
    assert_denied(c, file_ops, at(f, "root/sub/open"));
    varden_server_options_set_file_root(f->options, at(f, "root"));
    assert_succeeds(c, start(f, "0.0.0.0:0"));
    client_run(c, read_file(c, "sub/open"));
}

#define with_files(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    /* The first moves this thread, and all that it starts, to another network. */
    const struct CMUnitTest tests[] = {
        with_files(beyond_loopback_files_need_a_root),
        with_files(plaintext_stays_on_loopback),
        with_files(no_op_leaves_the_root),
        with_files(every_op_works_inside_the_root),
        with_files(a_pattern_finds_nothing_outside),
        with_files(the_root_must_be_a_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
