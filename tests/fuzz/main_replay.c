/* A target as an ordinary test: runs its seeds, and the files of the folder that is named. */
#include "common/formats/files.h"
#include "tests/fuzz/fuzz.h"

static void many_seeds_are_accepted(void **state)
{
    (void)state;
    fuzz_process process = fuzz_process_begin();
    const fuzz_bytes *seeds;
    size_t count = fuzz_all_seeds(&process, &seeds), accepted = 0;
    for (size_t i = 0; i < count; i++)
        accepted += fuzz_run(&process, seeds[i]);
    fuzz_process_end(&process);
    print_message("%zu of %zu seeds were accepted\n", accepted, count);
    assert_true(3 * accepted > count);
}

static void kept_inputs_do_no_harm(void **state)
{
    const char *folder = *state;
    fuzz_process process = fuzz_process_begin();
    vd_arena *arena = process.scratch->arena;
    vd_error err;
    vd_file_names names;
    assert_ok(vd_list_folder(arena, folder, &names, &err), &err);
    assert_true(names.count > 0);
    for (size_t i = 0; i < names.count; i++) {
        const char *path = vd_arena_format(arena, "%s/%s", folder, names.items[i]);
        print_message("%s\n", names.items[i]);
        fuzz_run(&process, fuzz_read_file(arena, path));
    }
    fuzz_process_end(&process);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s FOLDER\n", argv[0]);
        return 2;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(many_seeds_are_accepted),
        cmocka_unit_test_prestate(kept_inputs_do_no_harm, argv[1]),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
