#include "deploy/recipe.h"

#include <limits.h>
#include <string.h>

#include "common/memory.h"

void vd_recipe_flag_rows(vd_recipe *recipe, vd_flag *rows)
{
    *recipe = (vd_recipe){.steps = -1, .batch = -1, .rate = -1};
    const vd_flag own[] = {
        {"model", NULL, "mlp|convnet", "The model", .choice = &recipe->model},
        {"data", NULL, "FOLDER", "IDX files or CIFAR-10's binary batches (default fashion-mnist)",
         .text = &recipe->data},
        {"out", NULL, "FOLDER", "Where to write the trained model", .text = &recipe->out},
        {"mode", NULL, "sync|async|stale=N",
         "Average the replicas' gradients, or apply each at once", .choice = &recipe->mode,
         .choice_number = &recipe->staleness, .max = INT_MAX},
        {"replicas", NULL, "N", "Gradients in a sync step (default: one for each worker)",
         .integer = &recipe->replicas, .min = 1, .max = 4096},
        {"steps", NULL, "N", "Updates of the model (default: the model's own)",
         .integer = &recipe->steps, .max = INT_MAX},
        {"batch", NULL, "N", "Examples for each gradient (default: the model's own)",
         .integer = &recipe->batch, .min = 1, .max = 1 << 16},
        {"rate", NULL, "X", "The optimizer's rate at the start (default: the model's own)",
         .real = &recipe->rate, .max = 1e30},
    };
    _Static_assert(VD_COUNT(own) == VD_RECIPE_FLAG_COUNT, "the header counts the rows");
    memcpy(rows, own, sizeof own);
}

void vd_recipe_count_replicas(vd_recipe *recipe, int workers)
{
    if (!recipe->replicas)
        recipe->replicas = workers;
}
