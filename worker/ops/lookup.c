/* The lookup table ops behind tf.lookup. */
#include "ps/lookup.h"

#include <errno.h>
#include <inttypes.h>
#include <locale.h>

#include "common/formats/data_file.h"
#include "worker/ops/state.h"

static void *create_table(const void *spec, const char *container, const char *name)
{
    return vd_lookup_new(spec, container, name);
}

static vd_code check_types(const vd_lookup *table, vd_dtype key, vd_dtype value, vd_error *err)
{
    const vd_lookup_spec *spec = vd_lookup_spec_of(table);
    if (key == spec->key_type && value == spec->value_type)
        return VD_OK;
    return vd_fail(err, VD_INVALID_ARGUMENT,
                   "Conflicting key/value dtypes %s->%s with %s->%s for table %s",
                   vd_dtype_name(key), vd_dtype_name(value), vd_dtype_name(spec->key_type),
                   vd_dtype_name(spec->value_type), ((const vd_resource *)table)->name);
}

static vd_code adopt_table(const void *spec, void *table, vd_error *err)
{
    const vd_lookup_spec *wanted = spec;
    return check_types(table, wanted->key_type, wanted->value_type, err);
}

typedef enum { FIXED, MUTABLE, MUTABLE_VECTORS } table_kind;

static vd_code prepare_table(vd_kernel *kernel, vd_error *err)
{
    enum { KEY_DTYPE, VALUE_DTYPE, CONTAINER, SHARED_NAME, USE_NODE_NAME_SHARING, VALUE_SHAPE };
    static const vd_state_maker maker = {create_table, adopt_table};
    const vd_attr *attr = kernel->attr;
    table_kind kind = *(const table_kind *)kernel->op->variant;
    vd_lookup_spec *spec = vd_arena_alloc(kernel->arena, 1, sizeof *spec);
    *spec = (vd_lookup_spec){
        attr[KEY_DTYPE].type, attr[VALUE_DTYPE].type, {0}, kind != FIXED, kernel->env->buffers};
    if (kind == MUTABLE_VECTORS) {
        int64_t count;
        spec->value_shape = *attr[VALUE_SHAPE].shape;
        VD_TRY(vd_shape_count(&spec->value_shape, &count, err));
    }
    return vd_declare_state(kernel, &maker, spec, &attr[CONTAINER],
                            attr[SHARED_NAME].count || attr[USE_NODE_NAME_SHARING].b, err);
}

/* For rows whose attrs are the type of the keys and, unless they have none, of the values. */
static vd_code input_table(vd_call *c, vd_lookup **table)
{
    VD_TRY(vd_input_resource(c, 0, &vd_lookup_class, table));
    bool has_values = c->kernel->node->signature->attrs.count > 1;
    return check_types(*table, c->attr[0].type,
                       has_values ? c->attr[1].type : vd_lookup_spec_of(*table)->value_type,
                       c->err);
}

static vd_code import(vd_call *c)
{
    vd_lookup *table;
    VD_TRY(input_table(c, &table));
    return vd_lookup_import(table, c->in[1], c->in[2], c->err);
}

static vd_code initialize(vd_call *c)
{
    VD_TRY(vd_input_rank(c, 1, 1, 1));
    return import(c);
}

static vd_code insert_or_remove(vd_call *c)
{
    vd_lookup *table;
    VD_TRY(input_table(c, &table));
    return vd_lookup_set(table, c->in[1], c->n_in > 2 ? c->in[2] : NULL, c->err);
}

static vd_code find(vd_call *c)
{
    vd_lookup *table;
    VD_TRY(input_table(c, &table));
    return vd_lookup_find(table, c->in[1], c->in[2], &c->out[0], c->err);
}

static vd_code export_all(vd_call *c)
{
    vd_lookup *table;
    VD_TRY(input_table(c, &table));
    return vd_lookup_export(table, &c->out[0], &c->out[1], c->err);
}

