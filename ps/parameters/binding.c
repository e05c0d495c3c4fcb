/* From a ticket to the variables and tables in this server's store. */
#include "ps/parameters/internal.h"

#include "common/wire/unpack.h"

static void destroy(vd_object *object)
{
    vd_unref(((vd_binding *)object)->arena);
    free(object);
}

static const vd_class binding_class = {"binding", destroy};

vd_var *vd_find_variable(const vd_parameter_service *service, const char *name)
{
    vd_store *store = service->host.store;
    vd_var *var = vd_store_find(store, service->container, vd_resource_var_class.name, name);
    vd_var *older = vd_store_find(store, service->container, vd_ref_var_class.name, name);
    bool takes_older = older && (!var || !vd_var_is_initialized(var));
    vd_unref(takes_older ? var : older);
    return takes_older ? older : var;
}

typedef struct {
    const vd_parameter_service *service;
    vd_binding *binding;
    vd_bind_mode mode;
    vd_error *err;
} binder;

/* Takes the reference to `resource`. */
static vd_code keep(const binder *b, void *resource, const char *name)
{
    if (!resource)
        return vd_fail(b->err, VD_NOT_FOUND, "%s holds nothing named '%s'", b->service->task, name);
    vd_arena_keep(b->binding->arena, resource);
    vd_unref(resource);
    return VD_OK;
}

static vd_code bind_variable(const binder *b, const char *name, vd_var **var)
{
    *var = vd_find_variable(b->service, name);
    if (!*var && b->mode == VD_BIND_NEW)
        *var = vd_store_intern(b->service->host.store,
                               vd_var_new(&vd_resource_var_class, b->service->container, name));
    return keep(b, *var, name);
}

static vd_code bind_table(const binder *b, vd_local_part *part)
{
    const vd_parameter_host *host = &b->service->host;
    const char *container = b->service->container;
    const char *name = vd_part_name(b->binding->arena, b->binding->outline.name, part->index);
    part->table = vd_store_find(host->store, container, vd_table_class.name, name);
    if (!part->table && b->mode == VD_BIND_NEW)
        part->table = vd_store_intern(host->store, vd_table_new(host->buffers, container, name));
    return keep(b, part->table, name);
}

static vd_code bind_variables(const binder *b, vd_local_part *part)
{
    const vd_outline *outline = &b->binding->outline;
    const vd_optimizer_traits *optimizer = &b->binding->optimizer;
    vd_arena *arena = b->binding->arena;
    bool is_split = outline->parts > 1;
    for (int k = 0; k <= optimizer->rule->slots; k++) {
        const char *whole =
            k ? vd_slot_name(arena, outline->name, optimizer->name, k - 1) : outline->name;
        VD_TRY(bind_variable(b, is_split ? vd_part_name(arena, whole, part->index) : whole,
                             &part->vars[k]));
        if (is_split && b->mode == VD_BIND_NEW)
            VD_TRY(vd_var_set_part(part->vars[k], whole, &outline->shape,
                                   vd_outline_first_row(outline, part->index), b->err));
    }
    if (!optimizer->counts_updates)
        return VD_OK;
    const char *own = is_split ? vd_part_name(arena, outline->name, part->index) : outline->name;
    return bind_variable(b, vd_arena_format(arena, "%s/%s_updates", own, optimizer->name),
                         &part->updates);
}

static vd_code read_ticket(const binder *b)
{
    vd_binding *binding = b->binding;
    Varden__V1__Parameter *parameter;
    VD_TRY(vd_unpack(binding->arena, &varden__v1__parameter__descriptor, binding->ticket.data,
                     binding->ticket.len, &parameter, b->err));
    VD_TRY(vd_outline_placed(parameter, b->service->servers, &binding->outline, b->err));
    return vd_declaration_complete(binding->arena, parameter->declaration, &binding->outline,
                                   &binding->declaration, b->err);
}

static vd_code bind_parts(const binder *b)
{
    vd_binding *binding = b->binding;
    VD_TRY(vd_error_wrap(b->err, read_ticket(b), "A ticket is not one from Declare or List"));
    binding->optimizer = vd_optimizer_traits_of(binding->declaration->optimizer);
    for (int k = 0; k < binding->outline.parts; k++) {
        if ((int)binding->outline.servers[k] != b->service->self)
            continue;
        vd_local_part part = {k};
        if (b->mode != VD_BIND_NOTHING)
            VD_TRY((binding->outline.is_table ? bind_table : bind_variables)(b, &part));
        VD_ARENA_PUSH(binding->arena, &binding->parts, part);
    }
    return VD_OK;
}

vd_code vd_bind(const vd_parameter_service *service, ProtobufCBinaryData ticket, vd_bind_mode mode,
                vd_binding **out, vd_error *err)
{
    if (!ticket.len)
        return vd_fail(err, VD_INVALID_ARGUMENT, "An item needs its parameter's ticket");
    vd_binding *binding = VD_NEW(vd_binding);
    vd_object_init(&binding->base, &binding_class);
    binding->arena = vd_arena_new();
    binding->ticket =
        (ProtobufCBinaryData){ticket.len, vd_arena_copy(binding->arena, ticket.data, ticket.len)};
    vd_code rc = bind_parts(&(binder){service, binding, mode, err});
    if (rc == VD_OK)
        *out = binding;
    else
        vd_unref(binding);
    return rc;
}

static bool is_removed(const void *resource)
{
    return resource && ((const vd_resource *)resource)->removed;
}

bool vd_binding_is_current(const vd_binding *binding)
{
    bool is_current = true;
    for (size_t i = 0; i < binding->parts.count; i++) {
        const vd_local_part *part = &binding->parts.items[i];
        is_current &= !is_removed(part->table) && !is_removed(part->updates);
        for (int k = 0; k <= VD_MAX_SLOTS; k++)
            is_current &= !is_removed(part->vars[k]);
    }
    return is_current;
}
