#include "deploy/tabular/row_workload.h"

#include <limits.h>
#include <sys/stat.h>

#include "api/internal.h"
#include "common/formats/files.h"
#include "deploy/tabular/network.h"
#include "deploy/tabular/scoring.h"
#include "deploy/tabular/spool.h"
#include "deploy/tabular/survey.h"
#include "deploy/train/batches.h"

#define LINEAR_RATE 0.7
#define WIDE_DEEP_RATE 0.25
#define FINAL_SHARE 0.2 /* Of the rate, which falls exponentially over the run. */
#define FIRST_ACCUMULATOR 0.01
enum {
    BATCH = 128,
    SMALLEST_BATCH = 8,
    PASSES = 4,
    FEWEST_STEPS = 300,
    PLENTY_OF_EXAMPLES = 2000000
};

typedef struct {
    vd_workload base;
    vd_schema schema;
    vd_network network;
    vd_spool *spool;
    vd_bags bags;
} rows;

static vd_code open_labelled(const rows *self, const char *path, vd_encoder *encoder, vd_error *err)
{
    return vd_encoder_open(encoder, path, &self->base.recipe.dialect, &self->schema, true, err);
}

static vd_code fill_spool(rows *self, vd_error *err)
{
    const char *path = self->base.recipe.data;
    vd_encoder encoder;
    vd_code rc = open_labelled(self, path, &encoder, err);
    if (rc == VD_OK)
        rc = vd_spool_new(&encoder, &self->spool, err);
    vd_encoder_end(&encoder);
    if (rc == VD_OK && vd_spool_rows(self->spool) != self->base.examples)
        return vd_fail(err, VD_FAILED_PRECONDITION, "%s changed while it was being read", path);
    return rc;
}

static varden_output *build(vd_workload *workload, varden_graph *g, varden_trainer *trainer)
{
    rows *self = (rows *)workload;
    const vd_recipe *recipe = &workload->recipe;
    /* Here, since a launcher opens the workload too, and takes no batches. */
    vd_error err;
    if (fill_spool(self, &err) != VD_OK) {
        g->error = err;
        return NULL;
    }
    self->network = vd_network_build(g, recipe->model, (int)self->schema.classes.count);
    varden_output *loss = varden_mean(
        g, varden_cross_entropy(g, self->network.logits, self->network.labels), VARDEN_NONE);
    varden_output *rate = varden_exponential_decay(g, recipe->rate, varden_trainer_step(trainer),
                                                   VD_MAX(recipe->steps, 1), FINAL_SHARE, false);
    varden_trainer_minimize(trainer, varden_adagrad(g, rate, FIRST_ACCUMULATOR), loss, VARDEN_NONE);
    return loss;
}

static vd_code training_batch(vd_workload *workload, int64_t step, int replica, vd_feeds *batch,
                              vd_error *err)
{
    rows *self = (rows *)workload;
    const vd_recipe *recipe = &workload->recipe;
    int64_t first = (step * recipe->replicas + replica) * recipe->batch;
    self->bags.bags.count = self->bags.terms.count = 0;
    for (int64_t at = first; at < first + recipe->batch; at++)
        VD_TRY(vd_spool_take(self->spool,
                             vd_shuffled_example(workload->seed, workload->examples, at),
                             &self->bags, err));
    return vd_network_feed(&self->network, &self->bags, batch, err);
}

static vd_code score_bags(rows *self, varden_session *session, vd_scorer *scorer, vd_error *err)
{
    varden_tensor *result;
    VD_TRY(
        vd_network_run(&self->network, session, &self->bags, self->network.logits, &result, err));
    const float *logits = varden_tensor_data(result);
    for (size_t i = 0; i < self->bags.bags.count; i++)
        vd_scorer_add(scorer, logits + i * self->schema.classes.count,
                      self->bags.bags.items[i].class);
    varden_tensor_free(result);
    return VD_OK;
}

