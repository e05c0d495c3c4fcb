#include "worker/session.h"

static void destroy(vd_object *object)
{
    vd_worker_session *session = (vd_worker_session *)object;
    vd_unref(session->env.shared);
    vd_unref(session->env.private);
    vd_unref(session->cluster);
    free(session->master_task);
    free(session);
}

static const vd_class session_class = {"worker session", destroy};

vd_worker_session *vd_worker_session_new(const vd_environment *task, vd_cluster *cluster,
                                         int member, bool isolated, const char *master_task,
                                         uint64_t master_incarnation)
{
    vd_worker_session *session = VD_NEW(vd_worker_session);
    vd_object_init(&session->base, &session_class);
    session->env = *task;
    session->env.job = cluster->members.items[member].name.job;
    session->env.task = cluster->members.items[member].text;
    session->env.shared = isolated ? vd_store_new() : vd_ref(task->shared);
    session->env.private = vd_store_new();
    session->cluster = vd_ref(cluster);
    session->member = member;
    session->master_task = vd_strdup(master_task);
    session->master_incarnation = master_incarnation;
    return session;
}
