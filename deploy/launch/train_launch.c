#include "deploy/launch/train_launch.h"

#include <inttypes.h>
#include <string.h>

#include "common/hash.h"
#include "deploy/hosts/fleet.h"
#include "deploy/launch/local_roles.h"
#include "deploy/launch/loopback.h"
#include "deploy/launch/run_folder.h"
#include "deploy/train/outcome.h"
#include "deploy/train/progress.h"

enum { DEFAULT_TASKS = 2, DEFAULT_RESTARTS = 20 };

typedef struct {
    vd_train_request *asked;
    vd_arena *arena;
    uint64_t seed;
    vd_run_folder *folder;
    vd_loopback ports;
    vd_fleet fleet;
    vd_progress progress;
    vd_journal journal;
    vd_launch launch;
} run;

/* Adds what was left open to the tasks' words: the last use of a flag is the one that counts. */
static void fix_words(run *r)
{
    vd_train_request *asked = r->asked;
    char *fixed[] = {vd_arena_format(r->arena, "--seed=%" PRIu64, r->seed),
                     vd_arena_format(r->arena, "--replicas=%d", asked->recipe.replicas),
                     vd_arena_format(r->arena, "--max-restarts=%d", asked->max_restarts)};
    size_t count = (size_t)asked->word_count;
    asked->words =
        vd_arena_grow(r->arena, asked->words, count, count + VD_COUNT(fixed), sizeof *fixed);
    memcpy(asked->words + count, fixed, sizeof fixed);
    asked->word_count += VD_COUNT(fixed);
}

static void announce(const run *r, int64_t examples)
{
    const vd_train_request *asked = r->asked;
    fprintf(stderr, "Training on %" PRId64 " examples with a master, %d ps and %d worker%s",
            examples, asked->task.ps, asked->task.workers, asked->task.workers > 1 ? "s" : "");
    size_t hosts = r->fleet.file.hosts.count;
    if (hosts)
        fprintf(stderr, " on %zu host%s", hosts, hosts > 1 ? "s" : "");
    else
        fprintf(stderr, " (see varden status %s)", r->ports.cluster->members.items[0].address);
    fputc('\n', stderr);
}

static vd_code settle(run *r, vd_workload *workload, vd_error *err)
{
    json_t *description;
    VD_TRY(vd_run_describe(workload, &description, err));
    vd_code rc = vd_run_folder_settle(r->folder, description, r->asked->task.ps, err);
    json_decref(description);
    return rc;
}

static vd_code prepare_here(run *r, vd_error *err)
{
    vd_train_request *asked = r->asked;
    asked->task.ps = asked->task.ps ? asked->task.ps : DEFAULT_TASKS;
    asked->task.workers = asked->task.workers ? asked->task.workers : DEFAULT_TASKS;
    vd_recipe_count_replicas(&asked->recipe, asked->task.workers);
    fix_words(r);

    /* The workers read it again. This read is so that bad data starts nothing. */
    vd_workload *workload;
    VD_TRY(vd_workload_open(&asked->recipe, r->seed, &workload, err));
    if (workload->summary)
        fputs(workload->summary, stderr);
    int64_t examples = workload->examples;
    r->progress.steps = workload->recipe.steps;
    vd_code rc = r->folder ? settle(r, workload, err) : VD_OK;
    vd_workload_free(workload);
    VD_TRY(rc);

    VD_TRY(vd_loopback_add_job(&r->ports, "master", 1, err));
    VD_TRY(vd_loopback_add_job(&r->ports, "ps", asked->task.ps, err));
    VD_TRY(vd_loopback_add_job(&r->ports, "worker", asked->task.workers, err));
    announce(r, examples);
    return vd_local_roles(r->arena, asked, r->ports.cluster, NULL, &r->launch, err);
}

static vd_code read_hosts(run *r, vd_error *err)
{
    vd_train_request *asked = r->asked;
    r->fleet = (vd_fleet){r->arena, "train", asked->ssh,
                          vd_arena_format(r->arena, "train-%" PRIx64, vd_random_id())};
    vd_host_file *file = &r->fleet.file;
    VD_TRY(vd_host_file_read(r->arena, asked->hosts, file, err));
    if (!vd_host_file_count(file, VD_JOB_MASTER))
        file->hosts.items[0].tasks[VD_JOB_MASTER] = 1;
    if (!file->names_jobs)
        return VD_OK;
    VD_TRY(vd_host_file_place(file, &asked->task.ps, &asked->task.workers, err));
    if (!asked->task.ps || !asked->task.workers)
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s has no %s, and training needs one",
                       asked->hosts, asked->task.ps ? "worker" : "ps");
    return VD_OK;
}

