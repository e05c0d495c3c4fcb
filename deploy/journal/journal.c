#include "deploy/journal/journal.h"

#include <string.h>

#include "common/formats/files.h"
#include "common/log.h"

/* "run.json" becomes "run.WRITER.json". */
static char *trace_path(const char *path, const char *writer)
{
    if (!writer)
        return vd_strdup(path);
    const char *extension = strrchr(path, '.');
    if (!extension || strchr(extension, '/'))
        extension = path + strlen(path);
    return vd_format("%.*s.%s%s", (int)(extension - path), path, writer, extension);
}

vd_code vd_journal_begin(vd_journal *journal, const vd_journal_flags *flags, const char *writer,
                         vd_error *err)
{
    if (flags->logdir) {
        if (!flags->logdir[0])
            return vd_fail(err, VD_INVALID_ARGUMENT, "--logdir needs the name of a folder");
        char *folder = writer ? vd_format("%s/%s", flags->logdir, writer) : NULL;
        vd_code rc = vd_events_open(folder ? folder : flags->logdir, &journal->events, err);
        free(folder);
        VD_TRY(vd_error_wrap(err, rc, "--logdir"));
    }
    if (!flags->trace)
        return VD_OK;
    journal->trace_path = trace_path(flags->trace, writer);
    journal->trace = fopen(journal->trace_path, "we");
    if (!journal->trace)
        return vd_error_wrap(err, vd_file_error(err, "create", journal->trace_path), "--trace");
    fputc('[', journal->trace);
    return VD_OK;
}

static void close_trace(vd_journal *journal)
{
    vd_error err;
    bool has_failed = ferror(journal->trace);
    if (fclose(journal->trace) || has_failed) {
        vd_file_error(&err, "write", journal->trace_path);
        vd_log("train", "the trace is incomplete: %s", err.message);
    }
    journal->trace = NULL;
}

void vd_journal_end(vd_journal *journal)
{
    vd_events_close(journal->events);
    if (journal->trace) {
        fputs("\n]\n", journal->trace);
        close_trace(journal);
    }
    free(journal->trace_path);
    *journal = (vd_journal){0};
}

json_t *vd_loss_entry(int64_t epoch, int64_t step, double loss)
{
    return json_pack("{s:[IIf]}", "batch", (json_int_t)epoch, (json_int_t)step, loss);
}

json_t *vd_scores_entry(int64_t epoch, int64_t step, const vd_scores *scores)
{
    return json_pack("{s:[IIo]}", "scores", (json_int_t)epoch, (json_int_t)step,
                     vd_scores_pack(scores));
}

json_t *vd_spans_entry(json_t *spans)
{
    return json_pack("{s:o}", "spans", spans);
}

/* A new epoch, like a new process, may repeat steps that the folder has already. */
static vd_code enter_epoch(vd_journal *journal, json_int_t epoch, json_int_t step, vd_error *err)
{
    if (journal->has_started && (!epoch || epoch == journal->epoch))
        return VD_OK;
    journal->has_started = true;
    journal->epoch = epoch;
    journal->last_loss = journal->last_scores = step - 1;
    return vd_events_start_at(journal->events, step, err);
}

static vd_code write_scores(vd_events *events, json_int_t step, const vd_scores *scores,
                            vd_error *err)
{
    json_t *named = json_object(), *value;
    const char *tag;
    vd_scores_set_keys(scores, named);
    vd_code rc = VD_OK;
    json_object_foreach(named, tag, value)
    {
        if (rc == VD_OK)
            rc = vd_events_scalar(events, tag, step, json_real_value(value), err);
    }
    json_decref(named);
    return rc;
}

static vd_code write_scalars(vd_journal *journal, json_t *entry, vd_error *err)
{
    json_int_t epoch, step;
    double loss;
    json_t *packed;
    vd_scores scores;
    bool is_loss = !json_unpack(entry, "{s:[IIF]}", "batch", &epoch, &step, &loss);
    if (!is_loss && (json_unpack(entry, "{s:[IIo]}", "scores", &epoch, &step, &packed) ||
                     !vd_scores_unpack(packed, &scores)))
        return VD_OK;
    VD_TRY(enter_epoch(journal, epoch, step, err));
    json_int_t *last = is_loss ? &journal->last_loss : &journal->last_scores;
    if (step <= *last)
        return VD_OK;
    *last = step;
    return is_loss ? vd_events_scalar(journal->events, "loss", step, loss, err)
                   : write_scores(journal->events, step, &scores, err);
}

/* Viewers accept an array that is never closed, so a run that is killed leaves a trace too. */
static void write_spans(vd_journal *journal, const json_t *spans)
{
    for (size_t i = 0; i < json_array_size(spans); i++) {
        fputs(journal->has_spans ? ",\n" : "\n", journal->trace);
        json_dumpf(json_array_get(spans, i), journal->trace, JSON_COMPACT);
        journal->has_spans = true;
    }
    if (fflush(journal->trace) || ferror(journal->trace))
        close_trace(journal);
}

void vd_journal_write(vd_journal *journal, json_t *entry)
{
    vd_error err;
    if (journal->events && write_scalars(journal, entry, &err) != VD_OK) {
        vd_log("train", "no more events are logged: %s", err.message);
        vd_events_close(journal->events);
        journal->events = NULL;
    }
    if (journal->trace)
        write_spans(journal, json_object_get(entry, "spans"));
    json_decref(entry);
}
