/* Makes any bytes, such as a name from a graph, safe to show. Different bytes stay different. The
 * results live in `arena`. */
#ifndef VD_COMMON_ESCAPE_H
#define VD_COMMON_ESCAPE_H

#include "common/arena.h"

/* For a terminal. A backslash is doubled. Each byte of a control or formatting character, and each
 * that is not UTF-8, becomes \xNN. */
char *vd_printable(vd_arena *arena, const char *text);

/* For a format that must be UTF-8. Each byte that is not, and each of a U+FFFD, becomes U+FFFD and
 * two hex digits. */
char *vd_valid_utf8(vd_arena *arena, const char *text);

#endif
