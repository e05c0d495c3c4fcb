#include "common/rpc/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"

/* The port, or NULL if the address is malformed. `host` loses the brackets of an IPv6 literal. */
static const char *split(const char *address, char host[NI_MAXHOST])
{
    const char *colon = strrchr(address, ':');
    if (!colon || colon == address || colon - address >= NI_MAXHOST)
        return NULL;
    int brackets = address[0] == '[' && colon[-1] == ']';
    snprintf(host, NI_MAXHOST, "%.*s", (int)(colon - address) - 2 * brackets, address + brackets);
    /* Listeners and callers must agree on this name, which neither need look up. */
    if (strcmp(host, "localhost") == 0)
        snprintf(host, NI_MAXHOST, "127.0.0.1");
    const char *port = colon + 1;
    bool digits = *port && !port[strspn(port, "0123456789")];
    return digits && strtol(port, NULL, 10) <= UINT16_MAX ? port : NULL;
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

vd_code vd_listening_address(const char *address, char numeric[VD_NUMERIC_ADDRESS_SIZE],
                             vd_error *err)
{
    char host[NI_MAXHOST];
    const char *port = split(address, host);
    if (!port)
        return vd_fail(err, VD_INVALID_ARGUMENT, "it is not of the form host:port");
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    int failure = getaddrinfo(host, port, &hints, &found);
    if (failure)
        return vd_fail(err, VD_INVALID_ARGUMENT, "the host cannot be resolved (%s)",
                       gai_strerror(failure));
    const struct addrinfo *chosen = found;
    for (const struct addrinfo *a = found->ai_next; a && chosen->ai_family != AF_INET;
         a = a->ai_next)
        if (a->ai_family == AF_INET)
            chosen = a;
    char digits[64] = "";
    getnameinfo(chosen->ai_addr, chosen->ai_addrlen, digits, sizeof digits, NULL, 0,
                NI_NUMERICHOST);
    snprintf(numeric, VD_NUMERIC_ADDRESS_SIZE, chosen->ai_family == AF_INET ? "%s:%ld" : "[%s]:%ld",
             digits, strtol(port, NULL, 10));
    failure = try_binding(chosen);
    freeaddrinfo(found);
    if (failure == EADDRNOTAVAIL)
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s is not an address of this machine", digits);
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
