/* Steps and barriers. */
#include "api/parameters/client.h"

/* Sends BEGIN or COMMIT until the pace gives the next turn, which is put in `next`. */
static vd_code ask_pace(varden_client *client, Varden__V1__Request__Operation operation,
                        Varden__V1__Turn *next, vd_error *err)
{
    for (bool has_turn = false; !has_turn;) {
        varden_transfer *transfer = vd_transfer_new(client, operation);
        vd_errand *errand = &transfer->errands[client->pace_server];
        errand->is_needed = true;
        errand->request.wait_ms = vd_client_poll_ms(client);
        vd_transfer_send(transfer);
        vd_code rc = vd_transfer_await(transfer, err);
        if (rc == VD_OK) {
            has_turn = !*errand->response->waiting_for;
            next->run = errand->response->run;
            next->step = errand->response->step;
            rc = has_turn ? VD_OK
                          : vd_client_keep_waiting(client, errand->response->waiting_for, err);
        }
        vd_transfer_free(transfer);
        VD_TRY(rc);
    }
    free(client->waiting_for);
    client->waiting_for = NULL;
    return VD_OK;
}

/* The client moves on only once every server has, so that a failed call can be repeated. */
static vd_code take_turn(varden_client *client, Varden__V1__Request__Operation operation,
                         vd_error *err)
{
    Varden__V1__Turn before = client->turn, next = before;
    VD_TRY(ask_pace(client, operation, &next, err));
    client->turn = next;
    varden_mode mode = client->options.mode;
    bool reaches = mode == VARDEN_SYNC || (mode == VARDEN_STALE && next.run != before.run);
    varden_transfer *transfer = vd_transfer_new(client, VD_CLIENT_OPERATION(REACH));
    for (int i = 0; i < client->servers; i++)
        transfer->errands[i].is_needed = reaches && i != client->pace_server;
    vd_transfer_send(transfer);
    vd_code rc = vd_transfer_await(transfer, err);
    vd_transfer_free(transfer);
    if (rc == VD_OK)
        client->turns++;
    else
        client->turn = before;
    return rc;
}

vd_code vd_client_begin_steps(varden_client *client, vd_error *err)
{
    return take_turn(client, VD_CLIENT_OPERATION(BEGIN), err);
}

int64_t varden_client_step(const varden_client *client)
{
    return client->turn.step;
}

static vd_code end_step(varden_client *client, vd_error *err)
{
    VD_TRY(vd_client_settle(client, err));
    /* An async client that never counts steps must not disturb those that train. */
    if (!client->turn.run && client->options.mode == VARDEN_ASYNC)
        VD_TRY(vd_client_begin_steps(client, err));
    return take_turn(client, VD_CLIENT_OPERATION(COMMIT), err);
}

varden_code varden_client_end_step(varden_client *client, varden_status *status)
{
    vd_error err;
    vd_client_begin_call(client);
    return vd_api_report(status, end_step(client, &err), &err);
}

static vd_code pass_barrier(varden_client *client, const char *name, vd_error *err)
{
    VD_TRY(vd_client_settle(client, err));
    Varden__V1__BarrierRequest request = VARDEN__V1__BARRIER_REQUEST__INIT;
    request.name = (char *)(name ? name : "");
    request.party = client->turn.replica;
    request.parties = client->turn.replicas;
    request.client = client->id;
    request.sequence = client->barriers + 1;
    for (bool has_passed = false; !has_passed;) {
        request.wait_ms = vd_client_poll_ms(client);
        vd_arena *arena = vd_arena_new();
        Varden__V1__BarrierResponse *response;
        vd_code rc = vd_client_call(client, 0, VD_PARAMETERS_METHOD("Barrier"), &request, arena,
                                    &varden__v1__barrier_response__descriptor, &response, err);
        if (rc == VD_OK && !(has_passed = response->passed))
            rc = vd_client_keep_waiting(client, response->waiting_for, err);
        vd_unref(arena);
        VD_TRY(rc);
    }
    client->barriers++;
    return VD_OK;
}

varden_code varden_client_barrier(varden_client *client, const char *name, varden_status *status)
{
    vd_error err;
    vd_client_begin_call(client);
    return vd_api_report(status, pass_barrier(client, name, &err), &err);
}
