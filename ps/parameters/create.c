/* First values. Each server makes those of its own parts, from the initializer or from what the
 * declaring client has offered. Offers are kept aside, so that those of clients that declare at the
 * same time are never mixed. */
#include "ps/parameters/internal.h"

#include "common/cpu.h"
#include "common/initial.h"
#include "common/rpc/service_row.h"

#define INITIALIZER(kind) VARDEN__V1__INITIALIZER__KIND__##kind

enum { ELEMENTS_AT_ONCE = 64 << 10 };

typedef struct {
    vd_object base;
    const void *stream;
    vd_binding *binding;
    vd_tensor *values[];
} offer;

static void destroy_offer(vd_object *object)
{
    offer *o = (offer *)object;
    for (size_t i = 0; i < o->binding->parts.count; i++)
        vd_unref(o->values[i]);
    vd_unref(o->binding);
    free(o);
}

static const vd_class offer_class = {"offer", destroy_offer};

/* Puts `fresh`, which may be NULL, in place of the offer that it returns. With `peeks`, only looks.
 */
static offer *swap_offer(vd_parameter_service *service, uint64_t client, const char *name,
                         offer *fresh, bool peeks)
{
    char *key = vd_format("%llx/%s", (unsigned long long)client, name);
    pthread_mutex_lock(&service->mutex);
    offer *old = peeks   ? vd_ref(vd_map_get_text(&service->offers, key))
                 : fresh ? vd_map_put_text(&service->offers, key, fresh)
                         : vd_map_remove_text(&service->offers, key);
    pthread_mutex_unlock(&service->mutex);
    free(key);
    return old;
}

void vd_offer(vd_parameter_service *service, const void *stream, uint64_t client,
              vd_binding *binding, vd_tensor *const *values)
{
    offer *o = vd_alloc(1, sizeof *o + binding->parts.count * sizeof *values);
    vd_object_init(&o->base, &offer_class);
    o->stream = stream;
    o->binding = vd_ref(binding);
    for (size_t i = 0; i < binding->parts.count; i++)
        o->values[i] = vd_ref(values[i]);
    vd_unref(swap_offer(service, client, binding->outline.name, o, false));
}

bool vd_has_offer(vd_parameter_service *service, uint64_t client, const char *name)
{
    offer *o = swap_offer(service, client, name, NULL, true);
    vd_unref(o);
    return o != NULL;
}

void vd_offers_withdraw(vd_parameter_service *service, const void *stream)
{
    pthread_mutex_lock(&service->mutex);
    for (vd_map_entry *e = service->offers.first; e;) {
        offer *o = vd_map_value(e);
        e = o->stream == stream ? vd_map_erase(&service->offers, e) : vd_map_next(e);
        if (o->stream == stream)
            vd_unref(o);
    }
    pthread_mutex_unlock(&service->mutex);
}

/* Each element is offset + scale * a draw, with a rounding for each operation, as in a graph. */
typedef struct {
    bool is_random;
    vd_distribution distribution;
    vd_affine affine;
} recipe;

static recipe recipe_of(const vd_binding *binding)
{
    const Varden__V1__Initializer *given = binding->declaration->initializer;
    switch (given->kind) {
    case INITIALIZER(UNIFORM):
        return (recipe){true, VD_UNIFORM, {given->a, given->b - given->a}};
    case INITIALIZER(NORMAL):
        return (recipe){true, VD_NORMAL, {given->a, given->b}};
    case INITIALIZER(TRUNCATED_NORMAL):
        return (recipe){true, VD_TRUNCATED_NORMAL, {given->a, given->b}};
    case INITIALIZER(GLOROT):
        return (recipe){true, VD_UNIFORM, vd_glorot(&binding->outline.shape)};
    case INITIALIZER(HE):
        return (recipe){true, VD_TRUNCATED_NORMAL, vd_he(&binding->outline.shape)};
    default:
        return (recipe){.affine.offset = given->a};
    }
}

typedef struct {
    recipe recipe;
    vd_philox stream;
    int64_t first;
    vd_tensor *value;
    _Alignas(double) char element[sizeof(double)];
} filling;

#define SCALE_AND_SHIFT(type)                                                                      \
    for (type *x = data, scale = (type)affine.scale, offset = (type)affine.offset;                 \
         x < (type *)data + count; x++)                                                            \
    *x = affine.offset != 0 ? *x * scale + offset : *x * scale

VD_VECTORIZED static void scale_and_shift(vd_dtype dtype, void *data, int64_t count,
                                          vd_affine affine)
{
    if (dtype == VD_F32)
        SCALE_AND_SHIFT(float);
    else
        SCALE_AND_SHIFT(double);
}

static void fill_piece(void *context, int64_t begin, int64_t end)
{
    const filling *f = context;
    vd_dtype dtype = f->value->dtype;
    void *data = vd_tensor_at(f->value, begin);
    if (!f->recipe.is_random) {
        vd_elements_fill(dtype, data, f->element, end - begin);
        return;
    }
    vd_random_fill(NULL, f->stream, f->recipe.distribution, dtype, data,
                   (uint64_t)(f->first + begin), end - begin);
    scale_and_shift(dtype, data, end - begin, f->recipe.affine);
}

