/* A client's session: its graph, the tasks that it has met, and its compiled plans. Reference-
 * counted. Any thread, but a function that takes a vd_patience blocks, and so does closing. */
#ifndef VD_MASTER_SESSION_H
#define VD_MASTER_SESSION_H

#include "master/master.h"
#include "master/passes.h"
#include "proto/tensorflow/worker.pb-c.h"

/* What a session knows of one member of its cluster. */
typedef struct {
    const Tensorflow__GetStatusResponse *status; /* NULL until it has answered. */
    vd_task_info info;
    bool joined; /* It has been asked to create its part of the session. */
} vd_contact;

struct vd_session {
    vd_object base;
    vd_master *master;
    char handle[17];
    vd_cluster *cluster;
    bool has_own_cluster, isolated, logs_placement;
    int64_t timeout_ms;
    vd_pass_context passes; /* All but `describe` and its context. */
    atomic_long name_counter;
    int missed_rounds;        /* Of looking for its client. Under the master's mutex. */
    vd_time last_used;        /* Under the master's mutex. */
    atomic_ullong connection; /* That its client last used; 0 in this process. */

    pthread_mutex_t graph_mutex; /* Guards the next two, and may be held for long. */
    vd_graph *graph;
    int64_t version;

    pthread_mutex_t mutex; /* Guards the rest. */
    vd_arena *arena;
    vd_contact *contacts; /* By member. */
    vd_map plans, callables, partial_runs;
    int64_t next_handle;
    atomic_bool closed;
};

extern const vd_error vd_session_closed;

/* `config` may be NULL. `target` matters only with a cluster_def, in which it finds this task.
 * `home` names the task for nodes that ask for none, or is NULL for this one. */
VD_NODISCARD vd_code vd_session_new(vd_master *master, const Tensorflow__ConfigProto *config,
                                    const char *target, const char *home, vd_session **out,
                                    vd_error *err);

/* Cancels its steps and frees its part of each task. Every session must be closed, or else
 * discarded once its task has stopped, which also releases the caller's reference. */
void vd_session_close(vd_session *session);
void vd_session_discard(void *session);

/* `owner` holds `def`. `*version` must be the present one, unless that is NULL; it gets the new. */
VD_NODISCARD vd_code vd_session_extend(vd_session *session, const Tensorflow__GraphDef *def,
                                       vd_arena *owner, int64_t *version, vd_error *err);

/* Its client is taken to be there for as long as the connection of this call is. */
static inline void vd_session_note_call(vd_session *session, const vd_request *call)
{
    session->connection = vd_request_connection(call);
}

/* The same patience, which also runs out when the session is closed. */
vd_patience vd_while_open(const vd_session *session, const vd_patience *patience);

/* Keeps a reference to `object` in one of the session's maps, under a new handle. */
VD_NODISCARD vd_code vd_session_keep(vd_session *session, vd_map *map, void *object,
                                     int64_t *handle, vd_error *err);

/* A new reference, or NULL. With `remove`, the handle stops working. */
void *vd_session_kept(vd_session *session, vd_map *map, int64_t handle, bool remove);

/* Sets visible[m] for each member that a filter matches, or for all if there is none. */
VD_NODISCARD vd_code vd_apply_filters(const vd_cluster *cluster, char *const *filters, size_t count,
                                      bool *visible, vd_error *err);

/* contact.c */

/* Waits for the member to start, the first time. */
VD_NODISCARD vd_code vd_session_contact(vd_session *session, int member,
                                        const vd_patience *patience, const vd_contact **out,
                                        vd_error *err);

/* Has the member create its part of the session, unless it has. */
VD_NODISCARD vd_code vd_session_join(vd_session *session, int member, const vd_patience *patience,
                                     vd_error *err);

vd_callee vd_session_callee(const vd_session *session, int member);

/* The devices of every visible task, this one's first. The array is in `arena`. */
VD_NODISCARD vd_code vd_session_devices(vd_session *session, const vd_patience *patience,
                                        vd_arena *arena, Tensorflow__DeviceAttributes ***devices,
                                        size_t *count, vd_error *err);

#endif
