#include "deploy/hosts/fleet.h"

#include <string.h>

#include "common/cluster_json.h"
#include "common/formats/files.h"
#include "common/hash.h"
#include "deploy/certs.h"
#include "deploy/hosts/host_folder.h"
#include "deploy/launch/local_roles.h"

/* $1 is the program, and $2 the folder that holds it here. */
#define REMOTE_SCRIPT "PATH=$PATH:$2; \"$1\" --version && exec \"$1\" agent"

void vd_fleet_end(vd_fleet *fleet)
{
    vd_unref(fleet->cluster);
    json_decref(fleet->shared);
}

vd_flag vd_ssh_flag(const char **ssh)
{
    const char *chosen = getenv("VARDEN_SSH");
    *ssh = chosen && chosen[0] ? chosen : "ssh";
    return (vd_flag){"ssh", NULL, "COMMAND", "How to reach a host; also VARDEN_SSH", .text = ssh};
}

static void share(vd_fleet *fleet, const char *key, json_t *value)
{
    if (!fleet->shared)
        fleet->shared = json_object();
    json_object_set_new(fleet->shared, key, value);
}

vd_code vd_fleet_set_words(vd_fleet *fleet, char *const *words, int count, vd_error *err)
{
    json_t *list = json_array();
    share(fleet, "words", list);
    for (int i = 0; i < count; i++)
        if (json_array_append_new(list, json_string(words[i])))
            return vd_fail(err, VD_INVALID_ARGUMENT, "the argument '%s' is not UTF-8", words[i]);
    return VD_OK;
}

vd_code vd_fleet_set_tls(vd_fleet *fleet, const char *folder, vd_error *err)
{
    const char *draft = NULL, *temporary = getenv("TMPDIR");
    vd_code rc = VD_OK;
    if (!folder) {
        folder = draft = vd_arena_format(fleet->arena, "%s/varden-tls-%llx",
                                         temporary && temporary[0] ? temporary : "/tmp",
                                         (unsigned long long)vd_random_id());
        rc = vd_certs_make(folder, VD_CERTIFICATE_DAYS, err);
    }
    json_t *files;
    if (rc == VD_OK && (rc = vd_tls_pack(fleet->arena, folder, &files, err)) == VD_OK)
        share(fleet, "tls", files);
    if (draft)
        vd_remove_flat_folder(draft);
    return rc;
}

/* Reads as the same one word in sh, csh and fish. */
static char *quote(vd_arena *arena, const char *text)
{
    char *quoted = vd_arena_alloc(arena, 4 * strlen(text) + 3, 1), *to = stpcpy(quoted, "'");
    for (; *text; text++)
        to += sprintf(to, strchr("'\\!", *text) ? "'\\%c'" : "%c", *text);
    *to = '\'';
    return quoted;
}

/* ssh starts in the home folder. */
static const char *remote_path(vd_arena *arena, const char *path)
{
    bool is_in_home = path[0] == '~' && (!path[1] || path[1] == '/');
    return is_in_home ? vd_arena_format(arena, ".%s", path + 1) : path;
}

static vd_code ssh_words(const vd_fleet *fleet, const vd_host *host, vd_words *words, vd_error *err)
{
    vd_arena *arena = fleet->arena;
    char *own;
    VD_TRY(vd_own_program(arena, &own, err));
    VD_TRY(vd_error_wrap(err, vd_split_words(arena, fleet->ssh, words, err), "--ssh"));
    if (!words->count)
        return vd_fail(err, VD_INVALID_ARGUMENT, "--ssh names no program");
    if (host->ssh_port) {
        VD_ARENA_PUSH(arena, words, "-p");
        VD_ARENA_PUSH(arena, words, vd_arena_format(arena, "%d", host->ssh_port));
    }
    const char *program = host->program ? remote_path(arena, host->program) : "varden";
    char *rest[] = {"-T",
                    "-oBatchMode=yes",
                    "-oConnectTimeout=15",
                    "--",
                    (char *)host->name,
                    vd_arena_format(arena, "exec sh -c '%s' sh %s %s", REMOTE_SCRIPT,
                                    quote(arena, program), quote(arena, vd_folder_of(arena, own))),
                    NULL};
    for (size_t i = 0; i < VD_COUNT(rest); i++)
        VD_ARENA_PUSH(arena, words, rest[i]);
    return VD_OK;
}

static int count_tasks(const vd_host *host)
{
    return host->tasks[VD_JOB_MASTER] + host->tasks[VD_JOB_PS] + host->tasks[VD_JOB_WORKER];
}

/* The positions in the cluster of the tasks of host `index`. */
static json_t *members_of(const vd_fleet *fleet, size_t index)
{
    json_t *members = json_array();
    for (int job = 0; job < VD_JOB_COUNT && fleet->cluster; job++) {
        int first = vd_cluster_job(fleet->cluster, vd_host_job_names[job], NULL);
        for (size_t i = 0; i < index; i++)
            first += fleet->file.hosts.items[i].tasks[job];
        for (int i = 0; i < fleet->file.hosts.items[index].tasks[job]; i++)
            json_array_append_new(members, json_integer(first + i));
    }
    return members;
}

