/* The mutex behind tf.CriticalSection. A lock is a variant, held until its last reference goes. */
#include "worker/ops/state.h"

typedef struct {
    vd_monitor monitor;
    bool is_held;
    vd_line waiting;
} section;

typedef struct {
    vd_object base;
    section *held;
} lock;

static void unlock(vd_object *object)
{
    section *s = ((lock *)object)->held;
    vd_monitor_enter(&s->monitor);
    s->is_held = false;
    vd_monitor_leave(&s->monitor);
    vd_unref(s);
    free(object);
}

static const vd_class lock_class = {"mutex lock", unlock};

static void serve(vd_monitor *monitor)
{
    section *s = (section *)monitor;
    vd_waiter *next = s->waiting.first;
    if (s->is_held || !next)
        return;
    s->is_held = true;
    lock *granted = VD_NEW(lock);
    vd_object_init(&granted->base, &lock_class);
    granted->held = vd_ref(s);
    ((vd_call *)next->context)->out[0] = vd_tensor_scalar(VD_VARIANT, &granted);
    vd_unref(granted);
    vd_waiter_wake(next, VD_OK);
}

static void explain(const vd_monitor *monitor, const vd_waiter *waiter, vd_error *text)
{
    (void)waiter;
    vd_error_append(text, "mutex '%s'", monitor->resource.name);
}

static void destroy(vd_object *object)
{
    vd_monitor_finish((vd_monitor *)object);
    free(object);
}

static const vd_class section_class = {"Mutex", destroy};

static void *create_section(const void *spec, const char *container, const char *name)
{
    static const vd_monitor_hooks hooks = {serve, explain};
    (void)spec;
    section *s = VD_NEW(section);
    vd_monitor_init(&s->monitor, &section_class, &hooks, container, name);
    return s;
}

static vd_code prepare_mutex(vd_kernel *kernel, vd_error *err)
{
    static const vd_state_maker maker = {create_section};
    return vd_declare_state(kernel, &maker, NULL, kernel->attr, true, err);
}

static vd_code acquire(vd_call *c)
{
    section *s;
    VD_TRY(vd_input_resource(c, 0, &section_class, &s));
    vd_monitor_enter(&s->monitor);
    vd_line_join(&s->waiting, &s->monitor, vd_call_wait(c, sizeof(vd_waiter)));
    vd_monitor_leave(&s->monitor);
    return VD_OK;
}

/* Releasing the input is all that it takes. */
static vd_code consume(vd_call *c)
{
    VD_TRY(vd_input_rank(c, 0, 0, 0));
    if (!vd_cast(*(void **)c->in[0]->data, &lock_class))
        return vd_invalid(c, "Expected input to contain a lock from MutexLock");
    return VD_OK;
}

const vd_op vd_mutex_ops[] = {
    {"MutexV2", "-> resource: resource", VD_STATE_NAME_ATTRS, vd_output_declared, VD_OP_INSPECTS,
     .prepare = prepare_mutex, .release = vd_release_declared},
    {"MutexLock", "mutex: resource -> mutex_lock: variant", "", acquire, VD_OP_STATEFUL, VD_WAITS},
    {"ConsumeMutexLock", "mutex_lock: variant ->", "", consume, VD_OP_STATEFUL},
    {0},
};
