/* Ops on strings. */
#include <stdio.h>

#include "common/hash.h"
#include "worker/ops/elementwise.h"
#include "worker/ops/regex.h"
#include "worker/ops/text.h"
#include "worker/ops/window.h"

static void add_joined(vd_text *text, const vd_attr *separator, bool is_first,
                       const vd_string *part)
{
    vd_text_add(text, separator->s, is_first ? 0 : separator->count);
    vd_text_add(text, part->data, part->size);
}

static vd_code string_join(vd_call *c)
{
    const vd_shape *shape = VD_SCALAR;
    for (int k = 0; k < c->n_in; k++) {
        const vd_shape *other = &c->in[k]->shape;
        if (shape->rank == 0)
            shape = other;
        else if (other->rank > 0 && !vd_shape_equal(shape, other))
            return vd_invalid(c, "Input shapes do not match: %s vs. %s", VD_SHAPE_TEXT(shape),
                              VD_SHAPE_TEXT(other));
    }
    VD_TRY(vd_output_new(c, 0, shape));
    for (int64_t i = 0; i < c->out[0]->count; i++) {
        vd_text text = {0};
        for (int k = 0; k < c->n_in; k++)
            add_joined(&text, c->attr, k == 0,
                       vd_tensor_at(c->in[k], c->in[k]->shape.rank ? i : 0));
        VD_TRY(vd_text_finish(c, &text, vd_tensor_at(c->out[0], i)));
    }
    return VD_OK;
}

/* The first axis listed is joined first, so it goes innermost. */
static vd_code reduce_join(vd_call *c)
{
    enum { SEPARATOR, KEEP_DIMS };
    const vd_shape *from = &c->in[0]->shape;
    bool is_joined[VD_MAX_RANK] = {0};
    int order[VD_MAX_RANK], kept = 0;
    for (int64_t i = 0; i < c->in[1]->count; i++) {
        int axis;
        VD_TRY(vd_resolve_axis(c, vd_tensor_index(c->in[1], i), from->rank, &axis));
        if (is_joined[axis])
            return vd_invalid(c, "Duplicate reduction dimension %d", axis);
        is_joined[axis] = true;
        order[from->rank - 1 - i] = axis;
    }
    vd_shape shape = {0};
    for (int i = 0; i < from->rank; i++) {
        if (!is_joined[i])
            order[kept++] = i;
        if (!is_joined[i] || c->attr[KEEP_DIMS].b)
            shape.dims[shape.rank++] = is_joined[i] ? 1 : from->dims[i];
    }
    vd_tensor *rows;
    VD_TRY(vd_transposed(c, c->in[0], order, &rows));
    VD_TRY(vd_output_new(c, 0, &shape));
    int64_t width = vd_shape_product(&rows->shape, kept, from->rank);
    for (int64_t i = 0; i < c->out[0]->count; i++) {
        vd_text text = {0};
        for (int64_t k = 0; k < width; k++)
            add_joined(&text, &c->attr[SEPARATOR], k == 0, vd_tensor_at(rows, i * width + k));
        VD_TRY(vd_text_finish(c, &text, vd_tensor_at(c->out[0], i)));
    }
    return VD_OK;
}

static vd_code static_regex_full_match(vd_call *c)
{
    return vd_regex_full_match(c, c->attr[0].s, c->attr[0].count, c->in[0]);
}

static vd_code regex_full_match(vd_call *c)
{
    VD_TRY(vd_input_rank(c, 1, 0, 0));
    const vd_string *pattern = c->in[1]->data;
    return vd_regex_full_match(c, vd_string_text(pattern), pattern->size, c->in[0]);
}

enum { PRECISION, SCIENTIFIC, SHORTEST, WIDTH, FILL };
enum { MAX_FIELD = 1 << 16 };

static vd_code check_number_format(vd_call *c, bool is_real)
{
    const vd_attr *attr = c->attr;
    const char *type = vd_dtype_name(c->in[0]->dtype);
    if (!is_real && (attr[SCIENTIFIC].b || attr[SHORTEST].b))
        return vd_invalid(c, "scientific and shortest format not supported for datatype %s", type);
    if (!is_real && attr[PRECISION].i >= 0)
        return vd_invalid(c, "precision not supported for datatype %s", type);
    if (attr[SCIENTIFIC].b && attr[SHORTEST].b)
        return vd_invalid(c, "Cannot select both scientific and shortest notation");
    if (attr[FILL].count > 1)
        return vd_invalid(c, "Fill string must be one or fewer characters");
    if (strspn(attr[FILL].s, " +-0#") != attr[FILL].count)
        return vd_invalid(c, "Fill argument not supported: \"%s\"", attr[FILL].s);
    if (attr[WIDTH].i > MAX_FIELD || attr[PRECISION].i > MAX_FIELD)
        return vd_invalid(c, "width and precision may be at most %d", MAX_FIELD);
    return VD_OK;
}

