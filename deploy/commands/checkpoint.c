#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "common/formats/data_file.h"
#include "common/formats/files.h"
#include "common/layout.h"
#include "common/map.h"
#include "deploy/certs.h"
#include "master/export.h"
#include "ps/storage/saved.h"
#include "ps/storage/snapshot_export.h"

/* Decodes a quoted string of protobuf's text format in place. `text` follows the opening quote. */
static bool unquote(char *text)
{
    char *to = text;
    for (const char *at = text; *at != '"'; to++) {
        bool escaped = *at == '\\';
        at += escaped;
        if (!*at || *at == '\n')
            return false;
        if (escaped && strspn(at, "01234567") >= 3) {
            *to = (char)((at[0] - '0') << 6 | (at[1] - '0') << 3 | (at[2] - '0'));
            at += 3;
        } else {
            *to = (char)(!escaped ? *at : *at == 'n' ? '\n' : *at == 't' ? '\t' : *at);
            at++;
        }
    }
    *to = '\0';
    return true;
}

/* The latest checkpoint, according to the state file that tf.train.Saver keeps. */
static vd_code latest_in(vd_arena *arena, const char *folder, const char **prefix, vd_error *err)
{
    static const char field[] = "\nmodel_checkpoint_path: \"";
    const char *path = vd_arena_format(arena, "%s/checkpoint", folder);
    vd_data_file file;
    VD_TRY(vd_data_file_read(path, 1 << 20, &file, err));
    char *text =
        vd_arena_format(arena, "\n%.*s", (int)file.size, file.size ? (char *)file.bytes : "");
    free(file.bytes);
    char *found = strstr(text, field);
    if (!found || !unquote(found + strlen(field)))
        return vd_file_damaged(err, path, "it has no model_checkpoint_path");
    found += strlen(field);
    *prefix = *found == '/' ? found : vd_arena_format(arena, "%s/%s", folder, found);
    return VD_OK;
}

/* A folder without that state file, such as an export's or a model's, must hold just one. */
static vd_code find_in(vd_arena *arena, const char *folder, const char **prefix, vd_error *err)
{
    vd_file_names names = {0};
    VD_TRY(vd_list_folder(arena, folder, &names, err));
    size_t count = 0;
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i], *extension = strrchr(name, '.');
        if (strcmp(name, "checkpoint") == 0)
            return latest_in(arena, folder, prefix, err);
        if (extension && strcmp(extension, ".index") == 0) {
            *prefix = vd_arena_format(arena, "%s/%.*s", folder, (int)(extension - name), name);
            count++;
        }
    }
    if (count == 0)
        return vd_fail(err, VD_NOT_FOUND, "%s holds no checkpoint: it has no .index file", folder);
    if (count > 1)
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s holds %zu checkpoints: name one, like %s",
                       folder, count, *prefix);
    return VD_OK;
}

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static vd_code find_prefix(vd_arena *arena, const char *path, const char **prefix, vd_error *err)
{
    *prefix = path;
    if (vd_bundle_exists(path))
        return VD_OK;
    if (is_folder(path))
        return find_in(arena, path, prefix, err);
    const char *extension = strrchr(path, '.');
    if (extension && strcmp(extension, ".index") == 0)
        *prefix = vd_arena_strndup(arena, path, (size_t)(extension - path));
    return VD_OK;
}

/* Files come from anywhere, so their bytes do not reach a terminal raw. */
static void print_escaped(const char *text, size_t size)
{
    for (const unsigned char *c = (const unsigned char *)text; size--; c++) {
        if (*c == '"' || *c == '\\')
            printf("\\%c", *c);
        else
            printf(isprint(*c) ? "%c" : "\\x%02x", *c);
    }
}

/* With the fewest digits that read back as the same value. */
static void print_real(double value, bool single)
{
    char text[40];
    for (int digits = single ? 6 : 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((single ? strtof(text, NULL) : strtod(text, NULL)) == value)
            break;
    }
    fputs(text, stdout);
}

static void print_element(const vd_tensor *tensor, int64_t i)
{
#define AT(type) (((const type *)tensor->data)[i])
    switch (tensor->dtype) {
    case VD_F32:
        print_real(AT(float), true);
        break;
    case VD_F64:
        print_real(AT(double), false);
        break;
    case VD_F16:
    case VD_BF16:
        print_real((tensor->dtype == VD_F16 ? vd_f16_to_f32 : vd_bf16_to_f32)(AT(uint16_t)), true);
        break;
    case VD_BOOL:
        fputs(AT(bool) ? "true" : "false", stdout);
        break;
    case VD_STRING:
        putchar('"');
        print_escaped(AT(vd_string).data, AT(vd_string).size);
        putchar('"');
        break;
    case VD_I8:
    case VD_I16:
        printf("%d", tensor->dtype == VD_I8 ? AT(int8_t) : AT(int16_t));
        break;
    case VD_I32:
    case VD_I64:
        printf("%lld", (long long)vd_tensor_index(tensor, i));
        break;
    default: {
        unsigned long long value = 0; /* Little-endian. */
        size_t size = vd_dtype_size(tensor->dtype);
        memcpy(&value, (const char *)tensor->data + (size_t)i * size, size);
        printf("%llu", value);
    }
    }
#undef AT
}

