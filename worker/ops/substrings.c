/* Ops that take strings apart. */
#include <inttypes.h>
#include <string.h>

#include "worker/ops/elementwise.h"
#include "worker/ops/window.h"

static bool is_space(char letter)
{
    return letter == ' ' || (letter >= '\t' && letter <= '\r');
}

static size_t skip_spaces(const vd_string *text, size_t at)
{
    while (at < text->size && is_space(text->data[at]))
        at++;
    return at;
}

/* Strings are split twice: to count the pieces, and to fill the outputs once those exist. */
typedef struct {
    vd_call *c;
    const vd_string *text, *separator;
    int64_t row, column, total;
} splitter;

static void emit(splitter *s, size_t begin, size_t end)
{
    if (s->c->out[1]) {
        vd_tensor_set_index(s->c->out[0], 2 * s->total, s->row);
        vd_tensor_set_index(s->c->out[0], 2 * s->total + 1, s->column);
        vd_string_set(vd_tensor_at(s->c->out[1], s->total), vd_string_text(s->text) + begin,
                      end - begin);
    }
    s->column++;
    s->total++;
}

static void split_at_any(splitter *s, bool skips_empty)
{
    size_t size = s->text->size;
    for (size_t i = 0; s->separator->size == 0 && i < size; i++)
        emit(s, i, i + 1);
    for (size_t i = 0, begin = 0; s->separator->size > 0 && size > 0 && i <= size; i++) {
        if (i < size && !memchr(s->separator->data, s->text->data[i], s->separator->size))
            continue;
        if (i > begin || !skips_empty)
            emit(s, begin, i);
        begin = i + 1;
    }
}

static void split_words(splitter *s, int64_t most)
{
    size_t at = skip_spaces(s->text, 0);
    while (at < s->text->size && s->column != most) {
        size_t end = at;
        while (end < s->text->size && !is_space(s->text->data[end]))
            end++;
        emit(s, at, end);
        at = skip_spaces(s->text, end);
    }
    if (s->column == most)
        emit(s, at, s->text->size);
}

static void split_at_whole(splitter *s, int64_t most)
{
    const char *text = vd_string_text(s->text), *found;
    size_t at = 0;
    while (s->column != most &&
           (found = memmem(text + at, s->text->size - at, vd_string_text(s->separator),
                           s->separator->size))) {
        emit(s, at, (size_t)(found - text));
        at = (size_t)(found - text) + s->separator->size;
    }
    emit(s, at, s->text->size);
}

/* Returns the shape of the sparse result and, as a third size, its number of entries. */
static vd_shape split_all(vd_call *c)
{
    splitter s = {c, .separator = c->in[1]->data};
    int64_t longest = 0;
    for (; s.row < c->in[0]->count; s.row++, s.column = 0) {
        s.text = vd_tensor_at(c->in[0], s.row);
        if (!*(const bool *)c->variant)
            split_at_any(&s, c->attr[0].b);
        else if (s.separator->size == 0 && c->attr[0].i != 0)
            split_words(&s, c->attr[0].i);
        else
            split_at_whole(&s, c->attr[0].i);
        longest = VD_MAX(longest, s.column);
    }
    return *VD_SHAPE(s.row, longest, s.total);
}

static vd_code string_split(vd_call *c)
{
    VD_TRY(vd_input_rank(c, 0, 1, 1));
    VD_TRY(vd_input_rank(c, 1, 0, 0));
    vd_shape sizes = split_all(c);
    VD_TRY(vd_output_new(c, 0, VD_SHAPE(sizes.dims[2], 2)));
    VD_TRY(vd_output_new(c, 1, VD_SHAPE(sizes.dims[2])));
    VD_TRY(vd_output_new(c, 2, VD_SHAPE(2)));
    vd_elements_copy(VD_I64, c->out[2]->data, sizes.dims, 2);
    split_all(c);
    return VD_OK;
}

