/* A host file: a line for each machine, like `me@node1 ps worker=2 dir=/data`. docs/clusters.md
 * describes it. Everything lives in the arena. */
#ifndef VD_DEPLOY_HOSTS_HOST_FILE_H
#define VD_DEPLOY_HOSTS_HOST_FILE_H

#include "common/arena.h"

typedef enum { VD_JOB_MASTER, VD_JOB_PS, VD_JOB_WORKER, VD_JOB_COUNT } vd_host_job;
extern const char *const vd_host_job_names[VD_JOB_COUNT];

typedef struct {
    const char *name;                    /* As ssh takes it. */
    const char *address, *dir, *program; /* NULL unless given. */
    int port, ssh_port;                  /* 0 unless given. */
    int tasks[VD_JOB_COUNT];
} vd_host;

typedef struct {
    VD_VEC(vd_host) hosts;
    bool names_jobs;
    const char *text; /* The whole file. */
} vd_host_file;

/* Errors name the file and the line. */
VD_NODISCARD vd_code vd_host_file_read(vd_arena *arena, const char *path, vd_host_file *out,
                                       vd_error *err);

/* *ps and *workers are 0 or what the flags ask for, and become the counts. A file that names jobs
 * must agree with them. Over a plain list the tasks are dealt out, by default one of each to every
 * host. */
VD_NODISCARD vd_code vd_host_file_place(vd_host_file *file, int *ps, int *workers, vd_error *err);

int vd_host_file_count(const vd_host_file *file, vd_host_job job);

typedef VD_VEC(char *) vd_words;

/* Appends the words of `line`. Quotes hold a word together, and a word that starts with # begins a
 * comment. Nothing is expanded. */
VD_NODISCARD vd_code vd_split_words(vd_arena *arena, const char *line, vd_words *words,
                                    vd_error *err);

#endif
