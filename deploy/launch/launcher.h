/* Runs child processes, which none of them outlives, and restarts those that die or freeze. A child
 * is a task, or the ssh that leads to the launcher of another host. supervised.h is their side.
 * For the main thread. */
#ifndef VD_DEPLOY_LAUNCH_LAUNCHER_H
#define VD_DEPLOY_LAUNCH_LAUNCHER_H

#include <jansson.h>
#include <stdbool.h>

#include "common/error.h"

/* What a child is to be. Texts may be NULL, but for `name`. */
typedef struct {
    const char *name;
    char *const *words;     /* The program and its arguments, ending in NULL. */
    const char *config;     /* Its TF_CONFIG. */
    const char *request;    /* Makes it a remote child, which reads this line first. */
    const char *log_prefix; /* Without one it shares our standard error. */
    const char *pid_file;
    bool owes_result;
    bool serves; /* Others need it until the end, even after its result. */
} vd_role;

typedef struct {
    const char *command; /* For log lines. */
    const vd_role *roles;
    size_t count;
    int max_restarts;
    double patience; /* Seconds of silence after which a child is killed. 0 for no limit. */
    /* A launcher that has one of its own passes messages up, gives an array of its children's
     * results as its own, and goes on until it is interrupted. */
    bool is_supervised;
    /* A child that fails is logged and has a null result, and the others go on. */
    bool tolerates_failures;
    /* Optional. Gets the messages that are neither a result nor an error. */
    void (*on_message)(void *context, const vd_role *from, json_t *message);
    void *context;

    /* Set by vd_launch_run. */
    json_t *results; /* On success, an array with an entry for each role. The caller owns it. */
    int restarts;
    int interruption; /* The SIGINT, SIGTERM or SIGHUP that stopped it, with VD_CANCELLED. */
} vd_launch;

/* Stops all children once each that owes a result has given it, or one reports an error, or dies
 * with no restart left. Returns when they are gone. */
VD_NODISCARD vd_code vd_launch_run(vd_launch *launch, vd_error *err);

/* If there was one, logs `err` and ends this process with that signal, so that a shell's loop or
 * script stops too. */
void vd_launch_heed_interruption(const vd_launch *launch, const vd_error *err);

#endif
