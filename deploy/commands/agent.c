#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "common/cluster_json.h"
#include "common/formats/files.h"
#include "deploy/command.h"
#include "deploy/hosts/agent.h"
#include "deploy/launch/supervised.h"

typedef struct {
    const char *name;
    vd_code (*run)(vd_agent *agent, vd_error *err);
    bool ends_with_connection, starts_tasks;
} action;

static const action actions[] = {
    {"survey", vd_agent_survey},           {"survey-data", vd_agent_survey_data, true},
    {"train", vd_agent_train, true, true}, {"up", vd_agent_up, false, true},
    {"status", vd_agent_status},           {"logs", vd_agent_logs, true},
    {"follow", vd_agent_follow, true},     {"down", vd_agent_down},
};

char *vd_agent_path(const vd_agent *agent, const char *name)
{
    return vd_arena_format(agent->arena, "%s/%s", agent->folder, name);
}

vd_code vd_agent_enter(const vd_agent *agent, vd_error *err)
{
    VD_TRY(vd_make_folder(agent->dir, err));
    return chdir(agent->dir) ? vd_file_error(err, "enter", agent->dir) : VD_OK;
}

vd_code vd_agent_install_tls(vd_agent *agent, vd_error *err)
{
    const json_t *files = json_object_get(agent->request, "tls");
    const char *folder = vd_agent_path(agent, "tls");
    unsetenv("VARDEN_TLS"); /* All hosts do as the launcher says. */
    if (!files)
        return VD_OK;
    VD_ARENA_PUSH(agent->arena, &agent->words, vd_arena_format(agent->arena, "--tls=%s", folder));
    return vd_tls_unpack(agent->arena, files, folder, err);
}

static vd_code misunderstood(vd_error *err)
{
    return vd_fail(err, VD_INVALID_ARGUMENT,
                   "this is no request of `varden hosts` or `varden train --hosts` " VD_VERSION);
}

static vd_code read_cluster(vd_agent *agent, vd_error *err)
{
    json_t *members, *member;
    if (json_unpack(agent->request, "{s:s,s:o}", "cluster", &agent->config, "members", &members))
        return misunderstood(err);
    vd_cluster_config config;
    VD_TRY(vd_cluster_parse_json(agent->config, strlen(agent->config), &config, err));
    vd_arena_keep(agent->arena, config.cluster);
    vd_unref(config.cluster);
    agent->cluster = config.cluster;
    size_t count = agent->cluster->members.count, i;
    agent->is_here = vd_arena_alloc(agent->arena, count, sizeof(bool));
    json_array_foreach(members, i, member)
    {
        size_t position = (size_t)json_integer_value(member);
        if (position >= count)
            return misunderstood(err);
        agent->is_here[position] = true;
    }
    return VD_OK;
}

static vd_code serve(vd_agent *agent, vd_error *err)
{
    const char *wanted, *name;
    if (json_unpack(agent->request, "{s:s,s:s,s:s}", "action", &wanted, "name", &name, "dir",
                    &agent->dir) ||
        strchr(name, '/') || !name[0] || name[0] == '.')
        return misunderstood(err);
    VD_TRY(vd_state_folder(agent->arena, "tasks", name, &agent->folder, err));
    const json_t *words = json_object_get(agent->request, "words");
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        if (!word)
            return misunderstood(err);
        VD_ARENA_PUSH(agent->arena, &agent->words, (char *)word);
    }
    for (const action *each = actions; each < actions + VD_COUNT(actions); each++) {
        if (strcmp(each->name, wanted) != 0)
            continue;
        if (each->starts_tasks)
            VD_TRY(read_cluster(agent, err));
        vd_supervised_beat(each->ends_with_connection);
        return each->run(agent, err);
    }
    return misunderstood(err);
}

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    vd_parse_flags(arguments, NULL, 0);
    signal(SIGPIPE, SIG_IGN); /* Without its launcher it still has to clean up. */
    char *line = NULL;
    bool has_line = !isatty(STDIN_FILENO) && getline(&line, &(size_t){0}, stdin) > 0;
    vd_agent agent = {vd_arena_new(), has_line ? json_loads(line, 0, NULL) : NULL};
    free(line);
    vd_code rc = agent.request ? serve(&agent, err) : misunderstood(err);
    if (rc != VD_OK && agent.request)
        vd_supervised_fail(err);
    json_decref(agent.request);
    vd_unref(agent.arena);
    return rc;
}

const vd_command vd_command_agent = {
    .name = "agent",
    .summary = "Act on this host for `varden hosts` or `varden train --hosts`, which run it",
    .example = "varden hosts up hosts.txt   # Runs `varden agent` on each host.",
    .run = run,
};
