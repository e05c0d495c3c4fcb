/* Turns records into tensors: raw bytes, lines of CSV and Example messages. */
#include <inttypes.h>
#include <string.h>

#include "common/wire/tensor_proto.h"
#include "common/wire/unpack.h"
#include "proto/tensorflow/example.pb-c.h"
#include "worker/ops/text.h"

static vd_code decode_raw(vd_call *c)
{
    enum { LITTLE_END };
    const vd_string *records = c->in[0]->data;
    size_t width = vd_dtype_size(vd_output_type(c, 0));
    size_t size = c->in[0]->count ? records[0].size : 0;
    for (int64_t i = 0; i < c->in[0]->count; i++)
        if (records[i].size != size)
            return vd_invalid(c,
                              "DecodeRaw requires input strings to all be the same size, but "
                              "element %" PRId64 " has size %zu != %zu",
                              i, records[i].size, size);
    if (size % width)
        return vd_invalid(c, "Input to DecodeRaw has length %zu that is not a multiple of %zu",
                          size, width);
    vd_shape shape = c->in[0]->shape;
    VD_TRY(vd_shape_push(&shape, (int64_t)(size / width), c->err));
    VD_TRY(vd_output_new(c, 0, &shape));
    char *to = c->out[0]->data;
    for (int64_t i = 0; size > 0 && i < c->in[0]->count; i++, to += size) {
        memcpy(to, records[i].data, size);
        for (size_t k = 0; !c->attr[LITTLE_END].b && k < size; k++)
            to[k] = records[i].data[k ^ (width - 1)];
    }
    vd_normalize_bools(c->out[0]);
    return VD_OK;
}

enum { FIELD_DELIM, USE_QUOTE_DELIM, NA_VALUE, SELECT_COLS };

/* Copies the field at *at, without its quotes, and moves to the delimiter or the end. */
static vd_code next_field(vd_call *c, const vd_string *line, size_t *at, vd_string *field)
{
    const char *text = line->data, delimiter = c->attr[FIELD_DELIM].s[0];
    bool quotes = c->attr[USE_QUOTE_DELIM].b, is_quoted = quotes && text[*at] == '"';
    size_t i = *at + is_quoted;
    for (field->size = 0; i < line->size && (is_quoted || text[i] != delimiter); i++) {
        if (!is_quoted && ((quotes && text[i] == '"') || text[i] == '\n' || text[i] == '\r'))
            return vd_invalid(c, "Unquoted fields cannot have quotes/CRLFs inside");
        if (is_quoted && text[i] == '"') {
            if (++i == line->size || text[i] == delimiter) {
                is_quoted = false;
                break;
            }
            if (text[i] != '"')
                return vd_invalid(c, "Quote inside a string has to be escaped by another quote");
        }
        field->data[field->size++] = text[i];
    }
    if (is_quoted)
        return vd_invalid(c, "Quoted field has to end with quote followed by delim or end");
    field->data[field->size] = '\0';
    *at = i;
    return VD_OK;
}

static vd_code store_field(vd_call *c, const vd_string *field, int column, int64_t record)
{
    const vd_attr *absent = &c->attr[NA_VALUE];
    const vd_tensor *fallback = c->in[1 + column];
    void *to = vd_tensor_at(c->out[column], record);
    if (field->size == 0 ||
        (field->size == absent->count && memcmp(field->data, absent->s, field->size) == 0)) {
        if (fallback->count == 0)
            return vd_invalid(c, "Field %d is required but missing in record %" PRId64 "!", column,
                              record);
        vd_elements_copy(fallback->dtype, to, fallback->data, 1);
    } else if (fallback->dtype == VD_STRING) {
        vd_string_set(to, field->data, field->size);
    } else if (!vd_parse_number(field, fallback->dtype, to)) {
        return vd_invalid(c, "Field %d in record %" PRId64 " is not a valid %s: %s", column, record,
                          vd_dtype_name(fallback->dtype), field->data);
    }
    return VD_OK;
}

