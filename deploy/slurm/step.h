/* The cluster of a Slurm job step. Every task works out the same one from its environment. */
#ifndef VD_DEPLOY_SLURM_STEP_H
#define VD_DEPLOY_SLURM_STEP_H

#include "common/cluster_json.h"

/* Whether srun started this process as one of several. A batch script, a step of one task and an
 * interactive shell are not that. */
bool vd_slurm_is_step(void);

/* `ps` and `workers` are 0 or what the flags ask for. The ps tasks go to different nodes as far as
 * they can, and the rest are workers. */
VD_NODISCARD vd_code vd_slurm_cluster(int ps, int workers, vd_cluster_config *out, vd_error *err);

/* What `--seed random` means: the same on every task, also once the job is requeued. */
uint64_t vd_slurm_seed(void);

#endif
