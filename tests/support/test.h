/* cmocka, with the assertions that every suite needs. */
#ifndef VD_TESTS_SUPPORT_TEST_H
#define VD_TESTS_SUPPORT_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/error.h"

/* A failed assertion jumps out of the test, which cmocka 1.1 does not declare. */
_Noreturn void test_fail(const char *file, int line, const char *format, ...) VD_PRINTF(3, 4);
void test_check_error(const char *file, int line, vd_code rc, const vd_error *err, vd_code code,
                      const char *text);
void test_check_contains(const char *file, int line, const char *text, const char *part);
void test_check_near(const char *file, int line, double value, double wanted, double tolerance);

#define assert_ok(call, err)                                                                       \
    ((call) == VD_OK ? (void)0 : test_fail(__FILE__, __LINE__, "%s", (err)->message))
#define assert_error(call, err, code, text)                                                        \
    test_check_error(__FILE__, __LINE__, call, err, code, text)
#define assert_contains(text, part) test_check_contains(__FILE__, __LINE__, text, part)

/* Unlike assert_float_equal, this fails on NaN. */
#define assert_near(value, wanted, tolerance)                                                      \
    test_check_near(__FILE__, __LINE__, value, wanted, tolerance)

#undef assert_non_null
#define assert_non_null(pointer)                                                                   \
    ((pointer) ? (void)0 : test_fail(__FILE__, __LINE__, "%s is NULL", #pointer))

#endif
