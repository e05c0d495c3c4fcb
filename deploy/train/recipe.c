#include "deploy/train/recipe.h"

#include <limits.h>
#include <string.h>

#include "common/memory.h"
#include "deploy/tabular/schema.h"

const char *vd_model_name(vd_model_kind kind)
{
    static const char *const names[VD_MODEL_KINDS] = {"mlp", "convnet", "linear", "wide-deep"};
    return names[kind];
}

bool vd_model_takes_rows(vd_model_kind kind)
{
    return kind == VD_LINEAR || kind == VD_WIDE_DEEP;
}

void vd_recipe_flag_rows(vd_recipe *recipe, vd_flag *rows)
{
    *recipe = (vd_recipe){.steps = -1, .batch = -1, .rate = -1};
    const vd_flag own[] = {
        {"model", NULL, "mlp|convnet|linear|wide-deep", "Two for images, two for rows",
         .choice = &recipe->model},
        {"data", NULL, "PATH",
         "A CSV, TSV or libsvm file, or a folder of images (default fashion-mnist)",
         .text = &recipe->data},
        {"label", NULL, "COLUMN", "What to predict: a column's name, or its number from 1",
         .text = &recipe->label},
        {"test", NULL, "FILE", "Rows to score the model on", .text = &recipe->test},
        {"text", NULL, "COLUMN,...", "Columns whose numbers are names, as ids are",
         .text = &recipe->text},
        {"ignore", NULL, "COLUMN,...", "Columns not to learn from", .text = &recipe->ignore},
        {"classes", NULL, "N", "Confirms how many different labels there are",
         .integer = &recipe->classes, .min = 2, .max = VD_MAX_CLASSES},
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
    _Static_assert(VD_COUNT(own) + VD_DIALECT_FLAG_COUNT == VD_RECIPE_FLAG_COUNT,
                   "the header counts the rows");
    memcpy(rows, own, sizeof own);
    vd_dialect_flag_rows(&recipe->dialect, rows + VD_COUNT(own));
}

void vd_recipe_count_replicas(vd_recipe *recipe, int workers)
{
    if (!recipe->replicas)
        recipe->replicas = workers;
}
