/* An image classifier and a folder of labelled images, held in memory. */
#ifndef VD_DEPLOY_TRAIN_IMAGE_WORKLOAD_H
#define VD_DEPLOY_TRAIN_IMAGE_WORKLOAD_H

#include "deploy/train/workload.h"

VD_NODISCARD vd_code vd_image_workload_open(const vd_recipe *recipe, vd_workload **out,
                                            vd_error *err);

#endif
