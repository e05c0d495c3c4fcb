#include "tests/support/graph_text.h"

#include <ctype.h>
#include <stdio.h>

#include "common/graph/attr.h"
#include "common/graph/graph_def.h"
#include "common/wire/unpack.h"
#include "tests/support/test.h"

#define NEW(graph, type) vd_message_new((graph)->arena, &tensorflow__##type##__descriptor)

/* Grows a repeated field by one. It is quadratic, so large graphs are added a few lines at a time.
 */
#define APPEND(graph, message, field, item)                                                        \
    ((message)->field = vd_arena_grow((graph)->arena, (message)->field, (message)->n_##field,      \
                                      (message)->n_##field + 1, sizeof *(message)->field),         \
     (message)->field[(message)->n_##field++] = (item))

char **split_words(vd_arena *arena, const char *text, const char *separators, size_t *count)
{
    char *rest = vd_arena_strdup(arena, text);
    char **words = vd_arena_alloc(arena, strlen(text) / 2 + 2, sizeof *words);
    *count = 0;
    while ((words[*count] = strtok_r(rest, separators, &rest)))
        ++*count;
    return words;
}

static Tensorflow__DataType type_named(const char *name)
{
    return (Tensorflow__DataType)vd_dtype_named(name, strlen(name));
}

static Tensorflow__NameAttrList *function_named(vd_graph *graph, char *name)
{
    Tensorflow__NameAttrList *func = NEW(graph, name_attr_list);
    func->name = name;
    return func;
}

static void set_list(vd_graph *graph, vd_node *node, const char *name, const char *text)
{
    Tensorflow__AttrValue__ListValue *list = vd_node_set_list(graph, node, name);
    size_t count;
    char **items = split_words(graph->arena, text, "[,]", &count);
    for (size_t i = 0; i < count; i++) {
        if (items[i][0] == '&')
            APPEND(graph, list, func, function_named(graph, items[i] + 1));
        else if (type_named(items[i]))
            APPEND(graph, list, type, type_named(items[i]));
        else
            APPEND(graph, list, s, ((ProtobufCBinaryData){strlen(items[i]), (uint8_t *)items[i]}));
    }
}

static void set_attr(vd_graph *graph, vd_node *node, const char *name, char *text)
{
    vd_error err;
    if (text[0] == '[') {
        set_list(graph, node, name, text);
    } else if (text[0] == '(') {
        vd_shape shape = {0};
        while (isdigit((unsigned char)*++text))
            shape.dims[shape.rank++] = strtol(text, &text, 10);
        vd_node_set_shape(graph, node, name, &shape);
    } else if (text[0] == '#') {
        vd_tensor *scalar = vd_tensor_scalar(VD_F32, &(float){strtof(text + 1, NULL)});
        assert_ok(vd_node_set_tensor(graph, node, name, scalar, &err), &err);
        vd_unref(scalar);
    } else if (text[0] == '&' || text[0] == '$') {
        Tensorflow__AttrValue *value = NEW(graph, attr_value);
        value->value_case = text[0] == '&' ? TENSORFLOW__ATTR_VALUE__VALUE_FUNC
                                           : TENSORFLOW__ATTR_VALUE__VALUE_PLACEHOLDER;
        if (text[0] == '&')
            value->func = function_named(graph, text + 1);
        else
            value->placeholder = text + 1;
        vd_node_set(graph, node, name, value);
    } else if (isdigit((unsigned char)text[0])) {
        vd_node_set_int(graph, node, name, strtol(text, NULL, 10));
    } else if (strcmp(text, "true") == 0 || strcmp(text, "false") == 0) {
        vd_node_set_bool(graph, node, name, text[0] == 't');
    } else if (type_named(text)) {
        vd_node_set_type(graph, node, name, (vd_dtype)type_named(text));
    } else {
        vd_node_set_text(graph, node, name, text);
    }
}

static Tensorflow__NodeDef *parse_node(vd_graph *graph, char **words)
{
    Tensorflow__NodeDef *def = NEW(graph, node_def);
    vd_node attrs = {0};
    def->name = words[0];
    def->op = words[1];
    vd_node_set_type(graph, &attrs, "T", VD_F32);
    vd_node_set_type(graph, &attrs, "dtype", VD_F32);
    for (char **word = words + 2; *word; word++) {
        char *equals = strchr(*word, '=');
        if (equals) {
            *equals = '\0';
            set_attr(graph, &attrs, *word, equals + 1);
        } else if (**word == '@') {
            def->device = *word + 1;
        } else {
            APPEND(graph, def, input, *word);
        }
    }
    for (size_t i = 0; i < attrs.attrs.count; i++) {
        Tensorflow__NodeDef__AttrEntry *entry = NEW(graph, node_def__attr_entry);
        entry->key = (char *)attrs.attrs.items[i].name;
        entry->value = (Tensorflow__AttrValue *)attrs.attrs.items[i].value;
        APPEND(graph, def, attr, entry);
    }
    return def;
}

static Tensorflow__FunctionDef *parse_function(vd_graph *graph, char **words)
{
    Tensorflow__FunctionDef *function = NEW(graph, function_def);
    Tensorflow__OpDef *signature = function->signature = NEW(graph, op_def);
    signature->name = words[1];
    bool is_output = false;
    for (char **word = words + 2; *word; word++) {
        char *type = strchr(*word, ':');
        is_output |= !type;
        if (!type)
            continue;
        *type++ = '\0';
        Tensorflow__OpDef__ArgDef *arg = NEW(graph, op_def__arg_def);
        arg->name = *word;
        if (type[0] == '$')
            arg->type_attr = type + 1;
        else
            arg->type = type_named(type);
        if (is_output)
            APPEND(graph, signature, output_arg, arg);
        else
            APPEND(graph, signature, input_arg, arg);
    }
    return function;
}

/* Returns false at its end. */
static bool add_to_function(vd_graph *graph, Tensorflow__FunctionDef *function, char **words)
{
    if (strcmp(words[0], "end") == 0)
        return false;
    if (strcmp(words[0], "ret") == 0) {
        Tensorflow__FunctionDef__RetEntry *entry = NEW(graph, function_def__ret_entry);
        entry->key = words[1];
        entry->value = words[2];
        APPEND(graph, function, ret, entry);
    } else if (strcmp(words[0], "run") == 0) {
        Tensorflow__FunctionDef__ControlRetEntry *entry =
            NEW(graph, function_def__control_ret_entry);
        entry->key = entry->value = words[1];
        APPEND(graph, function, control_ret, entry);
    } else {
        APPEND(graph, function, node_def, parse_node(graph, words));
    }
    return true;
}

void graph_add_text(vd_graph *graph, const char *format, ...)
{
    char text[4096];
    va_list args;
    va_start(args, format);
    assert_in_range(vsnprintf(text, sizeof text, format, args), 0, sizeof text - 1);
    va_end(args);

    Tensorflow__GraphDef *def = NEW(graph, graph_def);
    Tensorflow__FunctionDef *function = NULL;
    def->library = NEW(graph, function_def_library);
    size_t count;
    for (char **line = split_words(graph->arena, text, "\n", &count); *line; line++) {
        char **words = split_words(graph->arena, *line, " ", &count);
        if (function)
            function = add_to_function(graph, function, words) ? function : NULL;
        else if (strcmp(words[0], "def") == 0)
            APPEND(graph, def->library, function, function = parse_function(graph, words));
        else
            APPEND(graph, def, node, parse_node(graph, words));
    }
    vd_error err;
    assert_ok(vd_graph_import(graph, def, graph->arena, &err), &err);
}
