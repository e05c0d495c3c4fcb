/* The host's folder holds cluster.json, tls/, and for each task a log and a locked pid file, named
 * like ps-0.log and ps-0.pid. The task inherits the lock, so that is held just while it lives. */
#include <dirent.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/formats/data_file.h"
#include "common/formats/files.h"
#include "deploy/hosts/agent.h"
#include "deploy/launch/local_roles.h"
#include "deploy/launch/pid_file.h"
#include "deploy/launch/supervised.h"

#define START_UP (60 * VD_SECOND)
enum { START_UP_POLL_US = 20000, FOLLOW_POLL_US = 200000, MAX_START_UP_LOG = 1 << 16 };

static char *task_file(const vd_agent *agent, const char *label, const char *ending)
{
    return vd_arena_format(agent->arena, "%s/%s%s", agent->folder, label, ending);
}

/* The labels of the tasks that have a file with that ending. */
static vd_words find_labels(const vd_agent *agent, const char *ending)
{
    vd_words labels = {0};
    struct dirent **files = NULL;
    for (int i = 0, count = scandir(agent->folder, &files, NULL, versionsort); i < count; i++) {
        const char *name = files[i]->d_name, *dot = strrchr(name, '.');
        if (dot && !strcmp(dot, ending))
            VD_ARENA_PUSH(agent->arena, &labels,
                          vd_arena_strndup(agent->arena, name, (size_t)(dot - name)));
        free(files[i]);
    }
    free(files);
    return labels;
}

static vd_code stop_servers(const vd_agent *agent, vd_error *err)
{
    vd_words labels = find_labels(agent, ".pid");
    for (size_t i = 0; i < labels.count; i++) {
        const char *path = task_file(agent, labels.items[i], ".pid");
        VD_TRY(vd_pid_lock_end_holder(path, err));
        unlink(path);
    }
    vd_remove_flat_folder(vd_agent_path(agent, "tls"));
    return VD_OK;
}

static vd_code spawn(char *const *words, const char *log, int lock, vd_error *err)
{
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log, O_WRONLY | O_CREAT | O_TRUNC,
                                     0666);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    posix_spawn_file_actions_adddup2(&files, lock, lock); /* Keeps it open. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    pid_t pid;
    int problem = posix_spawn(&pid, words[0], &files, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    if (problem)
        return vd_fail(err, VD_UNAVAILABLE, "cannot run %s: %s", words[0], strerror(problem));
    vd_pid_lock_sign(lock, pid);
    return VD_OK;
}

static vd_code start_server(const vd_agent *agent, const vd_member *member, vd_error *err)
{
    vd_arena *arena = agent->arena;
    char *program;
    VD_TRY(vd_own_program(arena, &program, err));
    char *own[] = {"--cluster", vd_agent_path(agent, "cluster.json"),
                   "--job",     (char *)member->name.job,
                   "--task",    vd_arena_format(arena, "%d", member->name.task),
                   NULL};
    vd_words words = {0};
    VD_ARENA_PUSH(arena, &words, program);
    for (size_t i = 0; i < agent->words.count; i++)
        VD_ARENA_PUSH(arena, &words, agent->words.items[i]);
    for (size_t i = 0; i < VD_COUNT(own); i++)
        VD_ARENA_PUSH(arena, &words, own[i]);

    const char *label = vd_task_label(arena, member);
    int lock;
    VD_TRY(vd_pid_lock_take(task_file(agent, label, ".pid"), &lock, err));
    vd_code rc = spawn(words.items, task_file(agent, label, ".log"), lock, err);
    close(lock);
    return rc;
}

static vd_code await_server(const vd_agent *agent, const vd_member *member, vd_error *err)
{
    const char *label = vd_task_label(agent->arena, member);
    const char *lock = task_file(agent, label, ".pid"), *path = task_file(agent, label, ".log");
    for (vd_time deadline = vd_now() + START_UP;; usleep(START_UP_POLL_US)) {
        bool may_come = vd_pid_lock_holder(lock) && vd_now() < deadline;
        vd_data_file log;
        VD_TRY(vd_data_file_read(path, MAX_START_UP_LOG, &log, err));
        char *text = vd_format("%.*s", (int)log.size, log.size ? (char *)log.bytes : "");
        bool listens = strstr(text, ": listening on ");
        if (!may_come)
            vd_error_set(err, VD_UNAVAILABLE, "%s did not start: %s", member->text, text);
        free(text);
        free(log.bytes);
        if (listens || !may_come)
            return may_come ? VD_OK : VD_UNAVAILABLE;
    }
}

static vd_code start_servers(vd_agent *agent, vd_error *err)
{
    const vd_member *members = agent->cluster->members.items;
    size_t count = agent->cluster->members.count;
    VD_TRY(vd_make_folder(agent->folder, err));
    VD_TRY(vd_write_private_file(vd_agent_path(agent, "cluster.json"), agent->config, err));
    VD_TRY(vd_agent_install_tls(agent, err));
    for (size_t i = 0; i < count; i++)
        if (agent->is_here[i])
            VD_TRY(start_server(agent, &members[i], err));
    for (size_t i = 0; i < count; i++)
        if (agent->is_here[i])
            VD_TRY(await_server(agent, &members[i], err));
    return VD_OK;
}

vd_code vd_agent_up(vd_agent *agent, vd_error *err)
{
    VD_TRY(vd_agent_enter(agent, err));
    VD_TRY(stop_servers(agent, err)); /* Those of a `down` that could not reach this host. */
    vd_remove_flat_folder(agent->folder);
    vd_code rc = start_servers(agent, err);
    if (rc == VD_OK) {
        vd_supervised_finish(json_true());
        if (getchar() == '\n') /* The launcher approves once every host has come this far. */
            return VD_OK;
    }
    vd_error also;
    if (stop_servers(agent, &also) != VD_OK)
        return vd_fail(err, also.code, "%s", also.message);
    return rc;
}

