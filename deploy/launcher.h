/* Runs the tasks of a cluster as child processes of this one, which none of them outlives.
 * supervised.h is their side. For the main thread of a process that has no other. */
#ifndef VD_DEPLOY_LAUNCHER_H
#define VD_DEPLOY_LAUNCHER_H

#include <jansson.h>

#include "common/cluster.h"

typedef struct {
    const vd_cluster *cluster;
    /* What follows `varden` for the job worker, which ends by itself, and for the other jobs, which
     * are then stopped. Each list ends in NULL. The launcher adds which task it is. */
    char *const *worker_words, *const *server_words;
    /* Gets the messages that are neither a barrier nor an error. */
    void (*on_message)(void *context, json_t *message);
    void *context;
} vd_launch;

/* Returns once all children are gone. The first to fail stops the rest and gives the error. A
 * SIGINT or SIGTERM stops them too, with VD_CANCELLED, and is put in *interruption. */
VD_NODISCARD vd_code vd_launch_run(const vd_launch *launch, int *interruption, vd_error *err);

#endif
