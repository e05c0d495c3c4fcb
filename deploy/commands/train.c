#include <string.h>
#include <unistd.h>

#include "common/rpc/watch.h"
#include "deploy/launch/supervised.h"
#include "deploy/launch/train_launch.h"
#include "deploy/probe.h"
#include "deploy/train/evaluation.h"
#include "deploy/train/training.h"
#include "master/ending.h"

/* The workers, or in a cluster that has none, its chief or master. NULL if nobody would. */
static const char *job_that_trains(const vd_cluster *cluster, int *count)
{
    static const char *const jobs[] = {"worker", "chief", "master"};
    for (size_t i = 0; i < VD_COUNT(jobs); i++)
        if (vd_cluster_job(cluster, jobs[i], count) >= 0)
            return jobs[i];
    return NULL;
}

/* With no master or chief the first worker is the coordinator, whom the others need to the end. */
static void outlast_other_workers(const vd_task *task, int workers)
{
    enum { POLL_US = 100000 };
    const vd_task_flags *flags = task->flags;
    if (flags->coordinator || vd_task_is_placed_by_slurm(flags) ||
        task->member != &task->cluster->members.items[vd_cluster_coordinator(task->cluster)])
        return;
    vd_time end =
        flags->patience > 0 ? vd_now() + (vd_time)(flags->patience * VD_SECOND) : VD_NEVER;
    for (const vd_member *other = task->member + 1; other < task->member + workers; other++)
        while (vd_now() < end && vd_probe(other->address, flags->tls, VD_DEFAULT_PEER_TIMEOUT,
                                          &(vd_error){0}) == VD_OK)
            usleep(POLL_US);
}

static vd_code work(const vd_train_request *asked, const vd_task *task, vd_workload *workload,
                    int workers, vd_error *err)
{
    vd_outcome outcome;
    VD_TRY(vd_train_as_worker(task, workload, &outcome, err));
    if (asked->task.supervised) {
        vd_supervised_finish(json_pack("{s:o}", "outcome", vd_outcome_pack(&outcome)));
        return VD_OK;
    }
    vd_outcome_print(&outcome, workers, task->seed, asked->as_json);
    fflush(stdout); /* A scheduler may end this task as soon as the job is over. */
    if (!strcmp(task->member->name.job, "worker")) {
        varden_server_finish_work(task->server);
        outlast_other_workers(task, workers);
        return VD_OK;
    }
    vd_arena *arena = vd_arena_new();
    vd_code rc = vd_end_job(varden_server_target(task->server), asked->task.tls, arena,
                            &(Varden__V1__FinishResponse *){0}, err);
    vd_unref(arena);
    return rc;
}

static vd_code play_task(vd_train_request *asked, vd_task *task, vd_error *err)
{
    VD_TRY(vd_task_resolve(task, &asked->task, err));
    const vd_cluster *cluster = task->observed ? task->observed : task->cluster;
    int workers;
    const char *trains = cluster ? job_that_trains(cluster, &workers) : NULL;
    if (!trains || vd_cluster_job(cluster, "ps", NULL) < 0)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "training needs a cluster with the jobs ps and worker; --ps N --workers M "
                       "starts one on this machine");
    const char *job = task->member ? task->member->name.job : "evaluator";
    bool evaluates = !strcmp(job, "evaluator");
    if (!evaluates && strcmp(job, trains) != 0) {
        /* Slurm waits for every task, and Kubeflow for the chief. A launcher stops its own. */
        asked->task.exit_when_done |=
            vd_task_is_placed_by_slurm(&asked->task) || !strcmp(job, "chief");
        asked->task.exit_when_done &= !asked->task.supervised;
        return vd_task_serve(task, err);
    }

    vd_recipe_count_replicas(&asked->recipe, workers);
    vd_workload *workload;
    VD_TRY(vd_workload_open(&asked->recipe, task->seed, &workload, err));
    vd_code rc = task->member ? vd_start_served_task(task, err) : VD_OK;
    if (rc == VD_OK)
        rc = evaluates ? vd_evaluate(task, workload, asked->as_json, err)
                       : work(asked, task, workload, workers, err);
    vd_workload_free(workload);
    return rc;
}

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    vd_train_request asked;
    vd_train_request_parse(arguments, &asked);
    bool has_cluster =
        vd_task_flags_name_cluster(&asked.task) || vd_task_environment_names_cluster();
    bool has_counts = asked.task.ps || asked.task.workers;
    bool is_placed = (has_cluster && !has_counts) || vd_task_is_placed_by_slurm(&asked.task);
    if (asked.task.supervised || (is_placed && !asked.hosts)) {
        vd_task task = {0};
        return vd_task_end(&task, play_task(&asked, &task, err), err);
    }
    return vd_train_launch(&asked, err);
}

const vd_command vd_command_train = {
    .name = "train",
    .summary = "Train a model on a cluster that it starts, or as one task of yours",
    .example = "varden train --model mlp --data fashion-mnist --ps 2 --workers 2 --mode sync "
               "--seed 1 --steps 1200",
    .run = run,
};
