#include "tests/support/op_spec.h"

#include "api/internal.h"
#include "tests/support/test.h"

enum { MOST_NUMBERS = VD_MAX_RANK };

/* Reads numbers with commas between them, and moves `*text` past them. */
static size_t read_numbers(char **text, int64_t numbers[MOST_NUMBERS])
{
    size_t count = 0;
    for (char *at = *text; *at && *at != '='; at = *text + (**text == ',')) {
        assert_true(count < MOST_NUMBERS);
        *text = at + 1;
        numbers[count++] = *at == '?' ? -1 : strtoll(at, text, 10);
        assert_true(*text > at);
    }
    return count;
}

static varden_output *constant(varden_graph *g, char kind, const vd_shape *shape, char *elements)
{
    int64_t longs[MOST_NUMBERS] = {0};
    int32_t ints[MOST_NUMBERS];
    bool bools[MOST_NUMBERS];
    assert_int_equal(read_numbers(&elements, longs), vd_shape_product(shape, 0, shape->rank));
    for (size_t i = 0; i < MOST_NUMBERS; i++) {
        ints[i] = (int32_t)longs[i];
        bools[i] = longs[i];
    }
    if (kind == 'b')
        return varden_constant(g, VARDEN_BOOL, shape->rank, shape->dims, bools);
    if (kind == 'i')
        return varden_constant(g, VARDEN_INT32, shape->rank, shape->dims, ints);
    return varden_constant(g, VARDEN_INT64, shape->rank, shape->dims, longs);
}

size_t op_spec_inputs(varden_graph *g, const char *words, op_spec_input *make, void *context,
                      varden_output *inputs[OP_SPEC_MOST_INPUTS])
{
    size_t count = 0;
    char *rest = vd_arena_strdup(g->nodes->arena, words);
    for (char *word; (word = strsep(&rest, " ")) && *word;) {
        assert_true(count < OP_SPEC_MOST_INPUTS);
        char kind = *word++;
        vd_shape shape = {.rank = -1};
        if (*word != '*')
            shape.rank = (int)read_numbers(&word, shape.dims);
        inputs[count++] =
            *word == '=' ? constant(g, kind, &shape, word + 1) : make(g, kind, &shape, context);
    }
    return count;
}

static void set_attr(varden_op_builder *b, const vd_signature *signature, const char *name,
                     char *value)
{
    const vd_attr_spec *spec = signature->attrs.items, *end = spec + signature->attrs.count;
    while (spec < end && strcmp(spec->name, name) != 0)
        spec++;
    if (spec == end)
        test_fail(__FILE__, __LINE__, "%s has no attr %s", signature->op, name);
    int64_t numbers[MOST_NUMBERS];
    if (spec->is_list)
        varden_attr_ints(b, name, read_numbers(&value, numbers), numbers);
    else if (spec->kind == VD_ATTR_INT)
        varden_attr_int(b, name, strtoll(value, NULL, 10));
    else if (spec->kind == VD_ATTR_FLOAT)
        varden_attr_float(b, name, strtof(value, NULL));
    else if (spec->kind == VD_ATTR_BOOL)
        varden_attr_bool(b, name, strcmp(value, "true") == 0);
    else if (spec->kind == VD_ATTR_TYPE)
        varden_attr_type(b, name, (varden_dtype)vd_dtype_named(value, strlen(value)));
    else
        varden_attr_string(b, name, value);
}

varden_op *op_spec_node(varden_graph *g, const char *type, size_t count, varden_output **inputs,
                        const char *attrs)
{
    const vd_signature *signature = vd_map_get_text(&g->table->signatures, type);
    if (!signature)
        test_fail(__FILE__, __LINE__, "there is no op %s", type);
    varden_op_builder *b = varden_build(g, type, NULL);
    for (size_t i = 0; i < count; i++)
        varden_build_input(b, inputs[i]);
    char *rest = attrs ? vd_arena_strdup(g->nodes->arena, attrs) : NULL;
    for (char *value; (value = strsep(&rest, " "));) {
        const char *name = strsep(&value, "=");
        assert_non_null(value);
        set_attr(b, signature, name, value);
    }
    return varden_build_finish(b);
}
