#include "worker/op_table.h"

#include "common/log.h"

typedef struct {
    vd_signature signature;
    const vd_op *op;
} entry;

static const vd_op *const families[] = {
#define VD_FAMILY(name) vd_##name##_ops,
#include "worker/ops/families.h"
#undef VD_FAMILY
};

static void destroy(vd_object *object)
{
    vd_op_table *table = (vd_op_table *)object;
    vd_map_clear(&table->signatures, NULL);
    vd_unref(table->arena);
    free(table);
}

static const vd_class table_class = {"op table", destroy};

static vd_code add(vd_op_table *table, const vd_op *op, vd_error *err)
{
    entry *e = vd_arena_alloc(table->arena, 1, sizeof *e);
    *e = (entry){{.op = op->name, .flags = op->flags}, op};
    VD_TRY(vd_signature_parse(table->arena, op->ports, op->attrs, &e->signature, err));
    if (vd_map_put_text(&table->signatures, op->name, &e->signature))
        return vd_fail(err, VD_INTERNAL, "%s has two rows", op->name);
    return VD_OK;
}

vd_op_table *vd_op_table_new(void)
{
    vd_op_table *table = VD_NEW(vd_op_table);
    vd_object_init(&table->base, &table_class);
    table->arena = vd_arena_new();
    vd_error err;
    for (size_t f = 0; f < VD_COUNT(families); f++) {
        for (const vd_op *op = families[f]; op->name; op++) {
            if (add(table, op, &err) != VD_OK) {
                vd_log("op table", "%s", err.message);
                abort();
            }
        }
    }
    return table;
}

const vd_op *vd_op_of(const vd_signature *signature)
{
    return ((const entry *)signature)->op;
}
