#include "deploy/status_view.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>

#include "common/escape.h"
#include "deploy/columns.h"

/* Every step waits for something, for a moment. */
#define NOTABLE_WAIT_SECONDS 1.0

typedef Varden__V1__ReportResponse task_report;
typedef double counter(const task_report *report);

static double steps(const task_report *report)
{
    return (double)report->steps;
}

static double updates(const task_report *report)
{
    return (double)report->updates;
}

static double global_step(const task_report *report)
{
    return report->global_step < 0 ? NAN : (double)report->global_step;
}

static double moved(const task_report *report, bool outward)
{
    double bytes = 0;
    for (size_t i = 0; i < report->n_traffic; i++)
        bytes +=
            (double)(outward ? report->traffic[i]->sent_bytes : report->traffic[i]->received_bytes);
    return bytes;
}

static double sent(const task_report *report)
{
    return moved(report, true);
}

static double received(const task_report *report)
{
    return moved(report, false);
}

/* NAN if it is not known, or the count went back, as a step does in a recovery. */
static double rate(const vd_task_view *task, counter *count)
{
    if (!task->before)
        return NAN;
    double change = count(task->report) - count(task->before);
    double span = task->report->uptime_seconds - task->before->uptime_seconds;
    return change >= 0 && span > 0 ? change / span : NAN;
}

/* What single tasks know for the whole cluster. Each may be NULL. */
typedef struct {
    const vd_task_view *counter;
    const task_report *snapshot;
    const Varden__V1__ReplicaPace *slowest;
} summary;

static summary summarize(const vd_status_view *view)
{
    summary s = {0};
    for (const vd_task_view *task = view->tasks; task < view->tasks + view->count; task++) {
        const task_report *report = task->report;
        if (!report)
            continue;
        if (report->global_step > (s.counter ? s.counter->report->global_step : -1))
            s.counter = task;
        if (report->snapshot > (s.snapshot ? s.snapshot->snapshot : 0))
            s.snapshot = report;
        if (report->n_slowest)
            s.slowest = report->slowest[0];
    }
    return s;
}

static const char *rate_text(vd_arena *arena, double value)
{
    return isnan(value) ? "-" : vd_arena_format(arena, "%.1f", value);
}

static const char *flow_text(vd_arena *arena, const vd_task_view *task, counter *count)
{
    const char *total = vd_size_text(arena, count(task->report));
    double flow = rate(task, count);
    return isnan(flow) ? total
                       : vd_arena_format(arena, "%s (%s/s)", total, vd_size_text(arena, flow));
}

static vd_text_row row_of(vd_arena *arena, const vd_task_view *task)
{
    const char *name = vd_short_task_name(arena, task->name);
    const char *address = vd_printable(arena, task->address);
    if (!task->report)
        return (vd_text_row){{name, address, task->health}};
    return (vd_text_row){{name, address, task->health, rate_text(arena, rate(task, steps)),
                          rate_text(arena, rate(task, updates)),
                          vd_size_text(arena, (double)task->report->state_bytes),
                          flow_text(arena, task, sent), flow_text(arena, task, received)}};
}

static const char *span_text(vd_arena *arena, double seconds)
{
    return seconds < 1 ? vd_arena_format(arena, "%.1f ms", seconds * 1e3)
                       : vd_arena_format(arena, "%.1f s", seconds);
}

static void print_summary(vd_arena *arena, summary s)
{
    if (s.counter) {
        printf("Step      %" PRId64, s.counter->report->global_step);
        if (!isnan(rate(s.counter, global_step)))
            printf(", at %.1f a second", rate(s.counter, global_step));
        putchar('\n');
    }
    if (s.snapshot)
        printf("Snapshot  of step %" PRId64 "\n", s.snapshot->snapshot_step);
    if (!s.slowest)
        return;
    bool is_late = s.slowest->present_seconds > s.slowest->usual_seconds;
    printf("Slowest   replica %" PRId64, s.slowest->replica);
    if (s.slowest->task[0])
        printf(" on %s", vd_short_task_name(arena, s.slowest->task));
    printf(": %s %s\n",
           span_text(arena, is_late ? s.slowest->present_seconds : s.slowest->usual_seconds),
           is_late ? "into its batch" : "for a batch");
}

static void print_troubles(vd_arena *arena, const vd_task_view *task)
{
    const char *name = vd_short_task_name(arena, task->name);
    if (!task->is_healthy)
        printf("Trouble   %s is %s: %s\n", name, task->health, vd_printable(arena, task->detail));
    for (size_t i = 0; task->report && i < task->report->n_waits; i++) {
        const Varden__V1__TaskWait *wait = task->report->waits[i];
        if (wait->seconds >= NOTABLE_WAIT_SECONDS)
            printf("Waiting   %s, %s, for %s\n", name, span_text(arena, wait->seconds),
                   vd_printable(arena, wait->what));
    }
}

