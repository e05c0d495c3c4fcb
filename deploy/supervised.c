#include "deploy/supervised.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "deploy/command.h"

void vd_supervised_begin(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

void vd_supervised_tell(json_t *message)
{
    json_dumpf(message, stdout, JSON_COMPACT);
    json_decref(message);
    putchar('\n');
    fflush(stdout);
}

void vd_supervised_barrier(int tasks)
{
    vd_supervised_tell(json_pack("{s:i}", "barrier", tasks));
    if (getchar() == EOF)
        _Exit(VD_EXIT_FAILURE);
}

void vd_supervised_fail(const vd_error *err)
{
    vd_supervised_tell(json_pack("{s:s}", "error", err->message));
    _Exit(VD_EXIT_FAILURE); /* The launcher's SIGTERM is on its way. */
}
