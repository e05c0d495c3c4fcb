/* The ops on one part of an embedding table, which run where it lives. */
#include "common/graph/marks.h"
#include "ps/tables/table_image.h"
#include "worker/ops/state.h"

static void *create(const void *env, const char *container, const char *name)
{
    return vd_table_new(((const vd_environment *)env)->buffers, container, name);
}

static vd_code prepare_handle(vd_kernel *kernel, vd_error *err)
{
    static const vd_state_maker maker = {create};
    return vd_declare_state(kernel, &maker, kernel->env, kernel->attr, true, err);
}

static vd_code input_table(vd_call *c, vd_table **table)
{
    return vd_input_resource(c, 0, &vd_table_class, table);
}

#define SPEC_ATTRS                                                                                 \
    "width: int, shards: int, part: int, key: string, "                                            \
    "distribution: enum(uniform|normal|truncated_normal), offset: float, scale: float, "           \
    "admit_after: int = 0, max_age: int = 0, capacity: int = 0"

static vd_table_spec spec_of(const vd_call *c)
{
    enum { WIDTH, SHARDS, PART, KEY, DISTRIBUTION, OFFSET, SCALE, ADMIT_AFTER, MAX_AGE, CAPACITY };
    const vd_attr *attr = c->attr;
    return (vd_table_spec){.width = attr[WIDTH].i,
                           .shards = attr[SHARDS].i,
                           .part = attr[PART].i,
                           .key = vd_philox_keyed(c->kernel->env->seed, attr[KEY].s).key,
                           .distribution = (vd_distribution)attr[DISTRIBUTION].i,
                           .offset = attr[OFFSET].f,
                           .scale = attr[SCALE].f,
                           .admit_after = attr[ADMIT_AFTER].i,
                           .max_age = attr[MAX_AGE].i,
                           .capacity = attr[CAPACITY].i};
}

static vd_code initialize(vd_call *c)
{
    vd_table *table;
    VD_TRY(input_table(c, &table));
    vd_table_spec spec = spec_of(c);
    return vd_table_initialize(table, &spec, c->err);
}

/* A part that is not what the graph describes is an error, so that nobody trains it unawares. */
static vd_code is_initialized(vd_call *c)
{
    vd_table *table;
    VD_TRY(input_table(c, &table));
    vd_table_spec spec = spec_of(c);
    VD_TRY(vd_table_check_declaration(table, &spec, NULL, c->err));
    c->out[0] = vd_tensor_scalar(VD_BOOL, &(bool){vd_table_status_of(table).is_initialized});
    return VD_OK;
}

static vd_code look_up(vd_call *c)
{
    vd_table *table;
    VD_TRY(input_table(c, &table));
    VD_TRY(vd_input_rank(c, 1, 1, 1));
    const vd_tensor *ids = c->in[1];
    int64_t width = c->attr[0].i;
    VD_TRY(vd_output_new(c, 0, VD_SHAPE(ids->count, width)));
    return vd_table_lookup(table, ids->data, ids->count, width, c->out[0]->data, c->err);
}

static vd_code apply(vd_call *c)
{
    enum { RULE, CONSTANTS, SLOT_START };
    enum { IDS = 1, GRADIENT, RATE, STEP };
    static const struct {
        const vd_rule *rule;
        int rate_at; /* The constants follow it. */
    } rules[] = {{&vd_rule_sgd},
                 {&vd_rule_momentum},
                 {&vd_rule_adagrad},
                 {&vd_rule_adam, 2},
                 {&vd_rule_ftrl}};
    vd_table_update update = {rules[c->attr[RULE].i].rule, .slot_start = c->attr[SLOT_START].f,
                              .step = -1};
    int rate_at = rules[c->attr[RULE].i].rate_at, count = update.rule->hypers - rate_at - 1;
    const vd_attr *constants = &c->attr[CONSTANTS];
    if (constants->count < (size_t)count || c->n_in > STEP + 1)
        return vd_invalid(c, "%s takes %d constants and at most one step", c->attr[RULE].s, count);
    double *hyper = update.hyper.values + rate_at;
    VD_TRY(vd_input_hyper(c, RATE, hyper));
    for (int k = 0; k < count; k++)
        hyper[1 + k] = constants->items[k].f;
    if (c->n_in > STEP)
        VD_TRY(vd_input_int(c, STEP, &update.step));
    vd_table *table;
    VD_TRY(input_table(c, &table));
    return vd_table_apply(table, &update, c->in[IDS], c->in[GRADIENT], c->err);
}

static vd_code size(vd_call *c)
{
    vd_table *table;
    VD_TRY(input_table(c, &table));
    vd_table_status status = vd_table_status_of(table);
    if (!status.is_initialized)
        return vd_table_uninitialized(table, c->err);
    c->out[0] = vd_tensor_scalar(VD_I64, &status.rows);
    return VD_OK;
}

static vd_code digest(vd_call *c)
{
    vd_table *table;
    VD_TRY(input_table(c, &table));
    vd_table_image *image = vd_table_freeze(table);
    if (!image)
        return vd_table_uninitialized(table, c->err);
    vd_call_hold(c, image);
    VD_TRY(vd_output_new(c, 0, VD_SHAPE(2)));
    *(vd_digest *)c->out[0]->data = vd_table_image_digest(image);
    return VD_OK;
}

/* The node that has the table's name, and stands for all of its parts. */
static vd_code whole(vd_call *c)
{
    return vd_invalid(c, "'%s' is a table, whose rows can only be looked up by id",
                      c->kernel->node->name);
}

const vd_op vd_tables_ops[] = {
    {"VardenTableWhole", "-> table: float", "", whole, VD_OP_STATEFUL | VD_OP_INSTANT},
    {"VardenTable", "-> table: resource", VD_STATE_NAME_ATTRS, vd_output_declared,
     VD_OP_STATEFUL | VD_OP_VARIABLE | VD_OP_INSTANT, .prepare = prepare_handle,
     .release = vd_release_declared},
    {"VardenTableInitialize", "table: resource ->",
     SPEC_ATTRS ", " VD_MARK_INITIALIZER ": bool = false", initialize,
     VD_OP_WRITES | VD_OP_INITIALIZES},
    {"VardenTableIsInitialized", "table: resource -> is_initialized: bool", SPEC_ATTRS,
     is_initialized, VD_OP_STATEFUL | VD_OP_HANDLE_ONLY},
    {"VardenTableLookup", "table: resource, ids: int64 -> rows: float", "width: int", look_up,
     VD_OP_STATEFUL},
    {"VardenTableApply",
     "table: resource, ids: int64, gradient: float, rate: float, step: N*int64 ->",
     "rule: enum(sgd|momentum|adagrad|adam|ftrl), constants: list(float), "
     "slot_start: float = 0, N: int",
     apply, VD_OP_WRITES},
    {"VardenTableSize", "table: resource -> size: int64", "", size, VD_OP_STATEFUL},
    {"VardenTableDigest", "table: resource -> digest: uint64", "", digest, VD_OP_STATEFUL},
    {0},
};
