/* Text that kernels build. Its size is up to a peer, so running out of memory is an error. */
#ifndef VD_WORKER_OPS_TEXT_H
#define VD_WORKER_OPS_TEXT_H

#include <locale.h>

#include "worker/op.h"

/* Puts this thread in the C locale, whatever the program that embeds us has chosen, and back. */
locale_t vd_enter_c_locale(void);
void vd_leave_c_locale(locale_t before);

/* Reads a float, a double or an integer of 32 or 64 bits, with nothing but spaces around it. */
bool vd_parse_number(const vd_string *string, vd_dtype dtype, void *out);

/* Starts zeroed, and is released by vd_text_finish. */
typedef struct {
    vd_string string;
    size_t capacity;
    bool failed;
} vd_text;

void vd_text_add(vd_text *text, const void *data, size_t size);

/* Numbers are written in the C locale. */
void vd_text_print(vd_text *text, const char *format, ...) VD_PRINTF(2, 3);

/* The first `most` elements, as Assert and Print show them: "[1 2][3...]...". Negative is all. */
void vd_text_add_leading(vd_text *text, const vd_tensor *tensor, int64_t most);

/* `most` elements from each end of each axis, as tf.print shows them: "[1 2 ... 8 9]". */
void vd_text_add_edges(vd_text *text, const vd_tensor *tensor, int64_t most);

/* Moves the text into `out`, an empty element of a string tensor. */
VD_NODISCARD vd_code vd_text_finish(vd_call *c, vd_text *text, vd_string *out);

/* The same into a scalar that lasts until the call ends, and into output 0. */
VD_NODISCARD vd_code vd_text_hold(vd_call *c, vd_text *text, vd_tensor **out);
VD_NODISCARD vd_code vd_text_output(vd_call *c, vd_text *text);

#endif
