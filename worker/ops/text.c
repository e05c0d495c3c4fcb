#include "worker/ops/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/machine.h"
#include "worker/ops/elementwise.h"

/* Makes room for `size` more bytes and a NUL. */
static bool reserve(vd_text *text, size_t size)
{
    size_t needed = text->string.size + size + 1;
    if (!text->failed && needed > text->capacity) {
        text->capacity = VD_MAX(needed, 2 * text->capacity);
        char *larger =
            vd_machine_has_room(text->capacity) ? realloc(text->string.data, text->capacity) : NULL;
        if (larger)
            text->string.data = larger;
        text->failed = !larger;
    }
    return !text->failed;
}

void vd_text_add(vd_text *text, const void *data, size_t size)
{
    if (size == 0 || !reserve(text, size))
        return;
    memcpy(text->string.data + text->string.size, data, size);
    text->string.size += size;
    text->string.data[text->string.size] = '\0';
}

locale_t vd_enter_c_locale(void)
{
    return uselocale(newlocale(LC_ALL_MASK, "C", NULL));
}

void vd_leave_c_locale(locale_t before)
{
    freelocale(uselocale(before));
}

void vd_text_print(vd_text *text, const char *format, ...)
{
    char *printed;
    va_list args;
    va_start(args, format);
    locale_t before = vd_enter_c_locale();
    int size = vasprintf(&printed, format, args);
    vd_leave_c_locale(before);
    va_end(args);
    if (size < 0) {
        text->failed = true;
        return;
    }
    vd_text_add(text, printed, (size_t)size);
    free(printed);
}

/* With few digits if those read back as the same number, and otherwise with enough. */
static void add_real(vd_text *text, double value, bool is_double)
{
    char digits[32];
    locale_t before = vd_enter_c_locale();
    snprintf(digits, sizeof digits, "%.*g", is_double ? 15 : 6, value);
    if ((is_double ? strtod(digits, NULL) : strtof(digits, NULL)) != value)
        snprintf(digits, sizeof digits, "%.*g", is_double ? 17 : 9, value);
    vd_leave_c_locale(before);
    vd_text_add(text, digits, strlen(digits));
}

static void add_escaped(vd_text *text, const vd_string *string)
{
    static const char special[] = "\n\r\t\"'\\", letters[] = "nrt\"'\\";
    for (size_t i = 0; i < string->size; i++) {
        unsigned char byte = (unsigned char)string->data[i];
        const char *found = byte ? strchr(special, byte) : NULL;
        if (found)
            vd_text_print(text, "\\%c", letters[found - special]);
        else if (byte < ' ' || byte == 0x7f)
            vd_text_print(text, "\\%03o", byte);
        else
            vd_text_add(text, &byte, 1);
    }
}

static void add_element(vd_text *text, const vd_tensor *tensor, int64_t i, bool quotes_strings)
{
    const void *element = vd_tensor_at(tensor, i);
    vd_dtype dtype = tensor->dtype;
    if (dtype == VD_STRING) {
        vd_text_add(text, "\"", quotes_strings);
        add_escaped(text, element);
        vd_text_add(text, "\"", quotes_strings);
    } else if (!vd_dtype_is_plain(dtype)) {
        vd_text_print(text, "<%s>", vd_dtype_name(dtype));
    } else if (dtype == VD_F16 || dtype == VD_BF16) {
        float wide;
        vd_widen_halves(dtype, &wide, element, 1);
        add_real(text, wide, false);
    } else if (dtype == VD_F32 || dtype == VD_F64) {
        add_real(text, dtype == VD_F32 ? *(const float *)element : *(const double *)element,
                 dtype == VD_F64);
    } else if (dtype == VD_U64) {
        vd_text_print(text, "%" PRIu64, *(const uint64_t *)element);
    } else {
        int64_t whole;
        vd_cast_elements(VD_I64, &whole, dtype, element, 1);
        vd_text_print(text, "%" PRId64, whole);
    }
}

static void add_leading_axis(vd_text *text, const vd_tensor *tensor, int axis, int64_t *next,
                             int64_t limit)
{
    int64_t i = 0, size = tensor->shape.dims[axis];
    bool is_last = axis == tensor->shape.rank - 1;
    for (; i < size && *next < limit; i++) {
        if (is_last) {
            vd_text_add(text, " ", i > 0);
            add_element(text, tensor, (*next)++, false);
        } else {
            vd_text_add(text, "[", 1);
            add_leading_axis(text, tensor, axis + 1, next, limit);
            vd_text_add(text, "]", 1);
        }
    }
    if (is_last && axis > 0 && i < size)
        vd_text_add(text, "...", 3);
}

