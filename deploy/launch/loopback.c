#include "deploy/launch/loopback.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static vd_code reserve_port(vd_loopback *loopback, int *port, vd_error *err)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0)
        VD_PUSH(&loopback->sockets, fd);
    /* Sharing is allowed only after the bind, which therefore picks a port that nobody holds. */
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) ||
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        getsockname(fd, (struct sockaddr *)&address, &size))
        return vd_fail(err, VD_UNAVAILABLE, "cannot reserve a loopback port: %s", strerror(errno));
    *port = ntohs(address.sin_port);
    return VD_OK;
}

vd_code vd_loopback_add_job(vd_loopback *loopback, const char *job, int tasks, vd_error *err)
{
    if (!loopback->cluster)
        loopback->cluster = vd_cluster_new();
    for (int task = 0; task < tasks; task++) {
        int port;
        VD_TRY(reserve_port(loopback, &port, err));
        char address[32];
        snprintf(address, sizeof address, "127.0.0.1:%d", port);
        VD_TRY(vd_cluster_add(loopback->cluster, job, task, address, err));
    }
    return VD_OK;
}

void vd_loopback_end(vd_loopback *loopback)
{
    for (size_t i = 0; i < loopback->sockets.count; i++)
        close(loopback->sockets.items[i]);
    free(loopback->sockets.items);
    vd_unref(loopback->cluster);
    *loopback = (vd_loopback){0};
}
