#include <stdio.h>
#include <string.h>

#include "common/cluster.h"
#include "common/rpc/patience.h"
#include "deploy/certs.h"
#include "deploy/probe.h"

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    const char *tls;
    double seconds = 5;
    const vd_flag flags[] = {
        vd_tls_flag(&tls),
        {"timeout", NULL, "X", "Seconds to wait", .real = &seconds, .min = 0.01, .max = 1e6},
    };
    vd_parse_flags(arguments, flags, VD_COUNT(flags));
    const char *address = arguments->words[0];
    if (strstr(address, "://"))
        VD_TRY(vd_target_address(arguments->words[0], &address, err));
    if (!vd_is_address(address))
        return vd_fail(err, VD_INVALID_ARGUMENT, "'%s' is not HOST:PORT", address);
    VD_TRY(vd_probe(address, tls, (vd_time)(seconds * VD_SECOND), err));
    puts("SERVING");
    return VD_OK;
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