vd_code vd_agent_status(vd_agent *agent, vd_error *err)
{
    (void)err;
    vd_words labels = find_labels(agent, ".pid");
    json_t *pids = json_object();
    for (size_t i = 0; i < labels.count; i++)
        json_object_set_new(
            pids, labels.items[i],
            json_integer(vd_pid_lock_holder(task_file(agent, labels.items[i], ".pid"))));
    vd_supervised_finish(pids);
    return VD_OK;
}

/* Tells the lines from *offset on. One that has no end yet waits, unless this `is_last`. */
static void tell_log(const char *path, const char *label, long *offset, bool is_last)
{
    FILE *log = fopen(path, "re");
    if (!log)
        return;
    char *line = NULL;
    size_t capacity = 0;
    fseek(log, *offset, SEEK_SET);
    for (ssize_t length; (length = getline(&line, &capacity, log)) > 0; *offset += length) {
        bool is_whole = line[length - 1] == '\n';
        if (!is_whole && !is_last)
            break;
        vd_error valid; /* JSON needs UTF-8, which this makes of it. */
        vd_error_set(&valid, VD_OK, "[%s] %.*s", label, (int)(length - is_whole), line);
        vd_supervised_tell(json_pack("{s:s}", "log", valid.message));
    }
    free(line);
    fclose(log);
}

static vd_code tell_logs(const vd_agent *agent, bool follows, vd_error *err)
{
    vd_words labels = find_labels(agent, ".log");
    if (access(agent->folder, F_OK))
        return vd_fail(err, VD_NOT_FOUND, "there are no logs: this cluster has never been up");
    long *offsets = vd_arena_alloc(agent->arena, labels.count, sizeof *offsets);
    do {
        for (size_t i = 0; i < labels.count; i++) {
            char *path = vd_format("%s/%s.log", agent->folder, labels.items[i]);
            tell_log(path, labels.items[i], &offsets[i], !follows);
            free(path);
        }
    } while (follows && !usleep(FOLLOW_POLL_US));
    vd_supervised_finish(json_true());
    return VD_OK;
}

vd_code vd_agent_logs(vd_agent *agent, vd_error *err)
{
    return tell_logs(agent, false, err);
}

vd_code vd_agent_follow(vd_agent *agent, vd_error *err)
{
    return tell_logs(agent, true, err);
}

vd_code vd_agent_down(vd_agent *agent, vd_error *err)
{
    VD_TRY(stop_servers(agent, err));
    vd_supervised_finish(json_true());
    return VD_OK;
}
