/* The end of a job: someone says that it is over, or every task of the job "worker" has finished.
 * Any thread. */
#ifndef VD_MASTER_ENDING_H
#define VD_MASTER_ENDING_H

#include "master/roster.h"
#include "proto/varden/roster.pb-c.h"

typedef struct vd_ending vd_ending;

vd_ending *vd_ending_new(vd_worker *worker, vd_roster *roster);
void vd_ending_free(vd_ending *ending);

/* Task/Finish. */
void vd_add_ending_service(vd_services *services, vd_ending *ending);

/* About once a second: logs the workers that keep a server from exiting. */
void vd_ending_tidy(vd_ending *ending, vd_time now);

/* Appends that wait, if there is one. `list` grows in `arena`. */
void vd_ending_list_waits(vd_ending *ending, vd_arena *arena, vd_wait_list *list);

/* Tells the servers that this task has finished, and logs those that it cannot reach. Blocks. */
void vd_ending_finish_work(vd_ending *ending);

/* Until the job is over, on a task that heeds that. Fails with DEADLINE_EXCEEDED, or with the
 * reason why the task has lost its name. */
VD_NODISCARD vd_code vd_ending_await(vd_ending *ending, vd_time deadline, vd_error *err);

/* A client's side: has the task at `target` end its job. `tls` is a folder or NULL. The answer
 * lives in `arena`. Blocks. */
VD_NODISCARD vd_code vd_end_job(const char *target, const char *tls, vd_arena *arena,
                                Varden__V1__FinishResponse **answer, vd_error *err);

#endif
