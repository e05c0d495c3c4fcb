#include <string.h>

#include "deploy/supervised.h"
#include "deploy/train_launch.h"
#include "deploy/training.h"

static vd_code work(vd_train_request *asked, vd_task *task, vd_error *err)
{
    int workers;
    vd_cluster_job(task->cluster, "worker", &workers);
    vd_recipe_count_replicas(&asked->recipe, workers);
    vd_workload *workload;
    VD_TRY(vd_workload_open(&asked->recipe, task->seed, &workload, err));
    vd_outcome outcome;
    vd_code rc = vd_start_served_task(task, err);
    if (rc == VD_OK)
        rc = vd_train_as_worker(task, workload, &outcome, err);
    vd_workload_free(workload);
    if (rc == VD_OK && asked->task.supervised)
        vd_supervised_finish(json_pack("{s:o}", "outcome", vd_outcome_pack(&outcome)));
    else if (rc == VD_OK)
        vd_outcome_print(&outcome, workers, task->seed, asked->as_json);
    if (rc == VD_OK && !asked->task.supervised)
        varden_server_finish_work(task->server);
    return rc;
}

static vd_code play_task(vd_train_request *asked, vd_task *task, vd_error *err)
{
    asked->task.exit_when_done |= vd_task_is_placed_by_slurm(&asked->task);
    asked->task.exit_when_done &= !asked->task.supervised; /* The launcher says when. */
    VD_TRY(vd_task_resolve(task, &asked->task, err));
    if (!task->cluster || vd_cluster_job(task->cluster, "ps", NULL) < 0 ||
        vd_cluster_job(task->cluster, "worker", NULL) < 0)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "training needs a cluster with the jobs ps and worker; --ps N --workers M "
                       "starts one on this machine");
    return strcmp(task->member->name.job, "worker") != 0 ? vd_task_serve(task, err)
                                                         : work(asked, task, err);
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
