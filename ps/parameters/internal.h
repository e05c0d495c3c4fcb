/* What the files of the service share.
 *
 * The servers are the tasks of the ps job, or the only task. Server 0 takes declarations one at a
 * time, and keeps them as notes. The others learn what they need from tickets, which are Parameter
 * messages, so nothing has to be rebuilt when their state is restored. */
#ifndef VD_PS_PARAMETERS_INTERNAL_H
#define VD_PS_PARAMETERS_INTERNAL_H

#include "common/layout.h"
#include "common/map.h"
#include "common/rpc/turnstile.h"
#include "common/wire/intake.h"
#include "proto/varden/parameter_peers.pb-c.h"
#include "ps/ledger.h"
#include "ps/parameters/barriers.h"
#include "ps/parameters/declaration.h"
#include "ps/parameters/payload.h"
#include "ps/parameters/receipts.h"
#include "ps/parameters/service.h"

#define VD_PEERS_METHOD(name) "/varden.v1.ParameterPeers/" name
#define VD_OPERATION(name) VARDEN__V1__REQUEST__OPERATION__##name

struct vd_parameter_service {
    vd_parameter_host host;
    const char *task, *container;
    int first_server, servers; /* As members of the cluster. */
    int self;                  /* Among the servers, or -1. */
    vd_ledger *ledger;
    vd_receipts *receipts;
    vd_barriers *barriers;
    vd_intake intake;
    vd_turnstile changing; /* For declarations and restores. */
    atomic_bool is_stopping;
    vd_pool *callers; /* For asking all servers at once. */

    pthread_mutex_t mutex; /* For the rest. */
    vd_pool *runners;      /* For requests that are long, or wait. NULL once it has stopped. */
    vd_image *loaded;      /* By a restore, and not yet installed. */
    uint64_t loaded_id;
    vd_map offers; /* By client and name. */
};

/* service.c */

vd_time vd_long_poll_deadline(uint32_t wait_ms);

/* False once the service has stopped. */
bool vd_submit_to_runner(vd_parameter_service *service, vd_job *job);

/* Refuses a call that has come to another task than server 0. */
VD_NODISCARD vd_code vd_check_first_server(const vd_parameter_service *service, vd_error *err);

/* Runs `body` on server 0, once no other such call does. */
VD_NODISCARD vd_code vd_serve_alone(vd_exchange *x, vd_code (*body)(vd_exchange *x));

/* Sends `request` to all servers at once, this one included. Sets *responses (or NULL) to an array
 * of their messages in x->arena, or gives the failure of the first server that has one. */
VD_NODISCARD vd_code vd_ask_servers(vd_exchange *x, const vd_service_row *method,
                                    const void *request, void *responses);

/* binding.c */

typedef struct {
    int index;
    vd_var *vars[1 + VD_MAX_SLOTS]; /* The variable, and then its slots. */
    vd_var *updates;                /* Counts them, for Adam. */
    vd_table *table;
} vd_local_part;

/* A ticket, read, and this server's parts of it. Reference-counted and immutable. */
typedef struct {
    vd_object base;
    vd_arena *arena; /* Holds the rest. */
    ProtobufCBinaryData ticket;
    Varden__V1__Declaration *declaration; /* Complete. */
    vd_outline outline;
    vd_optimizer_traits optimizer;
    VD_VEC(vd_local_part) parts;
} vd_binding;

typedef enum {
    VD_BIND_NOTHING,  /* Leaves the parts' variables and tables NULL. */
    VD_BIND_EXISTING, /* They are NOT_FOUND unless they exist. */
    VD_BIND_NEW,      /* Makes those that do not, without values. */
} vd_bind_mode;

VD_NODISCARD vd_code vd_bind(const vd_parameter_service *service, ProtobufCBinaryData ticket,
                             vd_bind_mode mode, vd_binding **out, vd_error *err);

/* False once a part has left the store. */
bool vd_binding_is_current(const vd_binding *binding);

