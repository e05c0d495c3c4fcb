#include <string.h>

#include "common/rpc/runtime.h"

static const struct {
    const char *name, *prefix;
} kinds[VD_TRAFFIC_KINDS] = {
    {"link", "/varden.v1.Peer/"},
    {"pull_push", "/varden.v1.Parameters/"},
    {"tensorflow", "/tensorflow."},
    {"control", ""},
};

const char *vd_traffic_name(int kind)
{
    return kinds[kind].name;
}

const vd_traffic *vd_rpc_traffic(const vd_rpc *rpc)
{
    return rpc->traffic;
}

vd_traffic *vd_traffic_of(vd_rpc *rpc, const char *path)
{
    int kind = 0;
    while (strncmp(path ? path : "", kinds[kind].prefix, strlen(kinds[kind].prefix)) != 0)
        kind++;
    return &rpc->traffic[kind];
}
