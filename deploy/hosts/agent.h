/* What `varden agent` does on a host at the far end of ssh. fleet.h is the other side. Each action
 * tells its result to the launcher. */
#ifndef VD_DEPLOY_HOSTS_AGENT_H
#define VD_DEPLOY_HOSTS_AGENT_H

#include "common/cluster.h"
#include "deploy/hosts/host_file.h"
#include "deploy/hosts/host_folder.h"

typedef struct {
    vd_arena *arena;
    json_t *request;
    const char *dir;    /* The tasks' working folder. */
    const char *folder; /* This host's own, for this cluster. It may not exist yet. */
    vd_words words;
    const vd_cluster *cluster; /* NULL unless the request has one. */
    const char *config;        /* The same as JSON. */
    bool *is_here;             /* For each member. */
} vd_agent;

/* FOLDER/NAME. */
char *vd_agent_path(const vd_agent *agent, const char *name);

/* Enters the tasks' working folder, making it if need be. */
VD_NODISCARD vd_code vd_agent_enter(const vd_agent *agent, vd_error *err);

/* Writes the TLS files of the request, if it has them, and adds --tls to the words. */
VD_NODISCARD vd_code vd_agent_install_tls(vd_agent *agent, vd_error *err);

/* agent_train.c: tasks that last as long as the connection. */
VD_NODISCARD vd_code vd_agent_survey(vd_agent *agent, vd_error *err);
VD_NODISCARD vd_code vd_agent_survey_data(vd_agent *agent, vd_error *err);
VD_NODISCARD vd_code vd_agent_train(vd_agent *agent, vd_error *err);

/* agent_servers.c: servers that outlast it. */
VD_NODISCARD vd_code vd_agent_up(vd_agent *agent, vd_error *err);
VD_NODISCARD vd_code vd_agent_status(vd_agent *agent, vd_error *err);
VD_NODISCARD vd_code vd_agent_logs(vd_agent *agent, vd_error *err);
VD_NODISCARD vd_code vd_agent_follow(vd_agent *agent, vd_error *err);
VD_NODISCARD vd_code vd_agent_down(vd_agent *agent, vd_error *err);

#endif
