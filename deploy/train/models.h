/* The image networks of `varden train`, and the graph that trains one. */
#ifndef VD_DEPLOY_TRAIN_MODELS_H
#define VD_DEPLOY_TRAIN_MODELS_H

#include "common/formats/image_set.h"
#include "deploy/train/recipe.h"

/* Gives `steps`, `batch` and `rate` the model's own values where they are negative. */
void vd_model_complete(vd_recipe *recipe);

/* All of it belongs to the graph. */
typedef struct {
    varden_output *images, *labels; /* uint8 feeds, shaped as in vd_examples. */
    varden_output *loss;            /* The mean cross entropy. */
    /* Of the trained model, averaged if it is: how many it gets right (int64), and the summed loss.
     */
    varden_output *correct, *test_loss;
} vd_model;

/* Tells `trainer` what to minimize. A failure is kept in the graph. */
vd_model vd_model_build(varden_graph *graph, varden_trainer *trainer, const vd_recipe *recipe,
                        const vd_image_set *data);

#endif
