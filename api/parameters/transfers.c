/* A pull, a push or another request to several servers, from its start to its outcome. */
#include "api/parameters/client.h"

#include "api/parameters/rows.h"

/* gRPC may let go of lent memory on a thread of its own, which is no event. */
static const vd_time loan_check = VD_MILLISECOND;

varden_transfer *vd_transfer_new(varden_client *client, Varden__V1__Request__Operation operation)
{
    vd_arena *arena = vd_arena_new();
    varden_transfer *transfer = vd_arena_alloc(arena, 1, sizeof *transfer);
    *transfer = (varden_transfer){client, NULL, client->transfers, arena, operation};
    if (transfer->next)
        transfer->next->previous = transfer;
    client->transfers = transfer;
    transfer->servers = client->servers;
    transfer->errands = vd_arena_alloc(arena, (size_t)client->servers, sizeof(vd_errand));
    for (int i = 0; i < client->servers; i++)
        transfer->errands[i].request = (Varden__V1__Request)VARDEN__V1__REQUEST__INIT;
    return transfer;
}

void vd_transfer_send(varden_transfer *transfer)
{
    varden_client *client = transfer->client;
    bool has_turn =
        transfer->operation >= VD_CLIENT_OPERATION(BEGIN) ||
        (transfer->operation == VD_CLIENT_OPERATION(PUSH) && client->options.mode != VARDEN_ASYNC);
    Varden__V1__Turn *turn =
        has_turn ? vd_arena_copy(transfer->arena, &client->turn, sizeof *turn) : NULL;
    pthread_mutex_lock(&client->mutex);
    for (int i = 0; i < transfer->servers; i++) {
        vd_errand *errand = &transfer->errands[i];
        if (!errand->is_needed)
            continue;
        errand->transfer = transfer;
        Varden__V1__Request *request = &errand->request;
        request->operation = transfer->operation;
        request->items = errand->items.items;
        request->n_items = errand->items.count;
        request->payload_size = errand->out.size;
        request->epoch = client->epoch;
        request->turn = turn;
        request->client = client->id;
        vd_server_line_send(&client->lines[i], errand);
    }
    pthread_mutex_unlock(&client->mutex);
}

static vd_time until_done(void *context, vd_time now)
{
    const varden_transfer *transfer = context;
    if (transfer->unanswered)
        return VD_NEVER;
    return transfer->loan && !vd_is_sole_reference(transfer->loan) ? now + loan_check : 0;
}

static void explain(void *context, vd_error *text)
{
    const varden_transfer *transfer = context;
    const varden_client *client = transfer->client;
    const char *separator = "";
    for (int i = 0; i < client->servers; i++) {
        const vd_server_line *line = &client->lines[i];
        const vd_errand *errand = line->first;
        while (errand && errand->transfer != transfer)
            errand = errand->next;
        if (!errand)
            continue;
        if (client->waiting_for && !line->failures)
            vd_error_append(text, "%s%s", separator, client->waiting_for);
        else
            vd_error_append(text, "%sps %d at %s to answer", separator, i, line->address);
        if (line->failures)
            vd_error_append(text, " (%s)", line->trouble);
        separator = ", and ";
    }
    if (!*separator)
        vd_error_append(text, "a broken connection to let go of a push");
}

vd_code vd_transfer_await(varden_transfer *transfer, vd_error *err)
{
    varden_client *client = transfer->client;
    if (vd_client_await(client, &(vd_awaited){until_done, explain, transfer}, true, err) != VD_OK) {
        /* Answers come in order, so whatever shares a stream with it cannot go on either. */
        pthread_mutex_lock(&client->mutex);
        vd_server_lines_abandon(client, err);
        pthread_mutex_unlock(&client->mutex);
    }
    if (!transfer->failure)
        return VD_OK;
    *err = *transfer->failure;
    return err->code;
}

void vd_transfer_free(varden_transfer *transfer)
{
    *(transfer->previous ? &transfer->previous->next : &transfer->client->transfers) =
        transfer->next;
    if (transfer->next)
        transfer->next->previous = transfer->previous;
    for (int i = 0; i < transfer->servers; i++) {
        vd_payload_clear(&transfer->errands[i].out);
        vd_payload_clear(&transfer->errands[i].in);
    }
    vd_unref(transfer->loan);
    vd_unref(transfer->arena);
}