/* A line for each run along the last axis. */
static void print_values(const vd_tensor *tensor)
{
    int64_t row = tensor->shape.rank ? tensor->shape.dims[tensor->shape.rank - 1] : 1;
    for (int64_t i = 0; i < tensor->count; i++) {
        print_element(tensor, i);
        putchar((i + 1) % row ? ' ' : '\n');
    }
}

static void print_info(const vd_bundle_info *info)
{
    print_escaped(info->name, strlen(info->name));
    printf("\t%s\t%s", vd_dtype_name(info->dtype), VD_SHAPE_TEXT(&info->shape));
    if (info->slices)
        printf("\t%zu slice%s", info->slices, info->slices == 1 ? "" : "s");
    putchar('\n');
}

typedef struct {
    vd_bundle *bundle;
    vd_arena *arena;
    vd_map tables; /* Their names, by those of their parts and by their own. */
    bool has_values, is_bare;
    vd_error *err;
} display;

static void find_tables(display *d)
{
    const char *const *names;
    for (size_t i = 0, count = vd_bundle_names(d->bundle, &names); i < count; i++) {
        char *table = (char *)vd_saved_table_name(d->arena, d->bundle, names[i]);
        if (!table)
            continue;
        vd_map_put_text(&d->tables, table, table);
        vd_map_put_text(&d->tables, vd_folder_of(d->arena, names[i]), table);
    }
}

/* The table that a tensor is a column of, or NULL. */
static const char *table_of(const display *d, const char *tensor)
{
    const char *part = vd_folder_of(d->arena, tensor), *table = vd_map_get_text(&d->tables, part);
    return table && strcmp(table, part) != 0 ? table : NULL;
}

static vd_code read_column(const display *d, const char *part, const char *column, vd_tensor **out)
{
    return vd_bundle_read(d->bundle, NULL, vd_arena_format(d->arena, "%s/%s", part, column), NULL,
                          out, d->err);
}

/* A line for each row: its id, and its values. */
static vd_code print_rows(const display *d, const char *part)
{
    vd_table_status status;
    VD_TRY(vd_saved_table_status(d->bundle, part, &status, d->err));
    vd_tensor *ids = NULL, *values = NULL;
    vd_code rc = read_column(d, part, "ids", &ids);
    if (rc == VD_OK)
        rc = read_column(d, part, "values", &values);
    int64_t width = status.spec.width;
    if (rc == VD_OK && (ids->count != status.rows || values->count != status.rows * width))
        rc = vd_fail(d->err, VD_DATA_LOSS, "%s does not have the rows that its state counts", part);
    for (int64_t row = 0; rc == VD_OK && row < status.rows; row++) {
        print_element(ids, row);
        for (int64_t i = 0; i < width; i++) {
            putchar(i ? ' ' : '\t');
            print_element(values, row * width + i);
        }
        putchar('\n');
    }
    vd_unref(ids);
    vd_unref(values);
    return rc;
}

static vd_code show_table(const display *d, const char *name)
{
    vd_table_status first, status;
    VD_TRY(vd_saved_table_status(d->bundle, vd_part_name(d->arena, name, 0), &first, d->err));
    int parts = (int)first.spec.shards;
    int64_t rows = 0;
    for (int k = 0; k < parts; k++) {
        VD_TRY(vd_saved_table_status(d->bundle, vd_part_name(d->arena, name, k), &status, d->err));
        rows += status.rows;
    }
    if (!d->is_bare) {
        print_escaped(name, strlen(name));
        printf("\ttable\t%s\t%d part%s\n", VD_SHAPE_TEXT(VD_SHAPE(rows, first.spec.width)), parts,
               parts == 1 ? "" : "s");
    }
    for (int k = 0; k < parts && d->has_values; k++)
        VD_TRY(print_rows(d, vd_part_name(d->arena, name, k)));
    return VD_OK;
}

