#include "common/escape.h"
#include "tests/support/test.h"

#define MARK "\xef\xbf\xbd"

static void any_name_becomes_text(void **state)
{
    (void)state;
    static const struct {
        const char *name, *printable, *valid;
    } cases[] = {
        {"", "", ""},
        {"caf\xc3\xa9/\"w\"", "caf\xc3\xa9/\"w\"", "caf\xc3\xa9/\"w\""},
        {"a\n\033[2J\x7f", "a\\x0a\\x1b[2J\\x7f", "a\n\033[2J\x7f"},
        {"a\\x0a", "a\\\\x0a", "a\\x0a"},
        {"\xc2\x9b", "\\xc2\\x9b", "\xc2\x9b"},              /* The 8-bit control sequence. */
        {"\xe2\x80\x8f", "\\xe2\\x80\\x8f", "\xe2\x80\x8f"}, /* Turns the text around. */
        {"\xff", "\\xff", MARK "ff"},
        {MARK "ff", MARK "ff", MARK "ef" MARK "bf" MARK "bdff"},
        {"\xed\xa0\x80", "\\xed\\xa0\\x80", MARK "ed" MARK "a0" MARK "80"}, /* A surrogate. */
        {"x\xe2\x82", "x\\xe2\\x82", "x" MARK "e2" MARK "82"},
    };
    vd_arena *arena = vd_arena_new();
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        assert_string_equal(vd_printable(arena, cases[i].name), cases[i].printable);
        assert_string_equal(vd_valid_utf8(arena, cases[i].name), cases[i].valid);
    }
    vd_unref(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_name_becomes_text)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
