/* Which clients are still there. gRPC does not tell a server when a connection closes, so this
 * looks at the process's sockets. A connection is named by its far end's address and port. */
#include <ctype.h>
#include <dirent.h>
#include <grpc/support/alloc.h>
#include <string.h>

#include "common/hash.h"
#include "common/rpc/address.h"
#include "common/rpc/runtime.h"

static uint64_t name_of(const char *host, const char *port)
{
    static const char mapped[] = "::ffff:";
    if (strncmp(host, mapped, strlen(mapped)) == 0 && strchr(host, '.'))
        host += strlen(mapped);
    return (vd_hash(host, strcspn(host, "%"), 0) << 16 | strtoul(port, NULL, 10)) | 1ULL << 63;
}

/* gRPC writes "ipv4:1.2.3.4:5", or "ipv6:[::1]:5" with its brackets escaped as in a URI. */
uint64_t vd_call_connection(grpc_call *call)
{
    char *peer = grpc_call_get_peer(call), *to = peer;
    for (const char *from = peer; *from; from++) {
        bool is_escape = from[0] == '%' && isxdigit(from[1]) && isxdigit(from[2]);
        *to++ = (char)(is_escape ? strtol((char[]){from[1], from[2], 0}, NULL, 16) : *from);
        from += is_escape ? 2 : 0;
    }
    *to = '\0';
    char host[NI_MAXHOST];
    const char *scheme_end = strchr(peer, ':');
    const char *port = scheme_end ? vd_split_address(scheme_end + 1, host) : NULL;
    uint64_t name = port ? name_of(host, port) : name_of("", "0");
    gpr_free(peer);
    return name;
}

vd_connections vd_open_connections(void)
{
    vd_connections open = {0};
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return open;
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        struct sockaddr_storage peer;
        socklen_t size = sizeof peer;
        char host[NI_MAXHOST], port[NI_MAXSERV];
        if (getpeername((int)strtol(entry->d_name, NULL, 10), (struct sockaddr *)&peer, &size) ==
                0 &&
            getnameinfo((struct sockaddr *)&peer, size, host, sizeof host, port, sizeof port,
                        NI_NUMERICHOST | NI_NUMERICSERV) == 0)
            VD_PUSH(&open, name_of(host, port));
    }
    closedir(descriptors);
    return open;
}
