/* The hosts of a host file, reached over the user's ssh. Each runs `varden agent`, and gets its
 * request as a line of JSON on standard input. So no argument passes through a shell, and no
 * key shows in a list of processes. agent.h is the other side. */
#ifndef VD_DEPLOY_HOSTS_FLEET_H
#define VD_DEPLOY_HOSTS_FLEET_H

#include "common/cluster.h"
#include "deploy/command.h"
#include "deploy/hosts/host_file.h"
#include "deploy/launch/launcher.h"

/* The caller sets the first five fields, zeroes the rest, and ends it with vd_fleet_end. */
typedef struct {
    vd_arena *arena;
    const char *command; /* Ours, for messages. */
    const char *ssh;     /* A command line. */
    const char *name;    /* Tells this cluster's files on a host from those of others. */
    vd_host_file file;

    vd_cluster *cluster; /* From vd_fleet_survey on. */
    json_t *shared;      /* What every request holds. */
} vd_fleet;

void vd_fleet_end(vd_fleet *fleet);

/* The row of --ssh. Sets `*ssh` to its default. */
vd_flag vd_ssh_flag(const char **ssh);

/* What follows `varden` for every task. */
VD_NODISCARD vd_code vd_fleet_set_words(vd_fleet *fleet, char *const *words, int count,
                                        vd_error *err);

/* Gives every task the certificate and key in that folder, or with NULL those of a new authority
 * whose own key is thrown away. */
VD_NODISCARD vd_code vd_fleet_set_tls(vd_fleet *fleet, const char *folder, vd_error *err);

/* Checks that every host answers and has this version, and makes the cluster from their addresses
 * and free ports. With `data`, the words are those of `varden train`: each host that has a worker
 * checks the data, all must find the same, and the caller owns that description of it. */
VD_NODISCARD vd_code vd_fleet_survey(vd_fleet *fleet, json_t **data, vd_error *err);

/* Sets the roles of `launch` to have each host do `action`. With `serves`, hosts go on after their
 * result until they are told to stop. */
VD_NODISCARD vd_code vd_fleet_roles(vd_fleet *fleet, const char *action, bool serves,
                                    vd_launch *launch, vd_error *err);

/* The same, and then runs it. An interruption ends this process. */
VD_NODISCARD vd_code vd_fleet_run(vd_fleet *fleet, const char *action, vd_launch *launch,
                                  vd_error *err);

#endif
