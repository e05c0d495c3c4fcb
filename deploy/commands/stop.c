#include <stdio.h>

#include "deploy/certs.h"
#include "deploy/command.h"
#include "master/ending.h"

static vd_code report(const Varden__V1__FinishResponse *answer, vd_error *err)
{
    for (size_t i = 0; i < answer->n_staying; i++)
        printf("%-11s  %s\n", "STAYS", answer->staying[i]);
    for (size_t i = 0; i < answer->n_unreached; i++)
        printf("%-11s  %s\n", "UNREACHABLE", answer->unreached[i]);
    if (!answer->exiting)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "no task that answered was started with --exit-when-done: end them with "
                       "SIGTERM");
    printf("The job is over, and %u of its %zu tasks will exit.\n", answer->exiting,
           answer->exiting + answer->n_staying + answer->n_unreached);
    return VD_OK;
}

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    const char *tls;
    const vd_flag flags[] = {vd_tls_flag(&tls)};
    vd_parse_flags(arguments, flags, VD_COUNT(flags));

    vd_arena *arena = vd_arena_new();
    const char *target = arguments->words[0];
    if (!strstr(target, "://"))
        target = vd_arena_format(arena, "grpc://%s", target);
    Varden__V1__FinishResponse *answer;
    vd_code rc = vd_end_job(target, tls, arena, &answer, err);
    if (rc == VD_OK)
        rc = report(answer, err);
    vd_unref(arena);
    return rc;
}

const vd_command vd_command_stop = {
    .name = "stop",
    .summary = "End a job: its tasks that have --exit-when-done exit",
    .operands = "TARGET",
    .min_operands = 1,
    .max_operands = 1,
    .example = "varden stop grpc://127.0.0.1:2222",
    .run = run,
};
