/* Finds the header of a CSV or TSV file, if it has one, and the columns that are wanted. Names
 * match in any case, unless that leaves a choice. */
#ifndef VD_DEPLOY_TABULAR_HEADERS_H
#define VD_DEPLOY_TABULAR_HEADERS_H

#include "deploy/tabular/schema.h"
#include "deploy/tabular/source.h"

/* For a training file, whose label is known by name or number. Sets the source's header. */
void vd_find_training_header(vd_source *source, const vd_dialect *dialect, const char *label);

/* The position of the column that `flag` gave by name, or by its number from 1. */
VD_NODISCARD vd_code vd_find_column(const vd_source *source, const char *flag, const char *wanted,
                                    int *position, vd_error *err);

/* For any other file. Sets its header, and the position in it of each of the schema's features,
 * and of the label unless `label` is NULL. */
VD_NODISCARD vd_code vd_match_columns(vd_source *source, const vd_dialect *dialect,
                                      const vd_schema *schema, int *features, int *label,
                                      vd_error *err);

#endif
