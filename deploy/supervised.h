/* A task's side of its pipes to the launcher: a JSON object to a line on standard output, and a
 * byte on standard input to pass a barrier. For the main thread. */
#ifndef VD_DEPLOY_SUPERVISED_H
#define VD_DEPLOY_SUPERVISED_H

#include <jansson.h>

#include "common/error.h"

/* Makes the kernel kill this process when the launcher ends. A launcher that is already gone shows
 * at the next barrier. */
void vd_supervised_begin(void);

/* Takes the reference to `message`. */
void vd_supervised_tell(json_t *message);

/* Returns once `tasks` tasks have come to it. */
void vd_supervised_barrier(int tasks);

/* Ends the process, and leaves the message to the launcher, which shows only the first. */
_Noreturn void vd_supervised_fail(const vd_error *err);

#endif