static vd_code decode_line(vd_call *c, int64_t record, vd_string *field)
{
    const vd_string *line = vd_tensor_at(c->in[0], record);
    const vd_attr *chosen = &c->attr[SELECT_COLS];
    int64_t found = 0, column = 0;
    for (size_t at = 0; line->size > 0 && at <= line->size; at++, column++) {
        if (chosen->count > 0 && found == c->n_out)
            break;
        VD_TRY(next_field(c, line, &at, field));
        if (chosen->count > 0 && chosen->items[found].i != column)
            continue;
        if (found < c->n_out)
            VD_TRY(store_field(c, field, (int)found, record));
        found++;
    }
    if (found != c->n_out)
        return vd_invalid(c, "Expect %d fields but have %" PRId64 " in record %" PRId64, c->n_out,
                          found, record);
    return VD_OK;
}

static vd_code decode_csv(vd_call *c)
{
    const vd_attr *chosen = &c->attr[SELECT_COLS];
    if (c->attr[FIELD_DELIM].count != 1)
        return vd_invalid(c, "field_delim should be only 1 char");
    if (chosen->count > 0 && chosen->count != (size_t)c->n_out)
        return vd_invalid(c, "select_cols should match output size");
    for (size_t i = 0; i < chosen->count; i++)
        if (chosen->items[i].i <= (i ? chosen->items[i - 1].i : -1))
            return vd_invalid(c, "select_cols should be non-negative and strictly increasing");
    for (int i = 0; i < c->n_out; i++) {
        if (c->in[1 + i]->shape.rank > 1 || c->in[1 + i]->count > 1)
            return vd_invalid(c, "There should only be 1 default per field, but field %d has %s", i,
                              VD_SHAPE_TEXT(&c->in[1 + i]->shape));
        VD_TRY(vd_output_new(c, i, &c->in[0]->shape));
    }
    size_t longest = 0;
    for (int64_t i = 0; i < c->in[0]->count; i++)
        longest = VD_MAX(longest, ((const vd_string *)c->in[0]->data)[i].size);
    vd_string field;
    VD_TRY(vd_scratch(c, (int64_t)longest + 1, 1, &field.data));
    for (int64_t i = 0; i < c->in[0]->count; i++)
        VD_TRY(decode_line(c, i, &field));
    return VD_OK;
}

enum { SERIALIZED, NAMES, SPARSE_KEYS, DENSE_KEYS, RAGGED_KEYS, DENSE_DEFAULTS };
enum { NUM_SPARSE, DENSE_SHAPES, DENSE_TYPES, SPARSE_TYPES, RAGGED_TYPES, SPLIT_TYPES };

/* One feature of one example. A count of -1 means that it is absent. */
typedef struct {
    int64_t count;
    const void *values;
} value_list;

/* One feature of every example in the batch. */
typedef struct {
    Tensorflow__Example **examples;
    int64_t batch, total, longest;
    const char *key;
    value_list *lists;
} feature_column;

static value_list values_of(const Tensorflow__Example *example, const char *key, vd_dtype *dtype)
{
    for (size_t i = example->features ? example->features->n_feature : 0; i-- > 0;) {
        const Tensorflow__Feature *f = example->features->feature[i]->value;
        if (strcmp(example->features->feature[i]->key, key) != 0)
            continue;
        if (!f || f->kind_case == TENSORFLOW__FEATURE__KIND__NOT_SET)
            break;
        if (f->kind_case == TENSORFLOW__FEATURE__KIND_BYTES_LIST) {
            *dtype = VD_STRING;
            return (value_list){(int64_t)f->bytes_list->n_value, f->bytes_list->value};
        }
        *dtype = f->kind_case == TENSORFLOW__FEATURE__KIND_FLOAT_LIST ? VD_F32 : VD_I64;
        return *dtype == VD_F32
                   ? (value_list){(int64_t)f->float_list->n_value, f->float_list->value}
                   : (value_list){(int64_t)f->int64_list->n_value, f->int64_list->value};
    }
    return (value_list){-1};
}

