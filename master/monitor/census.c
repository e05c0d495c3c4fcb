#include "master/monitor/census.h"

#include "common/wire/cluster_def.h"
#include "proto/varden/v1.pb-c.h"
#include "worker/transport.h"

static void forget_tasks(vd_census *census)
{
    for (size_t t = 0; t < census->count; t++)
        vd_unref(census->callees[t].channel);
    vd_unref(census->arena);
}

static vd_code find_tasks(vd_census *found, const char *address, int64_t timeout_ms, vd_error *err)
{
    vd_callee target = {vd_channel_new(found->rpc, address), "the target", address};
    Varden__V1__DescribeResponse *description;
    vd_code rc = vd_ask(&target, VD_TASK_METHOD("Describe"),
                        &(Varden__V1__DescribeRequest)VARDEN__V1__DESCRIBE_REQUEST__INIT,
                        &(vd_patience){NULL, vd_deadline_in(timeout_ms)}, found->arena,
                        &varden__v1__describe_response__descriptor, &description, err);
    vd_unref(target.channel);
    if (rc == VD_UNIMPLEMENTED)
        return vd_fail(err, rc, "The server at %s is not a varden task", address);
    VD_TRY(rc);
    VD_TRY(vd_cluster_from_def(found->arena, description->cluster, &found->cluster, err));
    found->count = found->cluster->members.count;
    found->callees = vd_arena_alloc(found->arena, found->count, sizeof *found->callees);
    for (size_t m = 0; m < found->count; m++) {
        const vd_member *member = &found->cluster->members.items[m];
        const char *at = strcmp(member->text, description->task) == 0 ? address : member->address;
        found->callees[m] = (vd_callee){vd_channel_new(found->rpc, at), member->text, at};
    }
    return VD_OK;
}

vd_code vd_census_locate(vd_census *census, const char *address, int64_t timeout_ms, vd_error *err)
{
    vd_census found = {census->rpc, vd_arena_new()};
    vd_code rc = find_tasks(&found, vd_arena_strdup(found.arena, address), timeout_ms, err);
    forget_tasks(rc == VD_OK ? census : &found);
    if (rc == VD_OK)
        *census = found;
    return rc;
}

vd_code vd_census_begin(vd_census *census, const char *target, const char *tls, int64_t timeout_ms,
                        vd_error *err)
{
    const char *address = target;
    if (!vd_is_address(target) || strstr(target, "://"))
        VD_TRY(vd_target_address(target, &address, err));
    VD_TRY(vd_rpc_open(tls, &census->rpc, err));
    return vd_census_locate(census, address, timeout_ms, err);
}

void vd_census_end(vd_census *census)
{
    forget_tasks(census);
    vd_rpc_free(census->rpc);
    *census = (vd_census){0};
}

/* It is named after the job. */
bool vd_is_default_container(const char *owner, const char *container)
{
    vd_device_name name;
    return vd_device_parse(owner, &name, &(vd_error){0}) == VD_OK && !strcmp(container, name.job);
}
