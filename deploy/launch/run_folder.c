#include "deploy/launch/run_folder.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "api/internal.h"
#include "common/digest.h"
#include "common/formats/files.h"
#include "common/hash.h"
#include "common/log.h"
#include "deploy/json_file.h"
#include "deploy/launch/pid_file.h"

#define FORMAT "varden run"
enum { VERSION = 1 };

struct vd_run_folder {
    const char *path;
    char *record_path;
    int lock;
    json_t *record; /* NULL for a new run. */
    json_int_t seed;
    int ps, replicas;
};

static bool fits(const char *name, const void *pattern)
{
    return !fnmatch(pattern, name, 0);
}

static void remove_pid_files(const char *path)
{
    static const char *const patterns[] = {"master-0.pid", "ps-[0-9]*.pid", "worker-[0-9]*.pid"};
    for (size_t i = 0; i < VD_COUNT(patterns); i++)
        vd_remove_files(path, fits, patterns[i]);
}

static vd_code lock(vd_run_folder *folder, vd_error *err)
{
    char *path = vd_format("%s/run.lock", folder->path);
    vd_code rc = vd_pid_lock_take(path, &folder->lock, err);
    free(path);
    if (rc == VD_OK)
        vd_pid_lock_sign(folder->lock, getpid());
    return rc == VD_ALREADY_EXISTS ? vd_error_wrap(err, rc, "another run is using it") : rc;
}

static vd_code open_folder(vd_run_folder *folder, vd_error *err)
{
    if (!folder->path[0])
        return vd_fail(err, VD_INVALID_ARGUMENT, "the name is empty");
    VD_TRY(vd_make_folder(folder->path, err));
    VD_TRY(lock(folder, err));
    remove_pid_files(folder->path);
    if (access(folder->record_path, F_OK))
        return VD_OK;
    VD_TRY(vd_json_file_read(folder->record_path, FORMAT, VERSION, &folder->record, err));
    const char *examples;
    if (json_unpack(folder->record, "{s:s,s:{s:I,s:i,s:i}}", "examples", &examples, "flags", "seed",
                    &folder->seed, "ps", &folder->ps, "replicas", &folder->replicas) ||
        folder->seed < 0 || folder->ps < 1 || folder->ps > VD_MAX_JOB_TASKS || folder->replicas < 1)
        return vd_file_damaged(err, folder->record_path, "it does not describe a run");
    return VD_OK;
}

vd_code vd_run_folder_open(const char *path, vd_run_folder **out, vd_error *err)
{
    vd_run_folder *folder = VD_NEW(vd_run_folder);
    *folder = (vd_run_folder){path, vd_format("%s/run.json", path), -1};
    vd_code rc = open_folder(folder, err);
    if (rc == VD_OK)
        *out = folder;
    else
        vd_run_folder_close(folder);
    return vd_error_wrap(err, rc, "--state-dir");
}

void vd_run_folder_close(vd_run_folder *folder)
{
    if (!folder)
        return;
    if (folder->lock >= 0)
        close(folder->lock);
    json_decref(folder->record);
    free(folder->record_path);
    free(folder);
}

void vd_run_folder_recall(const vd_run_folder *folder, vd_train_request *asked, uint64_t *seed)
{
    if (!folder->record)
        return;
    if (!asked->has_seed)
        *seed = (uint64_t)folder->seed;
    if (!asked->recipe.replicas)
        asked->recipe.replicas = folder->replicas;
    if (!asked->task.ps)
        asked->task.ps = folder->ps;
}

/* Files may move, and what they hold is hashed instead. */
static bool names_file(const vd_flag *flag)
{
    return flag->text && (strstr(flag->value, "FILE") || strstr(flag->value, "FOLDER") ||
                          strstr(flag->value, "PATH"));
}

static json_t *flag_value(const vd_flag *flag)
{
    if (flag->on)
        return json_boolean(*flag->on);
    if (flag->integer)
        return json_integer(*flag->integer);
    if (flag->real)
        return json_real(*flag->real);
    if (flag->text)
        return *flag->text ? json_string(*flag->text) : json_null();
    const char *choice = vd_choice_at(flag->value, *flag->choice);
    size_t length = choice ? strcspn(choice, "|=") : 0;
    if (choice && choice[length] == '=')
        return json_sprintf("%.*s=%d", (int)length, choice, *flag->choice_number);
    return choice ? json_stringn(choice, length) : json_null();
}

