#include "worker/pins.h"

#include "common/hash.h"

static const vd_time pin_life = 60 * VD_SECOND;

static void destroy(vd_object *object)
{
    vd_pin *pin = (vd_pin *)object;
    for (size_t i = 0; i < pin->variables.count; i++) {
        vd_unref(pin->variables.items[i].var);
        vd_unref(pin->variables.items[i].value);
    }
    free(pin->variables.items);
    free(pin);
}

static const vd_class pin_class = {"pin", destroy};

static void pin_variables(vd_pin *pin, vd_store *store, const vd_class *class)
{
    size_t count;
    void **vars = vd_store_list(store, class, &count);
    for (size_t i = 0; i < count; i++)
        VD_PUSH(&pin->variables, (vd_pinned){vars[i], vd_var_snapshot(vars[i])});
    free(vars);
}

vd_pin *vd_pins_add(vd_worker *worker)
{
    vd_pin *pin = VD_NEW(vd_pin);
    vd_object_init(&pin->base, &pin_class);
    pin->id = vd_random_id();
    pin_variables(pin, worker->env.shared, &vd_resource_var_class);
    pin_variables(pin, worker->env.shared, &vd_ref_var_class);
    pin->last_used = vd_now();
    pthread_mutex_lock(&worker->mutex);
    vd_map_put(&worker->pins, &pin->id, sizeof pin->id, vd_ref(pin));
    pthread_mutex_unlock(&worker->mutex);
    return pin;
}

vd_pin *vd_pins_find(vd_worker *worker, uint64_t id)
{
    pthread_mutex_lock(&worker->mutex);
    vd_pin *pin = vd_ref(vd_map_get(&worker->pins, &id, sizeof id));
    if (pin)
        pin->last_used = vd_now();
    pthread_mutex_unlock(&worker->mutex);
    return pin;
}

void vd_pins_remove(vd_worker *worker, uint64_t id)
{
    pthread_mutex_lock(&worker->mutex);
    vd_pin *pin = vd_map_remove(&worker->pins, &id, sizeof id);
    pthread_mutex_unlock(&worker->mutex);
    vd_unref(pin);
}

void vd_pins_expire(vd_worker *worker, vd_time now)
{
    pthread_mutex_lock(&worker->mutex);
    for (vd_map_entry *e = worker->pins.first; e;) {
        vd_pin *pin = vd_map_value(e);
        if (now - pin->last_used > pin_life) {
            e = vd_map_erase(&worker->pins, e);
            vd_unref(pin);
        } else {
            e = vd_map_next(e);
        }
    }
    pthread_mutex_unlock(&worker->mutex);
}
