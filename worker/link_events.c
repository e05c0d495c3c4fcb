#include "worker/link_events.h"

#include "worker/worker.h"

typedef struct {
    vd_worker *worker;
    vd_link *master;
    bool serves_pulls;
} linked_run;

void vd_link_tell(vd_link *link, vd_frame_type type, uint64_t step, const vd_error *failure)
{
    vd_frame frame = {type, step, .code = failure ? failure->code : VD_OK,
                      .message = failure ? failure->message : NULL};
    vd_error err;
    if (vd_link_add(link, &frame, &err) == VD_OK)
        vd_link_flush(link);
}

static void run_ended(void *context, vd_step *step, const vd_error *failure)
{
    linked_run *run = context;
    vd_link_tell(run->master, VD_FRAME_DONE, step->id, failure);
    /* A failed step stays for a while, to swallow the values that are still on their way. */
    if (!failure && !run->serves_pulls)
        vd_worker_forget_step(run->worker, step->id);
    vd_unref(run->master);
    free(run);
}

static void start_run(vd_worker *worker, vd_link *link, vd_step *step, uint64_t graph)
{
    vd_error err;
    vd_program *program;
    vd_code rc = vd_worker_find_program(worker, graph, &program, &err);
    if (rc == VD_OK) {
        linked_run *run = VD_NEW(linked_run);
        *run = (linked_run){worker, vd_ref(link), program->serves_pulls};
        rc = vd_step_start(step, program, worker->transport, link, run_ended, run, &err);
        if (rc != VD_OK) {
            vd_unref(link);
            free(run);
        }
        vd_unref(program);
    }
    if (rc != VD_OK) {
        vd_step_abort(step, &err);
        vd_link_tell(link, VD_FRAME_DONE, step->id, &err);
    }
}

static void on_batch_end(void *context, vd_link *link)
{
    (void)link;
    vd_worker *worker = context;
    vd_step *step = worker->batched;
    worker->batched = NULL;
    if (step)
        vd_step_drive(step, VD_DRIVE_BRIEFLY);
    vd_unref(step);
}

/* The frames of one step that arrive together are all handed over before it goes on, so that its
 * replies leave together too. */
static vd_step *batched_step(vd_worker *worker, uint64_t id)
{
    if (worker->batched && worker->batched->id != id)
        on_batch_end(worker, NULL);
    if (!worker->batched)
        worker->batched = vd_worker_open_step(worker, id);
    return worker->batched;
}

static void on_frame(void *context, vd_link *link, const vd_frame *frame)
{
    vd_worker *worker = context;
    vd_error err;
    switch (frame->type) {
    case VD_FRAME_RUN:
        start_run(worker, link, batched_step(worker, frame->step), frame->graph);
        break;
    case VD_FRAME_TENSOR:
        vd_rendezvous_send(&batched_step(worker, frame->step)->rendezvous, frame->key,
                           vd_ref(frame->tensor));
        if (frame->room)
            vd_step_hold_room(worker->batched, frame->room);
        break;
    case VD_FRAME_DONE:
        if (frame->code != VD_OK)
            vd_error_set(&err, frame->code, "%s", frame->message);
        worker->listener.part_ended(worker->listener.context, frame->step, link,
                                    frame->code != VD_OK ? &err : NULL);
        break;
    case VD_FRAME_ABORT:
        vd_error_set(&err, frame->code != VD_OK ? frame->code : VD_ABORTED, "%s", frame->message);
        vd_step_abort(batched_step(worker, frame->step), &err);
        break;
    case VD_FRAME_CLEANUP:
        vd_worker_close_step(worker, frame->step);
        break;
    }
}

static void on_down(void *context, vd_link *link, const vd_error *why)
{
    vd_worker *worker = context;
    on_batch_end(worker, link);
    worker->listener.link_down(worker->listener.context, link, why);
    vd_worker_abort_steps(worker, NULL, link, why);
}

const vd_link_events vd_worker_link_events = {on_frame, on_batch_end, on_down};