static vd_code find_column(vd_call *c, int keys, int k, int output, feature_column *column)
{
    vd_dtype wanted = vd_output_type(c, output), found = wanted;
    column->key = vd_string_text(vd_tensor_at(c->in[keys], k));
    column->total = column->longest = 0;
    for (int64_t i = 0; i < column->batch; i++) {
        column->lists[i] = values_of(column->examples[i], column->key, &found);
        if (found != wanted)
            return vd_invalid(
                c, "Key: %s. Data types don't match. Data type: %s but expected type: %s",
                column->key, vd_dtype_name(found), vd_dtype_name(wanted));
        column->total += VD_MAX(column->lists[i].count, 0);
        column->longest = VD_MAX(column->lists[i].count, column->longest);
    }
    return VD_OK;
}

static void copy_values(vd_tensor *to, int64_t at, value_list list)
{
    const ProtobufCBinaryData *strings = list.values;
    if (to->dtype != VD_STRING && list.count > 0)
        vd_elements_copy(to->dtype, vd_tensor_at(to, at), list.values, list.count);
    for (int64_t i = 0; to->dtype == VD_STRING && i < list.count; i++)
        vd_string_set(vd_tensor_at(to, at + i), strings[i].data, strings[i].len);
}

static vd_code output_joined(vd_call *c, int output, const feature_column *column)
{
    VD_TRY(vd_output_new(c, output, VD_SHAPE(column->total)));
    for (int64_t i = 0, at = 0; i < column->batch; at += VD_MAX(column->lists[i].count, 0), i++)
        copy_values(c->out[output], at, column->lists[i]);
    return VD_OK;
}

static vd_code parse_sparse(vd_call *c, int k, feature_column *column)
{
    int n = (int)c->attr[NUM_SPARSE].i, rank = c->in[SERIALIZED]->shape.rank + 1;
    VD_TRY(find_column(c, SPARSE_KEYS, k, n + k, column));
    VD_TRY(vd_output_new(c, k, VD_SHAPE(column->total, rank)));
    VD_TRY(vd_output_new(c, 2 * n + k, VD_SHAPE(rank)));
    int64_t *position = c->out[k]->data, *shape = c->out[2 * n + k]->data;
    shape[0] = column->batch;
    shape[rank - 1] = column->longest;
    for (int64_t i = 0; i < column->batch; i++)
        for (int64_t j = 0; j < column->lists[i].count; j++, position += rank) {
            position[0] = i;
            position[rank - 1] = j;
        }
    return output_joined(c, n + k, column);
}

static vd_code parse_ragged(vd_call *c, int k, feature_column *column)
{
    int n = (int)c->attr[RAGGED_TYPES].count, splits = c->n_out - n + k;
    VD_TRY(find_column(c, RAGGED_KEYS, k, splits - n, column));
    VD_TRY(vd_output_zeros(c, splits, VD_SHAPE(column->batch + 1)));
    for (int64_t i = 0, at = 0; i < column->batch; i++)
        vd_tensor_set_index(c->out[splits], i + 1, at += VD_MAX(column->lists[i].count, 0));
    return output_joined(c, splits - n, column);
}

/* A feature whose first size is unknown is padded to the longest in the batch. */
static vd_code parse_dense(vd_call *c, int k, feature_column *column)
{
    int output = 3 * (int)c->attr[NUM_SPARSE].i + k;
    const vd_tensor *fallback = c->in[DENSE_DEFAULTS + k];
    vd_shape each = *c->attr[DENSE_SHAPES].items[k].shape, shape = c->in[SERIALIZED]->shape;
    bool is_padded = each.rank > 0 && each.dims[0] < 0;
    int64_t unit, width;
    VD_TRY(find_column(c, DENSE_KEYS, k, output, column));
    each.dims[0] = is_padded ? 1 : each.dims[0];
    VD_TRY(vd_shape_count(&each, &unit, c->err));
    if (is_padded ? fallback->count != 1 || unit == 0
                  : fallback->count > 0 && !vd_shape_equal(&fallback->shape, &each))
        return vd_invalid(c, "The default of %s has shape %s, which does not suit its dense shape",
                          column->key, VD_SHAPE_TEXT(&fallback->shape));
    each.dims[0] = is_padded ? column->longest / unit : each.dims[0];
    VD_TRY(vd_shape_count(&each, &width, c->err));
    VD_TRY(vd_shape_extend(&shape, &each, 0, each.rank, c->err));
    VD_TRY(vd_output_new(c, output, &shape));
    vd_tensor *out = c->out[output];
    if (is_padded)
        vd_elements_fill(out->dtype, out->data, fallback->data, out->count);
    for (int64_t i = 0; i < column->batch; i++) {
        value_list list = column->lists[i];
        if (list.count >= 0 && (is_padded ? list.count % unit != 0 : list.count != width))
            return vd_invalid(c,
                              "Key: %s, Index: %" PRId64 ". Number of values != expected: %" PRId64,
                              column->key, i, list.count);
        if (list.count < 0 && fallback->count == 0)
            return vd_invalid(c, "Feature: %s (data type: %s) is required but could not be found.",
                              column->key, vd_dtype_name(out->dtype));
        if (list.count < 0 && !is_padded)
            vd_elements_copy(out->dtype, vd_tensor_at(out, i * width), fallback->data, width);
        copy_values(out, i * width, list);
    }
    return VD_OK;
}

