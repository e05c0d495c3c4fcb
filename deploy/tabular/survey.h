/* The first pass over a training file: checks every row, and decides how each column is used. */
#ifndef VD_DEPLOY_TABULAR_SURVEY_H
#define VD_DEPLOY_TABULAR_SURVEY_H

#include "deploy/tabular/schema.h"
#include "deploy/train/recipe.h"

typedef struct {
    int64_t rows;
    const char *summary; /* Lines that tell the user what was decided. In the schema's arena. */
} vd_survey;

/* Fills a schema that has only its arena, from the recipe's data. The result depends on the values
 * and their order down the file, and not on how they are written or on the columns' names or order.
 */
VD_NODISCARD vd_code vd_survey_file(const vd_recipe *recipe, vd_schema *schema, vd_survey *survey,
                                    vd_error *err);

#endif