static vd_code as_string(vd_call *c)
{
    vd_tensor *input = c->in[0];
    vd_dtype dtype = input->dtype;
    bool is_real = dtype == VD_F32 || dtype == VD_F64, is_text = dtype == VD_STRING;
    bool is_unsigned = dtype == VD_U8 || dtype == VD_U16 || dtype == VD_U32 || dtype == VD_U64;
    int width = (int)VD_MAX(c->attr[WIDTH].i, 0), precision = (int)VD_MAX(c->attr[PRECISION].i, -1);
    if (is_text && width == 0)
        return vd_output_share(c, 0, input, NULL);
    VD_TRY(check_number_format(c, is_real));
    const char *real = c->attr[SHORTEST].b ? "g" : c->attr[SCIENTIFIC].b ? "e" : "f";
    const char *conversion = is_real ? real : is_text ? "s" : is_unsigned ? "llu" : "lld";
    char format[16];
    snprintf(format, sizeof format, "%%%.1s*.*%s", c->attr[FILL].s, conversion);
    if (!is_text)
        VD_TRY(vd_converted(c, input, is_real ? VD_F64 : VD_I64, &input));
    VD_TRY(vd_output_new(c, 0, &input->shape));
    for (int64_t i = 0; i < input->count; i++) {
        const void *element = vd_tensor_at(input, i);
        vd_text text = {0};
        if (is_real)
            vd_text_print(&text, format, width, precision, *(const double *)element);
        else if (is_text)
            vd_text_print(&text, format, width, precision, vd_string_text(element));
        else if (dtype == VD_BOOL)
            vd_text_print(&text, "%s", vd_tensor_index(input, i) ? "true" : "false");
        else
            vd_text_print(&text, format, width, precision, (long long)vd_tensor_index(input, i));
        VD_TRY(vd_text_finish(c, &text, vd_tensor_at(c->out[0], i)));
    }
    return VD_OK;
}

static vd_code string_to_number(vd_call *c)
{
    const vd_string *strings = c->in[0]->data;
    VD_TRY(vd_output_new(c, 0, &c->in[0]->shape));
    vd_tensor *out = c->out[0];
    int64_t i = 0;
    while (i < out->count && vd_parse_number(&strings[i], out->dtype, vd_tensor_at(out, i)))
        i++;
    if (i < out->count)
        return vd_invalid(c, "StringToNumberOp could not correctly convert string: %s",
                          vd_string_text(&strings[i]));
    return VD_OK;
}

static vd_code string_length(vd_call *c)
{
    enum { BYTE, UTF8_CHAR };
    const vd_string *strings = c->in[0]->data;
    VD_TRY(vd_output_new(c, 0, &c->in[0]->shape));
    for (int64_t i = 0; i < c->in[0]->count; i++) {
        size_t length = strings[i].size;
        for (size_t k = 0; c->attr[0].i == UTF8_CHAR && k < strings[i].size; k++)
            length -= (strings[i].data[k] & 0xc0) == 0x80;
        ((int32_t *)c->out[0]->data)[i] = (int32_t)length;
    }
    return VD_OK;
}

static vd_code string_to_hash_bucket(vd_call *c)
{
    const vd_string *strings = c->in[0]->data;
    if (c->attr[0].i < 1)
        return vd_invalid(c, "num_buckets must be at least 1");
    VD_TRY(vd_output_new(c, 0, &c->in[0]->shape));
    for (int64_t i = 0; i < c->in[0]->count; i++) {
        const char *text = vd_string_text(&strings[i]);
        uint64_t hash =
            c->variant ? vd_fingerprint(text, strings[i].size) : vd_tf_hash(text, strings[i].size);
        ((int64_t *)c->out[0]->data)[i] = (int64_t)(hash % (uint64_t)c->attr[0].i);
    }
    return VD_OK;
}

const vd_op vd_strings_ops[] = {
    {"StringJoin", "inputs: N*string -> output: string", "separator: string = '', N: int",
     string_join},
    {"ReduceJoin", "inputs: string, reduction_indices: int32 -> output: string",
     "separator: string = '', keep_dims: bool = false", reduce_join},
    {"StaticRegexFullMatch", "input: string -> output: bool", "pattern: string",
     static_regex_full_match},
    {"RegexFullMatch", "input: string, pattern: string -> output: bool", "", regex_full_match},
    {"AsString", "input: T -> output: string",
     "precision: int = -1, scientific: bool = false, shortest: bool = false, width: int = -1, "
     "fill: string = '', T: type(floats|halves|ints|bool|string)",
     as_string, VD_OP_WIDENS},
    {"StringToNumber", "string_tensor: string -> output: out_type",
     "out_type: type(floats|index|uint32|uint64) = float", string_to_number},
    {"StringLength", "input: string -> output: int32", "unit: enum(BYTE|UTF8_CHAR) = BYTE",
     string_length},
    {"StringToHashBucket", "string_tensor: string -> output: int64", "num_buckets: int",
     string_to_hash_bucket},
    {"StringToHashBucketFast", "input: string -> output: int64", "num_buckets: int",
     string_to_hash_bucket, 0, "FarmHash"},
    {0},
};
