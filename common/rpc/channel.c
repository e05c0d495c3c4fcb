/* Channels, and the part of a call that unary ones and streams share.
 *
 * After a failed attempt, a gRPC channel refuses calls until its backoff ends, even if the peer has
 * come up. So a call that finds it in that state gets a new one, and fails only on fresh news. */
#include "common/rpc/address.h"
#include "common/rpc/runtime.h"

/* Counted by its calls too, because destroying a gRPC channel fails those that wait on it. */
typedef struct {
    vd_object base;
    grpc_channel *channel;
} connection;

struct vd_channel {
    vd_object base;
    vd_rpc *rpc;
    char *address, *target;
    vd_pulse pulse;
    pthread_mutex_t mutex;
    connection *current;
};

static void destroy_connection(vd_object *object)
{
    grpc_channel_destroy(((connection *)object)->channel);
    free(object);
}

static const vd_class connection_class = {"connection", destroy_connection};

static connection *new_connection(const vd_channel *channel)
{
    connection *c = VD_NEW(connection);
    vd_object_init(&c->base, &connection_class);
    if (!channel->target) {
        c->channel = grpc_lame_client_channel_create("", GRPC_STATUS_INVALID_ARGUMENT,
                                                     "The address is not of the form host:port");
        return c;
    }
    c->channel = vd_grpc_channel(channel->rpc, channel->address, channel->target);
    return c;
}

static connection *take_connection(vd_channel *channel)
{
    pthread_mutex_lock(&channel->mutex);
    if (!channel->current || grpc_channel_check_connectivity_state(channel->current->channel, 0) ==
                                 GRPC_CHANNEL_TRANSIENT_FAILURE) {
        vd_unref(channel->current);
        channel->current = new_connection(channel);
    }
    connection *c = vd_ref(channel->current);
    pthread_mutex_unlock(&channel->mutex);
    return c;
}

static void destroy(vd_object *object)
{
    vd_channel *channel = (vd_channel *)object;
    vd_unref(channel->current);
    pthread_mutex_destroy(&channel->mutex);
    free(channel->address);
    free(channel->target);
    vd_unref(channel->rpc);
    free(channel);
}

static const vd_class channel_class = {"channel", destroy};

vd_channel *vd_channel_new(vd_rpc *rpc, const char *address)
{
    vd_channel *channel = VD_NEW(vd_channel);
    vd_object_init(&channel->base, &channel_class);
    channel->rpc = vd_ref(rpc);
    channel->address = vd_strdup(address);
    channel->target = vd_dialling_target(address);
    pthread_mutex_init(&channel->mutex, NULL);
    return channel;
}

vd_rpc *vd_channel_rpc(const vd_channel *channel)
{
    return channel->rpc;
}

const char *vd_channel_address(const vd_channel *channel)
{
    return channel->address;
}

vd_pulse *vd_channel_pulse(vd_channel *channel)
{
    return &channel->pulse;
}

bool vd_channel_is_connected(vd_channel *channel)
{
    pthread_mutex_lock(&channel->mutex);
    bool is_ready = channel->current && grpc_channel_check_connectivity_state(
                                            channel->current->channel, 0) == GRPC_CHANNEL_READY;
    pthread_mutex_unlock(&channel->mutex);
    return is_ready;
}

void vd_channel_disconnect(vd_channel *channel)
{
    pthread_mutex_lock(&channel->mutex);
    connection *old = channel->current;
    channel->current = NULL;
    pthread_mutex_unlock(&channel->mutex);
    vd_unref(old);
}

void vd_dial(vd_channel *channel, const char *path, const vd_call_options *options,
             vd_dialled *dialled, grpc_op *ops)
{
    vd_rpc *rpc = channel->rpc;
    connection *c = take_connection(channel);
    grpc_slice method = grpc_slice_from_copied_string(path);
    *dialled =
        (vd_dialled){.channel = vd_ref(channel), .connection = c, .details = grpc_empty_slice()};
    dialled->call =
        grpc_channel_create_call(c->channel, NULL, GRPC_PROPAGATE_DEFAULTS, rpc->queue, method,
                                 NULL, vd_time_to_grpc(options ? options->deadline : 0), NULL);
    grpc_slice_unref(method);

    pthread_mutex_lock(&rpc->mutex);
    dialled->previous = &rpc->dialled;
    dialled->next = rpc->dialled.next;
    dialled->previous->next = dialled->next->previous = dialled;
    pthread_mutex_unlock(&rpc->mutex);
    if (atomic_load(&rpc->stopping)) /* Perhaps too late for vd_rpc_stop to see it. */
        grpc_call_cancel(dialled->call, NULL);

    bool wait = options && options->wait_for_ready;
    ops[0] = (grpc_op){.op = GRPC_OP_SEND_INITIAL_METADATA,
                       .flags = wait ? GRPC_INITIAL_METADATA_WAIT_FOR_READY : 0};
    ops[1] = (grpc_op){.op = GRPC_OP_RECV_INITIAL_METADATA,
                       .data.recv_initial_metadata.recv_initial_metadata = &dialled->headers};
    ops[2] = (grpc_op){.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
                       .data.recv_status_on_client = {.trailing_metadata = &dialled->trailers,
                                                      .status = &dialled->code,
                                                      .status_details = &dialled->details}};
}

grpc_channel *vd_dialled_connection(const vd_dialled *dialled)
{
    return ((const connection *)dialled->connection)->channel;
}

void vd_dialled_status(const vd_dialled *dialled, vd_error *status)
{
    status->code = VD_OK;
    status->message[0] = '\0';
    if (dialled->code != GRPC_STATUS_OK)
        vd_error_set(status, vd_code_from_wire(dialled->code), "%.*s",
                     (int)GRPC_SLICE_LENGTH(dialled->details),
                     GRPC_SLICE_IS_EMPTY(dialled->details)
                         ? ""
                         : (const char *)GRPC_SLICE_START_PTR(dialled->details));
}

void vd_dialled_end(vd_rpc *rpc, vd_dialled *dialled)
{
    pthread_mutex_lock(&rpc->mutex);
    dialled->previous->next = dialled->next;
    dialled->next->previous = dialled->previous;
    pthread_mutex_unlock(&rpc->mutex);
    grpc_metadata_array_destroy(&dialled->headers);
    grpc_metadata_array_destroy(&dialled->trailers);
    grpc_slice_unref(dialled->details);
    grpc_call_unref(dialled->call);
    vd_unref(dialled->inquest);
    vd_unref(dialled->connection);
    vd_unref(dialled->channel);
}
