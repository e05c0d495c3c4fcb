#include "ps/parameters/declaration.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/wire/unpack.h"

typedef Varden__V1__Optimizer optimizer_message;
typedef Varden__V1__Initializer initializer_message;

#define OPTIMIZER(kind) VARDEN__V1__OPTIMIZER__KIND__##kind
#define INITIALIZER(kind) VARDEN__V1__INITIALIZER__KIND__##kind

enum { NOTE_VERSION = 1, MAX_SETTINGS = 4 };

/* A number of an optimizer, which is not negative, and below `limit`. */
typedef struct {
    const char *name;
    size_t offset;
    double limit;
} setting;

#define SETTING(field, limit)                                                                      \
    {                                                                                              \
#field, offsetof(optimizer_message, field), limit                                          \
    }
#define AMOUNT(field) SETTING(field, INFINITY)

static const struct {
    const char *text, *slot_name;
    const vd_rule *rule;
    setting settings[MAX_SETTINGS + 1];
} optimizers[] = {
    [OPTIMIZER(ADD)] = {"add", NULL, &vd_rule_add},
    [OPTIMIZER(SGD)] = {"sgd", NULL, &vd_rule_sgd, {AMOUNT(rate)}},
    [OPTIMIZER(
        MOMENTUM)] = {"momentum", "Momentum", &vd_rule_momentum, {AMOUNT(rate), AMOUNT(momentum)}},
    [OPTIMIZER(ADAGRAD)] = {"adagrad",
                            "Adagrad",
                            &vd_rule_adagrad_v2,
                            {AMOUNT(rate), AMOUNT(initial_accumulator), AMOUNT(epsilon)}},
    [OPTIMIZER(ADAM)] = {"adam",
                         "Adam",
                         &vd_rule_adam,
                         {AMOUNT(rate), SETTING(beta1, 1), SETTING(beta2, 1), AMOUNT(epsilon)}},
    [OPTIMIZER(FTRL)] = {"ftrl",
                         "Ftrl",
                         &vd_rule_ftrl,
                         {AMOUNT(rate), AMOUNT(initial_accumulator), AMOUNT(l1), AMOUNT(l2)}},
};

static const struct {
    const char *text;
    int numbers;
} initializers[] = {
    [INITIALIZER(CONSTANT)] = {"constant", 1},
    [INITIALIZER(UNIFORM)] = {"uniform", 2},
    [INITIALIZER(NORMAL)] = {"normal", 2},
    [INITIALIZER(TRUNCATED_NORMAL)] = {"truncated_normal", 2},
    [INITIALIZER(GLOROT)] = {"glorot"},
    [INITIALIZER(HE)] = {"he"},
    [INITIALIZER(GIVEN)] = {"given"},
};

static double *setting_in(const optimizer_message *optimizer, const setting *s)
{
    return (double *)((char *)optimizer + s->offset);
}

static vd_code complete_optimizer(const optimizer_message *given, vd_dtype dtype,
                                  optimizer_message *out, vd_error *err)
{
    if ((size_t)given->kind >= VD_COUNT(optimizers))
        return vd_fail(err, VD_INVALID_ARGUMENT, "there is no optimizer number %d", given->kind);
    const char *text = optimizers[out->kind = given->kind].text;
    bool is_half = dtype == VD_F16 || dtype == VD_BF16;
    if (given->kind != OPTIMIZER(ADD) &&
        !optimizers[given->kind].rule->loop[is_half ? VD_F32 : dtype])
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s needs a floating type, not %s", text,
                       vd_dtype_name(dtype));
    for (const setting *s = optimizers[given->kind].settings; s->name; s++) {
        double value = *setting_in(out, s) = *setting_in(given, s);
        if (!(value >= 0 && value < s->limit))
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "the %s of %s must be at least 0 and %s, not %g", s->name, text,
                           isinf(s->limit) ? "finite" : "below 1", value);
    }
    /* These would divide by zero at the first gradient that is zero. */
    if (out->kind == OPTIMIZER(ADAGRAD) && out->initial_accumulator == 0 && out->epsilon == 0)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "adagrad needs a positive initial_accumulator or epsilon");
    if (out->kind == OPTIMIZER(ADAM) && out->epsilon == 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "adam needs a positive epsilon");
    if (out->kind == OPTIMIZER(FTRL) && out->rate == 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "ftrl needs a positive rate");
    return VD_OK;
}

