/* While a cluster is up, its folder on this machine holds cluster.json and a copy of the host file,
 * so that `down` finds every host whatever has become of the original. */
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "common/cluster_json.h"
#include "common/formats/files.h"
#include "common/hash.h"
#include "deploy/certs.h"
#include "deploy/hosts/fleet.h"
#include "deploy/hosts/host_folder.h"
#include "deploy/launch/local_roles.h"
#include "deploy/launch/pid_file.h"

typedef struct {
    vd_fleet fleet;
    const char *host_file, *seed, *tls, *folder;
    int ps, workers;
    bool insecure, follows;
    char **server_flags;
    int server_flag_count;
    const char *hosts_copy, *cluster_file;
    vd_launch launch;
} request;

static const char *in_folder(const request *asked, const char *name)
{
    return vd_arena_format(asked->fleet.arena, "%s/%s", asked->folder, name);
}

static bool is_up(const request *asked)
{
    return !access(asked->hosts_copy, F_OK);
}

static void forget(const request *asked)
{
    unlink(asked->cluster_file);
    unlink(asked->hosts_copy);
}

static vd_code set_words(request *asked, vd_error *err)
{
    vd_arena *arena = asked->fleet.arena;
    uint64_t seed;
    VD_TRY(vd_parse_seed(asked->seed, &seed, err));
    vd_words words = {0};
    VD_ARENA_PUSH(arena, &words, "server");
    VD_ARENA_PUSH(arena, &words, vd_arena_format(arena, "--seed=%" PRIu64, seed));
    if (asked->insecure)
        VD_ARENA_PUSH(arena, &words, "--insecure");
    for (int i = 0; i < asked->server_flag_count; i++) {
        VD_ARENA_PUSH(arena, &words, asked->server_flags[i]);
        asked->insecure |= !strcmp(asked->server_flags[i], "--insecure");
    }
    return vd_fleet_set_words(&asked->fleet, words.items, (int)words.count, err);
}

/* The folder keeps its certificates, so that clients' copies last from one `up` to the next. */
static vd_code set_tls(request *asked, vd_error *err)
{
    if (!asked->tls && !asked->insecure) {
        asked->tls = in_folder(asked, "tls");
        if (access(asked->tls, F_OK))
            VD_TRY(vd_certs_make(asked->tls, VD_CERTIFICATE_DAYS, err));
    }
    return asked->tls ? vd_fleet_set_tls(&asked->fleet, asked->tls, err) : VD_OK;
}

static vd_code start_cluster(request *asked, vd_error *err)
{
    vd_fleet *fleet = &asked->fleet;
    VD_TRY(vd_fleet_survey(fleet, NULL, err));
    VD_TRY(set_tls(asked, err));
    char *config = vd_cluster_format_json(fleet->cluster, -1);
    vd_code rc = vd_write_private_file(asked->cluster_file, config, err);
    free(config);
    VD_TRY(rc);
    VD_TRY(vd_fleet_run(fleet, "up", &asked->launch, err));
    return vd_write_private_file(asked->hosts_copy, fleet->file.text, err);
}

static void print_task(const vd_member *member)
{
    int width = printf("/job:%s/task:%d", member->name.job, member->name.task);
    printf("%*s grpc://%s", VD_MAX(22 - width, 0), "", member->address);
}