vd_code vd_client_settle(varden_client *client, vd_error *err)
{
    for (varden_transfer *t = client->transfers; t; t = t->next) {
        vd_code rc = vd_transfer_await(t, err);
        if (rc != VD_OK &&
            (t->operation == VD_CLIENT_OPERATION(PUSH) || vd_now() >= client->deadline))
            return rc;
    }
    return VD_OK;
}

/* A push that has failed may be made again in the same step. */
static void unmark(const varden_transfer *transfer)
{
    for (size_t i = 0; i < transfer->pushed.count; i++)
        if (transfer->pushed.items[i]->pushed_by == transfer)
            transfer->pushed.items[i]->pushed_in = 0;
}

static vd_code start(varden_client *client, Varden__V1__Request__Operation operation, size_t count,
                     const varden_item *items, varden_transfer **out, vd_error *err)
{
    if (count && !items)
        return vd_fail(err, VD_INVALID_ARGUMENT, "The items are NULL");
    varden_transfer *transfer = vd_transfer_new(client, operation);
    vd_code rc = VD_OK;
    for (size_t i = 0; rc == VD_OK && i < count; i++)
        rc = vd_transfer_add_item(transfer, &items[i], err);
    if (rc != VD_OK) {
        unmark(transfer);
        vd_transfer_free(transfer);
        return rc;
    }
    vd_transfer_send(transfer);
    *out = transfer;
    return VD_OK;
}

static vd_code finish(varden_transfer *transfer, vd_error *err)
{
    vd_code rc = vd_transfer_await(transfer, err);
    for (size_t i = 0; rc == VD_OK && i < transfer->plans.count; i++)
        vd_row_plan_spread(transfer->plans.items[i]);
    if (rc != VD_OK)
        unmark(transfer);
    vd_transfer_free(transfer);
    return rc;
}

vd_code vd_transfer_items(varden_client *client, Varden__V1__Request__Operation operation,
                          size_t count, const varden_item *items, vd_error *err)
{
    varden_transfer *transfer;
    VD_TRY(start(client, operation, count, items, &transfer, err));
    return finish(transfer, err);
}

static varden_code blocking(varden_client *client, Varden__V1__Request__Operation operation,
                            size_t count, const varden_item *items, varden_status *status)
{
    vd_error err;
    vd_client_begin_call(client);
    return vd_api_report(status, vd_transfer_items(client, operation, count, items, &err), &err);
}

varden_code varden_pull(varden_client *client, size_t count, const varden_item *items,
                        varden_status *status)
{
    return blocking(client, VD_CLIENT_OPERATION(PULL), count, items, status);
}

varden_code varden_push(varden_client *client, size_t count, const varden_item *items,
                        varden_status *status)
{
    return blocking(client, VD_CLIENT_OPERATION(PUSH), count, items, status);
}

varden_code varden_client_assign(varden_client *client, size_t count, const varden_item *items,
                                 varden_status *status)
{
    return blocking(client, VD_CLIENT_OPERATION(ASSIGN), count, items, status);
}

static varden_transfer *unattended(varden_client *client, Varden__V1__Request__Operation operation,
                                   size_t count, const varden_item *items, varden_status *status)
{
    vd_error err;
    varden_transfer *transfer = NULL;
    vd_api_report(status, start(client, operation, count, items, &transfer, &err), &err);
    vd_client_leave_unattended(client);
    return transfer;
}

varden_transfer *varden_pull_start(varden_client *client, size_t count, const varden_item *items,
                                   varden_status *status)
{
    return unattended(client, VD_CLIENT_OPERATION(PULL), count, items, status);
}

varden_transfer *varden_push_start(varden_client *client, size_t count, const varden_item *items,
                                   varden_status *status)
{
    return unattended(client, VD_CLIENT_OPERATION(PUSH), count, items, status);
}

bool varden_transfer_is_done(const varden_transfer *transfer)
{
    pthread_mutex_lock(&transfer->client->mutex);
    bool is_done = until_done((void *)transfer, vd_now()) == 0;
    pthread_mutex_unlock(&transfer->client->mutex);
    return is_done;
}

varden_code varden_transfer_wait(varden_transfer *transfer, varden_status *status)
{
    static const vd_error never_started = {VD_INVALID_ARGUMENT, "The transfer is NULL"};
    if (!transfer)
        return vd_api_report(status, never_started.code, &never_started);
    vd_error err;
    vd_client_begin_call(transfer->client);
    return vd_api_report(status, finish(transfer, &err), &err);
}
