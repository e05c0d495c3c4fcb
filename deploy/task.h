/* From flags and TF_CONFIG to one running task, for the commands that play one. */
#ifndef VD_DEPLOY_TASK_H
#define VD_DEPLOY_TASK_H

#include "api/varden.h"
#include "common/cluster.h"
#include "deploy/command.h"
#include "deploy/journal/journal.h"

typedef struct {
    const char *cluster_file, *ps_hosts, *worker_hosts, *job, *listen, *coordinator, *seed;
    int task, threads, cpu_devices;
    bool supervised;
    const char *state_dir, *tls, *file_root, *memory_limit, *advertise, *metrics;
    double snapshot_seconds, peer_timeout; /* The first is -1 unless given. */
    double patience;                       /* Only `varden train` has a flag for it. */
    vd_journal_flags journal;              /* Likewise. */
    int ps, workers; /* 0 unless given: the counts for a cluster that varden lays out. */
    int snapshot_steps;
    bool insecure, exit_when_done;
} vd_task_flags;

/* The most tasks of one job that a command starts. */
enum { VD_MAX_JOB_TASKS = 256 };

enum { VD_TASK_FLAG_COUNT = 22 };

/* Sets `flags` to the defaults, and writes VD_TASK_FLAG_COUNT rows that parse into it. */
void vd_task_flag_rows(vd_task_flags *flags, vd_flag *rows);

/* Whether the flags place this process in a cluster, whether TF_CONFIG does, and whether that is
 * left to srun. */
bool vd_task_flags_name_cluster(const vd_task_flags *flags);
bool vd_task_environment_names_cluster(void);
bool vd_task_is_placed_by_slurm(const vd_task_flags *flags);

/* A number, or "random" for a new one. */
VD_NODISCARD vd_code vd_parse_seed(const char *text, uint64_t *seed, vd_error *err);

/* Starts zeroed, and ends with vd_task_end whether or not a call failed. */
typedef struct {
    const vd_task_flags *flags;
    vd_cluster *cluster;     /* NULL for the lone task of the job localhost. */
    const vd_member *member; /* Likewise. */
    vd_cluster *observed;    /* For an evaluator, the cluster that it is not listed in. */
    uint64_t seed;
    varden_server *server;
} vd_task;

/* Works out which task this is. `flags` must outlive it. */
VD_NODISCARD vd_code vd_task_resolve(vd_task *task, const vd_task_flags *flags, vd_error *err);

/* Listens, and says so unless it is under a launcher. */
VD_NODISCARD vd_code vd_start_served_task(vd_task *task, vd_error *err);

/* vd_start_served_task, and then waits for SIGTERM, SIGINT or the end of the job. No other
 * thread may exist yet. */
VD_NODISCARD vd_code vd_task_serve(vd_task *task, vd_error *err);

/* Passes `rc` through, but under a launcher a failure goes there and ends the process. */
vd_code vd_task_end(vd_task *task, vd_code rc, const vd_error *err);

/* The outcome of the latest public call that was given `status`. */
VD_NODISCARD vd_code vd_status_error(const varden_status *status, vd_error *err);

#endif
