/* varden.v1.Task: see proto/varden/v1.proto. */
#include "worker/services.h"

#include "common/digest.h"
#include "common/rpc/service_row.h"
#include "common/wire/cluster_def.h"
#include "common/wire/tensor_proto.h"
#include "common/wire/unpack.h"
#include "proto/varden/v1.pb-c.h"
#include "ps/ledger.h"
#include "worker/pins.h"

static vd_code serve_epoch(vd_exchange *x)
{
    const vd_worker *worker = x->context;
    vd_ledger *ledger = vd_ledger_of(worker->env.shared, worker->env.task);
    vd_ledger_state proposed = {((const Varden__V1__EpochRequest *)x->request)->proposal};
    vd_code rc = proposed.epoch && !vd_ledger_describe(ledger).epoch
                     ? vd_ledger_turn_over(ledger, 0, proposed, NULL, NULL, x->err)
                     : VD_OK;
    ((Varden__V1__EpochResponse *)x->response)->epoch = vd_ledger_describe(ledger).epoch;
    vd_unref(ledger);
    return rc;
}

static vd_code serve_describe(vd_exchange *x)
{
    const vd_worker *worker = x->context;
    Varden__V1__DescribeResponse *response = x->response;
    response->task = worker->self->text;
    response->incarnation = worker->incarnation;
    response->cluster = vd_cluster_to_def(x->arena, worker->config.cluster);
    return VD_OK;
}

static char *digest_text(vd_arena *arena, const vd_tensor *value)
{
    char *text = vd_arena_alloc(arena, VD_DIGEST_TEXT_SIZE, 1);
    if (value)
        vd_digest_format(vd_digest_tensor(value), text);
    return text;
}

static vd_code serve_pin(vd_exchange *x)
{
    vd_pin *pin = vd_pins_add(x->context);
    vd_arena_keep(x->arena, pin);
    Varden__V1__PinResponse *response = x->response;
    response->pin = pin->id;
    response->n_variables = pin->variables.count;
    response->variables =
        vd_messages_new(x->arena, &varden__v1__pinned_variable__descriptor, pin->variables.count);
    for (size_t i = 0; i < pin->variables.count; i++) {
        const vd_pinned *pinned = &pin->variables.items[i];
        response->variables[i]->container = pinned->var->resource.container;
        response->variables[i]->name = pinned->var->resource.name;
        response->variables[i]->digest = digest_text(x->arena, pinned->value);
    }
    vd_unref(pin);
    return VD_OK;
}

static vd_code serve_read(vd_exchange *x)
{
    vd_worker *worker = x->context;
    const Varden__V1__ReadRequest *request = x->request;
    vd_pin *pin = vd_pins_find(worker, request->pin);
    vd_tensor *value = pin && request->index < pin->variables.count
                           ? pin->variables.items[request->index].value
                           : NULL;
    vd_code rc = value
                     ? vd_tensor_to_proto(x->arena, value,
                                          &((Varden__V1__ReadResponse *)x->response)->value, x->err)
                     : vd_fail(x->err, VD_NOT_FOUND, "%s at %s does not hold the pinned value",
                               worker->self->text, worker->self->address);
    vd_unref(pin);
    return rc;
}

static vd_code serve_hash(vd_exchange *x)
{
    vd_worker *worker = x->context;
    const Varden__V1__HashRequest *request = x->request;
    vd_device_name name;
    VD_TRY(vd_device_parse(request->owner, &name, x->err));
    int owner = vd_cluster_find(worker->config.cluster, &name);
    if (owner < 0 || !request->read)
        return vd_fail(x->err, VD_INVALID_ARGUMENT, "%s knows no task %s", worker->self->text,
                       request->owner);
    Varden__V1__ReadResponse *read =
        vd_message_new(x->arena, &varden__v1__read_response__descriptor);
    if (owner == worker->config.member) {
        VD_TRY(serve_read(&(vd_exchange){worker, x->arena, request->read, read, .err = x->err}));
    } else {
        vd_callee callee =
            vd_transport_callee(worker->transport, &worker->config.cluster->members.items[owner]);
        VD_TRY(vd_ask(&callee, VD_TASK_METHOD("Read"), request->read, &x->patience, x->arena,
                      &varden__v1__read_response__descriptor, &read, x->err));
    }
    vd_tensor *value;
    VD_TRY(vd_tensor_from_proto(NULL, read->value, &value, x->err));
    ((Varden__V1__HashResponse *)x->response)->digest = digest_text(x->arena, value);
    vd_unref(value);
    return VD_OK;
}

static vd_code serve_unpin(vd_exchange *x)
{
    vd_pins_remove(x->context, ((const Varden__V1__UnpinRequest *)x->request)->pin);
    return VD_OK;
}

#define ROW(method, type) VD_SERVICE_ROW(VD_TASK_METHOD(method), varden__v1__##type, serve_##type)

void vd_add_task_service(vd_services *services, vd_worker *worker)
{
    static const vd_service_row rows[] = {
        ROW("Epoch", epoch), ROW("Describe", describe), ROW("Pin", pin),
        ROW("Read", read),   ROW("Hash", hash),         ROW("Unpin", unpin),
    };
    vd_services_add(services, rows, VD_COUNT(rows), worker);
}
