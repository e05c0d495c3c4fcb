/* Where a task listens when the cluster knows it by a name. */
#ifndef VD_DEPLOY_OWN_ADDRESS_H
#define VD_DEPLOY_OWN_ADDRESS_H

#include "common/cluster.h"

/* Under a scheduler a task's own name may not resolve yet, or may lead to a service's address or,
 * through /etc/hosts, to loopback. Then this is the same port on every interface, to be freed.
 * Otherwise it is NULL. May block. */
char *vd_address_in_place_of_name(const vd_cluster *cluster, const vd_member *member);

#endif
