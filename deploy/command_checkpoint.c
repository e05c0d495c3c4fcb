#include <ctype.h>
#include <string.h>
#include <sys/stat.h>

#include "common/formats/bundle.h"
#include "common/formats/data_file.h"
#include "deploy/command.h"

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

static vd_code find_prefix(vd_arena *arena, const char *path, const char **prefix, vd_error *err)
{
    *prefix = path;
    if (vd_bundle_exists(path))
        return VD_OK;
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return latest_in(arena, path, prefix, err);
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

static vd_code show(const vd_bundle *bundle, const char *const *names, size_t count, bool values,
                    vd_error *err)
{
    bool bare = values && count == 1;
    if (count == 0)
        count = vd_bundle_names(bundle, &names);
    for (size_t i = 0; i < count; i++) {
        vd_bundle_info info;
        vd_tensor *tensor = NULL;
        VD_TRY(vd_bundle_describe(bundle, names[i], &info, err));
        if (values)
            VD_TRY(vd_bundle_read(bundle, NULL, names[i], NULL, &tensor, err));
        if (!bare)
            print_info(&info);
        if (tensor)
            print_values(tensor);
        vd_unref(tensor);
    }
    return VD_OK;
}

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    vd_parse_flags(arguments, NULL, 0);
    const char *const *words = (const char *const *)arguments->words;
    bool values = strcmp(words[0], "cat") == 0;
    if (!values && strcmp(words[0], "ls") != 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "'%s' is neither ls nor cat", words[0]);
    vd_arena *arena = vd_arena_new();
    vd_bundle *bundle = NULL;
    const char *prefix;
    vd_code rc = find_prefix(arena, words[1], &prefix, err);
    if (rc == VD_OK)
        rc = vd_bundle_open(prefix, &bundle, err);
    if (rc == VD_OK)
        rc = show(bundle, words + 2, (size_t)arguments->count - 2, values, err);
    vd_unref(bundle);
    vd_unref(arena);
    return rc;
}

const vd_command vd_command_checkpoint = {
    .name = "checkpoint",
    .summary = "List a checkpoint's tensors (ls), or verify and print their values (cat)",
    .operands = "ls|cat PREFIX|FILE.index|FOLDER [TENSOR...]",
    .min_operands = 2,
    .max_operands = INT32_MAX,
    .example = "varden checkpoint cat train/model.ckpt-1200 conv1/biases",
    .run = run,
};
