#include "common/error.h"

#include <stdio.h>
#include <string.h>

/* The length of the well-formed UTF-8 character at `s`, or 0. */
static int character_length(const unsigned char *s)
{
    if (s[0] < 0x80)
        return 1;
    if (s[0] < 0xc2 || s[0] > 0xf4)
        return 0;
    int length = s[0] < 0xe0 ? 2 : s[0] < 0xf0 ? 3 : 4;
    unsigned point = s[0] & (0xffu >> (length + 1));
    for (int i = 1; i < length; i++) {
        if ((s[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (s[i] & 0x3f);
    }
    static const unsigned least[] = {0, 0, 0x80, 0x800, 0x10000};
    return point < least[length] || point > 0x10ffff || point >> 11 == 0x1b ? 0 : length;
}

static void format_at(vd_error *err, size_t at, const char *format, va_list args)
{
    /* Through a copy, because an argument may be the message itself. */
    char text[VD_MESSAGE_SIZE];
    vsnprintf(text, sizeof text - at, format, args);
    for (unsigned char *s = (unsigned char *)text; *s;) {
        int length = character_length(s);
        if (length == 0)
            *s++ = '?';
        s += length;
    }
    memcpy(err->message + at, text, strlen(text) + 1);
}

void vd_error_vset(vd_error *err, vd_code code, const char *format, va_list args)
{
    err->code = code;
    format_at(err, 0, format, args);
}

void vd_error_set(vd_error *err, vd_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vd_error_vset(err, code, format, args);
    va_end(args);
}

void vd_error_append(vd_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    format_at(err, strlen(err->message), format, args);
    va_end(args);
}

vd_code vd_error_wrap(vd_error *err, vd_code rc, const char *format, ...)
{
    if (rc == VD_OK)
        return rc;
    char context[VD_MESSAGE_SIZE / 3];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    return vd_fail(err, rc, "%s: %s", context, err->message);
}

vd_code vd_code_from_wire(long long code)
{
    return code >= VD_OK && code <= VD_UNAUTHENTICATED ? (vd_code)code : VD_UNKNOWN;
}

const char *vd_code_name(vd_code code)
{
    static const char *const names[] = {
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    };
    return names[vd_code_from_wire(code)];
}
