#include "deploy/probe.h"

#include "common/rpc/patience.h"
#include "common/rpc/watch.h"
#include "proto/grpc/health.pb-c.h"

vd_code vd_probe(const char *address, const char *tls, vd_time timeout, vd_error *err)
{
    vd_rpc *rpc;
    VD_TRY(vd_rpc_open(tls, &rpc, err));
    vd_rpc_set_peer_timeout(rpc, "probe", 0);
    vd_arena *arena = vd_arena_new();
    vd_callee callee = {vd_channel_new(rpc, address), "the target", address};
    Grpc__Health__V1__HealthCheckRequest question = GRPC__HEALTH__V1__HEALTH_CHECK_REQUEST__INIT;
    Grpc__Health__V1__HealthCheckResponse *answer;
    vd_code rc = vd_ask(&callee, VD_HEALTH_CHECK_PATH, &question,
                        &(vd_patience){"probe", vd_now() + timeout}, arena,
                        &grpc__health__v1__health_check_response__descriptor, &answer, err);
    if (rc == VD_OK &&
        answer->status != GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING)
        rc = vd_fail(err, VD_UNAVAILABLE, "%s answers that it is not serving", address);
    vd_unref(callee.channel);
    vd_rpc_free(rpc);
    vd_unref(arena);
    return rc;
}
