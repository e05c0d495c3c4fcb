#include "deploy/launch/pid_file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/formats/files.h"

#define GRACE (10 * VD_SECOND)

vd_code vd_pid_file_write(const char *path, pid_t pid, vd_error *err)
{
    char *draft = vd_format("%s.new", path);
    int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    vd_code rc = VD_OK;
    if (fd < 0 || dprintf(fd, "%d\n", pid) < 0 || rename(draft, path)) {
        rc = vd_file_error(err, "write", path);
        unlink(draft);
    }
    if (fd >= 0)
        close(fd);
    free(draft);
    return rc;
}

vd_code vd_pid_lock_take(const char *path, int *fd, vd_error *err)
{
    int opened = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (opened < 0)
        return vd_file_error(err, "write", path);
    if (flock(opened, LOCK_EX | LOCK_NB) || ftruncate(opened, 0)) {
        vd_code rc = errno == EWOULDBLOCK ? vd_fail(err, VD_ALREADY_EXISTS, "process %d holds %s",
                                                    vd_pid_lock_holder(path), path)
                                          : vd_file_error(err, "lock", path);
        close(opened);
        return rc;
    }
    *fd = opened;
    return VD_OK;
}

void vd_pid_lock_sign(int fd, pid_t pid)
{
    dprintf(fd, "%d\n", pid);
}

pid_t vd_pid_lock_holder(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    char text[16] = "";
    bool is_held = flock(fd, LOCK_SH | LOCK_NB) && read(fd, text, sizeof text - 1) > 0;
    close(fd);
    return is_held ? VD_MAX((pid_t)strtol(text, NULL, 10), 0) : 0;
}

vd_code vd_pid_lock_end_holder(const char *path, vd_error *err)
{
    static const int signals[] = {SIGTERM, SIGKILL};
    pid_t pid = vd_pid_lock_holder(path);
    for (size_t i = 0; i < VD_COUNT(signals) && pid; i++) {
        kill(pid, signals[i]);
        kill(pid, SIGCONT);
        for (vd_time end = vd_now() + GRACE; (pid = vd_pid_lock_holder(path)) && vd_now() < end;)
            usleep(10000);
    }
    return pid ? vd_fail(err, VD_DEADLINE_EXCEEDED, "process %d does not end", pid) : VD_OK;
}
