/* A linear or wide-and-deep classifier, and a user's file of rows. */
#ifndef VD_DEPLOY_TABULAR_ROW_WORKLOAD_H
#define VD_DEPLOY_TABULAR_ROW_WORKLOAD_H

#include "deploy/train/workload.h"

VD_NODISCARD vd_code vd_row_workload_open(const vd_recipe *recipe, vd_workload **out,
                                          vd_error *err);

#endif
