/* The stream to each server. Errands stay in line until they are answered, so after a broken
 * connection all of them are simply sent again: the server knows which pushes it has had. */
#include "api/parameters/client.h"

#include <stdio.h>

#include "common/wire/unpack.h"

/* Streams that fail in a row, about a second's worth, before the target is asked about it. */
enum { FAILURES_BEFORE_PROBE = 6 };
static const vd_time first_pause = 10 * VD_MILLISECOND, longest_pause = 250 * VD_MILLISECOND,
                     probe_interval = VD_SECOND;

/* One stream. It ends with its on_close, which may be after its line has let go of it. */
typedef struct vd_connection {
    varden_client *client;
    vd_server_line *line; /* NULL from then on. */
    vd_stream *stream;
    vd_errand *unsent; /* The first that has not left whole. */
    int in_flight;
    bool is_writing, has_sent_header, has_response;
    /* Asking gRPC for the next message makes it send a window update, which is a packet of its own
     * unless a request has just carried it. So nothing is read while no answer is due. */
    bool is_held;
} connection;

static bool is_worth_retrying(vd_code code)
{
    /* gRPC reports some broken connections with the last three. */
    return code == VD_UNAVAILABLE || code == VD_CANCELLED || code == VD_UNKNOWN ||
           code == VD_INTERNAL;
}

vd_time vd_retry_pause(int failures)
{
    return failures <= 1 ? 0 : VD_MIN(first_pause << VD_MIN(failures - 2, 8), longest_pause);
}

static void finish_first(vd_server_line *line, const vd_error *failure)
{
    varden_transfer *transfer = line->first->transfer;
    line->first = line->first->next;
    if (failure && !transfer->failure)
        transfer->failure = vd_arena_copy(transfer->arena, failure, sizeof *failure);
    transfer->unanswered--;
    line->client->unanswered--;
}

static void let_go(vd_server_line *line, const vd_error *why)
{
    if (line->connection) {
        line->connection->line = NULL;
        vd_stream_close(line->connection->stream, why);
        line->connection = NULL;
    }
}

static void fail_line(vd_server_line *line, const vd_error *why)
{
    let_go(line, why);
    while (line->first)
        finish_first(line, why);
}

static void write_next(connection *c)
{
    vd_errand *errand = c->unsent;
    if (c->is_writing || !errand || (!c->has_sent_header && c->in_flight == VD_PUSH_WINDOW))
        return;
    if (!c->has_sent_header) {
        c->in_flight++;
        vd_payload_rewind(&errand->out);
    }
    vd_rope frame = vd_payload_next_frame(&errand->out, VD_REQUEST_FIELD,
                                          c->has_sent_header ? NULL : &errand->request);
    errand->request.is_retry = true;
    c->has_sent_header = !vd_payload_is_through(&errand->out);
    if (!c->has_sent_header)
        c->unsent = errand->next;
    c->is_writing = true;
    vd_stream_write(c->stream, &frame);
    if (c->is_held)
        vd_stream_resume(c->stream);
    c->is_held = false;
}

static void on_writable(void *context)
{
    connection *c = context;
    pthread_mutex_lock(&c->client->mutex);
    c->is_writing = false;
    if (c->line)
        write_next(c);
    pthread_mutex_unlock(&c->client->mutex);
}

static vd_code begin_response(connection *c, vd_errand *errand, vd_reader header, vd_error *err)
{
    VD_TRY(vd_reader_unpack(header, errand->transfer->arena, &varden__v1__response__descriptor,
                            &errand->response, err));
    size_t size = errand->response->code ? 0 : errand->in.size;
    if (errand->response->payload_size != size)
        return vd_fail(err, VD_DATA_LOSS, "it has %llu bytes in place of %zu",
                       (unsigned long long)errand->response->payload_size, size);
    vd_payload_rewind(&errand->in);
    c->has_response = true;
    return VD_OK;
}

static vd_code take_frame(connection *c, vd_reader message, vd_error *err)
{
    vd_server_line *line = c->line;
    vd_errand *errand = line->first;
    vd_frame_parts frame;
    VD_TRY(vd_split_frame(message, VD_RESPONSE_FIELD, &frame, err));
    if (errand == c->unsent || frame.has_header == c->has_response)
        return vd_fail(err, VD_DATA_LOSS, "a frame is out of place");
    if (frame.has_header)
        VD_TRY(begin_response(c, errand, frame.header, err));
    VD_TRY(vd_payload_fill(&errand->in, frame.data, err));
    const Varden__V1__Response *response = errand->response;
    if (!response->code && !vd_payload_is_through(&errand->in))
        return VD_OK;
    if (response->code)
        vd_error_set(err, vd_code_from_wire(response->code), "%s", response->message);
    finish_first(line, response->code ? err : NULL);
    line->failures = 0;
    c->has_response = false;
    c->in_flight--;
    if ((c->is_held = !line->first))
        vd_stream_hold(c->stream);
    write_next(c);
    return VD_OK;
}

static void on_message(void *context, vd_reader message)
{
    connection *c = context;
    vd_error err;
    pthread_mutex_lock(&c->client->mutex);
    if (c->line && take_frame(c, message, &err) != VD_OK) {
        vd_error_wrap(&err, err.code, "An answer from %s is not valid", c->line->address);
        fail_line(c->line, &err);
    }
    pthread_mutex_unlock(&c->client->mutex);
}

