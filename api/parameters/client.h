/* What stands behind the opaque types of varden/parameters.h.
 *
 * The client's vd_rpc has no I/O thread. A caller that waits runs gRPC's events itself, so a
 * blocking pull or push involves no other thread. The attendant runs them while transfers are under
 * way and no caller does. Callbacks may thus be on either thread, and take the client's mutex. */
#ifndef VD_API_PARAMETERS_CLIENT_H
#define VD_API_PARAMETERS_CLIENT_H

#include "api/internal.h"
#include "common/map.h"
#include "common/rpc/rpc.h"
#include "ps/parameters/outline.h"
#include "ps/parameters/payload.h"

#define VD_CLIENT_OPERATION(name) VARDEN__V1__REQUEST__OPERATION__##name

struct varden_client_options {
    char *tls;
    int64_t timeout_ms;
    varden_mode mode;
    int replica, replicas, staleness;
    varden_dtype wire_type;
    bool accepts_loss;
};

struct varden_declaration {
    vd_arena *arena; /* Holds it. */
    Varden__V1__Declaration *message;
    const void *values;
    size_t size;
    const char *misuse; /* Or NULL. */
};

struct varden_parameter {
    varden_client *client;
    vd_arena *arena; /* Holds `message`, which a rejoin replaces. */
    Varden__V1__Parameter *message;
    vd_outline outline;
    char *name;
    bool is_declared; /* By this client. */
    const varden_transfer *pushed_by;
    uint64_t pushed_in; /* The client's `turns` then, or 0. */
};

/* One request to one server. */
typedef struct vd_errand {
    struct vd_errand *next;
    varden_transfer *transfer;
    bool is_needed;
    Varden__V1__Request request;
    VD_VEC(Varden__V1__Item *) items;
    const varden_item *latest; /* Whose share is being added. */
    vd_payload out, in;
    Varden__V1__Response *response;
} vd_errand;

struct varden_transfer {
    varden_client *client;
    varden_transfer *previous, *next; /* Among those that have not been waited for. */
    vd_arena *arena;                  /* Holds it. */
    Varden__V1__Request__Operation operation;
    vd_object *loan;    /* Referred to by gRPC while it may read the caller's memory, or NULL. */
    vd_errand *errands; /* For each server. */
    int servers;
    VD_VEC(struct vd_row_plan *) plans; /* Of a pull, to finish. */
    VD_VEC(varden_parameter *) pushed;

    /* Under the client's mutex. */
    int unanswered;
    vd_error *failure;
};

/* The way to one server: its unanswered errands in order, and the stream that carries them. */
typedef struct {
    varden_client *client;
    char *address;
    vd_channel *channel;
    struct vd_connection *connection; /* NULL between streams. */
    vd_errand *first, *last;
    uint64_t sequence;
    int failures; /* Of streams, since the last answer. */
    vd_time retry_at;
    char trouble[256]; /* The latest of those. */
} vd_server_line;

/* What a caller waits for. Both functions are called with the mutex held. */
typedef struct {
    /* 0 once the wait is over. Otherwise, when to ask again even if nothing happens. */
    vd_time (*next_look)(void *context, vd_time now);
    void (*explain)(void *context, vd_error *text); /* Appends what follows "waiting for". */
    void *context;
} vd_awaited;

struct varden_client {
    varden_client_options options;
    vd_rpc *rpc;
    char *address;
    vd_channel *channel; /* To the target. */

    /* The caller's own. */
    uint64_t id, barriers;
    vd_map parameters; /* By name. */
    varden_transfer *transfers;
    Varden__V1__Turn turn; /* Its run is 0 until the pace has been joined. */
    uint64_t turns;        /* Counts steps and rejoins, from 1. */
    int pace_server;
    vd_time began, deadline, next_report; /* Of the public call under way. */
    char *waiting_for;                    /* What a server has last said of that, or NULL. */

    pthread_mutex_t mutex;
    uint64_t epoch;
    vd_server_line *lines;
    int servers;
    int unanswered;
    vd_time next_retry, next_probe;
    bool is_probing, epoch_is_over;

    pthread_t attendant;
    pthread_cond_t attendant_is_wanted, caller_is_wanted;
    const vd_awaited *awaited;
    bool is_driven, is_closing;
};

/* driving.c */

void *vd_client_attend(void *argument); /* The attendant of that client. */

/* Starts the clock of a public call. */
void vd_client_begin_call(varden_client *client);

/* Has the attendant take over, if anything is unanswered. */
void vd_client_leave_unattended(varden_client *client);

/* Fails only with DEADLINE_EXCEEDED, and never unless `may_time_out`. */
VD_NODISCARD vd_code vd_client_await(varden_client *client, const vd_awaited *awaited,
                                     bool may_time_out, vd_error *err);

/* For a server that is asked to wait, so that it answers in time. */
uint32_t vd_client_poll_ms(const varden_client *client);

/* Notes whom a server says it is waiting for. Fails if there is no time left to ask again. */
VD_NODISCARD vd_code vd_client_keep_waiting(varden_client *client, const char *whom, vd_error *err);

/* lines.c: with the mutex held. */

void vd_server_lines_open(varden_client *client, char *const *addresses, int count);

/* Fails all that is unanswered, and lets go of the streams that carry it. */
void vd_server_lines_abandon(varden_client *client, const vd_error *why);
void vd_server_lines_close(varden_client *client);

void vd_server_line_send(vd_server_line *line, vd_errand *errand);

/* Connects anew where that is due. */
void vd_server_lines_tend(varden_client *client, vd_time now);

/* A server that cannot be reached may be back at another address, in a new epoch. This asks the
 * target now and then, and if so fails all that is unanswered and sets `epoch_is_over`. */
void vd_client_probe(varden_client *client, vd_time now);

vd_time vd_retry_pause(int failures);

/* calls.c */

/* Calls a method on the target, for VD_TARGET, or on server 0, until it is answered. The response's
 * type is the request's counterpart, and it is unpacked into `arena`. */
enum { VD_TARGET = -1 };
VD_NODISCARD vd_code vd_client_call(varden_client *client, int server, const char *path,
                                    const void *request, vd_arena *arena,
                                    const ProtobufCMessageDescriptor *response_type, void *response,
                                    vd_error *err);

/* transfers.c */

varden_transfer *vd_transfer_new(varden_client *client, Varden__V1__Request__Operation operation);
void vd_transfer_send(varden_transfer *transfer);

/* Gives the outcome. After it, nothing uses the caller's memory. */
VD_NODISCARD vd_code vd_transfer_await(varden_transfer *transfer, vd_error *err);
void vd_transfer_free(varden_transfer *transfer);

/* A whole blocking call. */
VD_NODISCARD vd_code vd_transfer_items(varden_client *client,
                                       Varden__V1__Request__Operation operation, size_t count,
                                       const varden_item *items, vd_error *err);

/* Waits for all transfers, and gives the first failure of a push. They stay their owner's. */
VD_NODISCARD vd_code vd_client_settle(varden_client *client, vd_error *err);

/* items.c */

VD_NODISCARD vd_code vd_transfer_add_item(varden_transfer *transfer, const varden_item *item,
                                          vd_error *err);

/* catalog.c */

/* Finds or declares the client's parameters again. */
VD_NODISCARD vd_code vd_client_refresh(varden_client *client, vd_error *err);
void vd_parameter_free(void *parameter);

/* steps.c */

/* Joins the pace, and learns this replica's step. */
VD_NODISCARD vd_code vd_client_begin_steps(varden_client *client, vd_error *err);

#endif
