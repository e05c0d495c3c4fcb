#include "deploy/own_address.h"

#include <string.h>

#include "common/rpc/address.h"

static bool is_name(const char *host)
{
    return !strchr(host, ':') && host[strspn(host, "0123456789.")] &&
           strcmp(host, "localhost") != 0;
}

static bool has_other_host(const vd_cluster *cluster, const char *own)
{
    char host[NI_MAXHOST];
    for (size_t i = 0; i < cluster->members.count; i++)
        if (vd_split_address(cluster->members.items[i].address, host) && strcmp(host, own) != 0 &&
            strcmp(host, "localhost") != 0 && strncmp(host, "127.", 4) != 0)
            return true;
    return false;
}

char *vd_address_in_place_of_name(const vd_cluster *cluster, const vd_member *member)
{
    char host[NI_MAXHOST], numeric[VD_NUMERIC_ADDRESS_SIZE];
    const char *port = vd_split_address(member->address, host);
    if (!port || !is_name(host))
        return NULL;
    vd_error err;
    bool is_loopback;
    bool is_useless = vd_numeric_address(member->address, numeric, &is_loopback, &err) != VD_OK ||
                      (is_loopback && has_other_host(cluster, host)) ||
                      vd_listening_address(member->address, numeric, &err) == VD_INVALID_ARGUMENT;
    return is_useless ? vd_format("0.0.0.0:%s", port) : NULL;
}
