#include "deploy/train/training.h"

#include <math.h>

#include "api/trainer.h"
#include "common/layout.h"
#include "deploy/journal/recorder.h"
#include "deploy/launch/supervised.h"
#include "deploy/train/model_folder.h"
#include "deploy/train/progress.h"

#define REPORT_PERIOD (100 * VD_MILLISECOND)

/* The trainer's patience cannot end these attempts, since it finds the cluster well after each. */
enum { MOST_CONCLUSIONS = 32 };

typedef struct {
    const vd_task *task;
    const vd_recipe *recipe;
    vd_workload *workload;
    int worker, workers;

    varden_status *status;
    varden_graph *graph;
    varden_session *session;
    varden_trainer *trainer;
    varden_output *loss;
    size_t variable_count;
    varden_output *const *variables; /* Every global one but the record. */

    /* A variable for the initial digest, which the first to train leaves for latecomers. */
    varden_output *record, *record_feed;
    varden_op *write_record;

    vd_progress progress;
    vd_time reported;
    vd_recorder recorder;
} training;

static vd_code build(training *run, vd_error *err)
{
    varden_graph *g = run->graph;
    run->loss = vd_workload_build(run->workload, g, &run->trainer);
    varden_trainer_set_patience(run->trainer, (int64_t)ceil(run->task->flags->patience * 1e3));
    run->variable_count = varden_collection(g, VARDEN_GLOBAL_VARIABLES, NULL, &run->variables);
    run->record =
        varden_variable(g, "initial_digest", VARDEN_UINT8, VARDEN_INTS(VARDEN_DIGEST_SIZE),
                        varden_init_zeros(g), VARDEN_NOT_TRAINABLE);
    run->record_feed =
        varden_placeholder(g, "digest", VARDEN_UINT8, VARDEN_INTS(VARDEN_DIGEST_SIZE));
    run->write_record = varden_assign(g, run->record, run->record_feed);
    varden_graph_check(g, run->status);
    return vd_status_error(run->status, err);
}

static vd_code join(training *run, vd_error *err)
{
    run->session = varden_session_new_on(run->graph, run->task->server, NULL, run->status);
    if (run->session)
        varden_trainer_enlist(run->trainer, run->session, run->status);
    return vd_status_error(run->status, err);
}

static vd_code digest(training *run, char text[VARDEN_DIGEST_SIZE], vd_error *err)
{
    varden_digest(run->session, run->variable_count, run->variables, text, run->status);
    return vd_status_error(run->status, err);
}

/* Copies out the value, which must have that size. */
static vd_code fetch(training *run, varden_output *output, void *value, size_t size, vd_error *err)
{
    varden_tensor *result;
    varden_session_run(run->session, 0, NULL, NULL, 1, &output, &result, VARDEN_NONE, run->status);
    VD_TRY(vd_status_error(run->status, err));
    bool fits = vd_tensor_bytes(vd_api_tensor(result)) == size && varden_tensor_data(result);
    if (fits)
        memcpy(value, varden_tensor_data(result), size);
    varden_tensor_free(result);
    return fits ? VD_OK
                : vd_fail(err, VD_FAILED_PRECONDITION,
                          "another program has a variable '%s' on this cluster",
                          varden_output_name(output));
}

/* Passes `rc` through, unless the cluster has had a failure since the trainer last heard from it.
 * It is then VD_ABORTED, and what was read may be of no single state. */
static vd_code confirm(training *run, vd_code rc, vd_error *err)
{
    varden_status status = {rc == VD_OK ? (vd_error){VD_OK} : *err};
    status.error.code = rc;
    vd_trainer_confirm(run->trainer, &status);
    return vd_status_error(&status, err);
}

/* Nobody trains before the record is written. So a worker that hashes the variables, and then finds
 * the record blank, has hashed the initial values. */
static vd_code find_initial_digest(training *run, char text[VARDEN_DIGEST_SIZE], vd_error *err)
{
    char recorded[VARDEN_DIGEST_SIZE];
    VD_TRY(fetch(run, run->record, recorded, sizeof recorded, err));
    if (!recorded[0]) {
        VD_TRY(digest(run, text, err));
        VD_TRY(fetch(run, run->record, recorded, sizeof recorded, err));
        VD_TRY(confirm(run, VD_OK, err));
    }
    if (recorded[0]) {
        memcpy(text, recorded, VARDEN_DIGEST_SIZE - 1);
        return VD_OK;
    }
    varden_tensor *value =
        varden_tensor_new(VARDEN_UINT8, VARDEN_INTS(VARDEN_DIGEST_SIZE), text, run->status);
    if (value)
        varden_session_run(run->session, 1, &run->record_feed, &value, 0, NULL, NULL, 1,
                           &run->write_record, run->status);
    varden_tensor_free(value);
    return vd_status_error(run->status, err);
}

static void report(training *run, int64_t done, double loss)
{
    if (vd_now() - run->reported < REPORT_PERIOD && done < run->recipe->steps)
        return;
    run->reported = vd_now();
    if (run->task->flags->supervised)
        vd_supervised_tell(json_pack("{s:I,s:f}", "step", (json_int_t)done, "loss", loss));
    else
        vd_progress_show(&run->progress, done, loss);
}

