#include "master/monitor/metrics.h"

#include "common/escape.h"
#include "common/http_page.h"
#include "common/rpc/address.h"
#include "common/rpc/canvass.h"
#include "common/wire/unpack.h"
#include "master/monitor/service.h"

/* Well within the ten seconds that Prometheus allows by default. */
#define PEER_PATIENCE (3 * VD_SECOND)

struct vd_metrics {
    vd_task *task;
    bool whole_cluster;
    vd_http_page page;
    vd_http_server *server;
    char *url;
};

/* The samples of one metric must be together, so each metric goes through all tasks. */
typedef struct {
    FILE *out;
    vd_arena *arena;
    const char *metric, *task;
    const Varden__V1__ReportResponse *report;
} cursor;

static void put_label(const cursor *c, const char *name, const char *value)
{
    fprintf(c->out, "%s=\"", name);
    for (const char *at = vd_valid_utf8(c->arena, value); *at; at++) {
        if (*at == '\\' || *at == '"' || *at == '\n')
            fputc('\\', c->out);
        fputc(*at == '\n' ? 'n' : *at, c->out);
    }
    fputc('"', c->out);
}

/* `labels` is names and values in turn, ending in NULL. */
static void put_sample(const cursor *c, double value, const char *const *labels)
{
    fprintf(c->out, "varden_%s{", c->metric);
    put_label(c, "task", c->task);
    for (; *labels; labels += 2) {
        fputc(',', c->out);
        put_label(c, labels[0], labels[1]);
    }
    /* No decimal point, which a program's locale could change. */
    bool is_whole = !(value > 0 && value < 1e15) || value == (double)(int64_t)value;
    fprintf(c->out, is_whole ? "} %.0f\n" : "} %.0fe-6\n", is_whole ? value : value * 1e6);
}

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void put(const cursor *c, double value)
{
    put_sample(c, value, LABELS(NULL));
}

static void put_info(const cursor *c)
{
    put_sample(c, 1, LABELS("version", c->report->version));
}

static void put_traffic(const cursor *c)
{
    for (size_t i = 0; i < c->report->n_traffic; i++) {
        const Varden__V1__Traffic *t = c->report->traffic[i];
        put_sample(c, (double)t->sent_bytes, LABELS("kind", t->kind, "direction", "sent"));
        put_sample(c, (double)t->received_bytes, LABELS("kind", t->kind, "direction", "received"));
    }
}

static void put_holding(const cursor *c, const Varden__V1__HeldVariable *holding, uint64_t value)
{
    put_sample(c, (double)value,
               LABELS("container", vd_name_of(c->arena, holding->container), "name",
                      vd_name_of(c->arena, holding->name), "kind", holding->kind));
}

static void put_variable_bytes(const cursor *c)
{
    for (size_t i = 0; i < c->report->n_holdings; i++)
        put_holding(c, c->report->holdings[i], c->report->holdings[i]->bytes);
}

static void put_table_rows(const cursor *c)
{
    for (size_t i = 0; i < c->report->n_holdings; i++)
        if (!strcmp(c->report->holdings[i]->kind, "table"))
            put_holding(c, c->report->holdings[i], c->report->holdings[i]->rows);
}

static void put_global_step(const cursor *c)
{
    if (c->report->global_step >= 0)
        put(c, (double)c->report->global_step);
}

static void put_snapshot_step(const cursor *c)
{
    if (c->report->snapshot)
        put(c, (double)c->report->snapshot_step);
}

static void put_turns(const cursor *c)
{
    for (size_t i = 0; i < c->report->n_slowest; i++) {
        const Varden__V1__ReplicaPace *pace = c->report->slowest[i];
        put_sample(c, VD_MAX(pace->usual_seconds, pace->present_seconds),
                   LABELS("replica", vd_arena_format(c->arena, "%lld", (long long)pace->replica),
                          "worker", pace->task));
    }
}

#define PLAIN(name, value)                                                                         \
    static void put_##name(const cursor *c)                                                        \
    {                                                                                              \
        put(c, (double)(value));                                                                   \
    }

PLAIN(up, c->report && !c->report->refusal[0])
PLAIN(uptime, c->report->uptime_seconds)
PLAIN(steps, c->report->steps)
PLAIN(updates, c->report->updates)
PLAIN(state, c->report->state_bytes)
PLAIN(resident, c->report->resident_bytes)
PLAIN(waits, c->report->wait_count)
PLAIN(longest_wait, c->report->n_waits ? c->report->waits[0]->seconds : 0)