static vd_code up(request *asked, vd_error *err)
{
    vd_fleet *fleet = &asked->fleet;
    if (is_up(asked))
        return vd_fail(err, VD_ALREADY_EXISTS,
                       "this cluster is up already: stop it with 'down', or use --dir");
    VD_TRY(vd_host_file_place(&fleet->file, &asked->ps, &asked->workers, err));
    VD_TRY(set_words(asked, err));
    int lock;
    VD_TRY(vd_make_folder(asked->folder, err));
    VD_TRY(vd_error_wrap(err, vd_pid_lock_take(in_folder(asked, "up.lock"), &lock, err),
                         "cannot start this cluster"));
    vd_pid_lock_sign(lock, getpid());
    vd_code rc = start_cluster(asked, err);
    if (rc != VD_OK)
        forget(asked);
    close(lock);
    VD_TRY(rc);

    for (size_t i = 0; i < fleet->cluster->members.count; i++) {
        print_task(&fleet->cluster->members.items[i]);
        putchar('\n');
    }
    fflush(stdout);
    fprintf(stderr, "The cluster is described in %s.\n", asked->cluster_file);
    if (asked->tls)
        fprintf(stderr, "Clients need --tls, or VARDEN_TLS=%s\n", asked->tls);
    return VD_OK;
}

/* One host that fails does not keep the others from their part. */
static vd_code ask_every_host(request *asked, const char *action, vd_error *err)
{
    asked->launch.tolerates_failures = true;
    VD_TRY(vd_fleet_run(&asked->fleet, action, &asked->launch, err));
    int failed = 0;
    for (size_t i = 0; i < asked->launch.count; i++)
        failed += json_is_null(json_array_get(asked->launch.results, i));
    return failed ? vd_fail(err, VD_UNAVAILABLE, "%d of the %zu hosts failed", failed,
                            asked->launch.count)
                  : VD_OK;
}

static bool print_state(const request *asked, const vd_member *member)
{
    const char *label = vd_task_label(asked->fleet.arena, member);
    print_task(member);
    for (size_t i = 0; i < asked->launch.count; i++) {
        const json_t *pid = json_object_get(json_array_get(asked->launch.results, i), label);
        const char *host = asked->launch.roles[i].name;
        if (json_integer_value(pid))
            printf("  running on %s, pid %lld\n", host, json_integer_value(pid));
        else if (pid)
            printf("  stopped on %s\n", host);
        if (pid)
            return json_integer_value(pid);
    }
    puts("  unknown");
    return false;
}

static vd_code status(request *asked, vd_error *err)
{
    if (!is_up(asked))
        return vd_fail(err, VD_NOT_FOUND, "no cluster is running");
    vd_cluster_config config;
    VD_TRY(vd_cluster_read_json(asked->cluster_file, &config, err));
    const vd_cluster *cluster = asked->fleet.cluster = config.cluster;
    vd_code rc = ask_every_host(asked, "status", err);
    size_t running = 0, count = cluster->members.count;
    for (size_t i = 0; i < count && asked->launch.results; i++)
        running += print_state(asked, &cluster->members.items[i]);
    VD_TRY(rc);
    return running == count
               ? VD_OK
               : vd_fail(err, VD_UNAVAILABLE, "%zu of the %zu tasks are running", running, count);
}

static void print_log_line(void *context, const vd_role *from, json_t *message)
{
    (void)context;
    const char *line = json_string_value(json_object_get(message, "log"));
    if (line && (printf("%s%s\n", from->log_prefix, line) < 0 || fflush(stdout)))
        _Exit(VD_EXIT_FAILURE); /* The reader has gone, as `head` does. */
}

static vd_code logs(request *asked, vd_error *err)
{
    asked->launch.on_message = print_log_line;
    return ask_every_host(asked, asked->follows ? "follow" : "logs", err);
}

static vd_code down(request *asked, vd_error *err)
{
    vd_code rc = ask_every_host(asked, "down", err);
    if (rc == VD_OK) {
        fputs(is_up(asked) ? "The cluster has stopped.\n" : "No cluster is running.\n", stderr);
        forget(asked);
    } else if (is_up(asked)) {
        vd_error_append(err, "; try again, or remove %s to give them up", asked->hosts_copy);
    }
    return rc;
}

static const char *whole_path(vd_arena *arena, const char *path)
{
    char *whole = vd_arena_alloc(arena, PATH_MAX, 1);
    if (realpath(path, whole))
        return whole;
    const char *slash = strrchr(path, '/');
    return realpath(vd_folder_of(arena, path), whole)
               ? vd_arena_format(arena, "%s/%s", whole, slash ? slash + 1 : path)
               : path;
}

