/* A client's options, its life, and its place in the cluster's epochs. */
#include "api/parameters/client.h"

#include "common/hash.h"
#include "common/rpc/patience.h"
#include "common/thread.h"
#include "ps/turn.h"

static const varden_client_options defaults = {.mode = VARDEN_ASYNC, .replicas = 1};

varden_client_options *varden_client_options_new(void)
{
    varden_client_options *options = VD_NEW(varden_client_options);
    *options = defaults;
    return options;
}

void varden_client_options_free(varden_client_options *options)
{
    if (options)
        free(options->tls);
    free(options);
}

void varden_client_options_set_tls(varden_client_options *options, const char *folder)
{
    free(options->tls);
    options->tls = folder ? vd_strdup(folder) : NULL;
}

void varden_client_options_set_timeout(varden_client_options *options, int64_t milliseconds)
{
    options->timeout_ms = milliseconds;
}

void varden_client_options_set_mode(varden_client_options *options, varden_mode mode, int replica,
                                    int replicas)
{
    options->mode = mode;
    options->replica = replica;
    options->replicas = replicas;
}

void varden_client_options_set_staleness(varden_client_options *options, int steps)
{
    options->staleness = steps;
}

void varden_client_options_set_wire_type(varden_client_options *options, varden_dtype type)
{
    options->wire_type = type == VARDEN_FLOAT32 ? VARDEN_NO_TYPE : type;
}

void varden_client_options_set_accept_loss(varden_client_options *options, bool accepts)
{
    options->accepts_loss = accepts;
}

static vd_code check_options(const varden_client_options *o, vd_error *err)
{
    if (o->mode != VARDEN_SYNC && o->mode != VARDEN_ASYNC && o->mode != VARDEN_STALE)
        return vd_fail(err, VD_INVALID_ARGUMENT, "There is no mode number %d", (int)o->mode);
    if (o->replica < 0 || o->replica >= o->replicas || o->replicas > VD_MAX_REPLICAS)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "There are 1 to %d replicas, and there is no replica %d of %d",
                       VD_MAX_REPLICAS, o->replica, o->replicas);
    if (o->staleness < 0 || (o->staleness && o->mode != VARDEN_STALE))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "A staleness is not negative, and needs the mode VARDEN_STALE");
    if (o->wire_type && o->wire_type != VARDEN_FLOAT16 && o->wire_type != VARDEN_BFLOAT16)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Values can travel as half or bfloat16, not as %s",
                       vd_dtype_name((vd_dtype)o->wire_type));
    return VD_OK;
}

static vd_code enter_epoch(varden_client *client, const Varden__V1__JoinResponse *joined,
                           vd_error *err)
{
    if (joined->pace_server >= joined->n_servers || joined->n_servers > INT16_MAX)
        return vd_fail(err, VD_DATA_LOSS,
                       "The task at %s names %zu servers, and number %u for steps", client->address,
                       joined->n_servers, joined->pace_server);
    if (client->parameters.first && (int)joined->n_servers != client->servers)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "The cluster now has %zu ps tasks in place of %d: make a new client",
                       joined->n_servers, client->servers);
    pthread_mutex_lock(&client->mutex);
    vd_server_lines_open(client, joined->servers, (int)joined->n_servers);
    client->epoch = joined->epoch;
    pthread_mutex_unlock(&client->mutex);
    client->id = vd_random_id(); /* The new lines count their pushes from 1. */
    client->pace_server = (int)joined->pace_server;
    client->turn.step = joined->step;
    client->turn.run = 0;
    return VD_OK;
}

/* All but the pace. */
static vd_code join(varden_client *client, vd_error *err)
{
    Varden__V1__JoinRequest request = VARDEN__V1__JOIN_REQUEST__INIT;
    request.epoch = client->epoch;
    request.accepts_loss = client->options.accepts_loss;
    vd_arena *arena = vd_arena_new();
    Varden__V1__JoinResponse *joined;
    vd_code rc = vd_client_call(client, VD_TARGET, VD_PARAMETERS_METHOD("Join"), &request, arena,
                                &varden__v1__join_response__descriptor, &joined, err);
    if (rc == VD_OK)
        rc = enter_epoch(client, joined, err);
    vd_unref(arena);
    return rc == VD_OK ? vd_client_refresh(client, err) : rc;
}

/* An epoch may end again before it has been joined. */
static vd_code rejoin(varden_client *client, vd_error *err)
{
    enum { MOST_ATTEMPTS = 8 };
    vd_code rc = VD_ABORTED;
    for (int attempt = 0; rc == VD_ABORTED && attempt < MOST_ATTEMPTS; attempt++) {
        rc = join(client, err);
        if (rc == VD_OK && client->options.mode != VARDEN_ASYNC)
            rc = vd_client_begin_steps(client, err);
    }
    return rc;
}

