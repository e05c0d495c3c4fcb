#include "common/cluster.h"

#include <string.h>

static void destroy(vd_object *object)
{
    vd_cluster *cluster = (vd_cluster *)object;
    for (size_t i = 0; i < cluster->members.count; i++)
        free(cluster->members.items[i].text);
    for (size_t i = 0; i < cluster->addresses.count; i++)
        free(cluster->addresses.items[i]);
    free(cluster->addresses.items);
    free(cluster->members.items);
    free(cluster);
}

static const vd_class cluster_class = {"cluster", destroy};

vd_cluster *vd_cluster_new(void)
{
    vd_cluster *cluster = VD_NEW(vd_cluster);
    vd_object_init(&cluster->base, &cluster_class);
    return cluster;
}

bool vd_is_address(const char *address)
{
    const char *colon = strrchr(address, ':');
    if (!colon || colon == address || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")])
        return false;
    return strtol(colon + 1, NULL, 10) <= 65535 && !strpbrk(address, "/ \t\r\n");
}

static char *keep_address(vd_cluster *cluster, const char *address)
{
    char *copy = vd_strdup(address);
    VD_PUSH(&cluster->addresses, copy);
    return copy;
}

/* How many members sort before that task. */
static size_t position(const vd_cluster *cluster, const char *job, int task)
{
    size_t low = 0, high = cluster->members.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const vd_device_name *name = &cluster->members.items[middle].name;
        int order = strcmp(name->job, job);
        if (order < 0 || (order == 0 && name->task < task))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

vd_code vd_cluster_add(vd_cluster *cluster, const char *job, int task, const char *address,
                       vd_error *err)
{
    if (!vd_is_job_name(job))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "'%s' is not a job name: use a letter, then up to %d letters, digits or _",
                       job, VD_JOB_SIZE - 2);
    if (task < 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "job '%s' has a task numbered %d", job, task);
    if (address[0] && !vd_is_address(address))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "the address '%s' of task %d of job '%s' is not HOST:PORT", address, task,
                       job);
    vd_member member = {.name = {.task = task, .id = -1}};
    memcpy(member.name.job, job, strlen(job) + 1);
    if (vd_cluster_find(cluster, &member.name) >= 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "job '%s' lists task %d twice", job, task);
    member.text = vd_strdup(VD_DEVICE_TEXT(&member.name));
    member.address = keep_address(cluster, address);

    size_t at = position(cluster, job, task);
    VD_PUSH(&cluster->members, member);
    vd_member *members = cluster->members.items;
    memmove(members + at + 1, members + at, (cluster->members.count - 1 - at) * sizeof member);
    members[at] = member;
    return VD_OK;
}

int vd_cluster_find(const vd_cluster *cluster, const vd_device_name *name)
{
    for (size_t i = position(cluster, name->job, name->task); i < cluster->members.count; i++) {
        if (vd_device_compatible(&cluster->members.items[i].name, name))
            return (int)i;
        if (name->job[0])
            break;
    }
    return -1;
}

int vd_cluster_find_text(const vd_cluster *cluster, const char *text)
{
    vd_device_name name;
    vd_error err;
    int member = vd_device_parse(text, &name, &err) == VD_OK ? vd_cluster_find(cluster, &name) : -1;
    return member >= 0 && strcmp(cluster->members.items[member].text, text) == 0 ? member : -1;
}

void vd_cluster_move(vd_cluster *cluster, int member, const char *address)
{
    cluster->members.items[member].address = keep_address(cluster, address);
}

int vd_cluster_job(const vd_cluster *cluster, const char *job, int *count)
{
    size_t first = position(cluster, job, -1), end = first;
    while (end < cluster->members.count && !strcmp(cluster->members.items[end].name.job, job))
        end++;
    if (count)
        *count = (int)(end - first);
    return end > first ? (int)first : -1;
}

int vd_cluster_coordinator(const vd_cluster *cluster)
{
    static const char *const jobs[] = {"master", "chief", "worker", "ps"};
    for (size_t i = 0; i < VD_COUNT(jobs); i++) {
        int first = vd_cluster_job(cluster, jobs[i], NULL);
        if (first >= 0)
            return first;
    }
    return 0;
}
