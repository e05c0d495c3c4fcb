#include <stdio.h>
#include <string.h>

#include "common/cluster.h"
#include "common/rpc/patience.h"
#include "common/rpc/watch.h"
#include "deploy/certs.h"
#include "deploy/command.h"
#include "proto/grpc/health.pb-c.h"

static vd_code probe(vd_arena *arena, const char *target, const char *tls, double seconds,
                     vd_error *err)
{
    const char *address = target;
    vd_rpc *rpc;
    if (strstr(target, "://"))
        VD_TRY(vd_target_address(target, &address, err));
    if (!vd_is_address(address))
        return vd_fail(err, VD_INVALID_ARGUMENT, "'%s' is not HOST:PORT", address);
    VD_TRY(vd_rpc_open(tls, &rpc, err));
    vd_rpc_set_peer_timeout(rpc, "probe", 0);
    vd_callee callee = {vd_channel_new(rpc, address), "the target", address};
    Grpc__Health__V1__HealthCheckRequest question = GRPC__HEALTH__V1__HEALTH_CHECK_REQUEST__INIT;
    Grpc__Health__V1__HealthCheckResponse *answer;
    vd_code rc = vd_ask(&callee, VD_HEALTH_CHECK_PATH, &question,
                        &(vd_patience){"probe", vd_now() + (vd_time)(seconds * VD_SECOND)}, arena,
                        &grpc__health__v1__health_check_response__descriptor, &answer, err);
    vd_unref(callee.channel);
    vd_rpc_free(rpc);
    VD_TRY(rc);
    if (answer->status != GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING)
        return vd_fail(err, VD_UNAVAILABLE, "%s answers that it is not serving", address);
    puts("SERVING");
    return VD_OK;
}

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    const char *tls;
    double seconds = 5;
    const vd_flag flags[] = {
        vd_tls_flag(&tls),
        {"timeout", NULL, "X", "Seconds to wait", .real = &seconds, .min = 0.01, .max = 1e6},
    };
    vd_parse_flags(arguments, flags, VD_COUNT(flags));
    vd_arena *arena = vd_arena_new();
    vd_code rc = probe(arena, arguments->words[0], tls, seconds, err);
    vd_unref(arena);
    return rc;
}

const vd_command vd_command_probe = {
    .name = "probe",
    .summary = "Ask one task through grpc.health.v1 whether it is serving",
    .operands = "TARGET",
    .min_operands = 1,
    .max_operands = 1,
    .example = "varden probe --tls certs 127.0.0.1:2222",
    .run = run,
};
