/* Unary calls, repeated until they are answered. */
#include "api/parameters/client.h"

typedef struct {
    varden_client *client;
    const char *address;
    vd_arena *arena;
    const ProtobufCMessageDescriptor *type;
    void *response;
    bool is_answered;
    vd_time retry_at;
    vd_error status; /* Of the latest attempt that has ended. */
} call;

static void answered(void *context, const vd_error *status, vd_reader response)
{
    call *c = context;
    pthread_mutex_lock(&c->client->mutex);
    c->status = *status;
    if (status->code == VD_OK)
        c->status.code = vd_reader_unpack(response, c->arena, c->type, c->response, &c->status);
    c->is_answered = true;
    pthread_mutex_unlock(&c->client->mutex);
}

static vd_time until_answered(void *context, vd_time now)
{
    (void)now;
    return ((call *)context)->is_answered ? 0 : VD_NEVER;
}

static vd_time until_retry(void *context, vd_time now)
{
    const call *c = context;
    return now >= c->retry_at ? 0 : c->retry_at;
}

static void explain(void *context, vd_error *text)
{
    const call *c = context;
    if (c->status.code == VD_OK && c->client->waiting_for)
        vd_error_append(text, "%s", c->client->waiting_for);
    else
        vd_error_append(text, "the task at %s to answer", c->address);
    if (c->status.code != VD_OK)
        vd_error_append(text, " (%s)", c->status.message);
}

static vd_code attempt(call *c, vd_channel *channel, const char *path, const void *request,
                       vd_error *err)
{
    vd_rope body = {0};
    vd_rope_append_message(&body, request);
    c->is_answered = false;
    /* The server learns the deadline, and a little before it says whom it was waiting for. */
    vd_call_options options = {.deadline = c->client->deadline};
    vd_outgoing *outgoing;
    VD_TRY(vd_channel_start(channel, path, &body, &options, answered, c, &outgoing, err));
    vd_awaited answer = {until_answered, explain, c};
    vd_code rc = vd_client_await(c->client, &answer, true, err);
    if (rc != VD_OK) {
        vd_outgoing_cancel(outgoing);
        vd_code ended = vd_client_await(c->client, &answer, false, err);
        (void)ended;
    }
    vd_unref(outgoing);
    return rc;
}

static bool epoch_is_over(varden_client *client)
{
    pthread_mutex_lock(&client->mutex);
    vd_client_probe(client, vd_now());
    bool is_over = client->epoch_is_over;
    pthread_mutex_unlock(&client->mutex);
    return is_over;
}

vd_code vd_client_call(varden_client *client, int server, const char *path, const void *request,
                       vd_arena *arena, const ProtobufCMessageDescriptor *response_type,
                       void *response, vd_error *err)
{
    const vd_server_line *line = server == VD_TARGET ? NULL : &client->lines[server];
    call c = {client, line ? line->address : client->address, arena, response_type, response};
    for (int failures = 1;; failures += failures < INT16_MAX) {
        VD_TRY(attempt(&c, line ? line->channel : client->channel, path, request, err));
        if (c.status.code != VD_UNAVAILABLE)
            break;
        if (line && failures > 1 && epoch_is_over(client))
            return vd_fail(err, VD_ABORTED, "A ps has restarted since this client joined");
        c.retry_at = vd_now() + vd_retry_pause(failures);
        VD_TRY(vd_client_await(client, &(vd_awaited){until_retry, explain, &c}, true, err));
    }
    *err = c.status;
    if (err->code == VD_DEADLINE_EXCEEDED && !strstr(err->message, "waiting for")) {
        c.status.code = VD_OK;
        vd_error_set(err, VD_DEADLINE_EXCEEDED, "Timed out waiting for ");
        explain(&c, err);
    } else if (err->code == VD_UNIMPLEMENTED || err->code == VD_UNAUTHENTICATED) {
        vd_error_wrap(err, err->code, "calling %s at %s", path, c.address);
    }
    return err->code;
}
