/* Whole-string matching of RE2 patterns, by translating them for the C library.
 *
 * Supported: literals, `.`, classes of ASCII, \d \s \w and their negations, groups, alternation,
 * repetition, a leading (?i) or (?s), and ^ and $ at the ends. Other valid syntax is
 * VD_UNIMPLEMENTED, and so is whatever could cost the library unbounded time or memory: over 1000
 * atoms once repetitions are written out, repeating what may be empty, or a string over 16 KB
 * (down to 1 KB, as a pattern grows from 64 atoms to 1000). */
#ifndef VD_WORKER_OPS_REGEX_H
#define VD_WORKER_OPS_REGEX_H

#include "worker/op.h"

/* Sets output 0 to whether each of `strings` matches. */
VD_NODISCARD vd_code vd_regex_full_match(vd_call *c, const char *pattern, size_t size,
                                         const vd_tensor *strings);

#endif