static void lose_connection(vd_server_line *line, const vd_error *status)
{
    varden_client *client = line->client;
    line->connection = NULL;
    if (status->code != VD_OK && !is_worth_retrying(status->code)) {
        vd_error why = *status;
        vd_error_wrap(&why, why.code, "calling the ps at %s", line->address);
        fail_line(line, &why);
        return;
    }
    snprintf(line->trouble, sizeof line->trouble, "%.*s", (int)sizeof line->trouble - 1,
             status->code ? status->message : "it closed the stream");
    line->failures += line->failures < INT16_MAX;
    line->retry_at = vd_now() + vd_retry_pause(line->failures);
    client->next_retry = VD_MIN(client->next_retry, line->retry_at);
}

static void on_close(void *context, const vd_error *status)
{
    connection *c = context;
    pthread_mutex_lock(&c->client->mutex);
    if (c->line)
        lose_connection(c->line, status);
    pthread_mutex_unlock(&c->client->mutex);
    vd_unref(c->stream);
    free(c);
}

static void connect_line(vd_server_line *line)
{
    static const vd_stream_events events = {on_message, on_writable, on_close};
    connection *c = VD_NEW(connection);
    *c = (connection){line->client, line,
                      vd_stream_new(line->channel, VD_PARAMETERS_METHOD("Exchange")), line->first};
    if (vd_stream_start(c->stream, &events, c)) {
        line->connection = c;
        write_next(c);
    } else {
        vd_unref(c->stream);
        free(c);
    }
}

void vd_server_line_send(vd_server_line *line, vd_errand *errand)
{
    Varden__V1__Request__Operation operation = errand->request.operation;
    if (operation == VD_CLIENT_OPERATION(PUSH) || operation == VD_CLIENT_OPERATION(ASSIGN))
        errand->request.sequence = ++line->sequence;
    bool is_first = !line->first;
    *(is_first ? &line->first : &line->last->next) = errand;
    line->last = errand;
    line->client->unanswered++;
    errand->transfer->unanswered++;
    connection *c = line->connection;
    if (c) {
        c->unsent = c->unsent ? c->unsent : errand;
        write_next(c);
    } else if (is_first) {
        connect_line(line);
    }
}

void vd_server_lines_tend(varden_client *client, vd_time now)
{
    if (now < client->next_retry)
        return;
    client->next_retry = VD_NEVER;
    for (vd_server_line *line = client->lines; line < client->lines + client->servers; line++) {
        if (line->connection || !line->first)
            continue;
        if (line->failures >= FAILURES_BEFORE_PROBE)
            vd_client_probe(client, now);
        if (now >= line->retry_at)
            connect_line(line);
        else
            client->next_retry = VD_MIN(client->next_retry, line->retry_at);
    }
}

static void probe_answered(void *context, const vd_error *status, vd_reader response)
{
    static const vd_error over = {VD_ABORTED, "A ps has restarted since this client joined"};
    varden_client *client = context;
    vd_arena *arena = vd_arena_new();
    Varden__V1__JoinResponse *joined;
    vd_error err;
    pthread_mutex_lock(&client->mutex);
    bool is_current = client->is_probing;
    client->is_probing = false;
    if (is_current && (status->code == VD_FAILED_PRECONDITION ||
                       (status->code == VD_OK &&
                        vd_reader_unpack(response, arena, &varden__v1__join_response__descriptor,
                                         &joined, &err) == VD_OK &&
                        joined->epoch != client->epoch))) {
        client->epoch_is_over = true;
        vd_server_lines_abandon(client, &over);
    }
    pthread_mutex_unlock(&client->mutex);
    vd_unref(arena);
}

void vd_client_probe(varden_client *client, vd_time now)
{
    if (client->is_probing || now < client->next_probe)
        return;
    client->next_probe = now + probe_interval;
    Varden__V1__JoinRequest request = VARDEN__V1__JOIN_REQUEST__INIT;
    request.epoch = client->epoch;
    vd_rope body = {0};
    vd_rope_append_message(&body, &request);
    vd_error err;
    client->is_probing = vd_channel_start(client->channel, VD_PARAMETERS_METHOD("Join"), &body,
                                          NULL, probe_answered, client, NULL, &err) == VD_OK;
}

void vd_server_lines_abandon(varden_client *client, const vd_error *why)
{
    for (int i = 0; i < client->servers; i++)
        if (client->lines[i].first)
            fail_line(&client->lines[i], why);
}

void vd_server_lines_close(varden_client *client)
{
    static const vd_error closed = {VD_CANCELLED, "The client has left its servers"};
    for (int i = 0; i < client->servers; i++) {
        fail_line(&client->lines[i], &closed);
        vd_unref(client->lines[i].channel);
        free(client->lines[i].address);
    }
    free(client->lines);
    client->lines = NULL;
    client->servers = 0;
    client->is_probing = client->epoch_is_over = false;
}

void vd_server_lines_open(varden_client *client, char *const *addresses, int count)
{
    vd_server_lines_close(client);
    client->lines = vd_alloc((size_t)count, sizeof *client->lines);
    client->servers = count;
    for (int i = 0; i < count; i++) {
        bool is_target = !*addresses[i];
        client->lines[i] = (vd_server_line){
            client, vd_strdup(is_target ? client->address : addresses[i]),
            is_target ? vd_ref(client->channel) : vd_channel_new(client->rpc, addresses[i])};
    }
}
