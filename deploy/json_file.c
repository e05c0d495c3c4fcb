#include "deploy/json_file.h"

#include <string.h>
#include <unistd.h>

#include "common/formats/files.h"

vd_code vd_json_file_read(const char *path, const char *format, int version, json_t **out,
                          vd_error *err)
{
    if (access(path, R_OK))
        return vd_file_error(err, "read", path);
    json_error_t problem;
    json_t *found = json_load_file(path, JSON_REJECT_DUPLICATES, &problem);
    if (!found)
        return vd_fail(err, VD_DATA_LOSS, "%s:%d: %s", path, problem.line, problem.text);
    const char *its_format;
    int its_version;
    vd_code rc = VD_OK;
    if (json_unpack(found, "{s:s,s:i}", "format", &its_format, "version", &its_version) ||
        strcmp(its_format, format) != 0)
        rc = vd_fail(err, VD_INVALID_ARGUMENT, "%s was not written by varden train", path);
    else if (its_version != version)
        rc = vd_fail(err, VD_UNIMPLEMENTED, "%s has version %d, and this varden reads version %d",
                     path, its_version, version);
    if (rc == VD_OK)
        *out = found;
    else
        json_decref(found);
    return rc;
}

static vd_code publish(vd_arena *arena, const char *path, const json_t *object, vd_error *err)
{
    vd_draft draft;
    VD_TRY(vd_draft_open(arena, path, &draft, err));
    char *text = json_dumps(object, JSON_INDENT(1));
    if (!text)
        vd_out_of_memory();
    vd_draft_write(&draft, text, strlen(text));
    vd_draft_write(&draft, "\n", 1);
    free(text);
    VD_TRY(vd_draft_close(&draft, err));
    if (rename(draft.path, path)) {
        vd_code rc = vd_file_error(err, "write", path);
        unlink(draft.path);
        return rc;
    }
    return vd_sync_folder(vd_folder_of(arena, path), err);
}

vd_code vd_json_file_write(const char *path, const json_t *object, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    vd_code rc = publish(arena, path, object, err);
    vd_unref(arena);
    return rc;
}
