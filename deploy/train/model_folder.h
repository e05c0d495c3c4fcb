/* The folder that `varden train --out` writes: a checkpoint, and model.json, which describes the
 * model and names that checkpoint. model.json is replaced last, so whatever becomes of a writer the
 * folder holds a whole model: the new one, or the one that was there before, if any. */
#ifndef VD_DEPLOY_TRAIN_MODEL_FOLDER_H
#define VD_DEPLOY_TRAIN_MODEL_FOLDER_H

#include <jansson.h>

#include "deploy/task.h"

/* Whether a model could be written there. It changes nothing. */
VD_NODISCARD vd_code vd_model_folder_check(const char *folder, vd_error *err);

/* Gathers the cluster's variables, whose digest is `digest`. Takes the reference to `description`.
 */
VD_NODISCARD vd_code vd_model_folder_write(const char *folder, const vd_task *task,
                                           const char *digest, json_t *description, vd_error *err);

/* The caller owns the description, and frees the checkpoint's prefix. */
VD_NODISCARD vd_code vd_model_folder_read(const char *folder, json_t **description,
                                          char **checkpoint, vd_error *err);

#endif