static vd_code table_size(vd_call *c)
{
    vd_lookup *table;
    VD_TRY(vd_input_resource(c, 0, &vd_lookup_class, &table));
    c->out[0] = vd_tensor_scalar(VD_I64, &(int64_t){vd_lookup_size(table)});
    return VD_OK;
}

enum { KEY_INDEX, VALUE_INDEX, VOCAB_SIZE, DELIMITER, OFFSET };
enum { WHOLE_LINE = -2, LINE_NUMBER = -1 };

static vd_code parse_number(vd_call *c, const char *text, vd_tensor *to, int64_t line)
{
    char *end = NULL;
    errno = 0;
    if (to->dtype == VD_F32 || to->dtype == VD_F64) {
        locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
        if (to->dtype == VD_F32)
            ((float *)to->data)[line] = strtof_l(text, &end, plain);
        else
            ((double *)to->data)[line] = strtod_l(text, &end, plain);
        freelocale(plain);
    } else if (to->dtype != VD_BOOL) {
        int64_t number = strtoll(text, &end, 10);
        if (to->dtype == VD_I32) /* TensorFlow adds the offset to this type alone. */
            number += c->attr[OFFSET].i;
        vd_tensor_set_index(to, line, number);
        if (errno || vd_tensor_index(to, line) != number)
            end = NULL;
    }
    if (end && end != text && end[strspn(end, " \t")] == '\0')
        return VD_OK;
    return vd_invalid(c, "Field %s in line %" PRId64 " is not a valid %s.", text, line,
                      vd_dtype_name(to->dtype));
}

/* Sets element `line` of `to` from that line's text. */
static vd_code parse_field(vd_call *c, vd_string text, int64_t line, int64_t column, vd_tensor *to)
{
    if (column == LINE_NUMBER) {
        ((int64_t *)to->data)[line] = line + c->attr[OFFSET].i;
        return VD_OK;
    }
    const char *field = text.data, *end = text.data + text.size;
    for (int64_t k = 0; k <= column; k++) {
        const char *delimiter = memchr(field, c->attr[DELIMITER].s[0], end - field);
        if (k == column)
            end = delimiter ? delimiter : end;
        else if (delimiter)
            field = delimiter + 1;
        else
            return vd_invalid(c, "Invalid number of columns in line %" PRId64, line);
    }
    vd_string copy = {0};
    vd_string_set(to->dtype == VD_STRING ? (vd_string *)to->data + line : &copy, field,
                  end - field);
    vd_code rc = to->dtype == VD_STRING ? VD_OK : parse_number(c, vd_string_text(&copy), to, line);
    free(copy.data);
    return rc;
}

/* Takes a line off the front of `rest`, which is not empty, and returns it without its ending. */
static vd_string next_line(vd_string *rest)
{
    const char *newline = memchr(rest->data, '\n', rest->size);
    vd_string line = {rest->data, newline ? (size_t)(newline - rest->data) : rest->size};
    size_t used = line.size + (newline != NULL);
    *rest = (vd_string){rest->data + used, rest->size - used};
    line.size -= line.size > 0 && line.data[line.size - 1] == '\r';
    return line;
}

static vd_code import_text(vd_call *c, vd_lookup *table, vd_string text)
{
    int64_t lines = 0, wanted = c->attr[VOCAB_SIZE].i;
    for (vd_string rest = text; rest.size > 0 && lines != wanted; lines++)
        if (next_line(&rest).size == 0)
            return vd_invalid(c, "Invalid content: line %" PRId64 " is empty", lines);
    if (wanted != -1 && lines != wanted)
        return vd_invalid(c, "Invalid vocab_size: expected %" PRId64 " lines but got %" PRId64,
                          wanted, lines);
    const vd_lookup_spec *spec = vd_lookup_spec_of(table);
    vd_tensor *columns[2];
    for (int k = KEY_INDEX; k <= VALUE_INDEX; k++) {
        vd_dtype dtype = k == KEY_INDEX ? spec->key_type : spec->value_type;
        int64_t column = c->attr[k].i;
        if (column < WHOLE_LINE || (column == LINE_NUMBER && dtype != VD_I64))
            return vd_invalid(c, "Column index %" PRId64 " cannot give values of type %s", column,
                              vd_dtype_name(dtype));
        VD_TRY(vd_temporary(c, dtype, VD_SHAPE(lines), &columns[k]));
        vd_string rest = text;
        for (int64_t line = 0; line < lines; line++)
            VD_TRY(parse_field(c, next_line(&rest), line, column, columns[k]));
    }
    return vd_lookup_import(table, columns[KEY_INDEX], columns[VALUE_INDEX], c->err);
}

