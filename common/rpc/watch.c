/* A thread goes round the calls that are under way, and counts for each how long its peer has been
 * silent. Any message or answer ends a silence. After each fifth of the timeout the peer is sent a
 * health check: the first on the calls' own connection, which shows up one that is half open, and
 * the later ones on new connections, where no large message is ahead of them.
 *
 * A round counts for at most two periods, and for nothing if our own I/O thread was away. So time
 * in which this process was frozen, starved or deaf is held against no peer. */
#include <string.h>

#include "common/log.h"
#include "common/rpc/runtime.h"

static const vd_time period = 100 * VD_MILLISECOND;
enum { CHECKS_PER_TIMEOUT = 5 };

/* A client has no address to check, so gRPC pings it. Its answer may queue behind a large message,
 * or wait for the poll that an idle gRPC client makes every five seconds. */
enum { TIMEOUTS_PER_PING = 6 };
static const vd_time least_ping_wait = 15 * VD_SECOND, least_ack_wait = 2 * VD_SECOND;

typedef VD_VEC(vd_channel *) channels;

static vd_time span_of(const vd_watcher *w)
{
    return w->timeout ? w->timeout : VD_DEFAULT_PEER_TIMEOUT;
}

static grpc_arg setting(const char *name, int64_t value)
{
    /* gRPC takes INT32_MAX for "off". */
    return (grpc_arg){GRPC_ARG_INTEGER, (char *)name,
                      .value.integer = (int)VD_MIN(value, INT32_MAX - 1)};
}

/* The keepalive timeout is also the socket's limit for bytes that are not acknowledged. A channel
 * needs that: cancelling a call does not end a write that is stuck. It sends no pings, for which a
 * stock server would drop it. */