/* A new reference to the variable of either class, or NULL. */
vd_var *vd_find_variable(const vd_parameter_service *service, const char *name);

/* create.c */

/* Keeps `values`, one for each of the binding's parts, in place of this client's earlier offer.
 * `stream` only identifies whose they are, for vd_offers_withdraw. */
void vd_offer(vd_parameter_service *service, const void *stream, uint64_t client,
              vd_binding *binding, vd_tensor *const *values);
bool vd_has_offer(vd_parameter_service *service, uint64_t client, const char *name);
void vd_offers_withdraw(vd_parameter_service *service, const void *stream);

/* survey.c */

extern const vd_service_row vd_survey_method, vd_create_method;

/* What all servers hold of one name. */
typedef struct {
    const char *name;
    VD_VEC(struct vd_held {
        const Varden__V1__Holding *holding;
        int server;
    }) parts;
    const Varden__V1__Holding *initialized; /* Any that is, or NULL. */
} vd_holdings;

/* `by_name` gets a vd_holdings, in x->arena, for each name. The caller clears it. `has_offer` (or
 * NULL) gets an answer for each server. */
VD_NODISCARD vd_code vd_survey(vd_exchange *x, const Varden__V1__SurveyRequest *request,
                               vd_map *by_name, bool *has_offer);

/* The same for one name. *out has no parts if no server has any. */
VD_NODISCARD vd_code vd_survey_one(vd_exchange *x, const char *name, uint64_t epoch,
                                   uint64_t client, bool *has_offer, const vd_holdings **out);

/* saving.c */

extern const vd_service_row vd_checkpoint_method;
vd_code vd_serve_save(vd_exchange *x);
vd_code vd_serve_restore(vd_exchange *x);

/* catalog.c */

vd_code vd_serve_join(vd_exchange *x);
vd_code vd_serve_declare(vd_exchange *x);
vd_code vd_serve_list(vd_exchange *x);

/* steps.c */

/* Leaves the run at 0 for an async push. */
VD_NODISCARD vd_code vd_turn_of(const Varden__V1__Request *request, vd_turn *turn, vd_error *err);

/* BEGIN, COMMIT or REACH. Blocks, but not for long once `gone` is set. */
VD_NODISCARD vd_code vd_serve_step(vd_parameter_service *service,
                                   const Varden__V1__Request *request, const atomic_bool *gone,
                                   vd_arena *arena, Varden__V1__Response *response, vd_error *err);

/* A new reference to this server's step counter, which is made if need be. */
vd_var *vd_step_counter(const vd_parameter_service *service);

/* order.c */

/* A request on a stream, from its header to the end of its response. */
typedef struct vd_order {
    struct vd_order *next;
    vd_arena *arena; /* Holds the order, and all that it refers to. */
    Varden__V1__Request *request;
    Varden__V1__Response response;
    struct vd_order_item *items;
    vd_receipt *receipt;
    vd_payload in, out;
    size_t bytes; /* That it holds or makes. */
    bool is_brief;
    vd_transfer admission; /* Of a large payload. */
    vd_stream *stream;
} vd_order;

/* What one stream has looked up. Starts zeroed, and is for one thread at a time. */
typedef struct {
    vd_map bindings; /* By ticket. */
    size_t ticket_bytes;
    uint64_t client;
    vd_receipt *receipt;
} vd_order_cache;

void vd_order_cache_clear(vd_order_cache *cache);

/* Makes room for the payload in `in`. A bad request gets its response, and a payload to skip. */
void vd_order_prepare(vd_parameter_service *service, vd_order_cache *cache, vd_order *order);

/* With the payload in place: carries the order out, and sets `response` and `out`. */
void vd_order_run(vd_parameter_service *service, vd_order *order, const atomic_bool *gone);

/* exchange.c */

void vd_accept_exchange(void *service, vd_stream *stream);

#endif
