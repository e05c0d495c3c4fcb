#!/usr/bin/env bash
#SBATCH --job-name=varden
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=2
#SBATCH --time=01:00:00
#SBATCH --requeue
#
# sbatch train.sbatch [FLAGS OF varden train]
#
# Submit it from a folder that all nodes share. Two tasks are parameter servers, and the rest are
# workers. If a task dies the job ends, and the same command then resumes from varden-state/.
set -euo pipefail
varden=${VARDEN:-varden}

tls=$PWD/varden-tls-$SLURM_JOB_ID
trap 'rm -rf "$tls"' EXIT
[[ -d $tls ]] || "$varden" certs "$tls"

srun --label --kill-on-bad-exit --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    "$varden" train --ps 2 --tls "$tls" --state-dir varden-state "$@"
