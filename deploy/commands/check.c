#include <stdio.h>

#include "common/escape.h"
#include "deploy/certs.h"
#include "master/check.h"
#include "master/monitor/census.h"

static void print_variable(vd_arena *arena, const vd_checked_variable *variable)
{
    const char *verdict = variable->disagreements.count ? "DIFFERS" : "ok";
    printf("%-13s  %-32s  %s  %s", variable->digest ? verdict : "UNINITIALIZED",
           variable->digest ? variable->digest : "-", variable->owner,
           vd_printable(arena, variable->name));
    if (!vd_is_default_container(variable->owner, variable->container))
        printf(" (container %s)", vd_printable(arena, variable->container));
    putchar('\n');
    for (size_t i = 0; i < variable->disagreements.count; i++) {
        const vd_reading *reading = &variable->disagreements.items[i];
        printf("  %s %s %s\n", reading->reader, reading->digest ? "read" : "could not read it:",
               vd_printable(arena, reading->digest ? reading->digest : reading->error));
    }
}

static vd_code judge(vd_arena *arena, const vd_check_report *report, vd_error *err)
{
    size_t uninitialized = 0, differing = 0;
    for (size_t i = 0; i < report->variables.count; i++) {
        const vd_checked_variable *variable = &report->variables.items[i];
        print_variable(arena, variable);
        uninitialized += !variable->digest;
        differing += variable->disagreements.count > 0;
    }
    for (size_t i = 0; i < report->unreachable.count; i++)
        printf("%-13s  %s\n", "UNREACHABLE", report->unreachable.items[i]);
    if (uninitialized || differing || report->unreachable.count)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "of %zu variables, %zu uninitialized and %zu in disagreement; %zu tasks "
                       "unreachable",
                       report->variables.count, uninitialized, differing,
                       report->unreachable.count);
    if (report->variables.count)
        printf("All %zu readers agree on all %zu variables.\n", report->reader_count,
               report->variables.count);
    else
        printf("Every task answers, and none has a variable yet.\n");
    return VD_OK;
}

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    double seconds = 10;
    const char *tls;
    const vd_flag flags[] = {
        {"timeout", NULL, "SECONDS", "How long a task may take over each answer", .real = &seconds,
         .min = 0.01, .max = 86400},
        vd_tls_flag(&tls),
    };
    vd_parse_flags(arguments, flags, VD_COUNT(flags));

    vd_arena *arena = vd_arena_new();
    vd_check_report report;
    vd_code rc =
        vd_check_cluster(arguments->words[0], tls, (int64_t)(seconds * 1000), arena, &report, err);
    if (rc == VD_OK)
        rc = judge(arena, &report, err);
    vd_unref(arena);
    return rc;
}

const vd_command vd_command_check = {
    .name = "check",
    .summary = "Have every worker read and hash one version of each variable",
    .operands = "TARGET",
    .min_operands = 1,
    .max_operands = 1,
    .example = "varden check grpc://127.0.0.1:2222",
    .run = run,
};
