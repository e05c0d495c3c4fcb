/* The memory that control groups allow. They are a mock, mounted where only this test sees it. */
#include "common/machine.h"

#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "tests/support/test.h"

#define GROUPS "/sys/fs/cgroup"

enum { MIB = 1 << 20 };

static void put(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

/* In both versions, since either may be the one that this process is in. */
static void set_limit(const char *bytes)
{
    put(GROUPS "/memory.max", bytes);
    put(GROUPS "/memory/memory.limit_in_bytes", bytes);
}

static void a_group_limits_the_machine(void **state)
{
    (void)state;
    if (unshare(CLONE_NEWNS) != 0 || mount("", "/", "", MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("mock", GROUPS, "tmpfs", 0, NULL) != 0) {
        print_message("Making a mount namespace needs root\n");
        skip();
    }
    assert_int_equal(mkdir(GROUPS "/memory", 0777), 0);
    size_t whole = vd_machine_memory();
    set_limit("max\n");
    assert_int_equal(vd_machine_memory(), whole);
    assert_false(vd_machine_has_room(whole));

    set_limit("209715200\n");
    put(GROUPS "/memory.stat", "file 104857600\nanon 104857600\n");
    put(GROUPS "/memory/memory.stat", "total_cache 104857600\ntotal_rss 104857600\n");
    assert_int_equal(vd_machine_memory(), 200L * MIB);
    assert_true(vd_machine_has_room(80L * MIB));
    assert_false(vd_machine_has_room(100L * MIB));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_group_limits_the_machine)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