static varden_client *new_client(const char *address, const varden_client_options *options)
{
    varden_client *client = VD_NEW(varden_client);
    client->options = *options;
    client->options.tls = NULL;
    client->address = vd_strdup(address);
    client->rpc = vd_rpc_new_undriven();
    client->turn = (Varden__V1__Turn)VARDEN__V1__TURN__INIT;
    client->turn.mode = options->mode == VARDEN_SYNC    ? VARDEN__V1__TURN__MODE__SYNC
                        : options->mode == VARDEN_STALE ? VARDEN__V1__TURN__MODE__STALE
                                                        : VARDEN__V1__TURN__MODE__ASYNC;
    client->turn.replica = (uint32_t)options->replica;
    client->turn.replicas = (uint32_t)options->replicas;
    client->turn.staleness = (uint32_t)options->staleness;
    client->turns = 1;
    client->next_retry = VD_NEVER;
    pthread_mutex_init(&client->mutex, NULL);
    pthread_cond_init(&client->attendant_is_wanted, NULL);
    pthread_cond_init(&client->caller_is_wanted, NULL);
    vd_thread_start(&client->attendant, "varden-client", vd_client_attend, client);
    return client;
}

varden_client *varden_client_new(const char *target, const varden_client_options *options,
                                 varden_status *status)
{
    vd_error err;
    const char *address;
    options = options ? options : &defaults;
    vd_code rc = check_options(options, &err);
    if (rc == VD_OK)
        rc = vd_target_address(target ? target : "", &address, &err);
    varden_client *client = rc == VD_OK ? new_client(address, options) : NULL;
    if (client && (rc = vd_rpc_secure(client->rpc, options->tls, &err)) == VD_OK) {
        client->channel = vd_channel_new(client->rpc, address);
        vd_client_begin_call(client);
        rc = rejoin(client, &err);
    }
    if (vd_api_report(status, rc, &err) == VARDEN_OK)
        return client;
    varden_client_free(client);
    return NULL;
}

void varden_client_free(varden_client *client)
{
    if (!client)
        return;
    pthread_mutex_lock(&client->mutex);
    vd_server_lines_close(client);
    client->is_closing = true;
    pthread_cond_signal(&client->attendant_is_wanted);
    pthread_mutex_unlock(&client->mutex);
    pthread_join(client->attendant, NULL);
    vd_unref(client->channel);
    vd_rpc_free(client->rpc);
    while (client->transfers)
        vd_transfer_free(client->transfers);
    vd_map_clear(&client->parameters, vd_parameter_free);
    pthread_cond_destroy(&client->attendant_is_wanted);
    pthread_cond_destroy(&client->caller_is_wanted);
    pthread_mutex_destroy(&client->mutex);
    free(client->waiting_for);
    free(client->address);
    free(client);
}

/* The failures of transfers are their owners' to hear of. */
static vd_code drain(varden_client *client, vd_error *err)
{
    for (varden_transfer *t = client->transfers; t; t = t->next)
        if (vd_transfer_await(t, err) == VD_DEADLINE_EXCEEDED && vd_now() >= client->deadline)
            return VD_DEADLINE_EXCEEDED;
    return VD_OK;
}

varden_code varden_client_rejoin(varden_client *client, varden_status *status)
{
    vd_error err;
    vd_client_begin_call(client);
    vd_code rc = drain(client, &err);
    return vd_api_report(status, rc == VD_OK ? rejoin(client, &err) : rc, &err);
}

static vd_code call_for_nothing(varden_client *client, const char *path, const void *request,
                                const ProtobufCMessageDescriptor *response_type, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    void *response;
    vd_code rc = vd_client_call(client, 0, path, request, arena, response_type, &response, err);
    vd_unref(arena);
    return rc;
}

varden_code varden_client_save(varden_client *client, const char *prefix, varden_status *status)
{
    vd_error err;
    Varden__V1__SaveRequest request = VARDEN__V1__SAVE_REQUEST__INIT;
    request.prefix = (char *)(prefix ? prefix : "");
    request.epoch = client->epoch;
    vd_client_begin_call(client);
    vd_code rc = vd_client_settle(client, &err);
    if (rc == VD_OK)
        rc = call_for_nothing(client, VD_PARAMETERS_METHOD("Save"), &request,
                              &varden__v1__save_response__descriptor, &err);
    return vd_api_report(status, rc, &err);
}

static vd_code restore(varden_client *client, const char *prefix, vd_error *err)
{
    VD_TRY(drain(client, err));
    Varden__V1__RestoreRequest request = VARDEN__V1__RESTORE_REQUEST__INIT;
    request.prefix = (char *)(prefix ? prefix : "");
    request.epoch = client->epoch;
    VD_TRY(call_for_nothing(client, VD_PARAMETERS_METHOD("Restore"), &request,
                            &varden__v1__restore_response__descriptor, err));
    return rejoin(client, err);
}

varden_code varden_client_restore(varden_client *client, const char *prefix, varden_status *status)
{
    vd_error err;
    vd_client_begin_call(client);
    return vd_api_report(status, restore(client, prefix, &err), &err);
}
