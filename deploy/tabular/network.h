/* The models for rows of data, which take the encoder's bags of ids.
 *
 * linear: the logits are a bias plus the weighted sum of the ids' rows of the table "wide".
 * wide-deep adds a network whose first layer is the same sum over the table "deep". */
#ifndef VD_DEPLOY_TABULAR_NETWORK_H
#define VD_DEPLOY_TABULAR_NETWORK_H

#include "deploy/tabular/encoder.h"
#include "deploy/train/workload.h"

/* All of it belongs to the graph. */
typedef struct {
    varden_output *ids, *weights, *offsets, *labels; /* Feeds. */
    varden_output *wide;
    varden_output *logits;
} vd_network;

/* A failure is kept in the graph. */
vd_network vd_network_build(varden_graph *graph, vd_model_kind kind, int classes);

/* The caller ends `feeds`, also after a failure. */
VD_NODISCARD vd_code vd_network_feed(const vd_network *network, const vd_bags *bags,
                                     vd_feeds *feeds, vd_error *err);

/* The value of an output of the network for those bags. The caller frees it. */
VD_NODISCARD vd_code vd_network_run(const vd_network *network, varden_session *session,
                                    const vd_bags *bags, varden_output *output,
                                    varden_tensor **result, vd_error *err);

#endif
