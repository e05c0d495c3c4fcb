/* The encoded rows of a training file, in temporary files, from which any row can be had at once.
 * That is what lets a gzipped or sorted file be shuffled in full with no memory for it. The files
 * have no name, so they vanish however the process ends. For one thread. */
#ifndef VD_DEPLOY_TABULAR_SPOOL_H
#define VD_DEPLOY_TABULAR_SPOOL_H

#include "deploy/tabular/encoder.h"

typedef struct vd_spool vd_spool;

/* Reads the encoder to its end, into $TMPDIR or /var/tmp. */
VD_NODISCARD vd_code vd_spool_new(vd_encoder *encoder, vd_spool **out, vd_error *err);
void vd_spool_free(vd_spool *spool);

int64_t vd_spool_rows(const vd_spool *spool);

/* Adds that row's bag to `bags`. */
VD_NODISCARD vd_code vd_spool_take(const vd_spool *spool, int64_t row, vd_bags *bags,
                                   vd_error *err);

#endif
