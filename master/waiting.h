/* Everything that a task is waiting for at this moment. */
#ifndef VD_MASTER_WAITING_H
#define VD_MASTER_WAITING_H

#include "master/task.h"

/* The longest wait first. The list and its texts live in `arena`. Any thread. */
vd_wait_list vd_task_waits(vd_task *task, vd_arena *arena);

#endif