static vd_code complete_initializer(const initializer_message *given, const vd_outline *outline,
                                    initializer_message *out, vd_error *err)
{
    if ((size_t)given->kind >= VD_COUNT(initializers))
        return vd_fail(err, VD_INVALID_ARGUMENT, "there is no initializer number %d", given->kind);
    const char *text = initializers[out->kind = given->kind].text;
    out->a = initializers[out->kind].numbers > 0 ? given->a : 0;
    out->b = initializers[out->kind].numbers > 1 ? given->b : 0;
    if (out->kind == INITIALIZER(GIVEN) && outline->is_table)
        return vd_fail(err, VD_INVALID_ARGUMENT, "a table cannot be given its initial values");
    if (out->kind == INITIALIZER(GIVEN) || out->kind == INITIALIZER(CONSTANT))
        return VD_OK;
    if (outline->dtype != VD_F32 && outline->dtype != VD_F64)
        return vd_fail(err, VD_INVALID_ARGUMENT, "the initializer %s needs float or double, not %s",
                       text, vd_dtype_name(outline->dtype));
    if (!isfinite(out->a) || !isfinite(out->b) ||
        out->b < (out->kind == INITIALIZER(UNIFORM) ? out->a : 0))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "%s(%g, %g) needs finite numbers, and a range or deviation that is not "
                       "negative",
                       text, out->a, out->b);
    return VD_OK;
}

static vd_code complete(vd_arena *arena, const Varden__V1__Declaration *given,
                        const vd_outline *outline, Varden__V1__Declaration *out, vd_error *err)
{
    out->initializer = vd_message_new(arena, &varden__v1__initializer__descriptor);
    out->optimizer = vd_message_new(arena, &varden__v1__optimizer__descriptor);
    if (given->initializer)
        VD_TRY(complete_initializer(given->initializer, outline, out->initializer, err));
    if (given->optimizer)
        VD_TRY(complete_optimizer(given->optimizer, outline->dtype, out->optimizer, err));
    if (!given->table)
        return VD_OK;
    out->table = vd_arena_copy(arena, given->table, sizeof *out->table);
    out->table->shards = outline->parts;
    if (out->table->admit_after < 0 || out->table->max_age < 0 || out->table->capacity < 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "a table's options cannot be negative");
    return VD_OK;
}

vd_code vd_declaration_complete(vd_arena *arena, const Varden__V1__Declaration *given,
                                const vd_outline *outline, Varden__V1__Declaration **out,
                                vd_error *err)
{
    *out = vd_arena_copy(arena, given, sizeof *given);
    return vd_error_wrap(err, complete(arena, given, outline, *out, err), "Parameter '%s'",
                         outline->name);
}

/* With as few digits as tell it from every other number. */
static void append_number(vd_error *text, const char *before, double value)
{
    char digits[32];
    for (int precision = 6; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value + 0.0);
        if (strtod(digits, NULL) == value)
            break;
    }
    vd_error_append(text, "%s%s", before, digits);
}

static void append_table(vd_error *text, const Varden__V1__TableOptions *table)
{
    vd_error_append(text, " in %" PRId64 " shards", table->shards);
    if (table->admit_after > 1)
        vd_error_append(text, ", admit_after %" PRId64, table->admit_after);
    if (table->max_age)
        vd_error_append(text, ", max_age %" PRId64, table->max_age);
    if (table->capacity)
        vd_error_append(text, ", capacity %" PRId64, table->capacity);
}

