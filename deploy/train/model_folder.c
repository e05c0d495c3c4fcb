#include "deploy/train/model_folder.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/formats/bundle.h"
#include "common/formats/files.h"
#include "deploy/json_file.h"
#include "master/export.h"

#define DESCRIPTION "model.json"
#define FORMAT "varden model"
#define CHECKPOINT_STEM "model-"
enum { VERSION = 1, ANSWER_MS = 60000 };

static vd_code load(const char *path, json_t **description, vd_error *err)
{
    json_t *found;
    VD_TRY(vd_json_file_read(path, FORMAT, VERSION, &found, err));
    const char *checkpoint;
    vd_code rc = VD_OK;
    if (json_unpack(found, "{s:s}", "checkpoint", &checkpoint) || strchr(checkpoint, '/') ||
        strncmp(checkpoint, CHECKPOINT_STEM, strlen(CHECKPOINT_STEM)) != 0)
        rc = vd_file_damaged(err, path, "it names no checkpoint of its folder");
    if (rc == VD_OK)
        *description = found;
    else
        json_decref(found);
    return rc;
}

static const char *checkpoint_name(const json_t *description)
{
    return json_string_value(json_object_get(description, "checkpoint"));
}

vd_code vd_model_folder_read(const char *folder, json_t **description, char **checkpoint,
                             vd_error *err)
{
    char *path = vd_format("%s/" DESCRIPTION, folder);
    vd_code rc = load(path, description, err);
    free(path);
    if (rc == VD_OK)
        *checkpoint = vd_format("%s/%s", folder, checkpoint_name(*description));
    return rc;
}

static vd_code check(vd_arena *arena, const char *folder, vd_error *err)
{
    const char *nearest = folder, *path = vd_arena_format(arena, "%s/" DESCRIPTION, folder);
    struct stat about;
    while (stat(nearest, &about)) {
        const char *above = vd_folder_of(arena, nearest);
        if (errno != ENOENT || !*folder || !strcmp(above, nearest))
            return vd_file_error(err, "write to", folder);
        nearest = above;
    }
    if (!S_ISDIR(about.st_mode))
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s is not a folder", nearest);
    if (access(nearest, W_OK | X_OK))
        return vd_file_error(err, "write to", nearest);
    json_t *earlier = NULL;
    vd_code rc = access(path, F_OK) ? VD_OK : load(path, &earlier, err);
    json_decref(earlier);
    return vd_error_wrap(err, rc, "it would replace a file that is not a model of this varden's");
}

vd_code vd_model_folder_check(const char *folder, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    vd_code rc = check(arena, folder, err);
    vd_unref(arena);
    return vd_error_wrap(err, rc, "--out");
}

static bool is_of_checkpoint(const char *name, const void *checkpoint)
{
    return vd_is_bundle_file(name, checkpoint);
}

vd_code vd_model_folder_write(const char *folder, const vd_task *task, const char *digest,
                              json_t *description, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    const char *path = vd_arena_format(arena, "%s/" DESCRIPTION, folder);
    const char *name = vd_arena_format(arena, CHECKPOINT_STEM "%.12s", digest);
    json_t *earlier = NULL;
    json_t *whole = json_pack("{s:s,s:i,s:s,s:I}", "format", FORMAT, "version", VERSION,
                              "checkpoint", name, "seed", (json_int_t)task->seed);
    json_object_update_new(whole, description);
    bool replaces = load(path, &earlier, &(vd_error){0}) == VD_OK;
    vd_export_source cluster = {varden_server_target(task->server), task->flags->tls, ANSWER_MS};
    vd_code rc = vd_export_cluster(&cluster, vd_arena_format(arena, "%s/%s", folder, name),
                                   &(int64_t){0}, err);
    if (rc == VD_OK)
        rc = vd_json_file_write(path, whole, err);
    if (rc == VD_OK && replaces && strcmp(checkpoint_name(earlier), name) != 0)
        vd_remove_files(folder, is_of_checkpoint, checkpoint_name(earlier));
    json_decref(earlier);
    json_decref(whole);
    vd_unref(arena);
    return vd_error_wrap(err, rc, "writing the model to %s", folder);
}
