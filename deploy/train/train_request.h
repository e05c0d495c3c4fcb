/* The command line of `varden train`. */
#ifndef VD_DEPLOY_TRAIN_TRAIN_REQUEST_H
#define VD_DEPLOY_TRAIN_TRAIN_REQUEST_H

#include "deploy/task.h"
#include "deploy/train/recipe.h"

typedef struct {
    vd_recipe recipe;
    vd_task_flags task;
    int max_restarts; /* -1 unless given. */
    const char *hosts, *ssh;
    bool has_seed; /* Whether --seed gave a number. */
    bool as_json;
    char **words; /* The command line from "train" on, without a final "--". */
    int word_count;
} vd_train_request;

/* As vd_parse_flags, it ends the process after --help or a mistake. */
void vd_train_request_parse(vd_arguments *arguments, vd_train_request *asked);

#endif
