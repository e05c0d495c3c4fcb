#include "deploy/task.h"

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    vd_task_flags flags;
    vd_flag rows[VD_TASK_FLAG_COUNT + 1];
    vd_task_flag_rows(&flags, rows);
    rows[VD_TASK_FLAG_COUNT] = (vd_flag){"ps",
                                         NULL,
                                         "N",
                                         "Under srun, how many tasks are ps (default: a quarter)",
                                         .integer = &flags.ps,
                                         .min = 1,
                                         .max = VD_MAX_JOB_TASKS};
    vd_parse_flags(arguments, rows, VD_COUNT(rows));

    if (flags.ps && !vd_task_is_placed_by_slurm(&flags))
        return vd_fail(
            err, VD_INVALID_ARGUMENT,
            "--ps is for several tasks under srun; elsewhere, list them with --ps_hosts");

    vd_task task = {0};
    vd_code rc = vd_task_resolve(&task, &flags, err);
    if (rc == VD_OK)
        rc = vd_task_serve(&task, err);
    return vd_task_end(&task, rc, err);
}

const vd_command vd_command_server = {
    .name = "server",
    .summary = "Run one task of a cluster, until SIGTERM",
    .example = "varden server --ps_hosts a:2222 --worker_hosts b:2222,c:2222 --job ps --task 0",
    .run = run,
};
