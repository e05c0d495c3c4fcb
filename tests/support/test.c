#include "tests/support/test.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void test_fail(const char *file, int line, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vprint_error(format, args);
    va_end(args);
    print_error("\n");
    _fail(file, line);
    abort();
}

void test_check_contains(const char *file, int line, const char *text, const char *part)
{
    if (!text || !strstr(text, part))
        test_fail(file, line, "\"%s\" lacks \"%s\"", text ? text : "(null)", part);
}

void test_check_error(const char *file, int line, vd_code rc, const vd_error *err, vd_code code,
                      const char *text)
{
    if (rc != code)
        test_fail(file, line, "wanted %s, got %s %s", vd_code_name(code), vd_code_name(rc),
                  rc == VD_OK ? "" : err->message);
    test_check_contains(file, line, err->message, text);
}

void test_check_near(const char *file, int line, double value, double wanted, double tolerance)
{
    if (value != wanted && !(fabs(value - wanted) <= tolerance))
        test_fail(file, line, "%.9g is not within %g of %.9g", value, tolerance, wanted);
}
