#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include "common/arena.h"
#include "common/cpu.h"
#include "common/log.h"
#include "deploy/launcher.h"
#include "deploy/loopback.h"
#include "deploy/progress.h"
#include "deploy/supervised.h"
#include "deploy/training.h"

enum { DEFAULT_TASKS = 2, MAX_TASKS = 256 };

typedef struct {
    vd_recipe recipe;
    int ps, workers; /* 0 unless given. */
    bool as_json;
    vd_task_flags task;
    char **words; /* The command line, without a final "--". */
    int word_count;
} request;

static void parse(vd_arguments *arguments, request *asked)
{
    *asked = (request){.words = arguments->words, .word_count = arguments->count};
    const vd_flag own[] = {
        {"ps", NULL, "N", "Parameter servers to start (default 2)", .integer = &asked->ps, .min = 1,
         .max = MAX_TASKS},
        {"workers", NULL, "N", "Workers to start (default 2)", .integer = &asked->workers, .min = 1,
         .max = MAX_TASKS},
        {"json", NULL, NULL, "Print the result as one JSON object", .on = &asked->as_json},
    };
    vd_flag rows[VD_RECIPE_FLAG_COUNT + VD_COUNT(own) + VD_TASK_FLAG_COUNT];
    vd_recipe_flag_rows(&asked->recipe, rows);
    memcpy(rows + VD_RECIPE_FLAG_COUNT, own, sizeof own);
    vd_task_flag_rows(&asked->task, rows + VD_RECIPE_FLAG_COUNT + VD_COUNT(own));
    vd_parse_flags(arguments, rows, VD_COUNT(rows));
    asked->word_count -= !strcmp(asked->words[asked->word_count - 1], "--");
}

static vd_code work(request *asked, vd_task *task, vd_error *err)
{
    int workers;
    vd_cluster_job(task->cluster, "worker", &workers);
    VD_TRY(vd_recipe_count_replicas(&asked->recipe, workers, err));
    vd_workload *workload;
    VD_TRY(vd_workload_open(&asked->recipe, task->seed, &workload, err));
    vd_outcome outcome;
    vd_code rc = vd_start_served_task(task, err);
    if (rc == VD_OK)
        rc = vd_train_as_worker(task, workload, &outcome, err);
    vd_workload_free(workload);
    if (rc == VD_OK && asked->task.supervised)
        vd_supervised_tell(json_pack("{s:o}", "outcome", vd_outcome_pack(&outcome)));
    else if (rc == VD_OK)
        vd_outcome_print(&outcome, workers, task->seed, asked->as_json);
    return rc;
}

static vd_code play_task(request *asked, vd_task *task, vd_error *err)
{
    VD_TRY(vd_task_resolve(task, &asked->task, err));
    if (!task->cluster || vd_cluster_job(task->cluster, "ps", NULL) < 0 ||
        vd_cluster_job(task->cluster, "worker", NULL) < 0)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "training needs a cluster with the jobs ps and worker; --ps N --workers M "
                       "starts one on this machine");
    return strcmp(task->member->name.job, "worker") != 0 ? vd_task_serve(task, err)
                                                         : work(asked, task, err);
}

typedef struct {
    vd_progress progress;
    vd_outcome total;
} tally;

static void on_message(void *context, json_t *message)
{
    tally *so_far = context;
    json_int_t step;
    double loss;
    vd_outcome outcome;
    if (!json_unpack(message, "{s:I,s:F}", "step", &step, "loss", &loss))
        vd_progress_show(&so_far->progress, step, loss);
    else if (vd_outcome_unpack(json_object_get(message, "outcome"), &outcome))
        vd_outcome_add(&so_far->total, &outcome);
}

/* `given`, and then the settings that all tasks share: the last use of a flag is the one that
 * counts. */
