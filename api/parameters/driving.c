/* Who runs gRPC's events, and how long a caller waits. */
#include "api/parameters/client.h"

#include "common/log.h"

static const vd_time longest_turn = 100 * VD_MILLISECOND, first_report = 5 * VD_SECOND;

/* With the mutex held, which is let go meanwhile. */
static void drive(varden_client *client, vd_time until)
{
    until = VD_MIN(until, client->next_retry);
    client->is_driven = true;
    pthread_mutex_unlock(&client->mutex);
    vd_rpc_drive(client->rpc, until);
    pthread_mutex_lock(&client->mutex);
    client->is_driven = false;
    if (client->next_retry != VD_NEVER)
        vd_server_lines_tend(client, vd_now());
}

/* Once it drives it goes on, even for a caller that waits: handing over and back would cost more.
 */
void *vd_client_attend(void *argument)
{
    varden_client *client = argument;
    pthread_mutex_lock(&client->mutex);
    while (!client->is_closing) {
        if (client->is_driven || !client->unanswered) {
            pthread_cond_wait(&client->attendant_is_wanted, &client->mutex);
            continue;
        }
        drive(client, vd_now() + longest_turn);
        const vd_awaited *awaited = client->awaited;
        if (awaited &&
            (!client->unanswered || awaited->next_look(awaited->context, vd_now()) != VD_NEVER))
            pthread_cond_signal(&client->caller_is_wanted);
    }
    pthread_mutex_unlock(&client->mutex);
    return NULL;
}

void vd_client_leave_unattended(varden_client *client)
{
    pthread_mutex_lock(&client->mutex);
    bool is_wanted = client->unanswered && !client->is_driven;
    pthread_mutex_unlock(&client->mutex);
    if (is_wanted)
        pthread_cond_signal(&client->attendant_is_wanted);
}

void vd_client_begin_call(varden_client *client)
{
    client->began = vd_now();
    client->deadline = vd_deadline_in(client->options.timeout_ms);
    client->next_report = first_report;
    free(client->waiting_for);
    client->waiting_for = NULL;
}

static void report(varden_client *client, const vd_awaited *awaited, vd_time now)
{
    vd_error text;
    vd_error_set(&text, VD_OK, "after %lld s, still waiting for ",
                 (long long)((now - client->began) / VD_SECOND));
    awaited->explain(awaited->context, &text);
    vd_log("client", "%s", text.message);
    client->next_report *= 2;
}

vd_code vd_client_await(varden_client *client, const vd_awaited *awaited, bool may_time_out,
                        vd_error *err)
{
    vd_time deadline = may_time_out ? client->deadline : VD_NEVER;
    vd_code rc = VD_OK;
    pthread_mutex_lock(&client->mutex);
    client->awaited = awaited;
    for (vd_time now, until; (until = awaited->next_look(awaited->context, now = vd_now()));) {
        if (now >= deadline) {
            rc = vd_fail(err, VD_DEADLINE_EXCEEDED, "Timed out waiting for ");
            awaited->explain(awaited->context, err);
            break;
        }
        if (now - client->began >= client->next_report)
            report(client, awaited, now);
        until = VD_MIN(until, VD_MIN(deadline, now + longest_turn));
        if (client->is_driven)
            vd_wait_until(&client->caller_is_wanted, &client->mutex, until);
        else
            drive(client, until);
    }
    client->awaited = NULL;
    pthread_mutex_unlock(&client->mutex);
    vd_client_leave_unattended(client);
    return rc;
}

uint32_t vd_client_poll_ms(const varden_client *client)
{
    vd_time left = VD_MIN(client->deadline - vd_now(), 2 * VD_SECOND);
    return (uint32_t)VD_MAX(left / 2 / VD_MILLISECOND, 1);
}

vd_code vd_client_keep_waiting(varden_client *client, const char *whom, vd_error *err)
{
    free(client->waiting_for);
    client->waiting_for = vd_strdup(whom);
    if (vd_now() < client->deadline)
        return VD_OK;
    return vd_fail(err, VD_DEADLINE_EXCEEDED, "Timed out waiting for %s", whom);
}
