#include "deploy/journal/recorder.h"

#include <math.h>

#include "api/monitoring.h"
#include "deploy/journal/spans.h"
#include "deploy/launch/supervised.h"

/* A run logs about this many losses, or one in every LONGEST_GAP steps if that is more. */
enum { LOSSES = 1000, LONGEST_GAP = 100, SCORINGS = 10 };

vd_code vd_recorder_begin(vd_recorder *recorder, const vd_task *task, vd_workload *workload,
                          int workers, vd_error *err)
{
    *recorder = (vd_recorder){task, workload};
    if (task->flags->supervised)
        return VD_OK;
    char *writer = vd_format("%s-%d", task->member->name.job, task->member->name.task);
    vd_code rc = vd_journal_begin(&recorder->journal, &task->flags->journal,
                                  workers > 1 ? writer : NULL, err);
    free(writer);
    return rc;
}

void vd_recorder_end(vd_recorder *recorder)
{
    vd_journal_end(&recorder->journal);
}

static void record(vd_recorder *recorder, json_t *entry)
{
    if (recorder->task->flags->supervised)
        vd_supervised_tell(entry);
    else
        vd_journal_write(&recorder->journal, entry);
}

/* One batch speaks for each step, so that a curve does not depend on who trained it. */
static bool speaks_for_step(const vd_recorder *recorder, vd_batch_turn turn)
{
    return turn.replica == 0 || recorder->workload->recipe.mode == VARDEN_ASYNC;
}

static bool is_time_to_score(const vd_recorder *recorder, vd_batch_turn turn)
{
    const vd_journal_flags *flags = &recorder->task->flags->journal;
    int period = flags->score_steps >= 0 ? flags->score_steps
                                         : (recorder->workload->recipe.steps - 1) / SCORINGS + 1;
    return flags->logdir && period > 0 && turn.step % period == 0 &&
           speaks_for_step(recorder, turn) &&
           (turn.epoch != recorder->scored_epoch || turn.step != recorder->scored_step);
}

/* A failure is left for the batch to meet. */
static void score(vd_recorder *recorder, varden_session *session, vd_batch_turn turn)
{
    vd_workload *workload = recorder->workload;
    vd_scores scores;
    recorder->scored_epoch = turn.epoch;
    recorder->scored_step = turn.step;
    if (workload->kind->score(workload, session, 0, 1, &scores, &(vd_error){0}) == VD_OK)
        record(recorder, vd_scores_entry(turn.epoch, turn.step, &scores));
}

void vd_recorder_before_batch(vd_recorder *recorder, varden_session *session, vd_batch_turn turn)
{
    const vd_journal_flags *flags = &recorder->task->flags->journal;
    if (is_time_to_score(recorder, turn))
        score(recorder, session, turn);
    if (flags->trace && recorder->traced < flags->trace_steps) {
        recorder->traced++;
        recorder->trace = vd_trace_new();
        vd_session_trace(session, recorder->trace);
    }
}

void vd_recorder_after_batch(vd_recorder *recorder, varden_session *session, vd_batch_turn turn,
                             const float *loss)
{
    const vd_task *task = recorder->task;
    if (recorder->trace) {
        vd_arena *arena = vd_arena_new();
        if (loss)
            record(recorder,
                   vd_spans_entry(vd_spans_of(vd_trace_stats(recorder->trace, arena), task->cluster,
                                              task->member, turn.step, turn.replica)));
        vd_unref(arena);
        vd_unref(recorder->trace);
        recorder->trace = NULL;
        vd_session_trace(session, NULL);
    }
    if (!task->flags->journal.logdir || !loss || !isfinite(*loss))
        return;
    int gap = VD_MIN(VD_MAX(recorder->workload->recipe.steps / LOSSES, 1), LONGEST_GAP);
    if (turn.step % gap == 0 && (speaks_for_step(recorder, turn) || !task->flags->supervised))
        record(recorder, vd_loss_entry(turn.epoch, turn.step, *loss));
}
