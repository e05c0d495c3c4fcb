/* `varden train` as a launcher: it starts the tasks, shows their progress and prints the result. */
#ifndef VD_DEPLOY_LAUNCH_TRAIN_LAUNCH_H
#define VD_DEPLOY_LAUNCH_TRAIN_LAUNCH_H

#include "deploy/train/train_request.h"

VD_NODISCARD vd_code vd_train_launch(vd_train_request *asked, vd_error *err);

#endif