static vd_code make_request(const vd_fleet *fleet, size_t index, const char *action,
                            const char **line, vd_error *err)
{
    const vd_host *host = &fleet->file.hosts.items[index];
    const char *dir = host->dir ? remote_path(fleet->arena, host->dir) : ".";
    json_t *request = json_pack("{s:s,s:s,s:s,s:i,s:b,s:o}", "action", action, "name",
                                vd_arena_format(fleet->arena, "%s-%zu", fleet->name, index), "dir",
                                dir, "ports", host->port ? 0 : count_tasks(host), "has_worker",
                                host->tasks[VD_JOB_WORKER], "members", members_of(fleet, index));
    if (!request)
        return vd_fail(err, VD_INVALID_ARGUMENT, "dir=%s is not UTF-8", dir);
    json_object_update(request, fleet->shared);
    char *text = json_dumps(request, JSON_COMPACT);
    json_decref(request);
    if (!text)
        vd_out_of_memory();
    *line = vd_arena_format(fleet->arena, "%s\n", text);
    free(text);
    return VD_OK;
}

vd_code vd_fleet_roles(vd_fleet *fleet, const char *action, bool serves, vd_launch *launch,
                       vd_error *err)
{
    launch->command = fleet->command;
    launch->count = fleet->file.hosts.count;
    vd_role *roles = vd_arena_alloc(fleet->arena, launch->count, sizeof *roles);
    launch->roles = roles;
    for (size_t i = 0; i < launch->count; i++) {
        const vd_host *host = &fleet->file.hosts.items[i];
        vd_words words = {0};
        VD_TRY(ssh_words(fleet, host, &words, err));
        roles[i] = (vd_role){.name = host->name,
                             .words = words.items,
                             .log_prefix = vd_arena_format(fleet->arena, "%s: ", host->name),
                             .owes_result = true,
                             .serves = serves};
        VD_TRY(make_request(fleet, i, action, &roles[i].request, err));
    }
    return VD_OK;
}

vd_code vd_fleet_run(vd_fleet *fleet, const char *action, vd_launch *launch, vd_error *err)
{
    enum { PATIENCE = 20 };
    launch->patience = PATIENCE;
    VD_TRY(vd_fleet_roles(fleet, action, false, launch, err));
    vd_code rc = vd_launch_run(launch, err);
    vd_launch_heed_interruption(launch, err);
    return rc;
}

/* By default, the one at which ssh reached it: its name may be an alias that only ssh knows. */
static const char *address_of(const vd_host *host, const json_t *answer)
{
    const char *reached = json_string_value(json_object_get(answer, "address"));
    const char *at = strrchr(host->name, '@');
    return host->address ? host->address : reached ? reached : at ? at + 1 : host->name;
}

static bool is_loopback(const char *address)
{
    return !strncmp(address, "127.", 4) || !strcmp(address, "::1") || !strcmp(address, "localhost");
}

static vd_code check_reach(const vd_fleet *fleet, const json_t *answers, vd_error *err)
{
    const vd_host *near = NULL, *far = NULL;
    for (size_t i = 0; i < fleet->file.hosts.count; i++) {
        const vd_host *host = &fleet->file.hosts.items[i];
        if (!is_loopback(address_of(host, json_array_get(answers, i))))
            far = host;
        else if (!host->address)
            near = host;
    }
    if (near && far)
        return vd_fail(
            err, VD_INVALID_ARGUMENT,
            "ssh reaches %s on loopback, which %s cannot: give it address=ADDRESS in the "
            "host file",
            near->name, far->name);
    return VD_OK;
}

static vd_code make_cluster(vd_fleet *fleet, const json_t *answers, vd_error *err)
{
    VD_TRY(check_reach(fleet, answers, err));
    fleet->cluster = vd_cluster_new();
    int next[VD_JOB_COUNT] = {0};
    for (size_t i = 0; i < fleet->file.hosts.count; i++) {
        const vd_host *host = &fleet->file.hosts.items[i];
        const json_t *answer = json_array_get(answers, i);
        const json_t *ports = json_object_get(answer, "ports");
        const char *machine = address_of(host, answer);
        for (int job = 0, used = 0; job < VD_JOB_COUNT; job++) {
            for (int task = 0; task < host->tasks[job]; task++, used++) {
                int port = host->port ? host->port + used
                                      : (int)json_integer_value(json_array_get(ports, used));
                const char *address = vd_arena_format(
                    fleet->arena, strchr(machine, ':') ? "[%s]:%d" : "%s:%d", machine, port);
                VD_TRY(vd_cluster_add(fleet->cluster, vd_host_job_names[job], next[job]++, address,
                                      err));
            }
        }
    }
    if (!fleet->cluster->members.count)
        return vd_fail(err, VD_INVALID_ARGUMENT, "the host file has no task");
    char *config = vd_cluster_format_json(fleet->cluster, -1);
    share(fleet, "cluster", json_string(config));
    free(config);
    return VD_OK;
}

static vd_code common_data(const vd_fleet *fleet, const json_t *answers, json_t **data,
                           vd_error *err)
{
    const vd_host *hosts = fleet->file.hosts.items, *first = NULL;
    json_t *common = NULL;
    for (size_t i = 0; i < fleet->file.hosts.count; i++) {
        json_t *found = json_object_get(json_array_get(answers, i), "data");
        if (!hosts[i].tasks[VD_JOB_WORKER])
            continue;
        if (first && !json_equal(common, found))
            return vd_fail(err, VD_FAILED_PRECONDITION, "%s and %s have different data",
                           first->name, hosts[i].name);
        first = &hosts[i];
        common = found;
    }
    *data = json_incref(common);
    return VD_OK;
}

vd_code vd_fleet_survey(vd_fleet *fleet, json_t **data, vd_error *err)
{
    vd_launch launch = {0};
    VD_TRY(vd_fleet_run(fleet, data ? "survey-data" : "survey", &launch, err));
    vd_code rc = make_cluster(fleet, launch.results, err);
    if (rc == VD_OK && data)
        rc = common_data(fleet, launch.results, data, err);
    json_decref(launch.results);
    return rc;
}
