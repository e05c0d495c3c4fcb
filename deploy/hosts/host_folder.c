#include "deploy/hosts/host_folder.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/formats/data_file.h"
#include "common/formats/files.h"
#include "common/rpc/tls.h"

enum { MAX_PEM_FILE = 1 << 20 };

static const char *const tls_files[] = {VD_AUTHORITY_FILE, VD_CERTIFICATE_FILE, VD_KEY_FILE};

vd_code vd_state_folder(vd_arena *arena, const char *kind, const char *name, const char **path,
                        vd_error *err)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    if (!state || state[0] != '/') {
        if (!home || home[0] != '/')
            return vd_fail(err, VD_FAILED_PRECONDITION, "HOME is not set");
        state = vd_arena_format(arena, "%s/.local/state", home);
    }
    *path = vd_arena_format(arena, "%s/varden/%s/%s", state, kind, name);
    return VD_OK;
}

vd_code vd_write_private_file(const char *path, const char *text, vd_error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return vd_file_error(err, "write", path);
    bool failed = dprintf(fd, "%s", text) < 0;
    return close(fd) || failed ? vd_file_error(err, "write", path) : VD_OK;
}

void vd_remove_flat_folder(const char *path)
{
    vd_remove_files(path, NULL, NULL);
    rmdir(path);
}

vd_code vd_tls_pack(vd_arena *arena, const char *folder, json_t **files, vd_error *err)
{
    json_t *packed = json_object();
    vd_code rc = VD_OK;
    for (size_t i = 0; i < VD_COUNT(tls_files) && rc == VD_OK; i++) {
        const char *path = vd_arena_format(arena, "%s/%s", folder, tls_files[i]);
        vd_data_file file = {0};
        rc = vd_data_file_read(path, MAX_PEM_FILE, &file, err);
        if (rc == VD_OK && (!file.size || memchr(file.bytes, 0, file.size) ||
                            json_object_set_new(packed, tls_files[i],
                                                json_stringn((char *)file.bytes, file.size))))
            rc = vd_fail(err, VD_INVALID_ARGUMENT, "%s is not PEM text", path);
        free(file.bytes);
    }
    if (rc == VD_OK)
        *files = packed;
    else
        json_decref(packed);
    return rc;
}

vd_code vd_tls_unpack(vd_arena *arena, const json_t *files, const char *folder, vd_error *err)
{
    VD_TRY(vd_make_folder(folder, err));
    for (size_t i = 0; i < VD_COUNT(tls_files); i++) {
        const char *text = json_string_value(json_object_get(files, tls_files[i]));
        if (!text)
            return vd_fail(err, VD_INVALID_ARGUMENT, "%s was not sent", tls_files[i]);
        VD_TRY(vd_write_private_file(vd_arena_format(arena, "%s/%s", folder, tls_files[i]), text,
                                     err));
    }
    return VD_OK;
}
