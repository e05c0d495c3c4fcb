/* Parses the notation that signature.h describes. */
#include "common/graph/signature.h"

#include <ctype.h>
#include <locale.h>

#define BIT(dtype) (1u << (dtype))

typedef struct {
    vd_arena *arena;
    const char *at;
} parser;

static bool take(parser *p, const char *token)
{
    p->at += strspn(p->at, " ");
    if (strncmp(p->at, token, strlen(token)) != 0)
        return false;
    p->at += strlen(token);
    return true;
}

/* "" if there is none. */
static const char *take_word(parser *p)
{
    bool is_quoted = take(p, "'");
    size_t length = strcspn(p->at, is_quoted ? "'" : " ,:|()[]*=");
    const char *word = vd_arena_strndup(p->arena, p->at, length);
    p->at += length + (is_quoted && p->at[length]);
    return word;
}

static uint32_t types_named(const char *name)
{
    if (strcmp(name, "floats") == 0)
        return BIT(VD_F32) | BIT(VD_F64);
    if (strcmp(name, "halves") == 0)
        return BIT(VD_F16) | BIT(VD_BF16);
    if (strcmp(name, "index") == 0)
        return BIT(VD_I32) | BIT(VD_I64);
    if (strcmp(name, "ints") == 0)
        return BIT(VD_I8) | BIT(VD_I16) | BIT(VD_I32) | BIT(VD_I64) | BIT(VD_U8) | BIT(VD_U16) |
               BIT(VD_U32) | BIT(VD_U64);
    return BIT(vd_dtype_named(name, strlen(name)));
}

static bool take_kind(parser *p, vd_attr_spec *spec)
{
    static const char *const kinds[] = {"int",  "float", "bool",   "string", "enum",
                                        "type", "shape", "tensor", "func"};
    spec->is_list = take(p, "list(");
    const char *word = take_word(p);
    while (strcmp(word, kinds[spec->kind]) != 0)
        if (++spec->kind == VD_COUNT(kinds))
            return false;
    if (take(p, "(")) {
        do {
            word = take_word(p);
            if (spec->kind == VD_ATTR_TYPE)
                spec->allowed_types |= types_named(word);
            else
                VD_ARENA_PUSH(p->arena, &spec->choices, word);
        } while (take(p, "|"));
        if (!take(p, ")") || spec->allowed_types & BIT(VD_NO_TYPE))
            return false;
    }
    return !spec->is_list || take(p, ")");
}

static bool take_shape(parser *p, vd_attr *value)
{
    vd_shape *shape = vd_arena_alloc(p->arena, 1, sizeof *shape);
    value->shape = shape;
    if (take(p, "?")) {
        shape->rank = -1;
        return true;
    }
    if (!take(p, "["))
        return false;
    while (shape->rank < VD_MAX_RANK && !take(p, "]"))
        shape->dims[shape->rank++] = strtoll(take_word(p), NULL, 10);
    return shape->rank < VD_MAX_RANK;
}

/* The program that embeds us may have chosen a locale with a decimal comma. */
static float parse_float(const char *word, char **end)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    float value = strtof_l(word, end, plain);
    freelocale(plain);
    return value;
}

static bool take_value(parser *p, const vd_attr_spec *spec, vd_attr *value)
{
    if (spec->kind == VD_ATTR_SHAPE)
        return take_shape(p, value);
    char *end;
    const char *word = value->s = take_word(p);
    value->count = strlen(word);
    switch (spec->kind) {
    case VD_ATTR_INT:
        value->i = strtoll(word, &end, 10);
        return *word && !*end;
    case VD_ATTR_FLOAT:
        value->f = parse_float(word, &end);
        return *word && !*end;
    case VD_ATTR_BOOL:
        value->b = strcmp(word, "true") == 0;
        return value->b || strcmp(word, "false") == 0;
    case VD_ATTR_TYPE:
        value->type = vd_dtype_named(word, value->count);
        return value->type != VD_NO_TYPE;
    case VD_ATTR_ENUM:
        for (value->i = 0; value->i < (int64_t)spec->choices.count; value->i++)
            if (strcmp(spec->choices.items[value->i], word) == 0)
                return true;
        return false;
    default:
        return spec->kind == VD_ATTR_STRING;
    }
}

static bool take_default(parser *p, vd_attr_spec *spec)
{
    if (!spec->is_list)
        return take_value(p, spec, &spec->fallback);
    VD_VEC(vd_attr) items = {0};
    if (!take(p, "["))
        return false;
    while (!take(p, "]")) {
        const char *before = p->at;
        vd_attr item = {0};
        if (!take_value(p, spec, &item) || p->at == before)
            return false;
        VD_ARENA_PUSH(p->arena, &items, item);
    }
    spec->fallback = (vd_attr){.count = items.count, .items = items.items};
    return true;
}

static bool take_attrs(parser *p, vd_signature *signature)
{
    while (*p->at) {
        vd_attr_spec spec = {.name = take_word(p)};
        if (!take(p, ":") || !take_kind(p, &spec))
            return false;
        spec.has_default = take(p, "=");
        if ((spec.has_default && !take_default(p, &spec)) || (!take(p, ",") && *p->at))
            return false;
        VD_ARENA_PUSH(p->arena, &signature->attrs, spec);
    }
    return true;
}

static int attr_named(const vd_signature *signature, const char *name, vd_attr_kind kind)
{
    for (size_t i = 0; i < signature->attrs.count; i++)
        if (signature->attrs.items[i].kind == kind && !strcmp(signature->attrs.items[i].name, name))
            return (int)i;
    return -1;
}

static bool take_ports(parser *p, const vd_signature *signature, vd_port_specs *ports)
{
    while (take(p, "") && isalpha((unsigned char)*p->at)) {
        vd_port_spec port = {.name = take_word(p), .count_attr = -1};
        if (!take(p, ":"))
            return false;
        port.is_ref = take(p, "ref ");
        const char *word = take_word(p);
        if (take(p, "*")) {
            port.count_attr = attr_named(signature, word, VD_ATTR_INT);
            word = port.count_attr < 0 ? "" : take_word(p);
        }
        port.type_attr = attr_named(signature, word, VD_ATTR_TYPE);
        if (port.type_attr < 0 && (port.dtype = vd_dtype_named(word, strlen(word))) == VD_NO_TYPE)
            return false;
        VD_ARENA_PUSH(p->arena, ports, port);
        take(p, ",");
    }
    return true;
}

vd_code vd_signature_parse(vd_arena *arena, const char *ports, const char *attrs,
                           vd_signature *signature, vd_error *err)
{
    parser p = {arena, attrs ? attrs : ""};
    if (take_attrs(&p, signature)) {
        p.at = ports;
        if (take_ports(&p, signature, &signature->inputs) && take(&p, "->") &&
            take_ports(&p, signature, &signature->outputs) && !*p.at)
            return VD_OK;
    }
    return vd_fail(err, VD_INTERNAL, "The signature of %s is malformed before '%s'", signature->op,
                   p.at);
}
