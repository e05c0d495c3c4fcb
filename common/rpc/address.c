#include "common/rpc/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"

const char *vd_split_address(const char *address, char host[NI_MAXHOST])
{
    const char *colon = strrchr(address, ':');
    if (!colon || colon == address || colon - address >= NI_MAXHOST)
        return NULL;
    int brackets = address[0] == '[' && colon[-1] == ']';
    snprintf(host, NI_MAXHOST, "%.*s", (int)(colon - address) - 2 * brackets, address + brackets);
    const char *port = colon + 1;
    bool digits = *port && !port[strspn(port, "0123456789")];
    return digits && strtol(port, NULL, 10) <= UINT16_MAX ? port : NULL;
}

static const char *split(const char *address, char host[NI_MAXHOST])
{
    const char *port = vd_split_address(address, host);
    /* Listeners and callers must agree on this name, which neither need look up. */
    if (port && strcmp(host, "localhost") == 0)
        snprintf(host, NI_MAXHOST, "127.0.0.1");
    return port;
}

/* Zero, or the errno. */
static int try_binding(const struct addrinfo *where)
{
    int fd = socket(where->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    int failure = 0;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(fd, where->ai_addr, where->ai_addrlen) != 0)
        failure = errno;
    close(fd);
    return failure;
}

vd_code vd_look_up(const char *address, struct addrinfo **found, vd_error *err)
{
    char host[NI_MAXHOST];
    const char *port = split(address, host);
    if (!port)
        return vd_fail(err, VD_INVALID_ARGUMENT, "it is not of the form host:port");
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int failure = getaddrinfo(host, port, &hints, found);
    if (failure)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "the host cannot be resolved (%s). If its name only appears once the task "
                       "runs, give an address with --listen, such as 0.0.0.0:%s",
                       gai_strerror(failure), port);
    return VD_OK;
}

static bool is_loopback_address(const struct addrinfo *a)
{
    if (a->ai_family == AF_INET)
        return *(const uint8_t *)&((struct sockaddr_in *)a->ai_addr)->sin_addr == IN_LOOPBACKNET;
    const struct in6_addr *host = &((struct sockaddr_in6 *)a->ai_addr)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(host) ||
           (IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr[12] == IN_LOOPBACKNET);
}

static const struct addrinfo *choose(const struct addrinfo *found,
                                     char numeric[VD_NUMERIC_ADDRESS_SIZE])
{
    const struct addrinfo *chosen = found;
    for (const struct addrinfo *a = found->ai_next; a && chosen->ai_family != AF_INET;
         a = a->ai_next)
        if (a->ai_family == AF_INET)
            chosen = a;
    char host[64] = "", port[8] = "";
    getnameinfo(chosen->ai_addr, chosen->ai_addrlen, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(numeric, VD_NUMERIC_ADDRESS_SIZE, chosen->ai_family == AF_INET ? "%s:%s" : "[%s]:%s",
             host, port);
    return chosen;
}

vd_code vd_numeric_address(const char *address, char numeric[VD_NUMERIC_ADDRESS_SIZE],
                           bool *is_loopback, vd_error *err)
{
    struct addrinfo *found;
    VD_TRY(vd_look_up(address, &found, err));
    *is_loopback = is_loopback_address(choose(found, numeric));
    freeaddrinfo(found);
    return VD_OK;
}

vd_code vd_listening_address(const char *address, char numeric[VD_NUMERIC_ADDRESS_SIZE],
                             vd_error *err)
{
    struct addrinfo *found;
    VD_TRY(vd_look_up(address, &found, err));
    int failure = try_binding(choose(found, numeric));
    freeaddrinfo(found);
    if (failure == EADDRNOTAVAIL)
        return vd_fail(err, VD_INVALID_ARGUMENT, "%.*s is not an address of this machine",
                       (int)(strrchr(numeric, ':') - numeric), numeric);
    if (failure)
        return vd_fail(err, VD_UNAVAILABLE, "%s", strerror(failure));
    return VD_OK;
}

char *vd_dialling_target(const char *address)
{
    char host[NI_MAXHOST];
    const char *port = split(address, host);
    struct in6_addr parsed;
    if (!port)
        return NULL;
    if (inet_pton(AF_INET, host, &parsed) == 1)
        return vd_format("ipv4:%s:%s", host, port);
    if (inet_pton(AF_INET6, host, &parsed) == 1)
        return vd_format("ipv6:[%s]:%s", host, port);
    return vd_format("dns:///%s", address);
}
