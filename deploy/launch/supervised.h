/* A child's side of its pipes to the launcher. On standard output it writes a JSON object to a
 * line, and an empty line to show that it lives. The end of standard input tells it to stop. */
#ifndef VD_DEPLOY_LAUNCH_SUPERVISED_H
#define VD_DEPLOY_LAUNCH_SUPERVISED_H

#include <jansson.h>
#include <stdbool.h>

#include "common/error.h"

/* Makes the kernel kill this process when the launcher ends, and starts the heartbeat. */
void vd_supervised_begin(void);

/* Starts a thread that beats until the process ends. With `heeds_input`, it also raises SIGTERM
 * when standard input has something to read, such as its end. */
void vd_supervised_beat(bool heeds_input);

/* Any thread. Takes the reference to `message`. */
void vd_supervised_tell(json_t *message);

/* Tells what this child was started for, and takes the reference. */
void vd_supervised_finish(json_t *result);

/* Ends the process, which is not restarted. The launcher shows only the first such message. */
_Noreturn void vd_supervised_fail(const vd_error *err);

#endif
