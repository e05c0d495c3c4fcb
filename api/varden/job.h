/* The end of a job. Include varden.h, not this. */
#ifndef VARDEN_JOB_H
#define VARDEN_JOB_H

/* Says that the job is over, to the task at `target`, which tells the others. It succeeds even if
 * some cannot be reached. Of `options`, which may be NULL, only the TLS folder counts. */
varden_code varden_end_job(const char *target, const varden_session_options *options,
                           varden_status *status);

/* For a task of the job "worker": tells the other jobs' tasks that it has finished. The job is over
 * once every worker has. */
void varden_server_finish_work(varden_server *server);

/* Waits for the end of the job, which only a server with varden_server_options_set_exit_when_done
 * heeds. DEADLINE_EXCEEDED after `milliseconds`, unless that is 0. FAILED_PRECONDITION if another
 * process has this task's name. The server must still be freed. */
varden_code varden_server_wait(varden_server *server, int64_t milliseconds, varden_status *status);

#endif
