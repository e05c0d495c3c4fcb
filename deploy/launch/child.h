/* A child process on a libuv loop, whose output arrives line by line. For the loop's thread. */
#ifndef VD_DEPLOY_LAUNCH_CHILD_H
#define VD_DEPLOY_LAUNCH_CHILD_H

#include <stdbool.h>
#include <uv.h>

#include "common/error.h"

typedef struct vd_child vd_child;

typedef struct {
    char *const *words;     /* The program and its arguments, ending in NULL. */
    const char *request;    /* Written to its standard input, or NULL. It outlives the child. */
    const char *log_prefix; /* For each line of its standard error. NULL to share ours. */
    bool is_detached;       /* From the terminal's signals. */
    /* A line of standard output, without its end. */
    void (*on_line)(void *context, const char *line, size_t length);
    /* Comes after all its lines, and the child is then no longer valid. */
    void (*on_end)(void *context, int status, int signal);
    void *context;
} vd_child_options;

VD_NODISCARD vd_code vd_child_start(uv_loop_t *loop, const vd_child_options *options,
                                    vd_child **out, vd_error *err);
int vd_child_pid(const vd_child *child);
void vd_child_signal(vd_child *child, int signal);

/* Ends its standard input, after an empty line if it `approves`. Only the first call counts. */
void vd_child_end_input(vd_child *child, bool approves);

#endif
