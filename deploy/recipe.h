/* What `varden train` is asked to train: the flags for the model, the data and the steps. */
#ifndef VD_DEPLOY_RECIPE_H
#define VD_DEPLOY_RECIPE_H

#include "api/varden.h"
#include "deploy/command.h"

typedef enum { VD_MLP, VD_CONVNET } vd_model_kind;

/* Every worker must be given the same. */
typedef struct {
    int model; /* A vd_model_kind. */
    int mode;  /* A varden_mode. */
    int staleness;
    const char *data;
    const char *out; /* The model folder, or NULL. */
    int replicas;    /* 0 until vd_recipe_count_replicas, unless given. */
    /* These are negative where the model's own value is wanted. */
    int steps;
    int batch;   /* Examples for one replica's gradient. */
    double rate; /* At the first step. */
} vd_recipe;

enum { VD_RECIPE_FLAG_COUNT = 8 };

/* Sets `recipe` to the defaults, and writes VD_RECIPE_FLAG_COUNT rows that parse into it. */
void vd_recipe_flag_rows(vd_recipe *recipe, vd_flag *rows);

/* Gives each worker a replica, unless --replicas said how many there are. */
void vd_recipe_count_replicas(vd_recipe *recipe, int workers);

#endif
