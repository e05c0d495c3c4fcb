#include "master/task.h"

#include "common/rpc/health.h"
#include "master/coordinator.h"
#include "master/ending.h"
#include "master/monitor/service.h"
#include "master/orphans.h"
#include "master/parameters.h"
#include "master/services.h"
#include "master/step.h"
#include "worker/export_service.h"
#include "worker/guard.h"
#include "worker/services.h"
#include "worker/state_service.h"

static const vd_time tick_period = 25 * VD_MILLISECOND, tidy_period = VD_SECOND;

static void tick(void *context, vd_time now)
{
    vd_task *task = context;
    vd_master_tick(task->master, now);
    vd_keeper_tick(task->keeper, now);
    vd_roster_tick(task->roster, now);
    if (task->parameters)
        vd_parameter_service_tick(task->parameters, now);
    if (now >= task->next_tidy) {
        task->next_tidy = now + tidy_period;
        vd_worker_tidy(task->worker, now);
        vd_orphans_tidy(task->orphans, now);
        vd_ending_tidy(task->ending, now);
    }
}

static vd_code serve(vd_task *task, const char *address, vd_error *err)
{
    vd_worker *worker = task->worker;
    vd_services *services = &task->services;
    *services = (vd_services){vd_arena_new(), &worker->waits, worker->self->text};
    vd_add_health_service(services);
    vd_add_roster_service(services, task->roster);
    vd_add_ending_service(services, task->ending);
    vd_add_master_service(services, task->master);
    vd_add_worker_service(services, worker);
    vd_add_coordinator_service(services, task->master->coordinator);
    vd_services_add(services, vd_state_rows, VD_STATE_METHODS, task->keeper);
    vd_add_task_service(services, worker);
    vd_add_monitor_service(services, task);
    vd_add_export_service(services, task->keeper);
    task->parameters = vd_add_parameter_service(services, task->master);
    VD_ARENA_PUSH(services->arena, &services->methods, vd_links_method(worker->transport->links));
    return vd_rpc_listen(worker->transport->rpc, address, services->methods.items,
                         services->methods.count, &task->port, err);
}

vd_code vd_task_start(const vd_task_config *config, const char *listen, vd_task **out,
                      vd_error *err)
{
    vd_task *task = VD_NEW(vd_task);
    task->started = vd_now();
    task->worker = vd_worker_new(config, listen != NULL);
    task->master = vd_master_new(task->worker);
    task->roster = vd_roster_new(task->worker);
    task->ending = vd_ending_new(task->worker, task->roster);
    task->orphans = vd_orphans_new(task->master);
    char numeric[VD_NUMERIC_ADDRESS_SIZE];
    vd_code rc = vd_worker_guard(task->worker, listen, numeric, err);
    if (rc == VD_OK && (rc = vd_keeper_new(task->worker, &task->keeper, err)) == VD_OK)
        vd_coordinator_new(task->master, task->keeper);
    if (rc == VD_OK && listen)
        rc = serve(task, numeric, err);
    if (rc != VD_OK) {
        vd_task_free(task);
        return rc;
    }
    task->ticker = vd_ticker_start(tick_period, tick, task);
    *out = task;
    return VD_OK;
}

void vd_task_free(vd_task *task)
{
    if (!task)
        return;
    vd_ticker_stop(task->ticker);
    vd_coordinator_stop(task->master->coordinator);
    vd_roster_stop(task->roster);
    vd_parameter_service_stop(task->parameters);
    vd_worker_stop(task->worker);
    vd_parameter_service_free(task->parameters);
    vd_coordinator_free(task->master->coordinator);
    vd_keeper_free(task->keeper);
    vd_orphans_free(task->orphans);
    vd_ending_free(task->ending);
    vd_roster_free(task->roster);
    vd_master_free(task->master);
    vd_worker_free(task->worker);
    vd_unref(task->services.arena);
    free(task);
}