static char **task_words(vd_arena *arena, char *const *given, int count, const request *asked,
                         uint64_t seed)
{
    int threads = asked->task.threads ? asked->task.threads : vd_cpu_count() / asked->workers;
    char *shared[] = {vd_arena_format(arena, "--seed=%" PRIu64, seed),
                      vd_arena_format(arena, "--threads=%d", VD_MAX(threads, 1)),
                      vd_arena_format(arena, "--cpu-devices=%d", asked->task.cpu_devices),
                      asked->task.coordinator
                          ? vd_arena_format(arena, "--coordinator=%s", asked->task.coordinator)
                          : NULL};
    char **words = vd_arena_alloc(arena, (size_t)count + VD_COUNT(shared) + 1, sizeof *words);
    memcpy(words, given, (size_t)count * sizeof *words);
    memcpy(words + count, shared, sizeof shared);
    return words;
}

static vd_code run_cluster(const request *asked, const vd_cluster *cluster, uint64_t seed,
                           vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    tally so_far = {.progress = {.steps = asked->recipe.steps}};
    vd_launch launch = {cluster, task_words(arena, asked->words, asked->word_count, asked, seed),
                        task_words(arena, (char *[]){"server"}, 1, asked, seed), on_message,
                        &so_far};
    int interruption = 0;
    vd_code rc = vd_launch_run(&launch, &interruption, err);
    vd_progress_end(&so_far.progress);
    vd_unref(arena);
    if (interruption) {
        vd_log("train", "%s", err->message);
        signal(interruption, SIG_DFL);
        raise(interruption); /* So that a shell's loop or script stops too. */
    }
    VD_TRY(rc);
    if (so_far.total.workers != asked->workers)
        return vd_fail(err, VD_INTERNAL, "only %d of the %d workers gave a result",
                       so_far.total.workers, asked->workers);
    vd_outcome_print(&so_far.total, asked->workers, seed, asked->as_json);
    return so_far.total.disagree
               ? vd_fail(err, VD_DATA_LOSS, "the workers read different values from the cluster")
               : VD_OK;
}

static vd_code launch(request *asked, vd_loopback *ports, vd_error *err)
{
    if (vd_task_flags_name_cluster(&asked->task) || asked->task.listen)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "either start a cluster here, with --ps and --workers, or play one task of "
                       "yours, with --job, --task, --listen and its addresses");
    asked->ps = asked->ps ? asked->ps : DEFAULT_TASKS;
    asked->workers = asked->workers ? asked->workers : DEFAULT_TASKS;
    uint64_t seed;
    VD_TRY(vd_parse_seed(asked->task.seed, &seed, err));
    VD_TRY(vd_recipe_count_replicas(&asked->recipe, asked->workers, err));

    /* The workers read it again. This read is so that bad data starts nothing. */
    vd_workload *workload;
    VD_TRY(vd_workload_open(&asked->recipe, seed, &workload, err));
    int64_t examples = workload->examples;
    asked->recipe.steps = workload->recipe.steps;
    vd_workload_free(workload);

    VD_TRY(vd_loopback_add_job(ports, "master", 1, err));
    VD_TRY(vd_loopback_add_job(ports, "ps", asked->ps, err));
    VD_TRY(vd_loopback_add_job(ports, "worker", asked->workers, err));
    fprintf(stderr, "Training on %" PRId64 " examples with a master, %d ps and %d worker%s\n",
            examples, asked->ps, asked->workers, asked->workers > 1 ? "s" : "");
    return run_cluster(asked, ports->cluster, seed, err);
}

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    request asked;
    parse(arguments, &asked);
    bool has_cluster =
        vd_task_flags_name_cluster(&asked.task) || vd_task_environment_names_cluster();
    if (asked.task.supervised || (has_cluster && !asked.ps && !asked.workers)) {
        vd_task task = {0};
        return vd_task_end(&task, play_task(&asked, &task, err), err);
    }
    vd_loopback ports = {0};
    vd_code rc = launch(&asked, &ports, err);
    vd_loopback_end(&ports);
    return rc;
}

const vd_command vd_command_train = {
    .name = "train",
    .summary = "Train a model on a cluster that it starts, or as one task of yours",
    .example = "varden train --model mlp --data fashion-mnist --ps 2 --workers 2 --mode sync "
               "--seed 1 --steps 1200",
    .run = run,
};
