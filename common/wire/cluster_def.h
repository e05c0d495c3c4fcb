/* Between a cluster and TensorFlow's ClusterDef. */
#ifndef VD_COMMON_WIRE_CLUSTER_DEF_H
#define VD_COMMON_WIRE_CLUSTER_DEF_H

#include "common/arena.h"
#include "common/cluster.h"
#include "proto/tensorflow/config.pb-c.h"

/* The cluster belongs to `arena`; take a reference to keep it longer. NULL gives an empty one. */
VD_NODISCARD vd_code vd_cluster_from_def(vd_arena *arena, const Tensorflow__ClusterDef *def,
                                         vd_cluster **out, vd_error *err);

/* The result points into `cluster`. */
Tensorflow__ClusterDef *vd_cluster_to_def(vd_arena *arena, const vd_cluster *cluster);

#endif
