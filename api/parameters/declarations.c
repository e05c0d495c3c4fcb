/* A declaration is its message. The server checks the values. */
#include "api/parameters/client.h"

#include "common/wire/unpack.h"

#define INITIALIZER(kind) VARDEN__V1__INITIALIZER__KIND__##kind
#define OPTIMIZER(kind) VARDEN__V1__OPTIMIZER__KIND__##kind

varden_declaration *varden_declaration_new_variable(const char *name, varden_dtype dtype, int rank,
                                                    const int64_t *dims)
{
    vd_arena *arena = vd_arena_new();
    varden_declaration *d = vd_arena_alloc(arena, 1, sizeof *d);
    d->arena = arena;
    d->message = vd_message_new(arena, &varden__v1__declaration__descriptor);
    d->message->name = vd_arena_strdup(arena, name ? name : "");
    d->message->type = (Varden__V1__ElementType)dtype;
    d->message->initializer = vd_message_new(arena, &varden__v1__initializer__descriptor);
    d->message->optimizer = vd_message_new(arena, &varden__v1__optimizer__descriptor);
    if (rank < 0 || rank > VD_MAX_RANK || (rank && !dims)) {
        d->misuse =
            vd_arena_format(arena, "it needs a known shape of at most %d dimensions", VD_MAX_RANK);
    } else if (rank) {
        d->message->n_shape = (size_t)rank;
        d->message->shape = vd_arena_copy(arena, dims, (size_t)rank * sizeof *dims);
    }
    return d;
}

varden_declaration *varden_declaration_new_table(const char *name, int64_t width)
{
    varden_declaration *d = varden_declaration_new_variable(name, VARDEN_FLOAT32, 1, &width);
    d->message->table = vd_message_new(d->arena, &varden__v1__table_options__descriptor);
    return d;
}

void varden_declaration_free(varden_declaration *declaration)
{
    if (declaration)
        vd_unref(declaration->arena);
}

static void set_initializer(varden_declaration *d, Varden__V1__Initializer__Kind kind, double a,
                            double b)
{
    d->message->initializer->kind = kind;
    d->message->initializer->a = a;
    d->message->initializer->b = b;
}

void varden_declaration_set_constant(varden_declaration *declaration, double value)
{
    set_initializer(declaration, INITIALIZER(CONSTANT), value, 0);
}

void varden_declaration_set_uniform(varden_declaration *declaration, double low, double high)
{
    set_initializer(declaration, INITIALIZER(UNIFORM), low, high);
}

void varden_declaration_set_normal(varden_declaration *declaration, double mean, double deviation)
{
    set_initializer(declaration, INITIALIZER(NORMAL), mean, deviation);
}

void varden_declaration_set_truncated_normal(varden_declaration *declaration, double mean,
                                             double deviation)
{
    set_initializer(declaration, INITIALIZER(TRUNCATED_NORMAL), mean, deviation);
}

void varden_declaration_set_glorot(varden_declaration *declaration)
{
    set_initializer(declaration, INITIALIZER(GLOROT), 0, 0);
}

void varden_declaration_set_he(varden_declaration *declaration)
{
    set_initializer(declaration, INITIALIZER(HE), 0, 0);
}

void varden_declaration_set_values(varden_declaration *declaration, const void *values, size_t size)
{
    set_initializer(declaration, INITIALIZER(GIVEN), 0, 0);
    declaration->values = values;
    declaration->size = size;
}

/* Servers ignore the numbers that an earlier kind has left. */
static Varden__V1__Optimizer *set_optimizer(varden_declaration *d, Varden__V1__Optimizer__Kind kind,
                                            double rate)
{
    d->message->optimizer->kind = kind;
    d->message->optimizer->rate = rate;
    return d->message->optimizer;
}

void varden_declaration_set_sgd(varden_declaration *declaration, double rate)
{
    set_optimizer(declaration, OPTIMIZER(SGD), rate);
}

void varden_declaration_set_momentum(varden_declaration *declaration, double rate, double momentum)
{
    set_optimizer(declaration, OPTIMIZER(MOMENTUM), rate)->momentum = momentum;
}

void varden_declaration_set_adagrad(varden_declaration *declaration, double rate,
                                    double initial_accumulator, double epsilon)
{
    Varden__V1__Optimizer *optimizer = set_optimizer(declaration, OPTIMIZER(ADAGRAD), rate);
    optimizer->initial_accumulator = initial_accumulator;
    optimizer->epsilon = epsilon;
}

void varden_declaration_set_adam(varden_declaration *declaration, double rate, double beta1,
                                 double beta2, double epsilon)
{
    Varden__V1__Optimizer *optimizer = set_optimizer(declaration, OPTIMIZER(ADAM), rate);
    optimizer->beta1 = beta1;
    optimizer->beta2 = beta2;
    optimizer->epsilon = epsilon;
}

void varden_declaration_set_ftrl(varden_declaration *declaration, double rate,
                                 double initial_accumulator, double l1, double l2)
{
    Varden__V1__Optimizer *optimizer = set_optimizer(declaration, OPTIMIZER(FTRL), rate);
    optimizer->initial_accumulator = initial_accumulator;
    optimizer->l1 = l1;
    optimizer->l2 = l2;
}

static Varden__V1__TableOptions *table_options(varden_declaration *d)
{
    if (d->message->table)
        return d->message->table;
    d->misuse = "only a table has shards, admission, an age or a capacity";
    return vd_message_new(d->arena, &varden__v1__table_options__descriptor);
}

void varden_declaration_set_shards(varden_declaration *declaration, int shards)
{
    table_options(declaration)->shards = shards;
}

void varden_declaration_set_admission(varden_declaration *declaration, int64_t updates)
{
    table_options(declaration)->admit_after = updates;
}

void varden_declaration_set_max_age(varden_declaration *declaration, int64_t steps)
{
    table_options(declaration)->max_age = steps;
}

void varden_declaration_set_capacity(varden_declaration *declaration, int64_t rows)
{
    table_options(declaration)->capacity = rows;
}
