#include <string.h>

#include "deploy/hosts/host_file.h"
#include "tests/support/folder.h"

static vd_code read_text(test_folder *folder, const char *text, vd_host_file *file, vd_error *err)
{
    return vd_host_file_read(folder->arena, test_folder_write(folder, "hosts", text, strlen(text)),
                             file, err);
}

/* "NAME MASTERS/PS/WORKERS SETTINGS;" for each host. */
static void assert_hosts(const vd_host_file *file, const char *wanted)
{
    vd_error summary = {0};
    for (size_t i = 0; i < file->hosts.count; i++) {
        const vd_host *host = &file->hosts.items[i];
        vd_error_append(&summary, "%s %d/%d/%d", host->name, host->tasks[VD_JOB_MASTER],
                        host->tasks[VD_JOB_PS], host->tasks[VD_JOB_WORKER]);
        if (host->address)
            vd_error_append(&summary, " %s %d %d <%s> <%s>", host->address, host->port,
                            host->ssh_port, host->dir, host->program);
        vd_error_append(&summary, ";");
    }
    assert_string_equal(summary.message, wanted);
}

static void files_are_read_as_people_write_them(void **state)
{
    static const char *const cases[][2] = {
        {"a ps\nme@b worker=2 ps\n", "a 0/1/0;me@b 0/1/2;"},
        {"\xef\xbb\xbf# two\r\n\r\n  a\tPS  # one\r\nb Workers=2\rc master",
         "a 0/1/0;b 0/0/2;c 1/0/0;"},
        {"ps a\nworker b\nworker b\nworker a\n", "a 0/1/1;b 0/0/2;"},
        {"master ps\nworker worker=3\n", "master 0/1/0;worker 0/0/3;"},
        {"[fd00::1]\nme@[fd00::2]\nfd00::1\n", "fd00::1 0/0/0;me@fd00::2 0/0/0;"},
        {"a ps address=[::1] port=7 ssh-port=22 dir=\"/it's #1\" 'varden=$(x) \"y\" \\'",
         "a 0/1/0 ::1 7 22 </it's #1> <$(x) \"y\" \\>;"},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        vd_host_file file;
        vd_error err;
        assert_ok(read_text(*state, cases[i][0], &file, &err), &err);
        assert_hosts(&file, cases[i][1]);
    }
}

static void a_mistake_is_named_with_its_line(void **state)
{
    static const char *const cases[][2] = {
        {"", "has no host"},
        {"# none\n", "has no host"},
        {"a\r\n\r\nb c\r\n", "hosts:3: 'c' is none of"},
        {"a slots=4", "'slots' is none of"},
        {"a,b", "'a,b' is not a host's name"},
        {"a;true", "is not a host's name"},
        {"-oProxyCommand", "is not a host's name"},
        {"-x@a", "is not USER@HOST"},
        {"me@", "is not a host's name"},
        {"[]", "is not one host"},
        {"n[1-4]", "is not one host"},
        {"a:2222", "could give either port"},
        {"[::1]:2222", "could give either port"},
        {"a port=65536", "port takes a whole number from 1 to 65535"},
        {"a worker=two", "not 'two'"},
        {"a dir=", "dir= has no value"},
        {"a dir=\"x", "a \" is not closed"},
        {"a ps\nb\n", "hosts:2: 'b' has no task"},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        vd_error err;
        assert_error(read_text(*state, cases[i][0], &(vd_host_file){0}, &err), &err,
                     VD_INVALID_ARGUMENT, cases[i][1]);
    }
    test_folder *folder = *state;
    vd_error err;
    assert_error(vd_host_file_read(folder->arena, test_folder_write(folder, "wide", "a\0\n\0", 4),
                                   &(vd_host_file){0}, &err),
                 &err, VD_INVALID_ARGUMENT, "not UTF-8");
}

static void tasks_are_dealt_out_over_a_plain_list(void **state)
{
    vd_host_file file;
    vd_error err;
    int ps = 0, workers = 0;
    assert_ok(read_text(*state, "a\nb\n", &file, &err), &err);
    assert_ok(vd_host_file_place(&file, &ps, &workers, &err), &err);
    assert_hosts(&file, "a 0/1/1;b 0/1/1;");
    assert_int_equal(ps + workers, 4);

    assert_ok(read_text(*state, "a\nb\nc\n", &file, &err), &err);
    assert_ok(vd_host_file_place(&file, &(int){1}, &(int){4}, &err), &err);
    assert_hosts(&file, "a 0/1/1;b 0/0/2;c 0/0/1;");

    assert_ok(read_text(*state, "a ps worker\n", &file, &err), &err);
    assert_error(vd_host_file_place(&file, &(int){0}, &(int){2}, &err), &err, VD_INVALID_ARGUMENT,
                 "has 1, not --workers 2");
}

#define FOLDER_TEST(test)                                                                          \
    cmocka_unit_test_setup_teardown(test, test_folder_set_up, test_folder_tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(files_are_read_as_people_write_them),
        FOLDER_TEST(a_mistake_is_named_with_its_line),
        FOLDER_TEST(tasks_are_dealt_out_over_a_plain_list),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
