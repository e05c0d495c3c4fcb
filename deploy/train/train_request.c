#include "deploy/train/train_request.h"

#include <limits.h>
#include <string.h>

#include "deploy/hosts/fleet.h"

void vd_train_request_parse(vd_arguments *arguments, vd_train_request *asked)
{
    *asked = (vd_train_request){
        .max_restarts = -1, .words = arguments->words, .word_count = arguments->count};
    vd_journal_flags *journal = &asked->task.journal;
    const vd_flag own[] = {
        {"ps", NULL, "N", "Parameter servers to start (default 2)", .integer = &asked->task.ps,
         .min = 1, .max = VD_MAX_JOB_TASKS},
        {"workers", NULL, "N", "Workers to start (default 2)", .integer = &asked->task.workers,
         .min = 1, .max = VD_MAX_JOB_TASKS},
        {"hosts", NULL, "FILE", "Start them on these hosts, over ssh", .text = &asked->hosts},
        vd_ssh_flag(&asked->ssh),
        {"max-restarts", NULL, "N", "Of dead tasks, in all (default 20 with --state-dir, else 0)",
         .integer = &asked->max_restarts, .max = INT_MAX},
        {"patience", NULL, "X", "Seconds that workers wait for a recovery; 0 for no limit",
         .real = &asked->task.patience, .max = 1e9},
        {"logdir", NULL, "FOLDER", "Write loss and accuracy here, for TensorBoard",
         .text = &journal->logdir},
        {"score-steps", NULL, "N", "Steps between test scores there (default a tenth; 0 for none)",
         .integer = &journal->score_steps, .max = INT_MAX},
        {"trace", NULL, "FILE", "Write a trace of the first steps, for Perfetto",
         .text = &journal->trace},
        {"trace-steps", NULL, "N", "How many batches each worker traces",
         .integer = &journal->trace_steps, .min = 1, .max = 1000},
        {"json", NULL, NULL, "Print the result as one JSON object", .on = &asked->as_json},
    };
    vd_flag rows[VD_RECIPE_FLAG_COUNT + VD_COUNT(own) + VD_TASK_FLAG_COUNT];
    vd_recipe_flag_rows(&asked->recipe, rows);
    memcpy(rows + VD_RECIPE_FLAG_COUNT, own, sizeof own);
    vd_task_flag_rows(&asked->task, rows + VD_RECIPE_FLAG_COUNT + VD_COUNT(own));
    *journal = (vd_journal_flags){.trace_steps = 20, .score_steps = -1};
    const char *default_seed = asked->task.seed;
    vd_parse_flags(arguments, rows, VD_COUNT(rows));
    asked->has_seed = asked->task.seed != default_seed && strcmp(asked->task.seed, "random") != 0;
    asked->word_count -= !strcmp(asked->words[asked->word_count - 1], "--");
}
