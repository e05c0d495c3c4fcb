#include "deploy/train/evaluation.h"

#include <unistd.h>

#include "api/internal.h"
#include "common/clock.h"
#include "common/layout.h"
#include "common/log.h"

#define WHO "evaluator"
#define PERIOD (10 * VD_SECOND)
enum { POLL_US = 100000 };

typedef struct {
    const vd_task *task;
    vd_workload *workload;
    bool as_json;
    varden_status *status;
    varden_graph *graph;
    varden_session *session; /* NULL after a failure. */
    int64_t scored_step;     /* -1 before the first score. */
    vd_time due;
    vd_journal journal;
} evaluation;

static vd_code connect_session(evaluation *e, vd_error *err)
{
    const vd_cluster *cluster = e->task->observed;
    if (cluster) {
        char *target = vd_format(
            "grpc://%s", cluster->members.items[vd_cluster_job(cluster, "ps", NULL)].address);
        varden_session_options *options = varden_session_options_new();
        varden_session_options_set_tls(options, e->task->flags->tls);
        e->session = varden_session_new(e->graph, target, options, e->status);
        varden_session_options_free(options);
        free(target);
    } else {
        e->session = varden_session_new_on(e->graph, e->task->server, NULL, e->status);
    }
    return vd_status_error(e->status, err);
}

static vd_code read_step(evaluation *e, int64_t *step, vd_error *err)
{
    varden_output *output = varden_find_output(e->graph, VD_STEP_COUNTER);
    varden_tensor *value;
    varden_session_run(e->session, 0, NULL, NULL, 1, &output, &value, VARDEN_NONE, e->status);
    VD_TRY(vd_status_error(e->status, err));
    const vd_tensor *tensor = vd_api_tensor(value);
    bool is_step = tensor->dtype == VD_I64 && tensor->count == 1;
    *step = is_step ? *(const int64_t *)tensor->data : 0;
    varden_tensor_free(value);
    return is_step ? VD_OK : vd_fail(err, VD_INVALID_ARGUMENT, "global_step is another program's");
}

static void print(const evaluation *e, const vd_scores *scores)
{
    if (e->as_json) {
        json_t *object = json_pack("{s:I}", "steps", (json_int_t)e->scored_step);
        vd_scores_set_keys(scores, object);
        json_dumpf(object, stdout, JSON_REAL_PRECISION(8));
        json_decref(object);
        putchar('\n');
    } else {
        printf("At step %lld:\n", (long long)e->scored_step);
        vd_scores_print(scores);
    }
    fflush(stdout);
}

static vd_code look(evaluation *e, vd_error *err)
{
    int64_t step;
    if (!e->session)
        VD_TRY(connect_session(e, err));
    VD_TRY(read_step(e, &step, err));
    if (step < e->workload->recipe.steps && (step == e->scored_step || vd_now() < e->due))
        return VD_OK;
    vd_scores scores;
    VD_TRY(e->workload->kind->score(e->workload, e->session, 0, 1, &scores, err));
    e->scored_step = step;
    e->due = vd_now() + PERIOD;
    print(e, &scores);
    vd_journal_write(&e->journal, vd_scores_entry(0, step, &scores));
    return VD_OK;
}

/* Until the first score, the cluster may not have been scheduled or initialized yet. */
static vd_code follow(evaluation *e, vd_error *err)
{
    vd_time patience = (vd_time)(e->task->flags->patience * VD_SECOND), heard = vd_now();
    for (vd_time quiet = PERIOD / 2; e->scored_step < e->workload->recipe.steps; usleep(POLL_US)) {
        vd_code rc = look(e, err);
        if (rc == VD_OK) {
            heard = vd_now();
            continue;
        }
        if (rc != VD_UNAVAILABLE && rc != VD_ABORTED && rc != VD_FAILED_PRECONDITION)
            return rc;
        varden_session_free(e->session);
        e->session = NULL;
        if (e->scored_step >= 0 && patience && vd_now() - heard > patience) {
            vd_log(WHO, "the cluster has gone, so step %lld is the last that was scored",
                   (long long)e->scored_step);
            break;
        }
        if (vd_now() - heard > quiet) {
            vd_log(WHO, "waiting for the model: %s", err->message);
            quiet *= 2;
        }
    }
    return VD_OK;
}

vd_code vd_evaluate(const vd_task *task, vd_workload *workload, bool as_json, vd_error *err)
{
    evaluation e = {task, workload, as_json, varden_status_new(), varden_graph_new(), NULL, -1};
    vd_workload_build(workload, e.graph, &(varden_trainer *){0});
    varden_graph_check(e.graph, e.status);
    vd_code rc = vd_status_error(e.status, err);
    if (rc == VD_OK)
        rc = vd_journal_begin(&e.journal, &(vd_journal_flags){task->flags->journal.logdir}, WHO,
                              err);
    if (rc == VD_OK)
        rc = follow(&e, err);
    vd_journal_end(&e.journal);
    varden_session_free(e.session);
    varden_graph_free(e.graph);
    varden_status_free(e.status);
    return rc;
}
