/* A model with its data: all that a worker of `varden train` needs to know of either. It keeps no
 * session and no place in the data, so work may be repeated or moved. For one thread. */
#ifndef VD_DEPLOY_TRAIN_WORKLOAD_H
#define VD_DEPLOY_TRAIN_WORKLOAD_H

#include <jansson.h>

#include "deploy/train/recipe.h"
#include "deploy/train/scores.h"

enum { VD_MAX_FEEDS = 8 };

/* Starts zeroed. The outputs are the graph's; vd_feeds_end frees the values. */
typedef struct {
    size_t count;
    varden_output *outputs[VD_MAX_FEEDS];
    varden_tensor *values[VD_MAX_FEEDS];
} vd_feeds;

void vd_feeds_end(vd_feeds *feeds);

typedef struct vd_workload vd_workload;

typedef struct {
    /* Called once. Builds the model, tells `trainer` what to minimize, and returns a batch's mean
     * loss, a float32 scalar. A failure is kept in the graph. */
    varden_output *(*build)(vd_workload *workload, varden_graph *graph, varden_trainer *trainer);
    /* Any step and replica, in any order and any number of times, always give the same batch. The
     * caller ends `batch`, also after a failure. */
    vd_code (*batch)(vd_workload *workload, int64_t step, int replica, vd_feeds *batch,
                     vd_error *err);
    /* Sets `scores` for one of `shares` parts of the test examples, which may be empty. */
    vd_code (*score)(vd_workload *workload, varden_session *session, int share, int shares,
                     vd_scores *scores, vd_error *err);
    /* A new object: what a model folder must say besides the variables. */
    json_t *(*describe)(const vd_workload *workload);
    void (*end)(vd_workload *workload);
} vd_workload_kind;

struct vd_workload {
    const vd_workload_kind *kind;
    vd_recipe recipe; /* With the model's own values filled in. */
    uint64_t seed;
    int64_t examples;    /* For training. */
    const char *summary; /* Lines that tell the user how the data was understood, or NULL. */
};

/* Reads and checks all the data, and that --out can be written. The recipe's replicas have been
 * counted, and its text must outlive the workload. */
VD_NODISCARD vd_code vd_workload_open(const vd_recipe *recipe, uint64_t seed, vd_workload **out,
                                      vd_error *err);
/* Builds the trainer and the model, as every task of the run does, and returns the loss. */
varden_output *vd_workload_build(vd_workload *workload, varden_graph *graph,
                                 varden_trainer **trainer);
void vd_workload_free(vd_workload *workload);

#endif
