/* The command's own JSON files: objects that name their format and its version. */
#ifndef VD_DEPLOY_JSON_FILE_H
#define VD_DEPLOY_JSON_FILE_H

#include <jansson.h>

#include "common/error.h"

/* Refuses another format or version. The caller owns *out. */
VD_NODISCARD vd_code vd_json_file_read(const char *path, const char *format, int version,
                                       json_t **out, vd_error *err);

/* Durable, and a reader finds either the old file or the new one. */
VD_NODISCARD vd_code vd_json_file_write(const char *path, const json_t *object, vd_error *err);

#endif
