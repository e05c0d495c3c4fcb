#include "common/cluster_json.h"

#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "common/formats/data_file.h"

enum { MAX_CLUSTER_FILE = 64 << 20 };

/* -1 unless `text` is all digits and fits. */
static int index_of_text(const char *text)
{
    if (!text[0] || text[strspn(text, "0123456789")])
        return -1;
    long long index = strtoll(text, NULL, 10);
    return index <= INT_MAX ? (int)index : -1;
}

static int index_of_value(const json_t *value)
{
    if (json_is_string(value))
        return index_of_text(json_string_value(value));
    double index = json_is_number(value) ? json_number_value(value) : -1;
    return index >= 0 && index <= INT_MAX && index == (int)index ? (int)index : -1;
}

static vd_code add_task(vd_cluster *cluster, const char *job, int task, const json_t *address,
                        vd_error *err)
{
    if (!json_string_length(address))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "the address of task %d of job '%s' must be text, like \"host:2222\"", task,
                       job);
    return vd_cluster_add(cluster, job, task, json_string_value(address), err);
}

static vd_code add_job(vd_cluster *cluster, const char *job, json_t *tasks, vd_error *err)
{
    if (!json_is_array(tasks) && !json_is_object(tasks))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "job '%s' must be a list of addresses, like [\"host:2222\"]", job);
    for (size_t i = 0; i < json_array_size(tasks); i++)
        VD_TRY(add_task(cluster, job, (int)i, json_array_get(tasks, i), err));
    for (void *at = json_object_iter(tasks); at; at = json_object_iter_next(tasks, at)) {
        const char *key = json_object_iter_key(at);
        if (index_of_text(key) < 0)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "the key '%s' in job '%s' is not a task number", key, job);
        VD_TRY(add_task(cluster, job, index_of_text(key), json_object_iter_value(at), err));
    }
    return VD_OK;
}

static bool is_absent(const json_t *value)
{
    return !value || json_is_null(value);
}

static vd_code read_task(const json_t *task, vd_cluster_config *config, vd_error *err)
{
    if (!is_absent(task) && !json_is_object(task))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "\"task\" must be an object, like {\"type\": \"ps\", \"index\": 0}");
    const json_t *type = json_object_get(task, "type"), *index = json_object_get(task, "index");
    if (!is_absent(type)) {
        if (!json_is_string(type) || !vd_is_job_name(json_string_value(type)))
            return vd_fail(err, VD_INVALID_ARGUMENT, "\"type\" in \"task\" must be a job's name");
        snprintf(config->job, sizeof config->job, "%s", json_string_value(type));
    }
    if (!is_absent(index)) {
        config->task = index_of_value(index);
        if (config->task < 0)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "\"index\" in \"task\" must be a whole number, 0 or more");
    }
    return VD_OK;
}

static vd_code read_config(json_t *root, vd_cluster_config *config, vd_error *err)
{
    if (!json_is_object(root))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "a cluster is an object, like {\"ps\": [\"host:2222\"]}");
    json_t *jobs = json_object_get(root, "cluster");
    const json_t *task = json_object_get(root, "task");
    if ((jobs && !json_is_array(jobs)) || json_object_get(task, "type"))
        VD_TRY(read_task(task, config, err));
    else
        jobs = root;
    if (!is_absent(jobs) && !json_is_object(jobs))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "\"cluster\" must be an object, like {\"ps\": [\"host:2222\"]}");
    for (void *at = json_object_iter(jobs); at; at = json_object_iter_next(jobs, at))
        VD_TRY(add_job(config->cluster, json_object_iter_key(at), json_object_iter_value(at), err));
    return VD_OK;
}

vd_code vd_cluster_parse_json(const char *text, size_t size, vd_cluster_config *out, vd_error *err)
{
    size_t mark = size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
    json_error_t syntax;
    json_t *root = json_loadb(text + mark, size - mark, JSON_REJECT_DUPLICATES, &syntax);
    if (!root)
        return vd_fail(err, VD_INVALID_ARGUMENT, "not valid UTF-8 JSON at line %d, column %d: %s",
                       syntax.line, syntax.column, syntax.text);
    vd_cluster_config config = {.cluster = vd_cluster_new(), .task = -1};
    vd_code rc = read_config(root, &config, err);
    if (rc == VD_OK)
        *out = config;
    else
        vd_unref(config.cluster);
    json_decref(root);
    return rc;
}

vd_code vd_cluster_read_json(const char *path, vd_cluster_config *out, vd_error *err)
{
    vd_data_file file;
    VD_TRY(vd_data_file_read(path, MAX_CLUSTER_FILE, &file, err));
    vd_code rc = vd_cluster_parse_json((const char *)file.bytes, file.size, out, err);
    free(file.bytes);
    return vd_error_wrap(err, rc, "%s", path);
}

char *vd_cluster_format_json(const vd_cluster *cluster, int member)
{
    json_t *jobs = json_object();
    for (size_t i = 0; i < cluster->members.count; i++) {
        const vd_member *each = &cluster->members.items[i];
        if (!json_object_get(jobs, each->name.job))
            json_object_set_new(jobs, each->name.job, json_object());
        char key[16];
        snprintf(key, sizeof key, "%d", each->name.task);
        json_object_set_new(json_object_get(jobs, each->name.job), key, json_string(each->address));
    }
    json_t *root = json_pack("{s:o}", "cluster", jobs);
    if (member >= 0) {
        const vd_device_name *name = &cluster->members.items[member].name;
        json_object_set_new(root, "task",
                            json_pack("{s:s,s:i}", "type", name->job, "index", name->task));
    }
    char *text = json_dumps(root, JSON_COMPACT);
    json_decref(root);
    if (!text)
        vd_out_of_memory();
    return text;
}
