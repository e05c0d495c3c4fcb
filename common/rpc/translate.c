/* Our settings, times and messages in gRPC's terms. */
#include <grpc/byte_buffer.h>
#include <string.h>

#include "common/rpc/runtime.h"

/* Of every server and channel, with room for one more. The caller frees `args`. */
static grpc_channel_args settings_of(const vd_rpc *rpc, bool serves)
{
#define SET(name, number)                                                                          \
    {                                                                                              \
        .type = GRPC_ARG_INTEGER, .key = name, .value.integer = (number)                           \
    }
    static const grpc_arg settings[] = {
        /* Only the filters that we need. */
        SET(GRPC_ARG_MINIMAL_STACK, 1),
        SET(GRPC_ARG_ENABLE_DEADLINE_CHECKS, 1),
        SET(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 1),
        SET(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, INT32_MAX),
        SET(GRPC_ARG_ENABLE_RETRIES, 0),
        SET(GRPC_ARG_ENABLE_CHANNELZ, 0),
        /* Bulk transfer. The lookahead opens only a stream's window. Without the probe, that of the
         * connection stays at 64 KB, and every larger message waits for a round trip. */
        SET(GRPC_ARG_HTTP2_BDP_PROBE, 1),
        SET(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 16 << 20),
        SET(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20),
        SET(GRPC_ARG_TCP_READ_CHUNK_SIZE, 256 << 10),
        SET(GRPC_ARG_TCP_MIN_READ_CHUNK_SIZE, 64 << 10),
        SET(GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, 4 << 20),
        /* Two servers on one port would split a task's state between them. */
        SET(GRPC_ARG_ALLOW_REUSEPORT, 0),
        /* Tasks start in any order. gRPC raises a shorter backoff to 100 ms. */
        SET(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100),
        SET(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 250),
        SET(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000),
        SET(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
        SET(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
        SET(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
    };
#undef SET
    size_t count = VD_COUNT(settings);
    grpc_arg *all = vd_alloc(count + VD_WATCH_SETTINGS + 1, sizeof *all);
    memcpy(all, settings, sizeof settings);
    return (grpc_channel_args){count + vd_watch_settings(rpc, serves, all + count), all};
}

grpc_server *vd_grpc_server(const vd_rpc *rpc)
{
    grpc_channel_args settings = settings_of(rpc, true);
    grpc_server *server = grpc_server_create(&settings, NULL);
    free(settings.args);
    return server;
}

static grpc_channel_credentials *channel_credentials(const vd_tls *tls)
{
    if (!tls)
        return grpc_insecure_credentials_create();
    grpc_ssl_pem_key_cert_pair own = {tls->key, tls->certificate};
    return grpc_ssl_credentials_create_ex(tls->authority, &own, NULL, NULL);
}

grpc_channel *vd_grpc_channel(const vd_rpc *rpc, const char *address, const char *target)
{
    const vd_tls *tls = rpc->tls;
    grpc_channel_args settings = settings_of(rpc, false);
    if (tls)
        settings.args[settings.num_args++] =
            (grpc_arg){GRPC_ARG_STRING, GRPC_SSL_TARGET_NAME_OVERRIDE_ARG,
                       .value.string = (char *)(tls->has_cluster_name ? VD_CLUSTER_NAME : address)};
    grpc_channel_credentials *credentials = channel_credentials(tls);
    grpc_channel *channel = grpc_channel_create(target, credentials, &settings);
    grpc_channel_credentials_release(credentials);
    free(settings.args);
    return channel;
}

grpc_server_credentials *vd_grpc_server_credentials(const vd_tls *tls)
{
    if (!tls)
        return grpc_insecure_server_credentials_create();
    grpc_ssl_pem_key_cert_pair own = {tls->key, tls->certificate};
    return grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config(
            GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY,
            grpc_ssl_server_certificate_config_create(tls->authority, &own, 1)));
}

gpr_timespec vd_time_to_grpc(vd_time deadline)
{
    if (deadline == 0 || deadline == VD_NEVER)
        return gpr_inf_future(GPR_CLOCK_MONOTONIC);
    return gpr_time_from_nanos(deadline - vd_now(), GPR_TIMESPAN);
}

vd_time vd_time_from_grpc(gpr_timespec deadline)
{
    gpr_timespec left = gpr_convert_clock_type(deadline, GPR_TIMESPAN);
    if (left.tv_sec > VD_NEVER / 2 / VD_SECOND)
        return VD_NEVER;
    return vd_now() + (left.tv_sec < 0 ? 0 : left.tv_sec * VD_SECOND + left.tv_nsec);
}

grpc_byte_buffer *vd_rope_to_grpc(vd_rope *rope)
{
    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(NULL, 0);
    for (size_t i = 0; i < rope->pieces.count; i++) {
        const vd_piece *piece = &rope->pieces.items[i];
        grpc_slice_buffer_add(&buffer->data.raw.slice_buffer,
                              grpc_slice_new_with_user_data((void *)piece->data, piece->size,
                                                            vd_unref, piece->owner));
    }
    rope->pieces.count = 0; /* The slices have the references now. */
    vd_rope_clear(rope);
    return buffer;
}

vd_reader vd_received_open(vd_received *received)
{
    if (!received->buffer)
        return (vd_reader){0};
    const grpc_slice_buffer *slices = &received->buffer->data.raw.slice_buffer;
    for (size_t i = 0; i < slices->count; i++)
        VD_PUSH(&received->pieces, (vd_piece){GRPC_SLICE_START_PTR(slices->slices[i]),
                                              GRPC_SLICE_LENGTH(slices->slices[i]), NULL});
    return vd_reader_of(received->pieces.items, received->pieces.count);
}

void vd_received_release(vd_received *received)
{
    if (received->buffer)
        grpc_byte_buffer_destroy(received->buffer);
    free(received->pieces.items);
    *received = (vd_received){0};
}
