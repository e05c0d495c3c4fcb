#include "master/waiting.h"

#include "master/ending.h"
#include "master/step.h"

static int by_age(const void *a, const void *b)
{
    vd_time first = ((const vd_wait *)a)->since, second = ((const vd_wait *)b)->since;
    return (first > second) - (first < second);
}

vd_wait_list vd_task_waits(vd_task *task, vd_arena *arena)
{
    vd_wait_list list = {0};
    vd_worker_list_waits(task->worker, arena, &list);
    vd_master_list_waits(task->master, arena, &list);
    vd_ending_list_waits(task->ending, arena, &list);
    if (list.count)
        qsort(list.items, list.count, sizeof *list.items, by_age);
    return list;
}
