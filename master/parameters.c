#include "master/parameters.h"

#include "master/coordinator.h"

static vd_callee callee_of(void *master, int member)
{
    const vd_worker *worker = ((vd_master *)master)->worker;
    return vd_transport_callee(worker->transport, &worker->config.cluster->members.items[member]);
}

static vd_code recover(void *master, bool accepts_loss, const vd_patience *patience,
                       uint64_t *epoch, vd_error *err)
{
    Varden__V1__RecoverRequest request = VARDEN__V1__RECOVER_REQUEST__INIT;
    Varden__V1__RecoverResponse response = VARDEN__V1__RECOVER_RESPONSE__INIT;
    request.epoch = *epoch;
    request.accepts_loss = accepts_loss;
    VD_TRY(vd_coordinator_recover(((vd_master *)master)->coordinator, &request, patience, &response,
                                  err));
    *epoch = response.epoch;
    return VD_OK;
}

vd_parameter_service *vd_add_parameter_service(vd_services *services, vd_master *master)
{
    const vd_worker *worker = master->worker;
    const vd_environment *env = &worker->env;
    vd_parameter_host host = {
        .cluster = worker->config.cluster,
        .member = worker->config.member,
        .seed = env->seed,
        .store = env->shared,
        .pool = env->pool,
        .buffers = env->buffers,
        .files = env->files,
        .callee = callee_of,
        .recover = recover,
        .context = master,
    };
    return vd_parameter_service_new(&host, services);
}
