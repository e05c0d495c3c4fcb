#include "master/monitor/service.h"

#include <uv.h>

#include "common/layout.h"
#include "common/rpc/traffic.h"
#include "common/wire/unpack.h"
#include "master/waiting.h"

enum { MOST_REPLICAS = 64, MOST_WAITS = 32 };

typedef Varden__V1__ReportResponse task_report;

static double seconds(vd_time span)
{
    return (double)VD_MAX(span, 0) / VD_SECOND;
}

static void report_traffic(const vd_rpc *rpc, vd_arena *arena, task_report *report)
{
    const vd_traffic *traffic = vd_rpc_traffic(rpc);
    report->n_traffic = VD_TRAFFIC_KINDS;
    report->traffic = vd_messages_new(arena, &varden__v1__traffic__descriptor, VD_TRAFFIC_KINDS);
    for (int kind = 0; kind < VD_TRAFFIC_KINDS; kind++) {
        report->traffic[kind]->kind = (char *)vd_traffic_name(kind);
        report->traffic[kind]->sent_bytes = traffic[kind].sent;
        report->traffic[kind]->received_bytes = traffic[kind].received;
    }
}

static void report_state(vd_store *store, bool lists_holdings, vd_arena *arena, task_report *report)
{
    Varden__V1__InventoryResponse inventory;
    vd_store_inventory(store, false, arena, &inventory);
    report->holdings = vd_arena_alloc(arena, inventory.n_parts, sizeof *report->holdings);
    vd_map wholes = {0};
    for (size_t i = 0; i < inventory.n_parts; i++) {
        const Varden__V1__StoredPart *part = inventory.parts[i];
        uint64_t rows = part->shards ? (uint64_t)part->dims[0] : 0;
        report->state_bytes += part->bytes;
        report->table_rows += rows;
        if (!lists_holdings)
            continue;
        const char *key = vd_whole_key(arena, part);
        Varden__V1__HeldVariable *holding = vd_map_get_text(&wholes, key);
        if (!holding) {
            holding = vd_message_new(arena, &varden__v1__held_variable__descriptor);
            holding->container = part->container;
            holding->name = part->whole.len ? part->whole : part->name;
            holding->kind = part->kind;
            vd_map_put_text(&wholes, key, holding);
            report->holdings[report->n_holdings++] = holding;
        }
        holding->bytes += part->bytes;
        holding->rows += rows;
    }
    vd_map_clear(&wholes, NULL);
}

/* TensorFlow's programs count their steps in the same variable as varden's. */
static int64_t global_step(const vd_environment *env)
{
    const vd_class *classes[] = {&vd_resource_var_class, &vd_ref_var_class};
    int64_t step = -1;
    for (size_t c = 0; c < VD_COUNT(classes) && step < 0; c++) {
        vd_var *var = vd_store_find(env->shared, env->job, classes[c]->name, VD_STEP_COUNTER);
        vd_tensor *value = var ? vd_var_snapshot(var) : NULL;
        if (value && value->count == 1 && (value->dtype == VD_I64 || value->dtype == VD_I32))
            step = VD_MAX(vd_tensor_index(value, 0), -1);
        vd_unref(value);
        vd_unref(var);
    }
    return step;
}

static void report_snapshot(vd_snapshots *folder, task_report *report)
{
    vd_snapshot *parts;
    size_t count;
    if (!folder || vd_snapshots_list(folder, &parts, &count, &(vd_error){0}) != VD_OK)
        return;
    for (size_t i = 0; i < count && !report->snapshot; i++) {
        if (parts[i].whole) {
            report->snapshot = parts[i].id;
            report->snapshot_step = parts[i].step;
        }
    }
    free(parts);
}

static int slowest_first(const void *a, const void *b)
{
    const vd_replica_pace *x = a, *y = b;
    vd_time first = VD_MAX(x->usual, x->present), second = VD_MAX(y->usual, y->present);
    return first != second ? (first < second) - (first > second) : (int)(x->replica - y->replica);
}

static void report_pace(vd_task *task, vd_arena *arena, task_report *report)
{
    const vd_cluster *cluster = task->worker->config.cluster;
    size_t count;
    vd_replica_pace *replicas = vd_pace_list(task->keeper->pace, &count);
    qsort(replicas, count, sizeof *replicas, slowest_first);
    report->n_slowest = VD_MIN(count, (size_t)MOST_REPLICAS);
    report->slowest =
        vd_messages_new(arena, &varden__v1__replica_pace__descriptor, report->n_slowest);
    for (size_t i = 0; i < report->n_slowest; i++) {
        Varden__V1__ReplicaPace *pace = report->slowest[i];
        pace->replica = replicas[i].replica;
        pace->step = replicas[i].step;
        pace->usual_seconds = seconds(replicas[i].usual);
        pace->present_seconds = seconds(replicas[i].present);
        for (size_t m = 0; m < cluster->members.count; m++)
            if (vd_pace_worker_is_on(replicas[i].worker, cluster->members.items[m].text))
                pace->task = cluster->members.items[m].text;
    }
    free(replicas);
}

static void report_waits(vd_task *task, vd_arena *arena, task_report *report)
{
    vd_wait_list waits = vd_task_waits(task, arena);
    report->wait_count = waits.count;
    report->n_waits = VD_MIN(waits.count, (size_t)MOST_WAITS);
    report->waits = vd_messages_new(arena, &varden__v1__task_wait__descriptor, report->n_waits);
    for (size_t i = 0; i < report->n_waits; i++) {
        report->waits[i]->what = (char *)waits.items[i].what;
        report->waits[i]->seconds = seconds(vd_now() - waits.items[i].since);
    }
}

void vd_task_report(vd_task *task, const Varden__V1__ReportRequest *request, vd_arena *arena,
                    task_report *report)
{
    vd_worker *worker = task->worker;
    report->task = worker->self->text;
    report->version = VD_VERSION;
    report->incarnation = worker->incarnation;
    if (worker->refuses_steps)
        report->refusal = worker->refusal.message;
    size_t resident;
    if (uv_resident_set_memory(&resident) == 0)
        report->resident_bytes = resident;
    report_state(worker->env.shared, request->lists_holdings, arena, report);
    report_snapshot(task->keeper->folder, report);
    report_pace(task, arena, report);
    report_waits(task, arena, report);

    /* Read together, because rates come from them. */
    vd_ledger_state state = vd_ledger_describe(task->keeper->ledger);
    report->epoch = state.epoch;
    report->updates = state.requests;
    report->global_step = global_step(&worker->env);
    report->steps = worker->steps_opened;
    report_traffic(worker->transport->rpc, arena, report);
    report->uptime_seconds = seconds(vd_now() - task->started);
}

static vd_code serve_report(vd_exchange *x)
{
    vd_task_report(x->context, x->request, x->arena, x->response);
    return VD_OK;
}

static vd_code serve_inventory(vd_exchange *x)
{
    const Varden__V1__InventoryRequest *request = x->request;
    vd_store_inventory(((vd_task *)x->context)->worker->env.shared, !request->skips_digests,
                       x->arena, x->response);
    return VD_OK;
}

void vd_add_monitor_service(vd_services *services, vd_task *task)
{
    static const vd_service_row rows[] = {
        {VD_MONITOR_METHOD("Report"), &varden__v1__report_request__descriptor,
         &varden__v1__report_response__descriptor, serve_report},
        {VD_MONITOR_METHOD("Inventory"), &varden__v1__inventory_request__descriptor,
         &varden__v1__inventory_response__descriptor, serve_inventory},
    };
    vd_services_add(services, rows, VD_COUNT(rows), task);
}