static const struct {
    const char *name, *type, *help;
    void (*put)(const cursor *c);
} all_metrics[] = {
    {"up", "gauge", "Whether the task answers and runs steps.", put_up},
    {"build_info", "gauge", "The task's version of varden.", put_info},
    {"uptime_seconds", "gauge", "Time since the task started.", put_uptime},
    {"steps_total", "counter", "Steps of any graph that the task has had a part in.", put_steps},
    {"updates_total", "counter", "Trainer and push requests that may change state.", put_updates},
    {"traffic_bytes_total", "counter", "Messages sent and received.", put_traffic},
    {"state_bytes", "gauge", "Size of all variables and tables on the task.", put_state},
    {"resident_bytes", "gauge", "Resident memory of the task's process.", put_resident},
    {"variable_bytes", "gauge", "Size of the task's parts of a variable.", put_variable_bytes},
    {"table_rows", "gauge", "Rows stored in the task's parts of a table.", put_table_rows},
    {"global_step", "gauge", "The cluster's step, on the task that holds it.", put_global_step},
    {"snapshot_step", "gauge", "Step of the newest whole snapshot.", put_snapshot_step},
    {"turn_seconds", "gauge", "How long a replica takes over a batch.", put_turns},
    {"waits", "gauge", "Steps and calls that are waiting.", put_waits},
    {"longest_wait_seconds", "gauge", "Age of the oldest wait.", put_longest_wait},
};

static vd_answer *gather_reports(const vd_metrics *metrics, vd_arena *arena)
{
    vd_worker *worker = metrics->task->worker;
    const vd_cluster *cluster = worker->config.cluster;
    vd_callee *callees = vd_arena_alloc(arena, cluster->members.count, sizeof *callees);
    for (size_t m = 0; metrics->whole_cluster && m < cluster->members.count; m++)
        if ((int)m != worker->config.member)
            callees[m] = vd_transport_callee(worker->transport, &cluster->members.items[m]);
    Varden__V1__ReportRequest request = VARDEN__V1__REPORT_REQUEST__INIT;
    request.lists_holdings = true;
    vd_question question = {VD_MONITOR_METHOD("Report"),
                            &request,
                            &varden__v1__report_response__descriptor,
                            {vd_now() + PEER_PATIENCE, .unwatched = true}};
    vd_answer *answers = vd_canvass(callees, cluster->members.count, &question, arena);
    vd_answer *own = &answers[worker->config.member];
    own->response = vd_message_new(arena, question.response_type);
    vd_task_report(metrics->task, &request, arena, own->response);
    return answers;
}

static void write_page(void *context, FILE *out)
{
    const vd_metrics *metrics = context;
    const vd_cluster *cluster = metrics->task->worker->config.cluster;
    cursor c = {out, vd_arena_new()};
    const vd_answer *answers = gather_reports(metrics, c.arena);
    for (size_t i = 0; i < VD_COUNT(all_metrics); i++) {
        c.metric = all_metrics[i].name;
        fprintf(out, "# HELP varden_%s %s\n# TYPE varden_%s %s\n", c.metric, all_metrics[i].help,
                c.metric, all_metrics[i].type);
        for (size_t m = 0; m < cluster->members.count; m++) {
            c.task = cluster->members.items[m].text;
            c.report = answers[m].response;
            if (c.report || (answers[m].code != VD_OK && all_metrics[i].put == put_up))
                all_metrics[i].put(&c);
        }
    }
    vd_unref(c.arena);
}

static vd_code listen_on(vd_metrics *metrics, const char *address, vd_error *err)
{
    char numeric[VD_NUMERIC_ADDRESS_SIZE];
    bool is_loopback;
    VD_TRY(vd_numeric_address(address, numeric, &is_loopback, err));
    if (!is_loopback && !metrics->task->worker->config.server.insecure)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "it is beyond loopback, and they are plain HTTP that shows anyone the names "
                       "of tasks and variables. Add --insecure, which leaves --tls in force for "
                       "everything else");
    int port;
    VD_TRY(vd_http_serve(numeric, &metrics->page, &metrics->server, &port, err));
    metrics->url = vd_format("http://%.*s:%d%s", (int)(strrchr(address, ':') - address), address,
                             port, metrics->page.path);
    return VD_OK;
}

vd_code vd_metrics_start(vd_task *task, const char *address, bool whole_cluster, vd_metrics **out,
                         vd_error *err)
{
    vd_metrics *metrics = VD_NEW(vd_metrics);
    *metrics =
        (vd_metrics){task,
                     whole_cluster,
                     {"/metrics", "text/plain; version=0.0.4; charset=utf-8", write_page, metrics}};
    vd_code rc = listen_on(metrics, address, err);
    if (rc == VD_OK)
        *out = metrics;
    else
        vd_metrics_stop(metrics);
    return vd_error_wrap(err, rc, "Cannot serve metrics on %s", address);
}

const char *vd_metrics_url(const vd_metrics *metrics)
{
    return metrics->url;
}

void vd_metrics_stop(vd_metrics *metrics)
{
    if (!metrics)
        return;
    vd_http_stop(metrics->server);
    free(metrics->url);
    free(metrics);
}