/* Takes the reference to `value`. */
static void set_value(vd_var *var, vd_tensor *value, bool replaces)
{
    pthread_mutex_lock(&var->mutex);
    vd_tensor *spare = replaces || !var->value ? var->value : value;
    if (spare != value)
        var->value = value;
    pthread_mutex_unlock(&var->mutex);
    vd_unref(spare);
}

/* Or checks the value that it has. */
static vd_code give_value(const vd_parameter_service *service, vd_var *var, vd_dtype dtype,
                          const vd_shape *shape, filling f, vd_error *err)
{
    vd_tensor *present = vd_var_snapshot(var);
    vd_code rc = VD_OK;
    if (present && (present->dtype != dtype || !vd_shape_equal(&present->shape, shape)))
        rc = vd_fail(err, VD_FAILED_PRECONDITION, "'%s' is needed as %s %s, but exists as %s %s",
                     var->resource.name, vd_dtype_name(dtype), VD_SHAPE_TEXT(shape),
                     vd_dtype_name(present->dtype), VD_SHAPE_TEXT(&present->shape));
    vd_unref(present);
    if (present)
        return rc;
    VD_TRY(vd_element_from_double(dtype, f.recipe.affine.offset, f.element, err));
    VD_TRY(vd_tensor_new(service->host.buffers, dtype, shape, &f.value, err));
    vd_parallel_for(service->host.pool, f.value->count, ELEMENTS_AT_ONCE, fill_piece, &f);
    set_value(var, f.value, false);
    return VD_OK;
}

static vd_code create_variable(const vd_parameter_service *service, const vd_binding *binding,
                               const vd_local_part *part, vd_error *err)
{
    const vd_outline *outline = &binding->outline;
    vd_shape shape = vd_outline_part_shape(outline, part->index);
    if (binding->declaration->initializer->kind == INITIALIZER(GIVEN) &&
        !vd_var_is_initialized(part->vars[0]))
        return vd_fail(err, VD_UNAVAILABLE, "%s has lost the values that were offered for '%s'",
                       service->task, outline->name);
    filling own = {recipe_of(binding), vd_philox_keyed(service->host.seed, outline->name),
                   vd_outline_first_row(outline, part->index) * outline->width};
    VD_TRY(give_value(service, part->vars[0], outline->dtype, &shape, own, err));
    for (int k = 1; k <= binding->optimizer.rule->slots; k++) {
        filling slot = {.recipe.affine.offset = k == 1 ? binding->optimizer.slot_start : 0};
        VD_TRY(give_value(service, part->vars[k], outline->dtype, &shape, slot, err));
    }
    return part->updates ? give_value(service, part->updates, VD_F64, VD_SCALAR, (filling){0}, err)
                         : VD_OK;
}

static vd_code create_table(const vd_parameter_service *service, const vd_binding *binding,
                            const vd_local_part *part, vd_error *err)
{
    const vd_outline *outline = &binding->outline;
    const Varden__V1__TableOptions *options = binding->declaration->table;
    recipe r = recipe_of(binding);
    vd_table_spec spec = {
        .width = outline->width,
        .shards = outline->parts,
        .part = part->index,
        .key = vd_philox_keyed(service->host.seed, outline->name).key,
        .distribution = r.distribution,
        .offset = (float)r.affine.offset,
        .scale = (float)r.affine.scale,
        .admit_after = options->admit_after,
        .max_age = options->max_age,
        .capacity = options->capacity,
    };
    return vd_table_declare(part->table, &spec, binding->optimizer.rule, err);
}

static bool is_for(const offer *o, const vd_binding *binding)
{
    return o && o->binding->ticket.len == binding->ticket.len &&
           memcmp(o->binding->ticket.data, binding->ticket.data, binding->ticket.len) == 0;
}

static vd_code create(void *exchange, vd_error *err)
{
    const vd_exchange *x = exchange;
    vd_parameter_service *service = x->context;
    const Varden__V1__CreateRequest *request = x->request;
    vd_binding *binding;
    VD_TRY(vd_bind(service, request->ticket, VD_BIND_NEW, &binding, err));
    offer *o = swap_offer(service, request->client, binding->outline.name, NULL, false);
    unsigned long mode = vd_flush_denormals();
    vd_code rc = VD_OK;
    for (size_t i = 0; rc == VD_OK && i < binding->parts.count; i++) {
        const vd_local_part *part = &binding->parts.items[i];
        if (is_for(o, binding))
            set_value(part->vars[0], vd_ref(o->values[i]), request->replaces);
        rc = (part->table ? create_table : create_variable)(service, binding, part, err);
    }
    vd_restore_denormals(mode);
    vd_unref(o);
    vd_unref(binding);
    return rc;
}

static vd_code serve_create(vd_exchange *x)
{
    const vd_parameter_service *service = x->context;
    const Varden__V1__CreateRequest *request = x->request;
    return vd_ledger_guard(service->ledger, request->epoch, create, x, x->err);
}

const vd_service_row vd_create_method =
    VD_SERVICE_ROW(VD_PEERS_METHOD("Create"), varden__v1__create, serve_create);
