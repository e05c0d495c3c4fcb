/* The small private folders that describe a cluster of hosts, and the TLS files that travel between
 * them. Paths live in the arena. */
#ifndef VD_DEPLOY_HOSTS_HOST_FOLDER_H
#define VD_DEPLOY_HOSTS_HOST_FOLDER_H

#include <jansson.h>

#include "common/arena.h"

/* ~/.local/state/varden/KIND/NAME, which need not exist. */
VD_NODISCARD vd_code vd_state_folder(vd_arena *arena, const char *kind, const char *name,
                                     const char **path, vd_error *err);

/* Only its owner may read the file. */
VD_NODISCARD vd_code vd_write_private_file(const char *path, const char *text, vd_error *err);

/* Removes the files of a folder, and then the folder, as far as it can. */
void vd_remove_flat_folder(const char *path);

/* A new object with the three files that a task needs, and no authority's key. */
VD_NODISCARD vd_code vd_tls_pack(vd_arena *arena, const char *folder, json_t **files,
                                 vd_error *err);
VD_NODISCARD vd_code vd_tls_unpack(vd_arena *arena, const json_t *files, const char *folder,
                                   vd_error *err);

#endif