/* A large tensor is read a run of rows at a time, which suits one that was saved in parts. */
static vd_code print_tensor(const display *d, const vd_bundle_info *info)
{
    int runs = info->slices && info->shape.rank > 1 ? vd_part_count(info->dtype, &info->shape) : 1;
    for (int k = 0; k < runs; k++) {
        vd_bundle_slice slice = vd_bundle_slice_all(&info->shape);
        if (runs > 1) {
            slice.start[0] = vd_part_first_row(info->shape.dims[0], runs, k);
            slice.shape = vd_part_shape(&info->shape, runs, k);
        }
        vd_tensor *tensor;
        VD_TRY(vd_bundle_read(d->bundle, NULL, info->name, &slice, &tensor, d->err));
        if (k == 0 && !d->is_bare)
            print_info(info);
        print_values(tensor);
        vd_unref(tensor);
    }
    return VD_OK;
}

static vd_code show_tensor(const display *d, const char *name)
{
    vd_bundle_info info;
    VD_TRY(vd_bundle_describe(d->bundle, name, &info, d->err));
    if (d->has_values)
        return print_tensor(d, &info);
    print_info(&info);
    return VD_OK;
}

/* A table comes in place of its columns, whose names are adjacent. */
static vd_code show_all(const display *d)
{
    const char *const *names;
    const char *shown = "";
    for (size_t i = 0, count = vd_bundle_names(d->bundle, &names); i < count; i++) {
        const char *table = table_of(d, names[i]);
        if (!table) {
            VD_TRY(show_tensor(d, names[i]));
        } else if (strcmp(table, shown) != 0) {
            VD_TRY(show_table(d, table));
            shown = table;
        }
    }
    return VD_OK;
}

static vd_code show(display *d, const char *path, const char *const *names, int count)
{
    const char *prefix;
    VD_TRY(find_prefix(d->arena, path, &prefix, d->err));
    VD_TRY(vd_bundle_open(prefix, &d->bundle, d->err));
    find_tables(d);
    d->is_bare = d->has_values && count == 1;
    for (int i = 0; i < count; i++) {
        const char *table = vd_map_get_text(&d->tables, names[i]);
        VD_TRY(table && strcmp(table, names[i]) == 0 ? show_table(d, table)
                                                     : show_tensor(d, names[i]));
    }
    return count ? VD_OK : show_all(d);
}

static vd_code export(vd_arena *arena, vd_export_source *source, const char *from,
                      const char *prefix, vd_error *err)
{
    if (is_folder(prefix) || (*prefix && prefix[strlen(prefix) - 1] == '/'))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "'%s' is a folder. A prefix is how the files' names start, like model/final",
                       prefix);
    int64_t step;
    if (is_folder(from)) {
        VD_TRY(vd_export_snapshot(from, prefix, &step, err));
    } else if (strchr(from, ':')) {
        source->target = strstr(from, "://") ? from : vd_arena_format(arena, "grpc://%s", from);
        VD_TRY(vd_export_cluster(source, prefix, &step, err));
    } else {
        return vd_fail(err, VD_NOT_FOUND,
                       "'%s' is neither a folder nor a target like grpc://HOST:PORT", from);
    }
    if (step >= 0)
        printf("Wrote step %" PRId64 " to %s\n", step, prefix);
    else
        printf("Wrote %s\n", prefix);
    return VD_OK;
}

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    double seconds = 60;
    vd_export_source source = {0};
    const vd_flag flags[] = {
        {"timeout", NULL, "SECONDS", "For export: how long a task may take over each answer",
         .real = &seconds, .min = 0.01, .max = 86400},
        vd_tls_flag(&source.tls),
    };
    vd_parse_flags(arguments, flags, VD_COUNT(flags));
    source.timeout_ms = (int64_t)(seconds * 1000);
    const char *const *words = (const char *const *)arguments->words;
    bool is_export = strcmp(words[0], "export") == 0, is_cat = strcmp(words[0], "cat") == 0;
    if (!is_export && !is_cat && strcmp(words[0], "ls") != 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "'%s' is neither ls nor cat nor export", words[0]);
    if (is_export && arguments->count != 3)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "export takes a target or a state folder, and then a prefix");
    display d = {.arena = vd_arena_new(), .has_values = is_cat, .err = err};
    vd_code rc = is_export ? export(d.arena, &source, words[1], words[2], err)
                           : show(&d, words[1], words + 2, arguments->count - 2);
    vd_map_clear(&d.tables, NULL);
    vd_unref(d.bundle);
    vd_unref(d.arena);
    return rc;
}

const vd_command vd_command_checkpoint = {
    .name = "checkpoint",
    .summary = "List a checkpoint (ls), print its values (cat), or make one of a cluster (export)",
    .operands = "ls|cat PREFIX|FILE.index|FOLDER [NAME...] | export TARGET|STATE_DIR PREFIX",
    .min_operands = 2,
    .max_operands = INT32_MAX,
    .example = "varden checkpoint cat train/model.ckpt-1200 conv1/biases",
    .run = run,
};
