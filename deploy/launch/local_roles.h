/* The tasks of `varden train` that run on this machine, as children for the launcher. */
#ifndef VD_DEPLOY_LAUNCH_LOCAL_ROLES_H
#define VD_DEPLOY_LAUNCH_LOCAL_ROLES_H

#include "common/arena.h"
#include "deploy/launch/launcher.h"
#include "deploy/train/train_request.h"

/* The path of this program, in the arena. */
VD_NODISCARD vd_code vd_own_program(vd_arena *arena, char **path, vd_error *err);

/* "ps-0". */
char *vd_task_label(vd_arena *arena, const vd_member *member);

/* Sets the roles of `launch`. Each member of `cluster` for
 * which `is_here` is true, or each if that is NULL, runs the words of `asked`. */
VD_NODISCARD vd_code vd_local_roles(vd_arena *arena, const vd_train_request *asked,
                                    const vd_cluster *cluster, const bool *is_here,
                                    vd_launch *launch, vd_error *err);

#endif