static vd_code initialize_from_file(vd_call *c)
{
    enum { LARGEST_FILE = 1 << 30 };
    vd_lookup *table;
    VD_TRY(vd_input_resource(c, 0, &vd_lookup_class, &table));
    VD_TRY(vd_input_rank(c, 1, 0, 0));
    const char *path = vd_string_text(c->in[1]->data);
    if (!*path || c->attr[DELIMITER].count != 1)
        return vd_invalid(c, "filename cannot be empty, and delimiter should be only 1 char");
    if (vd_lookup_size(table) > 0 && !vd_lookup_spec_of(table)->is_mutable)
        return VD_OK;
    vd_data_file file;
    VD_TRY(vd_confine_path(c->kernel->env->files, vd_call_hold(c, vd_arena_new()), path, &path,
                           c->err));
    VD_TRY(vd_data_file_read(path, LARGEST_FILE, &file, c->err));
    vd_code rc = file.size < LARGEST_FILE
                     ? import_text(c, table, (vd_string){(char *)file.bytes, file.size})
                     : vd_fail(c->err, VD_RESOURCE_EXHAUSTED, "It is 1 GiB or larger");
    free(file.bytes);
    return vd_error_wrap(c->err, rc, "Reading %s", path);
}

#define TABLE(name, kind, attrs)                                                                   \
    VD_STATE_ROWS(name, name "V2", "-> table_handle: ", "",                                        \
                  "key_dtype: type(index|string), value_dtype: "                                   \
                  "type(floats|index|bool|string), " VD_STATE_NAME_ATTRS                           \
                  ", use_node_name_sharing: bool = false" attrs,                                   \
                  vd_output_declared, VD_OP_INSPECTS, &(const table_kind){kind}, prepare_table,    \
                  vd_release_declared)
#define USE(name, ports, attrs, kernel)                                                            \
    VD_STATE_ROWS(name, name "V2", "table_handle: ", ports, attrs, kernel, VD_OP_STATEFUL)
#define IN_OUT "Tin: type, Tout: type"

const vd_op vd_lookup_ops[] = {
    TABLE("HashTable", FIXED, ""),
    TABLE("MutableHashTable", MUTABLE, ""),
    TABLE("MutableHashTableOfTensors", MUTABLE_VECTORS, ", value_shape: shape = []"),
    USE("InitializeTable", ", keys: Tkey, values: Tval ->", "Tkey: type, Tval: type", initialize),
    USE("InitializeTableFromTextFile", ", filename: string ->",
        "key_index: int, value_index: int, vocab_size: int = -1, delimiter: string = \t, offset: "
        "int = 0",
        initialize_from_file),
    USE("LookupTableImport", ", keys: Tin, values: Tout ->", IN_OUT, import),
    USE("LookupTableInsert", ", keys: Tin, values: Tout ->", IN_OUT, insert_or_remove),
    USE("LookupTableFind", ", keys: Tin, default_value: Tout -> values: Tout", IN_OUT, find),
    USE("LookupTableExport", " -> keys: Tkeys, values: Tvalues", "Tkeys: type, Tvalues: type",
        export_all),
    USE("LookupTableSize", " -> size: int64", "", table_size),
    {"LookupTableRemoveV2", "table_handle: resource, keys: Tin ->", "Tin: type", insert_or_remove,
     VD_OP_STATEFUL},
    {0},
};
