#include "common/escape.h"

#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#define REPLACEMENT "\xef\xbf\xbd"
enum { REPLACEMENT_POINT = 0xfffd, MOST_PER_BYTE = sizeof REPLACEMENT - 1 + 2 };

static bool steers_terminal(utf8proc_int32_t point)
{
    utf8proc_category_t category = utf8proc_category(point);
    return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

static char *escape(vd_arena *arena, const char *text, bool for_terminal)
{
    const uint8_t *from = (const uint8_t *)text, *end = from + strlen(text);
    char *escaped = vd_arena_alloc(arena, (size_t)(end - from) + 1, MOST_PER_BYTE), *to = escaped;
    while (from < end) {
        utf8proc_int32_t point;
        utf8proc_ssize_t length = utf8proc_iterate(from, end - from, &point);
        bool is_spelled =
            length <= 0 || (for_terminal ? steers_terminal(point) : point == REPLACEMENT_POINT);
        if (for_terminal && *from == '\\')
            *to++ = '\\';
        for (length = VD_MAX(length, 1); length > 0; length--, from++)
            if (is_spelled)
                to += snprintf(to, MOST_PER_BYTE + 1, "%s%02x", for_terminal ? "\\x" : REPLACEMENT,
                               *from);
            else
                *to++ = (char)*from;
    }
    return escaped;
}

char *vd_printable(vd_arena *arena, const char *text)
{
    return escape(arena, text, true);
}

char *vd_valid_utf8(vd_arena *arena, const char *text)
{
    return escape(arena, text, false);
}
