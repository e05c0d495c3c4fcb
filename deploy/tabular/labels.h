/* The classes that a training file's labels name, and the mistakes that labels give away. */
#ifndef VD_DEPLOY_TABULAR_LABELS_H
#define VD_DEPLOY_TABULAR_LABELS_H

#include "deploy/tabular/schema.h"
#include "deploy/tabular/source.h"

/* Starts zeroed but for its first three fields, and ends with vd_labels_end. */
typedef struct {
    const vd_source *source;
    vd_schema *schema;
    bool is_by_number; /* How the user named the column. */
    vd_map seen;
    int64_t rows, first_unlabelled;
} vd_labels;

void vd_labels_end(vd_labels *labels);

/* The label of the source's latest row. */
VD_NODISCARD vd_code vd_labels_add(vd_labels *labels, const char *label, vd_error *err);

/* Sets the schema's classes. Unless the user `expected` that many (0: did not say), more than two
 * are refused where they look like a mistake. `next_values` counts those of the next column. */
VD_NODISCARD vd_code vd_labels_finish(vd_labels *labels, int expected, size_t next_values,
                                      vd_error *err);

/* The class of the source's latest row, which must be one that training saw. */
VD_NODISCARD vd_code vd_known_class(const vd_schema *schema, const vd_source *source,
                                    const char *label, int *class, vd_error *err);

#endif
