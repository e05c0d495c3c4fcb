/* The subcommands of `varden`. Each is a file commands/NAME.c that defines vd_command_NAME, and an
 * entry in the list in main.c. */
#ifndef VD_DEPLOY_COMMAND_H
#define VD_DEPLOY_COMMAND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

enum { VD_EXIT_FAILURE = 1, VD_EXIT_USAGE = 2 };

typedef struct vd_command vd_command;

/* The command line from the subcommand's name on. */
typedef struct {
    const vd_command *command;
    int count;
    char **words;
} vd_arguments;

struct vd_command {
    const char *name;
    const char *summary;
    const char *operands; /* For the usage line, like "TARGET"; NULL if there are none. */
    int min_operands, max_operands;
    const char *example;
    /* A failure becomes one line on standard error and VD_EXIT_FAILURE. */
    vd_code (*run)(vd_arguments *arguments, vd_error *err);
};

/* Exactly one of the pointers is set. What it points to beforehand is the default, which --help
 * shows unless it is NULL or out of range. */
typedef struct {
    const char *name;  /* Without the dashes. */
    const char *alias; /* Another name, or NULL. */
    const char *value; /* For --help, like "FILE". With `choice`, the choices: "sync|async". */
    const char *help;
    bool *on;
    const char **text;
    int *choice; /* The position in `value`. */
    int *integer;
    double *real;
    double min, max;    /* For `integer`, `real` and `choice_number`. */
    int *choice_number; /* Besides `choice`: the N of a choice like "stale=N". */
} vd_flag;

/* Stores the flags' values and leaves only the operands in `arguments`. It ends the process after
 * --help or a mistake, so call it first, and from the main thread. */
void vd_parse_flags(vd_arguments *arguments, const vd_flag *flags, size_t count);

/* Where choice number `position` starts in "a|b|c", or NULL. */
const char *vd_choice_at(const char *choices, int position);

/* The one of `names` that `word` is likely a slip for, or NULL. */
const char *vd_closest_name(const char *word, const char *const *names, size_t count);

#endif
