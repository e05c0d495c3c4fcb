/* A cluster written as JSON. */
#ifndef VD_COMMON_CLUSTER_JSON_H
#define VD_COMMON_CLUSTER_JSON_H

#include "common/cluster.h"

typedef struct {
    vd_cluster *cluster;   /* The caller ends it with vd_unref. Empty if the text lists no task. */
    char job[VD_JOB_SIZE]; /* "" unless the text says which task this process is. */
    int task;              /* -1 unless it does. */
} vd_cluster_config;

/* Reads TF_CONFIG, {"cluster": JOBS, "task": {"type": JOB, "index": N}}, or JOBS alone. That is
 * {JOB: [ADDRESS, ...]} or {JOB: {N: ADDRESS}}. Errors name the line or the key, and leave *out
 * untouched. The task is not looked up in the cluster, because flags may name another. */
VD_NODISCARD vd_code vd_cluster_parse_json(const char *text, size_t size, vd_cluster_config *out,
                                           vd_error *err);

/* The same from a file. */
VD_NODISCARD vd_code vd_cluster_read_json(const char *path, vd_cluster_config *out, vd_error *err);

/* TF_CONFIG for one member of `cluster`, or with -1 for none. The caller frees it. */
char *vd_cluster_format_json(const vd_cluster *cluster, int member);

#endif