/* Moves *at over at most `count` bytes or UTF-8 characters, and returns how many there were. */
static int64_t skip_units(const vd_string *text, bool is_utf8, int64_t count, size_t *at)
{
    int64_t done = 0;
    for (; done < count && *at < text->size; done++)
        do
            ++*at;
        while (is_utf8 && *at < text->size && (text->data[*at] & 0xc0) == 0x80);
    return done;
}

static vd_code substr(vd_call *c)
{
    enum { INPUT, POS, LEN };
    enum { BYTE, UTF8_CHAR };
    bool is_utf8 = c->attr[0].i == UTF8_CHAR;
    vd_shape shape;
    vd_tensor *in[3];
    VD_TRY(vd_inputs_alike(c, POS, LEN));
    VD_TRY(vd_broadcast_shapes(&c->in[INPUT]->shape, &c->in[POS]->shape, &shape, c->err));
    for (int i = 0; i < 3; i++)
        VD_TRY(vd_broadcasted(c, c->in[i], &shape, &in[i]));
    VD_TRY(vd_output_new(c, 0, &shape));
    for (int64_t i = 0; i < c->out[0]->count; i++) {
        const vd_string *text = vd_tensor_at(in[INPUT], i);
        int64_t pos = vd_tensor_index(in[POS], i), length = vd_tensor_index(in[LEN], i);
        int64_t first = pos < 0 ? pos + skip_units(text, is_utf8, INT64_MAX, &(size_t){0}) : pos;
        size_t begin = 0;
        if (skip_units(text, is_utf8, first, &begin) != first)
            return vd_invalid(c, "pos %" PRId64 " out of range for string b'%s' at index %" PRId64,
                              pos, vd_string_text(text), i);
        size_t end = begin;
        skip_units(text, is_utf8, length < 0 && !is_utf8 ? INT64_MAX : length, &end);
        vd_string_set(vd_tensor_at(c->out[0], i), vd_string_text(text) + begin, end - begin);
    }
    return VD_OK;
}

static vd_code string_strip(vd_call *c)
{
    VD_TRY(vd_output_new(c, 0, &c->in[0]->shape));
    for (int64_t i = 0; i < c->in[0]->count; i++) {
        const vd_string *text = vd_tensor_at(c->in[0], i);
        size_t begin = skip_spaces(text, 0), end = text->size;
        while (end > begin && is_space(text->data[end - 1]))
            end--;
        vd_string_set(vd_tensor_at(c->out[0], i), vd_string_text(text) + begin, end - begin);
    }
    return VD_OK;
}

/* The variant is the first letter of the case to change. */
static vd_code change_case(vd_call *c)
{
    char first = *(const char *)c->variant;
    if (c->attr[0].count > 0)
        return vd_fail(c->err, VD_UNIMPLEMENTED, "Only ASCII letters can change their case");
    VD_TRY(vd_output_writable(c, 0, 0));
    for (int64_t i = 0; i < c->out[0]->count; i++) {
        vd_string *text = vd_tensor_at(c->out[0], i);
        for (size_t k = 0; k < text->size; k++)
            if (text->data[k] >= first && text->data[k] <= first + ('z' - 'a'))
                text->data[k] ^= 'a' ^ 'A';
    }
    return VD_OK;
}

#define PIECES " -> indices: int64, values: string, shape: int64"

const vd_op vd_substrings_ops[] = {
    {"StringSplit", "input: string, delimiter: string" PIECES, "skip_empty: bool = true",
     string_split, 0, &(const bool){false}},
    {"StringSplitV2", "input: string, sep: string" PIECES, "maxsplit: int = -1", string_split, 0,
     &(const bool){true}},
    {"Substr", "input: string, pos: T, len: T -> output: string",
     "unit: enum(BYTE|UTF8_CHAR) = BYTE, T: type(index)", substr},
    {"StringStrip", "input: string -> output: string", "", string_strip},
    {"StringLower", "input: string -> output: string", "encoding: enum(''|utf-8) = ''", change_case,
     0, "A"},
    {"StringUpper", "input: string -> output: string", "encoding: enum(''|utf-8) = ''", change_case,
     0, "a"},
    {0},
};