/* With no scorer, it only checks the file. */
static vd_code read_test_file(rows *self, varden_session *session, vd_scorer *scorer, vd_error *err)
{
    const char *path = self->base.recipe.test;
    vd_encoder encoder;
    bool has_rows = false;
    vd_code rc = open_labelled(self, path, &encoder, err);
    while (rc == VD_OK && (rc = vd_encoder_next(&encoder, &self->bags, err)) == VD_OK &&
           self->bags.bags.count) {
        has_rows = true;
        rc = scorer ? score_bags(self, session, scorer, err) : VD_OK;
    }
    vd_encoder_end(&encoder);
    return rc == VD_OK && !has_rows ? vd_fail(err, VD_INVALID_ARGUMENT, "%s has no rows", path)
                                    : rc;
}

/* Each share would have to parse the whole file, which is most of the work, so the first does all.
 */
static vd_code score(vd_workload *workload, varden_session *session, int share, int shares,
                     vd_scores *scores, vd_error *err)
{
    (void)shares;
    rows *self = (rows *)workload;
    *scores = (vd_scores){0};
    if (share || !workload->recipe.test)
        return VD_OK;
    vd_scorer *scorer = vd_scorer_new((int)self->schema.classes.count);
    vd_code rc = read_test_file(self, session, scorer, err);
    *scores = vd_scorer_result(scorer);
    vd_scorer_free(scorer);
    return rc;
}

static json_t *describe(const vd_workload *workload)
{
    return json_pack("{s:s,s:o}", "model", vd_model_name(workload->recipe.model), "schema",
                     vd_schema_pack(&((const rows *)workload)->schema));
}

static void end(vd_workload *workload)
{
    rows *self = (rows *)workload;
    vd_bags_end(&self->bags);
    vd_spool_free(self->spool);
    vd_schema_end(&self->schema);
    free(self);
}

static void complete(vd_recipe *recipe, int64_t examples)
{
    if (recipe->batch < 0) /* Smaller for a small file, which many passes would learn by heart. */
        recipe->batch = (int)VD_MAX(SMALLEST_BATCH, VD_MIN(examples / 100, BATCH));
    if (recipe->rate < 0)
        recipe->rate = recipe->model == VD_LINEAR ? LINEAR_RATE : WIDE_DEEP_RATE;
    if (recipe->steps >= 0)
        return;
    int64_t wanted = VD_MAX(examples, VD_MIN(PASSES * examples, PLENTY_OF_EXAMPLES));
    int64_t each = (int64_t)recipe->batch * (recipe->mode == VARDEN_ASYNC ? 1 : recipe->replicas);
    recipe->steps = (int)VD_MAX(FEWEST_STEPS, VD_MIN((wanted + each - 1) / each, INT_MAX));
}

static vd_code check_rereadable(const char *path, vd_error *err)
{
    struct stat about;
    if (stat(path, &about))
        return vd_file_error(err, "read", path);
    return S_ISREG(about.st_mode)
               ? VD_OK
               : vd_fail(err, VD_INVALID_ARGUMENT, "%s is %s", path,
                         S_ISDIR(about.st_mode)
                             ? "a folder, and this model takes a CSV, TSV or libsvm file"
                             : "not a regular file, and training reads it more than once");
}

static vd_code prepare(rows *self, vd_error *err)
{
    vd_recipe *recipe = &self->base.recipe;
    if (!recipe->data)
        return vd_fail(err, VD_INVALID_ARGUMENT, "give --data a CSV, TSV or libsvm file");
    VD_TRY(check_rereadable(recipe->data, err));
    if (recipe->test)
        VD_TRY(check_rereadable(recipe->test, err));
    vd_survey survey;
    VD_TRY(vd_survey_file(recipe, &self->schema, &survey, err));
    self->base.examples = survey.rows;
    self->base.summary = survey.summary;
    complete(recipe, survey.rows);
    return recipe->test ? read_test_file(self, NULL, NULL, err) : VD_OK;
}

vd_code vd_row_workload_open(const vd_recipe *recipe, vd_workload **out, vd_error *err)
{
    static const vd_workload_kind kind = {build, training_batch, score, describe, end};
    rows *self = VD_NEW(rows);
    *self = (rows){{&kind, *recipe}, {vd_arena_new()}};
    vd_code rc = prepare(self, err);
    if (rc == VD_OK)
        *out = &self->base;
    else
        end(&self->base);
    return rc;
}
