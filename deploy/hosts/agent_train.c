#include <getopt.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#include "common/formats/files.h"
#include "common/hash.h"
#include "deploy/hosts/agent.h"
#include "deploy/launch/local_roles.h"
#include "deploy/launch/pid_file.h"
#include "deploy/launch/run_folder.h"
#include "deploy/launch/supervised.h"

/* Below those that the kernel gives to outgoing connections, so that one stays free until its task
 * starts, and while it restarts. */
enum { FIRST_PORT = 20000, PORT_COUNT = 12000 };

extern const vd_command vd_command_train;

static bool is_free(int port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool is_bound = !bind(fd, (struct sockaddr *)&address, sizeof address);
    close(fd);
    return is_bound;
}

/* SSH_CONNECTION is "CLIENT PORT SERVER PORT". Takes the reference to `data`, which may be NULL. */
static vd_code answer_survey(const vd_agent *agent, json_t *data, vd_error *err)
{
    const char *connection = getenv("SSH_CONNECTION");
    char address[64];
    bool knows_address = connection && sscanf(connection, "%*s %*s %63s", address) == 1;
    json_t *ports = json_array();
    json_t *answer = json_pack("{s:s*,s:o,s:o*}", "address", knows_address ? address : NULL,
                               "ports", ports, "data", data);
    size_t wanted = (size_t)json_integer_value(json_object_get(agent->request, "ports"));
    int start = (int)(vd_random_id() % PORT_COUNT);
    for (int i = 0; answer && i < PORT_COUNT && json_array_size(ports) < wanted; i++) {
        int port = FIRST_PORT + (start + i) % PORT_COUNT;
        if (is_free(port))
            json_array_append_new(ports, json_integer(port));
    }
    if (!answer || json_array_size(ports) < wanted) {
        json_decref(answer);
        return vd_fail(err, VD_UNAVAILABLE, "cannot find %zu free ports", wanted);
    }
    vd_supervised_finish(answer);
    return VD_OK;
}

vd_code vd_agent_survey(vd_agent *agent, vd_error *err)
{
    VD_TRY(vd_agent_enter(agent, err));
    return answer_survey(agent, NULL, err);
}

static vd_code parse_words(vd_agent *agent, vd_train_request *asked, vd_error *err)
{
    if (!agent->words.count)
        return vd_fail(err, VD_INVALID_ARGUMENT, "the request has no command line");
    optind = 0; /* getopt has read this process's own. */
    vd_train_request_parse(
        &(vd_arguments){&vd_command_train, (int)agent->words.count, agent->words.items}, asked);
    return VD_OK;
}

vd_code vd_agent_survey_data(vd_agent *agent, vd_error *err)
{
    if (!json_is_true(json_object_get(agent->request, "has_worker")))
        return vd_agent_survey(agent, err);
    vd_train_request asked;
    uint64_t seed;
    vd_workload *workload;
    VD_TRY(vd_agent_enter(agent, err));
    VD_TRY(parse_words(agent, &asked, err));
    VD_TRY(vd_parse_seed(asked.task.seed, &seed, err));
    VD_TRY(vd_workload_open(&asked.recipe, seed, &workload, err));
    json_int_t examples = workload->examples, steps = workload->recipe.steps;
    const char *summary = vd_arena_strdup(agent->arena, workload->summary ? workload->summary : "");
    json_t *run;
    vd_code rc = vd_run_describe(workload, &run, err);
    vd_workload_free(workload);
    VD_TRY(rc);
    return answer_survey(agent,
                         json_pack("{s:I,s:I,s:o,s:o*}", "examples", examples, "steps", steps,
                                   "run", run, "summary", json_string(summary)),
                         err);
}

static vd_code launch_tasks(vd_agent *agent, vd_error *err)
{
    vd_train_request asked;
    VD_TRY(vd_agent_install_tls(agent, err));
    VD_TRY(parse_words(agent, &asked, err));
    if (asked.task.state_dir)
        VD_TRY(vd_make_folder(asked.task.state_dir, err));
    vd_launch launch = {.command = "agent",
                        .max_restarts = asked.max_restarts,
                        .patience = asked.task.peer_timeout,
                        .is_supervised = true};
    VD_TRY(vd_local_roles(agent->arena, &asked, agent->cluster, agent->is_here, &launch, err));
    vd_code rc = vd_launch_run(&launch, err); /* It never succeeds, but goes on until stopped. */
    return launch.interruption ? VD_OK : rc;
}

vd_code vd_agent_train(vd_agent *agent, vd_error *err)
{
    const char *lock_path = vd_agent_path(agent, "agent.pid");
    int lock;
    VD_TRY(vd_agent_enter(agent, err));
    /* After a lost connection the earlier agent may not know yet, and its tasks hold the ports. */
    VD_TRY(vd_pid_lock_end_holder(lock_path, err));
    VD_TRY(vd_make_folder(agent->folder, err));
    VD_TRY(vd_pid_lock_take(lock_path, &lock, err));
    vd_pid_lock_sign(lock, getpid());
    vd_code rc = launch_tasks(agent, err);
    vd_remove_flat_folder(vd_agent_path(agent, "tls"));
    vd_remove_flat_folder(agent->folder);
    close(lock);
    return rc;
}
