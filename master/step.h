/* One run of a plan, across all its tasks. Reference-counted. Any thread; nothing here blocks but
 * vd_session_run. */
#ifndef VD_MASTER_STEP_H
#define VD_MASTER_STEP_H

#include "master/plan.h"

typedef struct vd_master_step vd_master_step;

extern const vd_error vd_client_gone;

/* Called once after vd_master_step_start, on any thread. `failure` is NULL on success. */
typedef void vd_master_step_ended(void *context, vd_master_step *step, const vd_error *failure);

vd_master_step *vd_master_step_new(vd_session *session, vd_plan *plan, vd_time deadline,
                                   vd_master_step_ended *ended, void *context);

/* Before it starts: has every task note its nodes in `trace`. */
void vd_master_step_trace(vd_master_step *step, vd_trace *trace);

/* This task's side, whose rendezvous takes the feeds and gives the fetches. */
vd_step *vd_master_step_local(const vd_master_step *step);

/* `feeds` has the plan's number of values, which are borrowed; or is NULL to send them later. */
void vd_master_step_start(vd_master_step *step, vd_tensor *const *feeds, vd_drive how);

/* `ended` may run before this returns. */
void vd_master_step_abort(vd_master_step *step, const vd_error *why);

/* After success: new references to all the fetched values, or none. */
VD_NODISCARD vd_code vd_master_step_results(vd_master_step *step, vd_tensor **results,
                                            vd_error *err);

/* The error for fetching a value from a branch that was not taken. */
vd_code vd_dead_fetch(const char *name, vd_error *err);

/* A whole step, waited for. The calling thread does as much of the work as it can. */
VD_NODISCARD vd_code vd_session_run(vd_session *session, const vd_step_spec *spec,
                                    vd_tensor *const *feeds, vd_tensor **results,
                                    const vd_patience *patience, vd_error *err);

/* The same with vd_master_step_trace, unless `trace` is NULL. */
VD_NODISCARD vd_code vd_session_run_traced(vd_session *session, const vd_step_spec *spec,
                                           vd_tensor *const *feeds, vd_tensor **results,
                                           const vd_patience *patience, vd_trace *trace,
                                           vd_error *err);

/* For all of a master's steps. */

void vd_master_abort_steps(vd_master *master, const vd_session *session, const vd_error *why);

/* Enforces deadlines and the patience of vd_session_run, as precisely as it is called. */
void vd_master_tick(vd_master *master, vd_time now);

/* Appends the steps that wait only for other tasks' parts. `list` grows in `arena`. */
void vd_master_list_waits(vd_master *master, vd_arena *arena, vd_wait_list *list);

/* A vd_link_listener. */
void vd_master_part_ended(void *master, uint64_t step, vd_link *link, const vd_error *failure);
void vd_master_link_down(void *master, vd_link *link, const vd_error *why);

#endif
