#include "deploy/launch/supervised.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/memory.h"
#include "deploy/command.h"

enum { BEAT_MS = 400 };

static void end_line(void)
{
    putchar('\n');
    fflush(stdout);
}

static void *beat(void *heeds_input)
{
    struct pollfd input = {heeds_input ? STDIN_FILENO : -1, POLLIN};
    for (;;) {
        end_line();
        if (poll(&input, 1, BEAT_MS) > 0) {
            kill(getpid(), SIGTERM);
            input.fd = -1;
        }
    }
    return NULL;
}

void vd_supervised_beat(bool heeds_input)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, beat, heeds_input ? stdin : NULL))
        vd_out_of_memory();
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void vd_supervised_begin(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    vd_supervised_beat(true);
}

void vd_supervised_tell(json_t *message)
{
    flockfile(stdout);
    json_dumpf(message, stdout, JSON_COMPACT);
    end_line();
    funlockfile(stdout);
    json_decref(message);
}

void vd_supervised_finish(json_t *result)
{
    vd_supervised_tell(json_pack("{s:o}", "result", result));
}

void vd_supervised_fail(const vd_error *err)
{
    vd_supervised_tell(json_pack("{s:s}", "error", err->message));
    _Exit(VD_EXIT_FAILURE);
}
