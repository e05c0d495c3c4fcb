#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "deploy/certs.h"
#include "deploy/status_view.h"
#include "master/monitor/census.h"
#include "master/monitor/service.h"

typedef struct {
    double timeout, interval;
    bool watches, as_json;
    vd_census census;
    vd_status_view view; /* The latest. */
    vd_time looked;
} status;

static void judge(const status *s, vd_arena *arena, const vd_answer *answer, vd_task_view *task)
{
    const Varden__V1__ReportResponse *report = answer->response;
    task->detail = answer->message;
    if (answer->code == VD_UNIMPLEMENTED) {
        task->health = "stock";
        task->is_healthy = true;
        task->detail = "it answers, but as TensorFlow or an older varden, which give no report";
    } else if (answer->code == VD_DEADLINE_EXCEEDED) {
        task->health = "silent";
        task->detail = vd_arena_format(arena, "no answer within %g s", s->timeout);
    } else if (!report) {
        task->health = "down";
    } else if (strcmp(report->task, task->name) != 0) {
        task->health = "misplaced";
        task->detail = vd_arena_format(arena, "the task at its address is %s", report->task);
    } else {
        task->report = report;
        task->is_healthy = !report->refusal[0];
        task->health = task->is_healthy ? "ok" : "refusing";
        task->detail = task->is_healthy ? NULL : report->refusal;
    }
}

static const vd_task_view *find_task(const vd_status_view *view, size_t at, const char *name)
{
    return at < view->count && !strcmp(view->tasks[at].name, name) ? &view->tasks[at] : NULL;
}

/* With `spares_silent`, a task that has just used up the timeout does not get another. */
static vd_status_view look(status *s, bool spares_silent)
{
    vd_arena *arena = vd_arena_new();
    size_t count = s->census.count;
    vd_status_view view = {arena, vd_arena_alloc(arena, count, sizeof *view.tasks), count};
    vd_callee *callees = vd_arena_copy(arena, s->census.callees, count * sizeof *callees);
    vd_arena_keep(arena, s->census.arena);
    for (size_t t = 0; spares_silent && t < count; t++)
        if (!strcmp(s->view.tasks[t].health, "silent"))
            callees[t].channel = NULL;
    s->looked = vd_now();
    vd_question question = {VD_MONITOR_METHOD("Report"),
                            &(Varden__V1__ReportRequest)VARDEN__V1__REPORT_REQUEST__INIT,
                            &varden__v1__report_response__descriptor,
                            {s->looked + (vd_time)(s->timeout * VD_SECOND), .unwatched = true}};
    const vd_answer *answers = vd_canvass(callees, count, &question, arena);
    for (size_t t = 0; t < count; t++) {
        vd_task_view *task = &view.tasks[t];
        *task = (vd_task_view){callees[t].name, callees[t].address};
        judge(s, arena, callees[t].channel ? &answers[t] : &(vd_answer){NULL, VD_DEADLINE_EXCEEDED},
              task);
        view.unhealthy += !task->is_healthy;
        const vd_task_view *earlier = find_task(&s->view, t, task->name);
        if (task->report && earlier && earlier->report &&
            earlier->report->incarnation == task->report->incarnation)
            task->before = earlier->report;
    }
    return view;
}

/* A task that is missing may have moved. */
static void locate_tasks(status *s)
{
    for (size_t t = 0; t < s->view.count; t++)
        if (s->view.tasks[t].report &&
            vd_census_locate(&s->census, s->view.tasks[t].address, (int64_t)ceil(s->timeout * 1e3),
                             &(vd_error){0}) == VD_OK)
            return;
}

static void show_next(status *s, bool is_first)
{
    vd_latch_wait(&VD_CLOSED_LATCH, s->looked + (vd_time)(s->interval * VD_SECOND));
    vd_status_view view = look(s, is_first);
    if (s->as_json) {
        vd_status_print_json(&view);
    } else {
        if (s->watches)
            fputs(isatty(STDOUT_FILENO) ? "\033[H\033[J" : is_first ? "" : "\n", stdout);
        vd_status_print(&view);
    }
    vd_unref(s->view.arena);
    s->view = view;
}

static vd_code follow(status *s, vd_error *err)
{
    s->view = look(s, false);
    show_next(s, true);
    while (s->watches) {
        if (fflush(stdout))
            return vd_fail(err, VD_UNKNOWN, "cannot write to standard output: %s", strerror(errno));
        if (s->view.unhealthy)
            locate_tasks(s);
        show_next(s, false);
    }
    return s->view.unhealthy
               ? vd_fail(err, VD_UNAVAILABLE, "%zu of %zu tasks %s unhealthy", s->view.unhealthy,
                         s->view.count, s->view.unhealthy > 1 ? "are" : "is")
               : VD_OK;
}

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    status s = {.timeout = 3, .interval = 1};
    const char *tls;
    const vd_flag flags[] = {
        {"watch", NULL, NULL, "Show it again and again, until interrupted", .on = &s.watches},
        {"json", NULL, NULL, "Print each look as one line of JSON", .on = &s.as_json},
        {"interval", NULL, "SECONDS", "Between looks, and so what rates are measured over",
         .real = &s.interval, .min = 0.01, .max = 86400},
        {"timeout", NULL, "SECONDS", "How long a task may take to answer", .real = &s.timeout,
         .min = 0.01, .max = 86400},
        vd_tls_flag(&tls),
    };
    vd_parse_flags(arguments, flags, VD_COUNT(flags));

    vd_code rc =
        vd_census_begin(&s.census, arguments->words[0], tls, (int64_t)ceil(s.timeout * 1e3), err);
    if (rc == VD_OK)
        rc = follow(&s, err);
    else if (rc == VD_UNIMPLEMENTED || rc == VD_UNAVAILABLE || rc == VD_DEADLINE_EXCEEDED)
        vd_error_append(err, ". Any varden task of the cluster can be the target");
    vd_unref(s.view.arena);
    vd_census_end(&s.census);
    return rc;
}

const vd_command vd_command_status = {
    .name = "status",
    .summary = "Show each task's health and load, who is slowest and what is waiting",
    .operands = "TARGET",
    .min_operands = 1,
    .max_operands = 1,
    .example = "varden status grpc://127.0.0.1:2222 --watch",
    .run = run,
};