void vd_status_print(const vd_status_view *view)
{
    vd_text_rows rows = {0};
    VD_ARENA_PUSH(view->arena, &rows,
                  (vd_text_row){{"TASK", "ADDRESS", "HEALTH", "STEPS/S", "UPDATES/S", "HELD",
                                 "SENT", "RECEIVED"}});
    for (size_t t = 0; t < view->count; t++)
        VD_ARENA_PUSH(view->arena, &rows, row_of(view->arena, &view->tasks[t]));
    vd_print_columns(&rows, "lllrrrrr");
    putchar('\n');
    print_summary(view->arena, summarize(view));
    for (size_t t = 0; t < view->count; t++)
        print_troubles(view->arena, &view->tasks[t]);
}

static json_t *pace_json(vd_arena *arena, const Varden__V1__ReplicaPace *pace)
{
    return json_pack("{s:I,s:s?,s:I,s:o?,s:o?}", "replica", (json_int_t)pace->replica, "task",
                     pace->task[0] ? vd_valid_utf8(arena, pace->task) : NULL, "step",
                     (json_int_t)pace->step, "usual_seconds", json_real(pace->usual_seconds),
                     "present_seconds", json_real(pace->present_seconds));
}

static void add_report_json(vd_arena *arena, const vd_task_view *task, json_t *object)
{
    const task_report *r = task->report;
    json_t *traffic = json_object(), *waits = json_array(), *replicas = json_array();
    for (size_t i = 0; i < r->n_traffic; i++)
        json_object_set_new(traffic, vd_valid_utf8(arena, r->traffic[i]->kind),
                            json_pack("{s:I,s:I}", "sent", (json_int_t)r->traffic[i]->sent_bytes,
                                      "received", (json_int_t)r->traffic[i]->received_bytes));
    for (size_t i = 0; i < r->n_waits; i++)
        json_array_append_new(waits,
                              json_pack("{s:s,s:f}", "for", vd_valid_utf8(arena, r->waits[i]->what),
                                        "seconds", r->waits[i]->seconds));
    for (size_t i = 0; i < r->n_slowest; i++)
        json_array_append_new(replicas, pace_json(arena, r->slowest[i]));
    json_object_update_new(
        object,
        json_pack("{s:s,s:o?,s:s?,s:I,s:o?,s:I,s:o?,s:I,s:I,s:I,s:o,s:o?,s:o?,s:o,s:o}", "version",
                  vd_valid_utf8(arena, r->version), "uptime_seconds", json_real(r->uptime_seconds),
                  "epoch", r->epoch ? vd_arena_format(arena, "%016" PRIx64, r->epoch) : NULL,
                  "steps", (json_int_t)r->steps, "steps_per_second", json_real(rate(task, steps)),
                  "updates", (json_int_t)r->updates, "updates_per_second",
                  json_real(rate(task, updates)), "held_bytes", (json_int_t)r->state_bytes,
                  "table_rows", (json_int_t)r->table_rows, "resident_bytes",
                  (json_int_t)r->resident_bytes, "moved_bytes", traffic, "sent_bytes_per_second",
                  json_real(rate(task, sent)), "received_bytes_per_second",
                  json_real(rate(task, received)), "waiting", waits, "replicas", replicas));
}

static json_t *task_json(vd_arena *arena, const vd_task_view *task)
{
    json_t *object = json_pack("{s:s,s:s,s:s,s:b,s:s*}", "task", task->name, "address",
                               vd_valid_utf8(arena, task->address), "health", task->health,
                               "healthy", task->is_healthy, "detail",
                               task->detail ? vd_valid_utf8(arena, task->detail) : NULL);
    if (task->report)
        add_report_json(arena, task, object);
    return object;
}

void vd_status_print_json(const vd_status_view *view)
{
    json_t *tasks = json_array();
    for (size_t t = 0; t < view->count; t++)
        json_array_append_new(tasks, task_json(view->arena, &view->tasks[t]));
    summary s = summarize(view);
    json_t *all =
        json_pack("{s:b,s:o?,s:o?,s:o?,s:o?,s:o}", "healthy", !view->unhealthy, "step",
                  s.counter ? json_integer(s.counter->report->global_step) : NULL,
                  "steps_per_second", s.counter ? json_real(rate(s.counter, global_step)) : NULL,
                  "snapshot_step", s.snapshot ? json_integer(s.snapshot->snapshot_step) : NULL,
                  "slowest", s.slowest ? pace_json(view->arena, s.slowest) : NULL, "tasks", tasks);
    json_dumpf(all, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(8));
    json_decref(all);
    putchar('\n');
}