const char *vd_declaration_text(vd_arena *arena, const Varden__V1__Declaration *declaration)
{
    vd_error text;
    vd_error_set(&text, VD_OK, "a %s of %s [", declaration->table ? "table" : "variable",
                 vd_dtype_name((vd_dtype)declaration->type));
    for (size_t i = 0; i < declaration->n_shape; i++)
        vd_error_append(&text, "%s%" PRId64, i ? "," : "", declaration->shape[i]);
    vd_error_append(&text, "]");
    if (declaration->table)
        append_table(&text, declaration->table);
    const initializer_message *initializer = declaration->initializer;
    if (initializer) {
        int numbers = initializers[initializer->kind].numbers;
        vd_error_append(&text, ", initializer %s", initializers[initializer->kind].text);
        for (int i = 0; i < numbers; i++)
            append_number(&text, i ? ", " : "(", i ? initializer->b : initializer->a);
        vd_error_append(&text, "%s", numbers ? ")" : "");
    }
    const optimizer_message *optimizer = declaration->optimizer;
    if (optimizer) {
        const setting *first = optimizers[optimizer->kind].settings;
        vd_error_append(&text, ", optimizer %s", optimizers[optimizer->kind].text);
        for (const setting *s = first; s->name; s++) {
            vd_error_append(&text, "%s%s", s == first ? "(" : ", ", s->name);
            append_number(&text, "=", *setting_in(optimizer, s));
        }
        vd_error_append(&text, "%s", first->name ? ")" : "");
    }
    return vd_arena_strdup(arena, text.message);
}

/* A version byte, and then the message. */
vd_note *vd_declaration_to_note(const char *container, const Varden__V1__Declaration *declaration)
{
    size_t size = 1 + protobuf_c_message_get_packed_size(&declaration->base);
    uint8_t *bytes = vd_alloc(size, 1);
    bytes[0] = NOTE_VERSION;
    protobuf_c_message_pack(&declaration->base, bytes + 1);
    vd_note *note = vd_note_new(container, declaration->name, bytes, size);
    free(bytes);
    return note;
}

vd_code vd_declaration_from_note(vd_arena *arena, const vd_note *note,
                                 Varden__V1__Declaration **out, vd_error *err)
{
    if (note->size == 0 || note->bytes[0] != NOTE_VERSION)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "The stored declaration of '%s' is from another version of varden",
                       note->resource.name);
    Varden__V1__Declaration *stored;
    vd_outline outline;
    VD_TRY(vd_unpack(arena, &varden__v1__declaration__descriptor, note->bytes + 1, note->size - 1,
                     &stored, err));
    VD_TRY(vd_outline_declared(stored, &outline, err));
    return vd_declaration_complete(arena, stored, &outline, out, err);
}

vd_optimizer_traits vd_optimizer_traits_of(const optimizer_message *optimizer)
{
    return (vd_optimizer_traits){
        optimizers[optimizer->kind].rule, optimizers[optimizer->kind].slot_name,
        optimizer->initial_accumulator, optimizer->kind == OPTIMIZER(ADAM)};
}

vd_hyper vd_optimizer_hyper(const optimizer_message *optimizer, double rate, double updates)
{
    const optimizer_message *o = optimizer;
    switch (o->kind) {
    case OPTIMIZER(SGD):
        return (vd_hyper){{rate}};
    case OPTIMIZER(MOMENTUM):
        return (vd_hyper){{rate, o->momentum}};
    case OPTIMIZER(ADAGRAD):
        return (vd_hyper){{rate, o->epsilon}};
    case OPTIMIZER(ADAM):
        return (vd_hyper){{pow(o->beta1, updates + 1), pow(o->beta2, updates + 1), rate, o->beta1,
                           o->beta2, o->epsilon}};
    case OPTIMIZER(FTRL):
        return (vd_hyper){{rate, o->l1, o->l2, -0.5}};
    default:
        return (vd_hyper){0};
    }
}
