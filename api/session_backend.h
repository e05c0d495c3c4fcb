/* A session's master, which is in this process or behind a socket. Every function blocks. */
#ifndef VD_API_SESSION_BACKEND_H
#define VD_API_SESSION_BACKEND_H

#include "master/coordinator.h"
#include "master/task.h"

typedef struct vd_backend vd_backend;

struct vd_backend {
    /* `owner` holds `def`. One thread at a time. */
    vd_code (*extend)(vd_backend *b, Tensorflow__GraphDef *def, vd_arena *owner, vd_error *err);
    /* On failure no result is set. */
    vd_code (*run)(vd_backend *b, const vd_step_spec *spec, vd_tensor *const *feeds,
                   vd_tensor **results, vd_error *err);
    vd_code (*initialize)(vd_backend *b, Varden__V1__InitializeRequest *request,
                          Varden__V1__InitializeResponse *response, vd_error *err);
    vd_code (*snapshot)(vd_backend *b, vd_error *err);
    /* Replaces the master's session by one with no graph. A failure leaves the old one. */
    vd_code (*renew)(vd_backend *b, int64_t timeout_ms, vd_error *err);
    vd_code (*devices)(vd_backend *b, vd_arena *arena, Tensorflow__DeviceAttributes ***devices,
                       size_t *count, vd_error *err);
    vd_code (*reset)(vd_backend *b, char **containers, size_t count, vd_error *err);
    void (*free)(vd_backend *b);

    /* For a master in this process: its task's name, and where to trace each step (borrowed, and
     * set while none runs). Otherwise NULL. */
    const char *task;
    vd_trace *trace;
};

struct varden_session;
vd_backend *vd_session_backend(const struct varden_session *session);

/* With `owned`, the backend frees the task, also on failure. */
VD_NODISCARD vd_code vd_local_backend(vd_task *task, bool owned,
                                      const Tensorflow__ConfigProto *config, vd_backend **out,
                                      vd_error *err);

/* Waits for the master to start. `tls` is a folder, or NULL. */
VD_NODISCARD vd_code vd_remote_backend(const char *target, const char *tls, vd_time peer_timeout,
                                       Tensorflow__ConfigProto *config, vd_backend **out,
                                       vd_error *err);

#endif