static vd_code train_batch(training *run, int64_t step, int replica, vd_outcome *outcome,
                           vd_error *err)
{
    vd_feeds batch = {0};
    varden_tensor *result;
    vd_code rc = run->workload->kind->batch(run->workload, step, replica, &batch, err);
    if (rc == VD_OK) {
        vd_batch_turn turn = {run->trainer->next.epoch, step, replica};
        vd_recorder_before_batch(&run->recorder, run->session, turn);
        varden_trainer_run(run->trainer, batch.count, batch.outputs, batch.values, 1, &run->loss,
                           &result, run->status);
        rc = vd_status_error(run->status, err);
        vd_recorder_after_batch(&run->recorder, run->session, turn,
                                rc == VD_OK ? varden_tensor_data(result) : NULL);
    }
    vd_feeds_end(&batch);
    if (rc != VD_OK)
        return vd_error_wrap(err, rc, "step %lld", (long long)step + 1);

    float loss = *(const float *)varden_tensor_data(result);
    varden_tensor_free(result);
    if (!isfinite(loss))
        return vd_fail(err, VD_OUT_OF_RANGE, "the loss is %g at step %lld: try a lower --rate",
                       loss, (long long)step + 1);
    if (step >= run->recipe->steps - 1 - run->recipe->steps / 10) {
        outcome->late_loss += loss;
        outcome->late_batches++;
    }
    outcome->batches++;
    report(run, step + 1, loss);
    return VD_OK;
}

static vd_code train(training *run, vd_outcome *outcome, vd_error *err)
{
    int64_t step, recorded_in = 0;
    int replica;
    vd_time began = 0;
    while (varden_trainer_next(run->trainer, &step, &replica, run->status)) {
        vd_code rc = VD_OK;
        if (recorded_in != run->trainer->next.epoch) /* A recovery may have lost the record. */
            rc = find_initial_digest(run, outcome->initial_digest, err);
        if (rc != VD_OK) {
            rc = confirm(run, rc, err);
        } else {
            recorded_in = run->trainer->next.epoch;
            began = began ? began : vd_now();
            rc = train_batch(run, step, replica, outcome, err);
        }
        if (rc != VD_OK && rc != VD_ABORTED)
            return rc;
    }
    outcome->seconds += began ? (double)(vd_now() - began) / VD_SECOND : 0;
    return vd_status_error(run->status, err);
}

static vd_code score(training *run, vd_outcome *outcome, vd_error *err)
{
    bool shares = run->task->flags->supervised;
    return run->workload->kind->score(run->workload, run->session, shares ? run->worker : 0,
                                      shares ? run->workers : 1, &outcome->scores, err);
}

static vd_code write_model(training *run, const vd_outcome *outcome, vd_error *err)
{
    if (!run->recipe->out || run->worker != 0)
        return VD_OK;
    return vd_model_folder_write(run->recipe->out, run->task, outcome->final_digest,
                                 run->workload->kind->describe(run->workload), err);
}

/* So that the same command, run again, has nothing to repeat. A disk that is full costs only that,
 * and the coordinator has logged it. */
static vd_code take_last_snapshot(training *run, vd_error *err)
{
    if (!run->task->flags->state_dir || run->worker != 0)
        return VD_OK;
    varden_code code = varden_session_snapshot(run->session, run->status);
    return code == VARDEN_UNAVAILABLE || code == VARDEN_ABORTED ? vd_status_error(run->status, err)
                                                                : VD_OK;
}

static vd_code conclude(training *run, vd_outcome *outcome, vd_error *err)
{
    VD_TRY(find_initial_digest(run, outcome->initial_digest, err));
    VD_TRY(take_last_snapshot(run, err));
    VD_TRY(digest(run, outcome->final_digest, err));
    VD_TRY(fetch(run, varden_find_output(run->graph, VD_STEP_COUNTER), &outcome->steps,
                 sizeof outcome->steps, err));
    VD_TRY(score(run, outcome, err));
    VD_TRY(confirm(run, VD_OK, err));
    outcome->lost = varden_trainer_lost_updates(run->trainer);
    outcome->history = run->recipe->mode == VARDEN_SYNC ? 0 : run->trainer->next.epoch;
    return write_model(run, outcome, err);
}

/* A failure while it concludes may take the cluster back, and so leave steps to train again. */
static vd_code play(training *run, vd_outcome *outcome, vd_error *err)
{
    VD_TRY(vd_recorder_begin(&run->recorder, run->task, run->workload, run->workers, err));
    VD_TRY(build(run, err));
    VD_TRY(join(run, err));
    for (int attempt = 0; attempt < MOST_CONCLUSIONS; attempt++) {
        VD_TRY(train(run, outcome, err));
        vd_code rc = conclude(run, outcome, err);
        if (rc == VD_OK || (rc = confirm(run, rc, err)) != VD_ABORTED)
            return rc;
    }
    return vd_error_wrap(err, VD_ABORTED, "concluding the training, which failed %d times",
                         MOST_CONCLUSIONS);
}

vd_code vd_train_as_worker(const vd_task *task, vd_workload *workload, vd_outcome *outcome,
                           vd_error *err)
{
    training run = {.task = task,
                    .recipe = &workload->recipe,
                    .workload = workload,
                    .status = varden_status_new(),
                    .graph = varden_graph_new(),
                    .progress = {.steps = workload->recipe.steps}};
    int first = vd_cluster_job(task->cluster, task->member->name.job, &run.workers);
    run.worker = (int)(task->member - task->cluster->members.items) - first;
    *outcome = (vd_outcome){.workers = 1};
    vd_code rc = play(&run, outcome, err);
    if (rc == VD_OK)
        vd_journal_write(&run.recorder.journal,
                         vd_scores_entry(0, outcome->steps, &outcome->scores));
    vd_recorder_end(&run.recorder);
    vd_progress_end(&run.progress);
    varden_session_free(run.session);
    varden_graph_free(run.graph);
    varden_status_free(run.status);
    return rc;
}
