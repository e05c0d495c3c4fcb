/* The limit on a master's sessions. A client that dies never closes its own, so a full master
 * closes an abandoned one to make room, but never one whose client may come back for it. */
#include "common/log.h"
#include "master/session.h"

/* A machine that loses power leaves its connections open. */
static const vd_time abandoned_after = 3600 * VD_SECOND;

static bool is_abandoned(const vd_session *session, vd_connections open, vd_time now)
{
    if (!session->connection || !vd_is_sole_reference(session))
        return false;
    for (size_t i = 0; i < open.count; i++)
        if (open.items[i] == session->connection)
            return now - session->last_used >= abandoned_after;
    return true;
}

static vd_session *longest_abandoned(const vd_master *master)
{
    vd_connections open = vd_open_connections();
    vd_time now = vd_now();
    vd_session *found = NULL;
    for (vd_map_entry *e = master->sessions.first; e; e = vd_map_next(e)) {
        vd_session *session = vd_map_value(e);
        if ((!found || session->last_used < found->last_used) && is_abandoned(session, open, now))
            found = session;
    }
    free(open.items);
    return found;
}

vd_code vd_master_publish(vd_master *master, vd_session *session, vd_error *err)
{
    pthread_mutex_lock(&master->mutex);
    bool is_full = vd_map_count(&master->sessions) >= VD_MAX_SESSIONS;
    vd_session *displaced = is_full ? longest_abandoned(master) : NULL;
    if (displaced)
        vd_map_remove_text(&master->sessions, displaced->handle);
    session->last_used = vd_now();
    if (!is_full || displaced)
        vd_map_put_text(&master->sessions, session->handle, vd_ref(session));
    pthread_mutex_unlock(&master->mutex);
    const char *self = master->worker->self->text;
    if (is_full && !displaced)
        return vd_fail(err, VD_RESOURCE_EXHAUSTED,
                       "%s has %d sessions open, which is its limit. Close one first", self,
                       VD_MAX_SESSIONS);
    if (displaced) {
        vd_log(self, "%d sessions are open: closing an abandoned one, %s", VD_MAX_SESSIONS,
               displaced->handle);
        vd_session_close(displaced);
        vd_unref(displaced);
    }
    return VD_OK;
}