static json_t *describe_flags(const vd_workload *workload)
{
    vd_recipe recipe;
    vd_flag rows[VD_RECIPE_FLAG_COUNT];
    vd_recipe_flag_rows(&recipe, rows);
    recipe = workload->recipe;
    json_t *flags = json_pack("{s:I}", "seed", (json_int_t)workload->seed);
    for (size_t i = 0; i < VD_COUNT(rows); i++)
        if (!names_file(&rows[i]))
            json_object_set_new(flags, rows[i].name, flag_value(&rows[i]));
    return flags;
}

/* The batches of the first pass over the data. */
static vd_code hash_examples(vd_workload *workload, uint64_t *hash, vd_error *err)
{
    const vd_recipe *recipe = &workload->recipe;
    int64_t batches = workload->examples / recipe->batch + 1;
    *hash = (uint64_t)workload->examples;
    vd_code rc = VD_OK;
    for (int64_t i = 0; i < batches && rc == VD_OK; i++) {
        vd_feeds batch = {0};
        rc = workload->kind->batch(workload, i / recipe->replicas, (int)(i % recipe->replicas),
                                   &batch, err);
        for (size_t feed = 0; feed < batch.count && rc == VD_OK; feed++) {
            vd_digest digest = vd_digest_tensor(vd_api_tensor(batch.values[feed]));
            *hash = vd_hash(&digest, sizeof digest, *hash);
        }
        vd_feeds_end(&batch);
    }
    return rc;
}

vd_code vd_run_describe(vd_workload *workload, json_t **out, vd_error *err)
{
    varden_graph *graph = varden_graph_new();
    vd_workload_build(workload, graph, &(varden_trainer *){0});
    uint64_t hash;
    vd_code rc = hash_examples(workload, &hash, err);
    varden_graph_free(graph);
    VD_TRY(rc);
    *out = json_pack("{s:o,s:o}", "flags", describe_flags(workload), "examples",
                     json_sprintf("%016" PRIx64, hash));
    return VD_OK;
}

static void append_flag(vd_error *err, const char *name, const json_t *value)
{
    if (json_is_string(value))
        vd_error_append(err, "--%s %s", name, json_string_value(value));
    else if (json_is_integer(value))
        vd_error_append(err, "--%s %lld", name, json_integer_value(value));
    else if (json_is_real(value))
        vd_error_append(err, "--%s %.10g", name, json_real_value(value));
    else
        vd_error_append(err, "%s--%s", json_is_true(value) ? "" : "no ", name);
}

/* A flag that the record lacks is newer than it. */
static bool find_difference(json_t *then, const json_t *now, vd_error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(then, "flags"), name, value)
    {
        const json_t *asked = json_object_get(json_object_get(now, "flags"), name);
        if (json_equal(value, asked))
            continue;
        append_flag(err, name, value);
        vd_error_append(err, ", and this command has ");
        append_flag(err, name, asked);
        return true;
    }
    vd_error_append(err, "other examples than those in --data");
    return !json_equal(json_object_get(then, "examples"), json_object_get(now, "examples"));
}

vd_code vd_run_folder_settle(vd_run_folder *folder, json_t *description, int ps, vd_error *err)
{
    json_t *record = json_pack("{s:s,s:i}", "format", FORMAT, "version", VERSION);
    json_object_update_new(record, json_deep_copy(description));
    json_object_set_new(json_object_get(record, "flags"), "ps", json_integer(ps));
    vd_code rc = VD_OK;
    vd_error_set(err, VD_FAILED_PRECONDITION, "%s holds a run with ", folder->path);
    if (!folder->record) {
        rc = vd_json_file_write(folder->record_path, record, err);
    } else if (find_difference(folder->record, record, err)) {
        vd_error_append(err, "; repeat that run's command to resume it, or use a new --state-dir");
        rc = err->code;
    } else {
        vd_log("train", "resuming the run in %s", folder->path);
    }
    json_decref(record);
    return rc;
}
