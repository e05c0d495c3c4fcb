#include "deploy/train/image_workload.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/internal.h"
#include "deploy/task.h"
#include "deploy/train/batches.h"
#include "deploy/train/models.h"

#define FASHION_MNIST "fashion-mnist"
#define FASHION_MNIST_FOLDER "/usr/share/datasets/fashion-mnist"
enum { SCORING_BATCH = 100 };

typedef struct {
    vd_workload base;
    vd_image_set data;
    vd_model model;
} images;

static varden_output *build(vd_workload *workload, varden_graph *graph, varden_trainer *trainer)
{
    images *self = (images *)workload;
    self->model = vd_model_build(graph, trainer, &workload->recipe, &self->data);
    return self->model.loss;
}

static vd_code take(const images *self, const vd_examples *from, const uint64_t *seed,
                    int64_t first, int64_t size, vd_feeds *batch, vd_error *err)
{
    vd_examples taken;
    vd_code rc = vd_batch_take(from, seed, first, size, &taken, err);
    *batch = (vd_feeds){2,
                        {self->model.images, self->model.labels},
                        {vd_public_tensor(taken.images), vd_public_tensor(taken.labels)}};
    return rc;
}

static vd_code training_batch(vd_workload *workload, int64_t step, int replica, vd_feeds *batch,
                              vd_error *err)
{
    const images *self = (images *)workload;
    const vd_recipe *recipe = &workload->recipe;
    return take(self, &self->data.train, &workload->seed,
                (step * recipe->replicas + replica) * recipe->batch, recipe->batch, batch, err);
}

static vd_code score_batch(const images *self, varden_session *session, const vd_feeds *batch,
                           vd_scores *scores, vd_error *err)
{
    varden_status status = {0};
    varden_tensor *results[2];
    varden_session_run(session, batch->count, batch->outputs, batch->values,
                       VARDEN_OUTPUTS(self->model.correct, self->model.test_loss), results,
                       VARDEN_NONE, &status);
    VD_TRY(vd_status_error(&status, err));
    scores->scored += varden_tensor_dims(batch->values[0])[0];
    scores->correct += *(const int64_t *)varden_tensor_data(results[0]);
    scores->loss += *(const float *)varden_tensor_data(results[1]);
    varden_tensor_free(results[0]);
    varden_tensor_free(results[1]);
    return VD_OK;
}

static vd_code score(vd_workload *workload, varden_session *session, int share, int shares,
                     vd_scores *scores, vd_error *err)
{
    const images *self = (images *)workload;
    int64_t count = self->data.test.labels->count;
    *scores = (vd_scores){0};
    for (int64_t first = (int64_t)share * SCORING_BATCH; first < count;
         first += (int64_t)shares * SCORING_BATCH) {
        vd_feeds batch;
        vd_code rc = take(self, &self->data.test, NULL, first, VD_MIN(count - first, SCORING_BATCH),
                          &batch, err);
        if (rc == VD_OK)
            rc = score_batch(self, session, &batch, scores, err);
        vd_feeds_end(&batch);
        VD_TRY(rc);
    }
    return VD_OK;
}

static json_t *describe(const vd_workload *workload)
{
    const images *self = (const images *)workload;
    const int64_t *dims = self->data.train.images->shape.dims;
    return json_pack("{s:s,s:[III],s:i}", "model", vd_model_name(workload->recipe.model), "image",
                     (json_int_t)dims[1], (json_int_t)dims[2], (json_int_t)dims[3], "classes",
                     self->data.classes);
}

static void end(vd_workload *workload)
{
    vd_image_set_end(&((images *)workload)->data);
    free(workload);
}

static vd_code read_data(const char *name, vd_image_set *data, vd_error *err)
{
    if (name && strcmp(name, FASHION_MNIST) != 0)
        return vd_image_set_read(name, data, err);
    if (access(FASHION_MNIST_FOLDER, F_OK))
        return vd_fail(err, VD_NOT_FOUND,
                       "there is no " FASHION_MNIST_FOLDER ": install Debian's package "
                       "dataset-fashion-mnist, or give --data a folder of IDX files");
    return vd_image_set_read(FASHION_MNIST_FOLDER, data, err);
}

vd_code vd_image_workload_open(const vd_recipe *recipe, vd_workload **out, vd_error *err)
{
    static const vd_workload_kind kind = {build, training_batch, score, describe, end};
    struct stat about;
    bool is_file = recipe->data && strcmp(recipe->data, FASHION_MNIST) != 0 &&
                   !stat(recipe->data, &about) && S_ISREG(about.st_mode);
    if (is_file || recipe->label || recipe->test || recipe->text || recipe->ignore ||
        recipe->classes)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "%s is a model for a folder of images: for a file of rows, give --model "
                       "linear or wide-deep",
                       vd_model_name(recipe->model));
    vd_image_set data;
    VD_TRY(read_data(recipe->data, &data, err));
    images *self = VD_NEW(images);
    *self = (images){{&kind, *recipe, .examples = data.train.labels->count}, data};
    vd_model_complete(&self->base.recipe);
    *out = &self->base;
    return VD_OK;
}
