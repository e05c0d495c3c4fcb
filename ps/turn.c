#include "ps/turn.h"

#include <inttypes.h>

vd_code vd_check_replicas(int64_t replicas, vd_error *err)
{
    if (replicas < 1 || replicas > VD_MAX_REPLICAS)
        return vd_fail(err, VD_INVALID_ARGUMENT, "replicas must be from 1 to %d, but is %" PRId64,
                       VD_MAX_REPLICAS, replicas);
    return VD_OK;
}

vd_code vd_check_step(int64_t step, vd_error *err)
{
    if (step < 0 || step > INT64_MAX / 4 * 3) /* A run begins below 2^62, and counts on. */
        return vd_fail(err, VD_INVALID_ARGUMENT, "There is no step %" PRId64, step);
    return VD_OK;
}

vd_code vd_check_turn(const vd_turn *turn, vd_error *err)
{
    VD_TRY(vd_check_replicas(turn->replicas, err));
    if (turn->replica < 0 || turn->replica >= turn->replicas)
        return vd_fail(err, VD_INVALID_ARGUMENT, "replica %" PRId64 " is not in [0, %" PRId64 ")",
                       turn->replica, turn->replicas);
    return vd_check_step(turn->step, err);
}

vd_code vd_run_ended(vd_error *err)
{
    return vd_fail(err, VD_ABORTED,
                   "This run of training is over: global_step has been assigned, initialized or "
                   "restored again, or workers with other settings have joined");
}
