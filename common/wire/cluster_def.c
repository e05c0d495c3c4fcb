#include "common/wire/cluster_def.h"

#include "common/wire/unpack.h"

vd_code vd_cluster_from_def(vd_arena *arena, const Tensorflow__ClusterDef *def, vd_cluster **out,
                            vd_error *err)
{
    vd_cluster *cluster = *out = vd_cluster_new();
    vd_arena_keep(arena, cluster);
    vd_unref(cluster);
    for (size_t j = 0; def && j < def->n_job; j++) {
        const Tensorflow__JobDef *job = def->job[j];
        for (size_t t = 0; t < job->n_tasks; t++)
            VD_TRY(
                vd_cluster_add(cluster, job->name, job->tasks[t]->key, job->tasks[t]->value, err));
    }
    return VD_OK;
}

Tensorflow__ClusterDef *vd_cluster_to_def(vd_arena *arena, const vd_cluster *cluster)
{
    Tensorflow__ClusterDef *def = vd_message_new(arena, &tensorflow__cluster_def__descriptor);
    def->job = vd_arena_alloc(arena, cluster->members.count, sizeof *def->job);
    for (size_t first = 0; first < cluster->members.count;) {
        vd_member *members = &cluster->members.items[first];
        int count;
        vd_cluster_job(cluster, members->name.job, &count);
        Tensorflow__JobDef *job = vd_message_new(arena, &tensorflow__job_def__descriptor);
        job->name = members->name.job;
        job->n_tasks = (size_t)count;
        job->tasks =
            vd_messages_new(arena, &tensorflow__job_def__tasks_entry__descriptor, job->n_tasks);
        for (int t = 0; t < count; t++) {
            job->tasks[t]->key = members[t].name.task;
            job->tasks[t]->value = members[t].address;
        }
        def->job[def->n_job++] = job;
        first += job->n_tasks;
    }
    return def;
}
