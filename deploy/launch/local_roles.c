#include "deploy/launch/local_roles.h"

#include <limits.h>
#include <string.h>
#include <uv.h>

#include "common/cluster_json.h"
#include "common/cpu.h"

vd_code vd_own_program(vd_arena *arena, char **path, vd_error *err)
{
    *path = vd_arena_alloc(arena, PATH_MAX, 1);
    int problem = uv_exepath(*path, &(size_t){PATH_MAX});
    return problem ? vd_fail(err, VD_INTERNAL, "cannot find this program: %s", uv_strerror(problem))
                   : VD_OK;
}

char *vd_task_label(vd_arena *arena, const vd_member *member)
{
    return vd_arena_format(arena, "%s-%d", member->name.job, member->name.task);
}

static bool is_worker(const vd_member *member)
{
    return !strcmp(member->name.job, "worker");
}

static char **task_words(vd_arena *arena, char *program, const vd_train_request *asked,
                         const vd_member *member, int threads)
{
    /* TF_CONFIG names the task too, but this is what a list of processes shows. */
    char *own[] = {vd_arena_format(arena, "--threads=%d", threads),
                   "--job",
                   (char *)member->name.job,
                   "--task",
                   vd_arena_format(arena, "%d", member->name.task),
                   "--supervised",
                   NULL};
    size_t count = (size_t)asked->word_count;
    char **words = vd_arena_alloc(arena, 1 + count + VD_COUNT(own), sizeof *words);
    words[0] = program;
    memcpy(words + 1, asked->words, count * sizeof *words);
    memcpy(words + 1 + count, own, sizeof own);
    return words;
}

vd_code vd_local_roles(vd_arena *arena, const vd_train_request *asked, const vd_cluster *cluster,
                       const bool *is_here, vd_launch *launch, vd_error *err)
{
    char *program;
    VD_TRY(vd_own_program(arena, &program, err));
    const vd_member *members = cluster->members.items;
    int count = (int)cluster->members.count, workers = 0;
    for (int i = 0; i < count; i++)
        workers += (!is_here || is_here[i]) && is_worker(&members[i]);
    int threads =
        asked->task.threads ? asked->task.threads : VD_MAX(vd_cpu_count() / VD_MAX(workers, 1), 1);

    vd_role *roles = vd_arena_alloc(arena, (size_t)count, sizeof *roles);
    launch->roles = roles;
    for (int i = 0; i < count; i++) {
        if (is_here && !is_here[i])
            continue;
        const char *label = vd_task_label(arena, &members[i]), *folder = asked->task.state_dir;
        char *config = vd_cluster_format_json(cluster, i);
        roles[launch->count++] = (vd_role){
            .name = members[i].text,
            .words = task_words(arena, program, asked, &members[i], threads),
            .config = vd_arena_strdup(arena, config),
            .log_prefix = is_here ? vd_arena_format(arena, "[%s] ", label) : NULL,
            .pid_file = folder ? vd_arena_format(arena, "%s/%s.pid", folder, label) : NULL,
            .owes_result = is_worker(&members[i]),
            .serves = !is_worker(&members[i]),
        };
        free(config);
    }
    return VD_OK;
}
