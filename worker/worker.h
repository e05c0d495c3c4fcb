/* The worker half of a task: its sessions, the programs registered in them, and the steps under
 * way. Any thread. */
#ifndef VD_WORKER_WORKER_H
#define VD_WORKER_WORKER_H

#include "common/rpc/service.h"
#include "worker/request_ids.h"
#include "worker/settings.h"
#include "worker/step.h"

/* How a varden task describes its devices in GetStatus, by which others know to push to it. */
#define VD_DEVICE_DESCRIPTION "varden"

/* Over all masters. A request for one more gets RESOURCE_EXHAUSTED. */
enum { VD_MAX_WORKER_SESSIONS = 1 << 14, VD_MAX_PROGRAMS = 1 << 17 };

typedef struct {
    vd_cluster *cluster;
    int member, coordinator;
    uint64_t seed;
    int threads, cpu_devices;
    vd_server_settings server;
} vd_task_config;

/* What the master half of the task hears from the links. On the I/O thread. */
typedef struct {
    void (*part_ended)(void *context, uint64_t step, vd_link *link, const vd_error *failure);
    void (*link_down)(void *context, vd_link *link, const vd_error *why);
    void *context;
} vd_link_listener;

typedef struct {
    vd_task_config config;
    const vd_member *self;
    uint64_t incarnation;
    vd_op_table *ops;
    vd_file_root files;
    vd_environment env;
    vd_pool *blocking; /* For work that waits, or that would hold up steps. */
    vd_waits waits;
    vd_transport *transport; /* NULL on a task with no socket. */
    vd_request_ids *request_ids;
    vd_link_listener listener;
    vd_step *batched; /* The I/O thread's: a step that has new values and is yet to be driven. */

    pthread_mutex_t mutex;
    vd_map sessions;              /* By handle. */
    vd_map programs, steps, pins; /* By 64-bit id. */
    bool stopping;
    atomic_ullong steps_opened;
    atomic_bool refuses_steps; /* Once it is set, `refusal` can be read with no lock. */
    vd_error refusal;
} vd_worker;

vd_worker *vd_worker_new(const vd_task_config *config, bool has_socket);

/* Fails every step, stops serving, and waits for all threads. */
void vd_worker_stop(vd_worker *worker);
void vd_worker_free(vd_worker *worker);

/* About once a second: explains long waits, and drops what a vanished peer left behind. */
void vd_worker_tidy(vd_worker *worker, vd_time now);

/* Fails every step from now on. A second reason is ignored. */
void vd_worker_refuse_steps(vd_worker *worker, const vd_error *why);

/* Refuses that incarnation of another task from now on, and deletes the sessions of which it is the
 * master. False if it has been retired already. For a task with a socket. */
bool vd_worker_retire(vd_worker *worker, uint64_t incarnation);
bool vd_worker_is_retired(const vd_worker *worker, uint64_t incarnation);

/* Deletes the sessions of that incarnation of a master. */
void vd_worker_drop_master(vd_worker *worker, uint64_t incarnation);

/* The peer timeout, or the default one if there is none: for a wait that has to end. */
vd_time vd_worker_peer_span(const vd_worker *worker);

/* Appends what its threads and steps wait for. `list` grows in `arena`. */
void vd_worker_list_waits(vd_worker *worker, vd_arena *arena, vd_wait_list *list);

/* Takes over `session`. A repeat is ignored. A master that has restarted loses its old sessions. */
void vd_worker_add_session(vd_worker *worker, const char *handle, vd_worker_session *session);

/* Fails at VD_MAX_WORKER_SESSIONS. */
VD_NODISCARD vd_code vd_worker_check_session_room(vd_worker *worker, vd_error *err);

/* Frees its programs and cancels its steps. An unknown handle is no error. */
void vd_worker_delete_session(vd_worker *worker, const char *handle);

/* A new reference. The handle "" names a session that always exists. */
VD_NODISCARD vd_code vd_worker_find_session(vd_worker *worker, const char *handle,
                                            vd_worker_session **out, vd_error *err);

/* Takes over `graph`, also on failure. The id is never used again, not even after a restart. */
VD_NODISCARD vd_code vd_worker_register(vd_worker *worker, const char *session_handle,
                                        vd_graph *graph, uint64_t *id, vd_error *err);
void vd_worker_deregister(vd_worker *worker, uint64_t id);
VD_NODISCARD vd_code vd_worker_find_program(vd_worker *worker, uint64_t id, vd_program **out,
                                            vd_error *err);

/* A new reference to the step, which is made if need be. */
vd_step *vd_worker_open_step(vd_worker *worker, uint64_t id);

/* Forgets the step, and fails whatever still waits in it. */
void vd_worker_close_step(vd_worker *worker, uint64_t id);

/* Forgets a step in which nothing can be waiting, without touching its values. */
void vd_worker_forget_step(vd_worker *worker, uint64_t id);

/* Fails the steps that vd_step_involves picks. */
void vd_worker_abort_steps(vd_worker *worker, const vd_worker_session *session, const vd_link *link,
                           const vd_error *why);

/* Empties the named containers, or the default one if none is named. */
void vd_worker_clear(vd_worker *worker, char *const *containers, size_t count);

#endif
