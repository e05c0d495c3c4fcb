/* Which tasks exist and where they listen. Built by one thread, then shared; from then on only
 * an address can change. */
#ifndef VD_COMMON_CLUSTER_H
#define VD_COMMON_CLUSTER_H

#include "common/device_name.h"
#include "common/memory.h"
#include "common/object.h"

typedef struct {
    vd_device_name name; /* Job, replica 0 and task. */
    char *text;          /* The same as "/job:ps/replica:0/task:0". */
    /* "host:port", or "" for a task with no socket. Each value lasts as long as the cluster. */
    _Atomic(char *) address;
} vd_member;

typedef struct {
    vd_object base;
    VD_VEC(vd_member) members; /* Sorted by job name, then task. */
    VD_VEC(char *) addresses;  /* All that members have had. */
} vd_cluster;

vd_cluster *vd_cluster_new(void);

/* Whether the text is "host:port". */
bool vd_is_address(const char *address);

/* Refuses a bad job name, a negative or repeated task, and an address without a port. */
VD_NODISCARD vd_code vd_cluster_add(vd_cluster *cluster, const char *job, int task,
                                    const char *address, vd_error *err);

/* The index of the first member that `name` is compatible with, or -1. */
int vd_cluster_find(const vd_cluster *cluster, const vd_device_name *name);

/* The index of the member whose `text` this is, or -1. */
int vd_cluster_find_text(const vd_cluster *cluster, const char *text);

/* One thread at a time, while any may read. */
void vd_cluster_move(vd_cluster *cluster, int member, const char *address);

/* The index of the first task of `job`, or -1; `count` (or NULL) gets how many follow from it. */
int vd_cluster_job(const vd_cluster *cluster, const char *job, int *count);

/* The first task of the job master, else chief, worker, ps, else of the first job. */
int vd_cluster_coordinator(const vd_cluster *cluster);

#endif
