#include "master/orphans.h"

#include "common/log.h"
#include "common/rpc/watch.h"
#include "master/session.h"

/* Long enough to ride out most partitions. Rounds are counted, not seconds, so that time in which
 * this task was frozen is not. */
enum { ROUNDS_OF_GRACE = 12 };

/* gRPC clients hang up after half an hour with no call, and connect again for the next. */
static const vd_time idle_hang_up = 1200 * VD_SECOND;

/* What is known of one member as a master. */
typedef struct {
    atomic_bool is_asked, has_answered;
    atomic_int misses;
} standing;

struct vd_orphans {
    vd_master *master;
    standing *members;
    vd_time next_round;
};

vd_orphans *vd_orphans_new(vd_master *master)
{
    vd_orphans *orphans = VD_NEW(vd_orphans);
    *orphans = (vd_orphans){
        master, vd_alloc(master->worker->config.cluster->members.count, sizeof(standing))};
    return orphans;
}

void vd_orphans_free(vd_orphans *orphans)
{
    free(orphans->members);
    free(orphans);
}

static void answered(void *context, const vd_error *status, vd_reader response)
{
    (void)response;
    standing *s = context;
    if (status->code != VD_UNAVAILABLE) {
        s->has_answered = true;
        s->misses = 0;
    } else if (s->has_answered) {
        s->misses++;
    }
    s->is_asked = false;
}

static void ask(vd_worker *worker, const vd_member *member, standing *s)
{
    vd_error err;
    if (!atomic_exchange(&s->is_asked, true) &&
        vd_channel_start(vd_transport_callee(worker->transport, member).channel,
                         VD_HEALTH_CHECK_PATH, &(vd_rope){0}, NULL, answered, s, NULL,
                         &err) != VD_OK)
        s->is_asked = false;
}

/* A master that has never answered may be one that cannot be dialled from here, and is spared. */
static void check_masters(vd_orphans *orphans, bool is_round)
{
    vd_worker *worker = orphans->master->worker;
    const vd_cluster *cluster = worker->config.cluster;
    uint64_t *masters = vd_alloc(cluster->members.count, sizeof *masters);
    pthread_mutex_lock(&worker->mutex);
    for (vd_map_entry *e = worker->sessions.first; e; e = vd_map_next(e)) {
        const vd_worker_session *session = vd_map_value(e);
        int m = vd_cluster_find_text(cluster, session->master_task);
        if (m >= 0 && m != worker->config.member)
            masters[m] = session->master_incarnation;
    }
    pthread_mutex_unlock(&worker->mutex);
    for (size_t m = 0; m < cluster->members.count; m++) {
        const vd_member *member = &cluster->members.items[m];
        standing *s = &orphans->members[m];
        if (!masters[m]) {
            s->misses = 0;
        } else if (s->misses >= ROUNDS_OF_GRACE) {
            s->misses = 0;
            vd_worker_drop_master(worker, masters[m]);
            vd_log(worker->self->text, "released the sessions of %s at %s, which has vanished",
                   member->text, member->address);
        } else if (is_round || !s->has_answered) {
            ask(worker, member, s);
        }
    }
    free(masters);
}

static bool is_connected(const vd_session *session, vd_connections open)
{
    for (size_t i = 0; i < open.count; i++)
        if (open.items[i] == session->connection)
            return true;
    return !session->connection;
}

typedef struct {
    vd_job job;
    vd_session *session;
} closing;

static void close_session(vd_job *job)
{
    vd_session *session = ((closing *)job)->session;
    vd_session_close(session);
    vd_log(session->master->worker->self->text, "closed the session %s, whose client has vanished",
           session->handle);
    vd_unref(session);
    free(job);
}

static void check_clients(vd_master *master, vd_time now)
{
    vd_connections open = vd_open_connections();
    pthread_mutex_lock(&master->mutex);
    for (vd_map_entry *e = master->sessions.first; e;) {
        vd_session *session = vd_map_value(e);
        bool is_missed = !is_connected(session, open) &&
                         (session->missed_rounds || now - session->last_used < idle_hang_up);
        session->missed_rounds = is_missed ? session->missed_rounds + 1 : 0;
        if (session->missed_rounds < ROUNDS_OF_GRACE) {
            e = vd_map_next(e);
            continue;
        }
        closing *c = VD_NEW(closing);
        *c = (closing){{close_session}, session};
        e = vd_map_erase(&master->sessions, e);
        vd_pool_submit(master->worker->blocking, &c->job);
    }
    pthread_mutex_unlock(&master->mutex);
    free(open.items);
}

void vd_orphans_tidy(vd_orphans *orphans, vd_time now)
{
    const vd_worker *worker = orphans->master->worker;
    if (!worker->transport || !worker->config.server.peer_timeout_ms)
        return;
    bool is_round = now >= orphans->next_round;
    check_masters(orphans, is_round);
    if (is_round) {
        orphans->next_round = now + vd_worker_peer_span(worker);
        check_clients(orphans->master, now);
    }
}
