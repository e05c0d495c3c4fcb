/* The networks of `varden train`, and the graph that trains one. */
#ifndef VD_DEPLOY_MODELS_H
#define VD_DEPLOY_MODELS_H

#include "api/varden.h"
#include "common/formats/image_set.h"

#define VD_MODEL_NAMES "mlp|convnet"
typedef enum { VD_MLP, VD_CONVNET } vd_model_kind;

/* What to train. Every worker must be given the same. */
typedef struct {
    vd_model_kind model;
    varden_mode mode;
    int steps, replicas;
    int batch;   /* Examples for one replica's gradient. */
    double rate; /* At the first step. */
} vd_recipe;

/* Gives `steps`, `batch` and `rate` the model's own values where they are negative. */
void vd_recipe_complete(vd_recipe *recipe);

/* All of it belongs to the graph. */
typedef struct {
    varden_output *images, *labels; /* uint8 feeds, shaped as in vd_examples. */
    varden_output *loss;            /* The mean cross entropy. */
    varden_output *correct; /* int64: how many the trained model, averaged if it is, gets right. */
    varden_trainer *trainer;
} vd_model;

/* Puts the variables on the job ps. A failure is kept in the graph. */
vd_model vd_model_build(varden_graph *graph, const vd_recipe *recipe, const vd_image_set *data);

#endif
