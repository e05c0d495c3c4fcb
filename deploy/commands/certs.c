#include <stdio.h>

#include "common/memory.h"
#include "common/rpc/tls.h"
#include "deploy/certs.h"

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    int days = VD_CERTIFICATE_DAYS;
    const char *authority = NULL;
    const vd_flag flags[] = {
        {"days", NULL, "N", "How long the certificate is valid", .integer = &days, .min = 1,
         .max = 36500},
        {"authority", NULL, "FOLDER", "Sign with the authority of this earlier folder",
         .text = &authority},
    };
    vd_parse_flags(arguments, flags, VD_COUNT(flags));

    const char *folder = arguments->words[0];
    VD_TRY(authority ? vd_certs_issue(folder, authority, days, err)
                     : vd_certs_make(folder, days, err));
    printf("Wrote " VD_AUTHORITY_FILE ", " VD_CERTIFICATE_FILE " and " VD_KEY_FILE
           " in %s, valid for %d day%s.\n"
           "Copy these three to each machine, and name their folder with --tls or VARDEN_TLS.\n",
           folder, days, days == 1 ? "" : "s");
    if (!authority)
        puts(VD_AUTHORITY_KEY_FILE " is only for making more certificates. Keep it here.");
    return VD_OK;
}

const vd_command vd_command_certs = {
    .name = "certs",
    .summary = "Make a cluster's certificates for mutual TLS",
    .operands = "FOLDER",
    .min_operands = 1,
    .max_operands = 1,
    .example = "varden certs ~/.varden/tls",
    .run = run,
};
