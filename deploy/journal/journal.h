/* The files in which a run of `varden train` can be watched: TensorBoard's events, and a trace.
 * Workers make entries, which are JSON so that a launcher can be the one writer for all of them.
 * A file that cannot be written any more is logged and given up, since training matters more.
 * For one thread. */
#ifndef VD_DEPLOY_JOURNAL_JOURNAL_H
#define VD_DEPLOY_JOURNAL_JOURNAL_H

#include "common/formats/events.h"
#include "deploy/train/scores.h"

typedef struct {
    const char *logdir, *trace; /* Either may be NULL. */
    int trace_steps;
    int score_steps; /* -1 unless given. */
} vd_journal_flags;

/* Starts zeroed, and ends with vd_journal_end whether or not a call failed. */
typedef struct {
    vd_events *events;
    bool has_started;
    json_int_t epoch;
    json_int_t last_loss, last_scores; /* The steps of the latest in this epoch. */
    FILE *trace;
    char *trace_path;
    bool has_spans;
} vd_journal;

/* `writer` names one of several processes that have the same flags, which then gets a folder and a
 * file of its own. Otherwise it is NULL. */
VD_NODISCARD vd_code vd_journal_begin(vd_journal *journal, const vd_journal_flags *flags,
                                      const char *writer, vd_error *err);
void vd_journal_end(vd_journal *journal);

/* New entries. `step` is how many steps the values had been trained for, and an `epoch` of 0 stands
 * for the latest. The third takes the reference to an array of Chrome's trace events. */
json_t *vd_loss_entry(int64_t epoch, int64_t step, double loss);
json_t *vd_scores_entry(int64_t epoch, int64_t step, const vd_scores *scores);
json_t *vd_spans_entry(json_t *spans);

/* Takes the reference. Ignores JSON that is no entry, and a step that the epoch has had. */
void vd_journal_write(vd_journal *journal, json_t *entry);

#endif
