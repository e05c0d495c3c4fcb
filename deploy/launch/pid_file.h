/* Files that hold a process id. */
#ifndef VD_DEPLOY_LAUNCH_PID_FILE_H
#define VD_DEPLOY_LAUNCH_PID_FILE_H

#include <sys/types.h>

#include "common/error.h"

/* A reader finds the old id or the new one, never part of either. */
VD_NODISCARD vd_code vd_pid_file_write(const char *path, pid_t pid, vd_error *err);

/* Ids are reused, so a file that must tell whether its process still lives is also locked. This
 * makes and locks it, for as long as any process keeps *fd open. ALREADY_EXISTS if one does. */
VD_NODISCARD vd_code vd_pid_lock_take(const char *path, int *fd, vd_error *err);
void vd_pid_lock_sign(int fd, pid_t pid);

/* The process that signed the lock, or 0 if nobody holds it. */
pid_t vd_pid_lock_holder(const char *path);

/* Ends the holder, if there is one: with SIGTERM, and SIGKILL if that takes too long. */
VD_NODISCARD vd_code vd_pid_lock_end_holder(const char *path, vd_error *err);

#endif
