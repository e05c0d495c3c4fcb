#include "worker/ops/state.h"

#include "common/handle.h"

typedef struct {
    const vd_state_maker *maker;
    const void *spec;
    vd_store *store;
    const char *container, *name;
    pthread_mutex_t mutex; /* Guards the rest. */
    vd_tensor *handle;
    vd_resource *resource; /* The handle's target. */
} declaration;

vd_tensor *vd_handle_to(const vd_kernel *kernel, void *resource)
{
    const vd_resource *named = resource;
    return vd_handle_tensor(kernel->node->output_ports[0].is_ref ? VD_REF : VD_RESOURCE,
                            kernel->node->device, named->container, named->name,
                            named->base.class->name, resource);
}

static vd_code look_up(const vd_kernel *kernel, declaration *d, vd_error *err)
{
    vd_resource *found =
        vd_store_intern(d->store, d->maker->create(d->spec, d->container, d->name));
    vd_code rc = d->maker->adopt ? d->maker->adopt(d->spec, found, err) : VD_OK;
    if (rc == VD_OK) {
        vd_unref(d->handle);
        d->handle = vd_handle_to(kernel, found);
        d->resource = found;
    }
    vd_unref(found);
    return rc;
}

vd_code vd_declare_state(vd_kernel *kernel, const vd_state_maker *maker, const void *spec,
                         const vd_attr names[2], bool is_shared, vd_error *err)
{
    declaration *d = vd_arena_alloc(kernel->arena, 1, sizeof *d);
    *d = (declaration){.maker = maker,
                       .spec = spec,
                       .store = is_shared ? kernel->env->shared : kernel->env->private,
                       .container = names[0].count ? names[0].s : kernel->env->job,
                       .name = names[1].count ? names[1].s : kernel->node->name};
    VD_TRY(look_up(kernel, d, err));
    pthread_mutex_init(&d->mutex, NULL);
    kernel->state = d;
    return VD_OK;
}

vd_code vd_output_declared(vd_call *c)
{
    declaration *d = c->kernel->state;
    pthread_mutex_lock(&d->mutex);
    vd_code rc = atomic_load(&d->resource->removed) ? look_up(c->kernel, d, c->err) : VD_OK;
    c->out[0] = vd_ref(d->handle);
    pthread_mutex_unlock(&d->mutex);
    return rc;
}

void vd_release_declared(vd_kernel *kernel)
{
    declaration *d = kernel->state;
    if (!d)
        return;
    vd_unref(d->handle);
    pthread_mutex_destroy(&d->mutex);
}

vd_code vd_input_var(vd_call *c, int i, vd_var **var)
{
    bool is_ref = c->in[i]->dtype == VD_REF;
    return vd_input_resource(c, i, is_ref ? &vd_ref_var_class : &vd_resource_var_class, var);
}

const char *vd_input_device(const vd_call *c, int i)
{
    return (*(const vd_handle **)c->in[i]->data)->device;
}

vd_code vd_with_variable(vd_call *c, vd_dtype dtype, vd_code (*body)(vd_call *c, vd_var *var))
{
    vd_var *var;
    VD_TRY(vd_input_var(c, 0, &var));
    pthread_mutex_lock(&var->mutex);
    vd_code rc = vd_var_check(var, dtype, vd_input_device(c, 0), c->err);
    if (rc == VD_OK)
        rc = body(c, var);
    pthread_mutex_unlock(&var->mutex);
    return rc;
}

vd_code vd_input_update(vd_call *c, const vd_rule *rule, vd_update *update)
{
    *update = (vd_update){.rule = rule, .pool = c->pool, .buffers = c->kernel->env->buffers};
    for (int k = 0; k <= rule->slots; k++)
        VD_TRY(vd_input_var(c, k, &update->vars[k]));
    update->device = vd_input_device(c, 0);
    return VD_OK;
}

vd_code vd_input_hyper(vd_call *c, int i, double *value)
{
    const vd_tensor *input = c->in[i];
    if (input->shape.rank != 0)
        return vd_invalid(c, "%s is not a scalar: %s", vd_input_name(c, i),
                          VD_SHAPE_TEXT(&input->shape));
    if (input->dtype == VD_F32) {
        *value = *(const float *)input->data;
    } else if (input->dtype == VD_F64) {
        *value = *(const double *)input->data;
    } else if (input->dtype == VD_I64) {
        *value = (double)*(const int64_t *)input->data;
    } else {
        float wide;
        vd_widen_halves(input->dtype, &wide, input->data, 1);
        *value = wide;
    }
    return VD_OK;
}

static void finish_call(vd_waiter *waiter, vd_code rc)
{
    vd_call_finish(waiter->context, rc);
}

/* A request lasts as long as its call, which may still be cancelled just after it has finished. */
typedef struct {
    vd_object base;
    max_align_t bytes[];
} request;

static void destroy_request(vd_object *object)
{
    free(object);
}

void *vd_call_wait(vd_call *c, size_t size)
{
    static const vd_class request_class = {"request", destroy_request};
    request *held = vd_call_hold(c, vd_alloc(1, sizeof *held + size));
    vd_object_init(&held->base, &request_class);
    vd_waiter *waiter = c->waiter = held->bytes;
    *waiter = (vd_waiter){finish_call, c->err, c};
    vd_call_defer(c);
    return waiter;
}

void vd_cancel_wait(vd_call *c)
{
    vd_waiter_cancel(c->waiter);
}

void vd_explain_wait(vd_call *c, vd_error *text)
{
    vd_waiter_explain(c->waiter, text);
}
