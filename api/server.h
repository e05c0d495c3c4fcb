/* What stands behind varden_server, for the sessions that run on one. */
#ifndef VD_API_SERVER_H
#define VD_API_SERVER_H

#include "api/varden.h"
#include "master/task.h"

struct varden_server {
    vd_task *task;
    char *target;
    struct vd_metrics *metrics; /* Or NULL. */
    vd_arena *texts;            /* Those of the task's settings. */
};

typedef struct {
    uint64_t seed;
    int threads, cpu_devices;
    vd_server_settings server;
} vd_task_settings;

#define VD_DEFAULT_TASK_SETTINGS ((vd_task_settings){.cpu_devices = 1})

/* The single task /job:localhost/replica:0/task:0. With a NULL `listen` it has no socket. */
VD_NODISCARD vd_code vd_start_lone_task(const vd_task_settings *settings, const char *listen,
                                        vd_task **out, vd_error *err);

/* NULL for none. Accepts NULL. */
const char *vd_session_options_tls(const varden_session_options *options);

#endif