static vd_code take_survey(run *r, json_t *data, vd_error *err)
{
    json_int_t examples, steps;
    json_t *description;
    if (json_unpack(data, "{s:I,s:I,s:o}", "examples", &examples, "steps", &steps, "run",
                    &description))
        return vd_fail(err, VD_INTERNAL, "the hosts did not describe their data");
    r->progress.steps = steps;
    const char *summary = json_string_value(json_object_get(data, "summary"));
    fputs(summary ? summary : "", stderr);
    if (r->folder)
        VD_TRY(vd_run_folder_settle(r->folder, description, r->asked->task.ps, err));
    announce(r, examples);
    return VD_OK;
}

static vd_code prepare_hosts(run *r, vd_error *err)
{
    vd_train_request *asked = r->asked;
    VD_TRY(vd_host_file_place(&r->fleet.file, &asked->task.ps, &asked->task.workers, err));
    vd_recipe_count_replicas(&asked->recipe, asked->task.workers);
    fix_words(r);
    VD_TRY(vd_fleet_set_words(&r->fleet, asked->words, asked->word_count, err));
    json_t *data;
    VD_TRY(vd_fleet_survey(&r->fleet, &data, err));
    vd_code rc = take_survey(r, data, err);
    json_decref(data);
    VD_TRY(rc);
    if (asked->task.tls || !asked->task.insecure)
        VD_TRY(vd_fleet_set_tls(&r->fleet, asked->task.tls, err));
    return vd_fleet_roles(&r->fleet, "train", true, &r->launch, err);
}

static void on_message(void *context, const vd_role *from, json_t *message)
{
    (void)from;
    run *r = context;
    json_int_t step;
    double loss;
    if (!json_unpack(message, "{s:I,s:F}", "step", &step, "loss", &loss))
        vd_progress_show(&r->progress, step, loss);
    else
        vd_journal_write(&r->journal, json_incref(message));
}

static void add_outcome(vd_outcome *total, const json_t *result)
{
    vd_outcome outcome;
    if (vd_outcome_unpack(json_object_get(result, "outcome"), &outcome))
        vd_outcome_add(total, &outcome);
}

static vd_code report(run *r, vd_error *err)
{
    vd_outcome total = {0};
    for (size_t i = 0; i < r->launch.count; i++) {
        const json_t *result = json_array_get(r->launch.results, i);
        add_outcome(&total, result);
        for (size_t task = 0; task < json_array_size(result); task++) /* A host's. */
            add_outcome(&total, json_array_get(result, task));
    }
    if (total.workers != r->asked->task.workers)
        return vd_fail(err, VD_INTERNAL, "only %d of the %d workers gave a result", total.workers,
                       r->asked->task.workers);
    total.restarts = r->launch.restarts;
    vd_journal_write(&r->journal, vd_scores_entry(0, total.steps, &total.scores));
    vd_outcome_print(&total, r->asked->task.workers, r->seed, r->asked->as_json);
    return total.disagree
               ? vd_fail(err, VD_DATA_LOSS, "the workers read different values from the cluster")
               : VD_OK;
}

static vd_code check_flags(vd_train_request *asked, vd_error *err)
{
    const vd_task_flags *task = &asked->task;
    if (vd_task_flags_name_cluster(task) || task->listen || task->advertise)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "either start a cluster here, with --ps and --workers, or play one task of "
                       "yours, with --job, --task, --listen and its addresses");
    if (asked->max_restarts < 0)
        asked->max_restarts = task->state_dir ? DEFAULT_RESTARTS : 0;
    return VD_OK;
}

static vd_code launch(run *r, vd_error *err)
{
    vd_train_request *asked = r->asked;
    VD_TRY(check_flags(asked, err));
    VD_TRY(vd_parse_seed(asked->task.seed, &r->seed, err));
    if (asked->hosts)
        VD_TRY(read_hosts(r, err));
    if (asked->task.state_dir) {
        VD_TRY(vd_run_folder_open(asked->task.state_dir, &r->folder, err));
        vd_run_folder_recall(r->folder, asked, &r->seed);
    }
    r->launch = (vd_launch){.command = "train",
                            .max_restarts = asked->max_restarts,
                            .patience = asked->task.peer_timeout,
                            .on_message = on_message,
                            .context = r};
    VD_TRY(asked->hosts ? prepare_hosts(r, err) : prepare_here(r, err));
    VD_TRY(vd_journal_begin(&r->journal, &asked->task.journal, NULL, err));
    vd_code rc = vd_launch_run(&r->launch, err);
    vd_progress_end(&r->progress);
    if (rc != VD_OK)
        vd_journal_end(&r->journal);
    vd_launch_heed_interruption(&r->launch, err);
    return rc == VD_OK ? report(r, err) : rc;
}

vd_code vd_train_launch(vd_train_request *asked, vd_error *err)
{
    run r = {asked, vd_arena_new()};
    vd_code rc = launch(&r, err);
    json_decref(r.launch.results);
    vd_journal_end(&r.journal);
    vd_loopback_end(&r.ports);
    vd_fleet_end(&r.fleet);
    vd_run_folder_close(r.folder);
    vd_unref(r.arena);
    return rc;
}