size_t vd_watch_settings(const vd_rpc *rpc, bool serves, grpc_arg *settings)
{
    vd_time timeout = rpc->watcher.timeout;
    if (!timeout)
        return 0;
    vd_time wait = serves ? VD_MAX(timeout, least_ping_wait / TIMEOUTS_PER_PING)
                          : VD_MAX(timeout, least_ack_wait);
    settings[0] = setting(GRPC_ARG_KEEPALIVE_TIME_MS, serves ? wait / VD_MILLISECOND : INT32_MAX);
    settings[1] = setting(GRPC_ARG_KEEPALIVE_TIMEOUT_MS,
                          wait / VD_MILLISECOND * (serves ? TIMEOUTS_PER_PING : 1));
    settings[2] = setting(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    return serves ? VD_WATCH_SETTINGS : VD_WATCH_SETTINGS - 1;
}

void vd_watch_begin(vd_watched *watched, vd_channel *channel)
{
    vd_watcher *w = &vd_channel_rpc(channel)->watcher;
    watched->channel = vd_ref(channel);
    pthread_mutex_lock(&w->mutex);
    watched->previous = &w->calls;
    watched->next = w->calls.next;
    watched->previous->next = watched->next->previous = watched;
    pthread_mutex_unlock(&w->mutex);
}

void vd_watch_end(vd_watched *watched)
{
    if (!watched->channel)
        return;
    vd_watcher *w = &vd_channel_rpc(watched->channel)->watcher;
    pthread_mutex_lock(&w->mutex);
    watched->previous->next = watched->next;
    watched->next->previous = watched->previous;
    pthread_mutex_unlock(&w->mutex);
    vd_unref(watched->channel);
    watched->channel = NULL;
}

/* A stock TensorFlow task answers a health check with UNIMPLEMENTED, from its network threads. That
 * is a better sign than GetStatus, which waits there for a compute thread. */
void vd_watch_note(vd_channel *channel, vd_code outcome)
{
    if (outcome == VD_UNAVAILABLE || outcome == VD_CANCELLED || outcome == VD_DEADLINE_EXCEEDED)
        return;
    vd_pulse *pulse = vd_channel_pulse(channel);
    atomic_store_explicit(&pulse->has_answered, true, memory_order_relaxed);
    atomic_store_explicit(&pulse->is_heard, true, memory_order_relaxed);
}

static void checked(void *channel, const vd_error *status, vd_reader response)
{
    (void)response;
    vd_watch_note(channel, status->code);
    vd_unref(channel);
}

static void check(vd_rpc *rpc, vd_channel *channel, bool connects_anew)
{
    vd_channel *way =
        connects_anew ? vd_channel_new(rpc, vd_channel_address(channel)) : vd_ref(channel);
    vd_call_options options = {.deadline = vd_now() + span_of(&rpc->watcher), .unwatched = true};
    vd_error err;
    if (vd_channel_start(way, VD_HEALTH_CHECK_PATH, &(vd_rope){0}, &options, checked,
                         vd_ref(channel), NULL, &err) != VD_OK)
        vd_unref(channel);
    vd_unref(way);
}

static bool is_expected(const vd_watched *call)
{
    return !call->may_be_absent || vd_channel_pulse(call->channel)->has_answered;
}

/* The calls on `channel` whose peer should be there, or all the calls to `address` if that is
 * given. */
static void give_up(vd_watcher *w, const vd_channel *channel, const char *address,
                    const vd_error *why)
{
    pthread_mutex_lock(&w->mutex);
    for (vd_watched *call = w->calls.next; call != &w->calls; call = call->next) {
        if (address ? strcmp(vd_channel_address(call->channel), address) == 0
                    : call->channel == channel && is_expected(call)) {
            vd_channel_disconnect(call->channel);
            call->silence = 0;
            call->give_up(call, why);
        }
    }
    pthread_mutex_unlock(&w->mutex);
}

void vd_rpc_give_up(vd_rpc *rpc, const char *address, const char *reason)
{
    vd_error why;
    vd_error_set(&why, VD_UNAVAILABLE, "%s", reason);
    give_up(&rpc->watcher, NULL, address, &why);
}

/* Gives each channel in use the longest silence of its calls, those that expect the peer first. */
static channels count_silence(vd_watcher *w, vd_time elapsed)
{
    channels used = {0};
    w->round++;
    pthread_mutex_lock(&w->mutex);
    for (vd_watched *call = w->calls.next; call != &w->calls; call = call->next) {
        vd_pulse *pulse = vd_channel_pulse(call->channel);
        if (pulse->round != w->round) {
            pulse->round = w->round;
            pulse->was_heard = atomic_exchange(&pulse->is_heard, false);
            pulse->is_expected = false;
            pulse->silence = 0;
            VD_PUSH(&used, vd_ref(call->channel));
        }
        call->silence = pulse->was_heard ? 0 : call->silence + elapsed;
        bool expected = is_expected(call);
        if (expected > pulse->is_expected ||
            (expected == pulse->is_expected && call->silence > pulse->silence)) {
            pulse->is_expected = expected;
            pulse->silence = call->silence;
        }
    }
    pthread_mutex_unlock(&w->mutex);
    return used;
}

static void judge(vd_rpc *rpc, vd_channel *channel, vd_time elapsed)
{
    vd_watcher *w = &rpc->watcher;
    const vd_pulse *pulse = vd_channel_pulse(channel);
    vd_time span = span_of(w), interval = span / CHECKS_PER_TIMEOUT;
    vd_time silence = pulse->silence, before = VD_MAX(silence - elapsed, 0);
    if (pulse->is_expected && silence >= span && (w->timeout || before < span)) {
        vd_error why;
        vd_error_set(&why, VD_UNAVAILABLE,
                     "%s has not answered for %g s: it is dead, frozen or cut off",
                     vd_channel_address(channel), (double)span / VD_SECOND);
        if (w->timeout)
            give_up(w, channel, NULL, &why);
        else
            vd_log(w->who, "%s", why.message);
    } else if (silence / interval != before / interval || (!pulse->is_expected && !before)) {
        check(rpc, channel, pulse->is_expected && before >= interval);
    }
}

static void go_round(void *context, vd_time now)
{
    vd_rpc *rpc = context;
    vd_watcher *w = &rpc->watcher;
    vd_time elapsed = VD_MIN(now - w->last_round, 2 * period);
    w->last_round = now;
    if (!vd_rpc_stand_in(rpc))
        return;
    channels used = count_silence(w, elapsed);
    for (size_t i = 0; i < used.count; i++) {
        judge(rpc, used.items[i], elapsed);
        vd_unref(used.items[i]);
    }
    free(used.items);
}

void vd_rpc_set_peer_timeout(vd_rpc *rpc, const char *who, vd_time timeout)
{
    vd_watcher *w = &rpc->watcher;
    pthread_mutex_lock(&w->mutex);
    free(w->who);
    w->who = vd_strdup(who);
    w->timeout = timeout ? VD_MAX(timeout, VD_LEAST_PEER_TIMEOUT) : 0;
    pthread_mutex_unlock(&w->mutex);
}

void vd_watcher_start(vd_rpc *rpc)
{
    vd_watcher *w = &rpc->watcher;
    pthread_mutex_init(&w->mutex, NULL);
    pthread_mutex_init(&w->polling, NULL);
    w->timeout = VD_DEFAULT_PEER_TIMEOUT;
    w->calls.previous = w->calls.next = &w->calls;
    w->last_round = vd_now();
    w->ticker = vd_ticker_start(period, go_round, rpc);
}

void vd_watcher_stop(vd_rpc *rpc)
{
    vd_ticker_stop(rpc->watcher.ticker);
}

void vd_watcher_end(vd_watcher *watcher)
{
    pthread_mutex_destroy(&watcher->mutex);
    pthread_mutex_destroy(&watcher->polling);
    free(watcher->set_aside.items);
    free(watcher->who);
}
