/* Turns the rows of a file into a model's input: a bag of weighted ids for each. For one thread.
 *
 * A text is one id. A number is the id of its bucket, that of a coarser bucket, and the id of its
 * column weighted by its scaled value. A missing value is an id too. An entry of a libsvm file
 * without columns is its index, weighted by a logarithm of its value. */
#ifndef VD_DEPLOY_TABULAR_ENCODER_H
#define VD_DEPLOY_TABULAR_ENCODER_H

#include "deploy/tabular/schema.h"
#include "deploy/tabular/source.h"

typedef struct {
    int64_t id;
    float weight;
    int32_t feature; /* Its place in the schema. */
} vd_term;

typedef struct {
    int32_t terms;
    int32_t class; /* 0 where labels are not read. */
} vd_bag;

/* Starts zeroed, and ends with vd_bags_end. */
typedef struct {
    VD_VEC(vd_bag) bags;
    VD_VEC(vd_term) terms; /* Of one bag after another. */
} vd_bags;

void vd_bags_end(vd_bags *bags);

/* Starts zeroed, and ends with vd_encoder_end whether or not a call failed. */
typedef struct {
    const vd_schema *schema;
    vd_source source;
    bool reads_labels;
    int *positions, label;
} vd_encoder;

/* Borrows `path` and `schema`. */
VD_NODISCARD vd_code vd_encoder_open(vd_encoder *encoder, const char *path,
                                     const vd_dialect *dialect, const vd_schema *schema,
                                     bool reads_labels, vd_error *err);
void vd_encoder_end(vd_encoder *encoder);

/* Replaces the bags by those of the next few hundred rows. After the last row there are none. */
VD_NODISCARD vd_code vd_encoder_next(vd_encoder *encoder, vd_bags *bags, vd_error *err);

#endif
