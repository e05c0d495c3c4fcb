#include "tests/bench/bench.h"

#include <stdio.h>
#include <string.h>

#include "deploy/process_tuning.h"

static bool wanted(const char *section, const char *name)
{
    if (section && strcmp(section, name) != 0)
        return false;
    printf("\n== %s\n", name);
    return true;
}

int main(int argc, char **argv)
{
    const char *section = argc > 1 ? argv[1] : NULL, *only = argc > 2 ? argv[2] : NULL;
    setlinebuf(stdout);
    vd_tune_process();
    int ran = 0;
    if (wanted(section, "limits") && ++ran) {
        bare *b = bare_start();
        measure_limits(b);
        bare_stop(b);
    }
    if (wanted(section, "workloads") && ++ran)
        measure_workloads(only);
    if (wanted(section, "parameters") && ++ran)
        measure_parameters(only);
    if (wanted(section, "growth") && ++ran)
        measure_growth(only);
    /* Last, since it leaves this thread in another network. */
    if (wanted(section, "delay") && ++ran)
        measure_delay();
    if (!ran)
        fputs("Usage: tests/bench/run.sh [limits | workloads [NAME] | parameters [NAME] | growth "
              "[NAME] | delay]\n",
              stderr);
    return ran ? 0 : 2;
}
