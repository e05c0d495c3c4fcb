/* What `varden train` is asked to train: the flags for the model, the data and the steps. */
#ifndef VD_DEPLOY_TRAIN_RECIPE_H
#define VD_DEPLOY_TRAIN_RECIPE_H

#include "api/varden.h"
#include "deploy/tabular/dialect.h"

typedef enum { VD_MLP, VD_CONVNET, VD_LINEAR, VD_WIDE_DEEP, VD_MODEL_KINDS } vd_model_kind;

const char *vd_model_name(vd_model_kind kind);

/* Whether it is for a file of rows, rather than for images. */
bool vd_model_takes_rows(vd_model_kind kind);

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

    /* For a file of rows. Each may be NULL or 0. */
    const char *label, *test;
    const char *text, *ignore; /* Columns, with commas between. */
    int classes;
    vd_dialect dialect;
} vd_recipe;

enum { VD_RECIPE_FLAG_COUNT = 13 + VD_DIALECT_FLAG_COUNT };

/* Sets `recipe` to the defaults, and writes VD_RECIPE_FLAG_COUNT rows that parse into it. */
void vd_recipe_flag_rows(vd_recipe *recipe, vd_flag *rows);

/* Gives each worker a replica, unless --replicas said how many there are. */
void vd_recipe_count_replicas(vd_recipe *recipe, int workers);

#endif
