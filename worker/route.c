#include "worker/route.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/graph/attr.h"
#include "common/graph/marks.h"
#include "common/hash.h"

vd_key vd_feed_key(size_t slot)
{
    return (vd_key){.edge = 2 * slot};
}

vd_key vd_fetch_key(size_t slot)
{
    return (vd_key){.edge = 2 * slot + 1};
}

vd_code vd_key_parse(const char *text, vd_key *key, uint64_t *incarnation, vd_error *err)
{
    const char *first = strchr(text, ';'), *last = strrchr(text, ';');
    int prefix_end = 0, end = 0;
    if (first && sscanf(first, ";%" SCNx64 ";%*[^;];%n", incarnation, &prefix_end) == 1 &&
        prefix_end > 0 && first + prefix_end < last &&
        sscanf(last, ";%" SCNu64 ":%" SCNu64 "%n", &key->frame, &key->iteration, &end) == 2 &&
        last[end] == '\0') {
        key->edge = vd_hash(text, (size_t)(last - text), 0);
        return VD_OK;
    }
    return vd_fail(err, VD_INVALID_ARGUMENT, "Invalid rendezvous key: %s", text);
}

static int peer_index(vd_graph *graph, vd_peers *peers, const vd_member *member)
{
    for (size_t i = 0; i < peers->count; i++)
        if (peers->items[i] == member)
            return (int)i;
    VD_ARENA_PUSH(graph->arena, peers, member);
    return (int)peers->count - 1;
}

vd_code vd_route_of(vd_graph *graph, const vd_node *node, bool sends, const vd_cluster *cluster,
                    int member, vd_peers *peers, const vd_route **out, vd_error *err)
{
    vd_route *route = vd_arena_alloc(graph->arena, 1, sizeof *route);
    *out = route;
    route->tensor_name = vd_node_text(graph->arena, node, "tensor_name", node->name);
    if (vd_node_attr(node, VD_MARK_SLOT)) {
        size_t slot = (size_t)vd_node_int(node, VD_MARK_SLOT, 0);
        route->edge = (sends ? vd_fetch_key(slot) : vd_feed_key(slot)).edge;
        return VD_OK;
    }
    const char *from = vd_node_text(graph->arena, node, "send_device", "");
    const char *to = vd_node_text(graph->arena, node, "recv_device", "");
    uint64_t incarnation = (uint64_t)vd_node_int(node, "send_device_incarnation", 0);
    route->key_prefix = vd_arena_format(graph->arena, "%s;%016" PRIx64 ";%s;%s", from, incarnation,
                                        to, route->tensor_name);
    route->edge = vd_hash_text(route->key_prefix, 0);
    if (vd_node_bool(node, "client_terminated", false))
        return VD_OK;

    vd_device_name device;
    VD_TRY(vd_device_parse(sends ? to : from, &device, err));
    int other = device.job[0] ? vd_cluster_find(cluster, &device) : -1;
    if (other == member)
        return VD_OK;
    bool pushed = vd_node_bool(node, VD_MARK_PUSHED, false);
    route->kind = pushed ? VD_ROUTE_PUSHED : VD_ROUTE_PULLED;
    /* Whoever pulls a value finds us; we need not know where they are. */
    if (sends && !pushed)
        return VD_OK;
    if (other < 0 || !cluster->members.items[other].address[0])
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s does not know the address of '%s'",
                       cluster->members.items[member].text, sends ? to : from);
    route->other = &cluster->members.items[other];
    if (pushed)
        route->peer = peer_index(graph, peers, route->other);
    return VD_OK;
}