static int64_t shown(const vd_tensor *tensor, int64_t most)
{
    return most < 0 ? tensor->count : VD_MIN(most, tensor->count);
}

/* A scalar looks the same in both styles, but for quotes. */
static void add_summary(vd_text *text, const vd_tensor *tensor, int64_t most, bool quotes_strings)
{
    int64_t limit = shown(tensor, most);
    if (tensor->shape.rank > 0)
        add_leading_axis(text, tensor, 0, &(int64_t){0}, limit);
    else if (limit > 0)
        add_element(text, tensor, 0, quotes_strings);
    if (limit < tensor->count)
        vd_text_add(text, "...", 3);
}

void vd_text_add_leading(vd_text *text, const vd_tensor *tensor, int64_t most)
{
    add_summary(text, tensor, most, false);
}

static void add_gap(vd_text *text, int axis, int rank)
{
    for (int i = axis + 1; i < rank; i++)
        vd_text_add(text, "\n", 1);
    vd_text_print(text, "%*s", axis == rank - 1 ? 1 : axis + 1, "");
}

static void add_edges_axis(vd_text *text, const vd_tensor *tensor, int axis, int64_t at,
                           int64_t most)
{
    int rank = tensor->shape.rank;
    if (axis == rank) {
        add_element(text, tensor, at, true);
        return;
    }
    int64_t size = tensor->shape.dims[axis];
    vd_text_add(text, "[", 1);
    for (int64_t i = 0; i < size && !text->failed; i++) {
        if (i > 0 || most == 0)
            add_gap(text, axis, rank);
        if (i >= most && i < size - most) {
            vd_text_add(text, "...", 3);
            i = size - most - 1;
        } else {
            add_edges_axis(text, tensor, axis + 1, at * size + i, most);
        }
    }
    vd_text_add(text, "]", 1);
}

void vd_text_add_edges(vd_text *text, const vd_tensor *tensor, int64_t most)
{
    if (tensor->shape.rank == 0)
        add_summary(text, tensor, most, true);
    else
        add_edges_axis(text, tensor, 0, 0, shown(tensor, most));
}

vd_code vd_text_finish(vd_call *c, vd_text *text, vd_string *out)
{
    if (text->failed) {
        free(text->string.data);
        return vd_fail(c->err, VD_RESOURCE_EXHAUSTED, "OOM when building a string");
    }
    *out = text->string;
    return VD_OK;
}

vd_code vd_text_hold(vd_call *c, vd_text *text, vd_tensor **out)
{
    *out = vd_call_hold(c, vd_tensor_scalar(VD_STRING, &(vd_string){0}));
    return vd_text_finish(c, text, (*out)->data);
}

vd_code vd_text_output(vd_call *c, vd_text *text)
{
    c->out[0] = vd_tensor_scalar(VD_STRING, &(vd_string){0});
    return vd_text_finish(c, text, c->out[0]->data);
}

static bool parse_number(const vd_string *string, vd_dtype dtype, void *out)
{
    const char *text = vd_string_text(string);
    char *end;
    bool fits = true;
    errno = 0;
    if (dtype == VD_F32) {
        *(float *)out = strtof(text, &end);
    } else if (dtype == VD_F64) {
        *(double *)out = strtod(text, &end);
    } else {
        bool is_signed = dtype == VD_I32 || dtype == VD_I64;
        int64_t value = is_signed ? strtoll(text, &end, 10) : (int64_t)strtoull(text, &end, 10),
                back;
        vd_cast_elements(dtype, out, VD_I64, &value, 1);
        vd_cast_elements(VD_I64, &back, dtype, out, 1);
        fits = errno == 0 && back == value && (is_signed || !strchr(text, '-'));
    }
    if (end == text)
        return false;
    while (isspace((unsigned char)*end))
        end++;
    return fits && end == text + string->size;
}

bool vd_parse_number(const vd_string *string, vd_dtype dtype, void *out)
{
    locale_t before = vd_enter_c_locale();
    bool is_number = parse_number(string, dtype, out);
    vd_leave_c_locale(before);
    return is_number;
}