/* A cluster is known by the path of its host file, or by --dir. */
static vd_code locate(request *asked, vd_error *err)
{
    vd_arena *arena = asked->fleet.arena;
    if (asked->folder)
        VD_TRY(vd_make_folder(asked->folder, err));
    const char *path = whole_path(arena, asked->folder ? asked->folder : asked->host_file);
    char machine[HOST_NAME_MAX + 1] = "";
    gethostname(machine, HOST_NAME_MAX);
    asked->fleet.name =
        vd_arena_format(arena, "%012" PRIx64, vd_hash_text(path, vd_hash_text(machine, 0)) >> 16);
    if (asked->folder)
        asked->folder = path;
    else
        VD_TRY(vd_state_folder(arena, "hosts", asked->fleet.name, &asked->folder, err));
    asked->hosts_copy = in_folder(asked, "hosts.up");
    asked->cluster_file = in_folder(asked, "cluster.json");
    return vd_host_file_read(arena, is_up(asked) ? asked->hosts_copy : asked->host_file,
                             &asked->fleet.file, err);
}

static vd_code act(request *asked, const char *verb, vd_error *err)
{
    static const struct {
        const char *verb;
        vd_code (*run)(request *asked, vd_error *err);
    } verbs[] = {{"up", up}, {"status", status}, {"logs", logs}, {"down", down}};
    for (size_t i = 0; i < VD_COUNT(verbs); i++) {
        if (strcmp(verb, verbs[i].verb) != 0)
            continue;
        if (asked->server_flag_count && verbs[i].run != up)
            return vd_fail(err, VD_INVALID_ARGUMENT, "unexpected argument '%s'",
                           asked->server_flags[0]);
        VD_TRY(locate(asked, err));
        return verbs[i].run(asked, err);
    }
    return vd_fail(err, VD_INVALID_ARGUMENT, "'%s' is none of up, status, logs and down", verb);
}

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    request asked = {.fleet = {.command = "hosts"}, .seed = "0"};
    const vd_flag rows[] = {
        {"ps", NULL, "N", "With a plain list of hosts (default: one on each)", .integer = &asked.ps,
         .min = 1, .max = VD_MAX_JOB_TASKS},
        {"workers", NULL, "N", "Likewise", .integer = &asked.workers, .min = 1,
         .max = VD_MAX_JOB_TASKS},
        {"seed", NULL, "N|random", "Decides initial values", .text = &asked.seed},
        vd_tls_flag(&asked.tls),
        {"insecure", NULL, NULL, "No TLS, as stock TensorFlow needs", .on = &asked.insecure},
        vd_ssh_flag(&asked.fleet.ssh),
        {"follow", "f", NULL, "Keep printing the logs", .on = &asked.follows},
        {"dir", NULL, "FOLDER",
         "For cluster.json and the certificates (default: in ~/.local/state)",
         .text = &asked.folder},
    };
    vd_parse_flags(arguments, rows, VD_COUNT(rows));
    asked.host_file = arguments->words[1];
    asked.server_flags = arguments->words + 2;
    asked.server_flag_count = arguments->count - 2;
    asked.fleet.arena = vd_arena_new();
    vd_code rc = act(&asked, arguments->words[0], err);
    json_decref(asked.launch.results);
    vd_fleet_end(&asked.fleet);
    vd_unref(asked.fleet.arena);
    return rc;
}

const vd_command vd_command_hosts = {
    .name = "hosts",
    .summary = "Start, inspect or stop servers on a list of hosts, over ssh",
    .operands = "up|status|logs|down HOSTFILE [-- SERVER_FLAGS]",
    .min_operands = 2,
    .max_operands = INT_MAX,
    .example = "varden hosts up hosts.txt --seed 1 -- --state-dir state",
    .run = run,
};