static vd_code parse_example(vd_call *c)
{
    const vd_attr *attr = c->attr;
    int64_t sparse = attr[NUM_SPARSE].i, dense = (int64_t)attr[DENSE_TYPES].count,
            ragged = (int64_t)attr[RAGGED_TYPES].count;
    if (c->in[SPARSE_KEYS]->count != sparse || (int64_t)attr[SPARSE_TYPES].count != sparse ||
        c->in[DENSE_KEYS]->count != dense || (int64_t)attr[DENSE_SHAPES].count != dense ||
        c->in[RAGGED_KEYS]->count != ragged || (int64_t)attr[SPLIT_TYPES].count != ragged)
        return vd_invalid(c, "The numbers of keys, types and shapes differ");
    VD_TRY(vd_input_rank(c, SERIALIZED, 0, 1));
    VD_TRY(vd_input_rank(c, NAMES, 0, 1));
    if (c->in[NAMES]->count > 0)
        VD_TRY(vd_inputs_alike(c, SERIALIZED, NAMES));
    const vd_string *records = c->in[SERIALIZED]->data;
    feature_column column = {.batch = c->in[SERIALIZED]->count};
    VD_TRY(vd_scratch(c, column.batch, sizeof(void *), &column.examples));
    VD_TRY(vd_scratch(c, column.batch, sizeof *column.lists, &column.lists));
    vd_arena *arena = vd_call_hold(c, vd_arena_new());
    for (int64_t i = 0; i < column.batch; i++)
        if (vd_unpack(arena, &tensorflow__example__descriptor, vd_string_text(&records[i]),
                      records[i].size, &column.examples[i], c->err) != VD_OK)
            return vd_invalid(c, "Could not parse example input %" PRId64, i);
    for (int k = 0; k < sparse; k++)
        VD_TRY(parse_sparse(c, k, &column));
    for (int k = 0; k < dense; k++)
        VD_TRY(parse_dense(c, k, &column));
    for (int k = 0; k < ragged; k++)
        VD_TRY(parse_ragged(c, k, &column));
    return VD_OK;
}

#define FEATURE_TYPES ": list(type(float|int64|string)), "

const vd_op vd_parsing_ops[] = {
    {"DecodeRaw", "bytes: string -> output: out_type",
     "little_endian: bool = true, out_type: type(floats|halves|ints|bool)", decode_raw},
    {"DecodeCSV", "records: string, record_defaults: OUT_TYPE -> output: OUT_TYPE",
     "field_delim: string = ',', use_quote_delim: bool = true, na_value: string = '', "
     "select_cols: list(int) = [], OUT_TYPE: list(type(floats|index|string))",
     decode_csv},
    {"ParseExampleV2",
     "serialized: string, names: string, sparse_keys: string, dense_keys: string, "
     "ragged_keys: string, dense_defaults: Tdense -> sparse_indices: num_sparse*int64, "
     "sparse_values: sparse_types, sparse_shapes: num_sparse*int64, dense_values: Tdense, "
     "ragged_values: ragged_value_types, ragged_row_splits: ragged_split_types",
     "num_sparse: int, dense_shapes: list(shape), Tdense" FEATURE_TYPES "sparse_types" FEATURE_TYPES
     "ragged_value_types" FEATURE_TYPES "ragged_split_types: list(type(index))",
     parse_example},
    {0},
};
