#include "worker/transport.h"

vd_transport *vd_transport_new(vd_buffers *buffers, const vd_identity *self,
                               const vd_link_events *events, void *context)
{
    vd_transport *transport = VD_NEW(vd_transport);
    pthread_mutex_init(&transport->mutex, NULL);
    transport->rpc = vd_rpc_new();
    transport->links = vd_links_new(transport->rpc, buffers, self, events, context);
    return transport;
}

void vd_transport_free(vd_transport *transport)
{
    if (!transport)
        return;
    vd_map_clear(&transport->channels, vd_unref);
    vd_links_free(transport->links);
    vd_rpc_free(transport->rpc);
    pthread_mutex_destroy(&transport->mutex);
    free(transport);
}

static void locate(vd_callee *callee)
{
    vd_transport *transport = callee->directory;
    const char *address = ((const vd_member *)callee->member)->address;
    pthread_mutex_lock(&transport->mutex);
    vd_channel *channel = vd_map_get_text(&transport->channels, address);
    if (!channel) {
        channel = vd_channel_new(transport->rpc, address);
        vd_map_put_text(&transport->channels, address, channel);
    }
    pthread_mutex_unlock(&transport->mutex);
    callee->channel = channel;
    callee->address = address;
}

vd_callee vd_transport_callee(vd_transport *transport, const vd_member *member)
{
    vd_callee callee = {.name = member->text, .locate = locate, transport, member};
    locate(&callee);
    return callee;
}

static void ignore(void *context, const vd_error *status, vd_reader response)
{
    (void)context;
    (void)status;
    (void)response;
}

void vd_transport_tell(vd_transport *transport, const vd_member *member, const char *path,
                       const void *request)
{
    vd_rope rope = {0};
    vd_rope_append_message(&rope, request);
    vd_call_options options = {.deadline = vd_now() + 30 * VD_SECOND, .unwatched = true};
    vd_error err;
    /* It fails only when the task is stopping, and then the peer cleans up after a timeout. */
    if (vd_channel_start(vd_transport_callee(transport, member).channel, path, &rope, &options,
                         ignore, NULL, NULL, &err) != VD_OK)
        return;
}
