/* What varden_save and varden_restore need beyond tf.train.Saver's ops: tables, whose rows go
 * straight between their pages and the file, and cleaning up after a save that failed. */
#include "ps/storage/checkpoint.h"
#include "ps/storage/saved.h"
#include "worker/ops/checkpoint.h"

enum { PREFIX, FIRST_TABLE };

static vd_code save_tables(vd_call *c)
{
    const char *prefix;
    VD_TRY(vd_input_rank(c, PREFIX, 0, 0));
    VD_TRY(vd_input_prefix(c, PREFIX, 0, &prefix));
    vd_image *image = vd_call_hold(c, vd_image_new(NULL));
    for (int i = FIRST_TABLE; i < c->n_in; i++) {
        vd_resource *table;
        VD_TRY(vd_input_resource(c, i, &vd_table_class, &table));
        if (!vd_image_add_resource(image, table))
            return vd_fail(c->err, VD_FAILED_PRECONDITION,
                           "Attempting to use uninitialized value %s on %s, a part of a table",
                           table->name, c->kernel->env->task);
    }
    return vd_saved_write_bundle(prefix, image, c->err);
}

typedef struct {
    vd_table *table;
    vd_table_loader *loader;
} loaded_part;

/* What passes from the op that reads to the op that installs. */
typedef struct {
    vd_object base;
    atomic_bool is_spent;
    VD_VEC(loaded_part) parts;
} loaded_tables;

static void destroy_loaded(vd_object *object)
{
    loaded_tables *loaded = (loaded_tables *)object;
    for (size_t i = 0; i < loaded->parts.count; i++) {
        vd_unref(loaded->parts.items[i].table);
        vd_unref(loaded->parts.items[i].loader);
    }
    free(loaded->parts.items);
    free(loaded);
}

static const vd_class loaded_class = {"loaded tables", destroy_loaded};

static vd_code read_tables(vd_call *c)
{
    enum { N, WIDTHS, SHARDS };
    size_t count = (size_t)c->n_in - FIRST_TABLE;
    if (c->attr[WIDTHS].count != count || c->attr[SHARDS].count != count)
        return vd_invalid(c, "widths and shards must have an element for each of the %zu tables",
                          count);
    const char *prefix;
    vd_bundle *bundle;
    VD_TRY(vd_input_rank(c, PREFIX, 0, 0));
    VD_TRY(vd_input_prefix(c, PREFIX, 0, &prefix));
    VD_TRY(vd_bundle_open(prefix, &bundle, c->err));
    vd_call_hold(c, bundle);
    loaded_tables *loaded = VD_NEW(loaded_tables);
    vd_object_init(&loaded->base, &loaded_class);
    vd_call_hold(c, loaded);
    for (size_t i = 0; i < count; i++) {
        loaded_part part;
        VD_TRY(vd_input_resource(c, FIRST_TABLE + (int)i, &vd_table_class, &part.table));
        VD_TRY(vd_saved_table_read(bundle, part.table, c->attr[WIDTHS].items[i].i,
                                   c->attr[SHARDS].items[i].i, c->kernel->env->buffers,
                                   &part.loader, c->err));
        vd_ref(part.table);
        VD_PUSH(&loaded->parts, part);
    }
    c->out[0] = vd_tensor_scalar(VD_VARIANT, &loaded);
    return VD_OK;
}

static vd_code install_tables(vd_call *c)
{
    VD_TRY(vd_input_rank(c, 0, 0, 0));
    loaded_tables *loaded = vd_cast(*(void **)c->in[0]->data, &loaded_class);
    if (!loaded || atomic_exchange(&loaded->is_spent, true))
        return vd_invalid(c, "Its input must come from VardenReadTables, and be used only once");
    for (size_t i = 0; i < loaded->parts.count; i++)
        vd_table_install(loaded->parts.items[i].table, loaded->parts.items[i].loader);
    return VD_OK;
}

static vd_code abandon_save(vd_call *c)
{
    enum { ID = 1 };
    vd_save save = {c->kernel->env->files};
    int64_t id;
    VD_TRY(vd_input_rank(c, PREFIX, 0, 0));
    VD_TRY(vd_input_prefix(c, PREFIX, 0, &save.prefix));
    VD_TRY(vd_input_int(c, ID, &id));
    save.id = (uint64_t)id;
    vd_save_abandon(&save);
    return VD_OK;
}

const vd_op vd_checkpoint_tables_ops[] = {
    {"VardenSaveTables", "prefix: string, tables: N*resource ->", "N: int", save_tables,
     VD_OP_STATEFUL},
    {"VardenReadTables", "prefix: string, tables: N*resource -> loaded: variant",
     "N: int, widths: list(int), shards: list(int)", read_tables,
     VD_OP_STATEFUL | VD_OP_HANDLE_ONLY},
    {"VardenInstallTables", "loaded: variant ->", "", install_tables, VD_OP_STATEFUL},
    {"VardenAbandonSave", "prefix: string, id: int64 ->", "", abandon_save, VD_OP_STATEFUL},
    {0},
};
