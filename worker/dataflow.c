#include "worker/dataflow.h"

#include "common/hash.h"

/* The output of an Enter or NextIteration, kept for an iteration that has not begun. */
typedef struct {
    const vd_instruction *source;
    vd_tensor *value;
} kept_value;

typedef VD_VEC(kept_value) kept_values;

/* One execution of a frame. */
typedef struct vd_loop {
    const vd_frame_layout *layout;
    vd_iteration *parent;
    uint64_t id;
    int missing_enters;
    vd_iteration *oldest, *newest;
    kept_values constants;
    kept_values deferred; /* Held back by parallel_iterations. */
    bool exited[];        /* By exit index. */
} loop;

struct vd_iteration {
    loop *loop;
    vd_iteration *next;
    loop **children; /* By child index; NULL unless under way. */
    int64_t number;
    size_t unfinished; /* Instructions that are ready or running, and children. */
    vd_progress *progress;
    vd_tensor *slots[];
};

static void enqueue(vd_dataflow *flow, const vd_instruction *instruction, vd_iteration *iteration,
                    bool dead)
{
    iteration->unfinished++;
    vd_dataflow_retry(
        flow, (vd_ready){instruction, iteration, iteration->slots + instruction->first_slot, dead});
}

void vd_dataflow_retry(vd_dataflow *flow, vd_ready ready)
{
    /* Reclaims the front before growing, so that a long loop runs in constant space. */
    if (flow->queue.count == flow->queue.capacity && flow->queue_head > flow->queue.count / 2) {
        flow->queue.count -= flow->queue_head;
        memmove(flow->queue.items, flow->queue.items + flow->queue_head,
                flow->queue.count * sizeof ready);
        flow->queue_head = 0;
    }
    VD_PUSH(&flow->queue, ready);
}

bool vd_dataflow_next(vd_dataflow *flow, vd_ready *ready)
{
    if (flow->queue_head == flow->queue.count)
        return false;
    *ready = flow->queue.items[flow->queue_head++];
    return true;
}

/* Takes over `value`. */
static void reach_merge(vd_dataflow *flow, const vd_wire *wire, vd_iteration *iteration,
                        vd_tensor *value)
{
    const vd_instruction *merge = wire->target;
    vd_progress *progress = &iteration->progress[merge->index];
    if (wire->input == VD_CONTROL) {
        progress->missing--;
    } else if (!value) {
        progress->dead++;
    } else if (progress->live_input == 0) {
        progress->live_input = wire->input + 1;
        iteration->slots[merge->first_slot + wire->input] = value;
    } else {
        vd_unref(value);
    }
    bool live = progress->live_input > 0;
    bool dead = progress->live_input == 0 && progress->dead >= merge->dead_limit;
    if (progress->missing == 0 && (live || dead)) {
        progress->live_input = -1;
        enqueue(flow, merge, iteration, dead);
    }
}

/* Leaves `out` all NULL. */
static void deliver(vd_dataflow *flow, const vd_instruction *source, vd_iteration *iteration,
                    vd_tensor **out, bool source_dead)
{
    for (const vd_wire *wire = source->wires; wire < source->wires_end; wire++) {
        const vd_instruction *target = wire->target;
        vd_tensor *value = NULL;
        if (wire->is_last_use) {
            value = out[wire->output];
            out[wire->output] = NULL;
        } else if (wire->output != VD_CONTROL) {
            value = vd_ref(out[wire->output]);
        }
        if (target->flow == VD_FLOW_MERGE) {
            reach_merge(flow, wire, iteration, value);
            continue;
        }
        vd_progress *progress = &iteration->progress[target->index];
        if (wire->input == VD_CONTROL) {
            progress->dead += source_dead;
        } else {
            iteration->slots[target->first_slot + wire->input] = value;
            progress->dead += !value;
        }
        if (--progress->missing == 0)
            enqueue(flow, target, iteration, progress->dead && target->flow != VD_FLOW_TRIGGER);
    }
    for (int i = 0; i < source->kernel.n_out; i++) {
        vd_unref(out[i]);
        out[i] = NULL;
    }
}

/* For the instructions that cross frames, which have one output. Takes over `value`. */
static void deliver_one(vd_dataflow *flow, const vd_instruction *source, vd_iteration *iteration,
                        vd_tensor *value)
{
    deliver(flow, source, iteration, &value, value == NULL);
}

static vd_iteration *begin_iteration(vd_dataflow *flow, loop *l)
{
    size_t slot_bytes = (size_t)l->layout->slot_count * sizeof(vd_tensor *);
    size_t child_bytes = (size_t)l->layout->child_count * sizeof(loop *);
    size_t progress_bytes = l->layout->start.count * sizeof(vd_progress);
    vd_iteration *iteration =
        vd_alloc(1, sizeof *iteration + slot_bytes + child_bytes + progress_bytes);
    iteration->loop = l;
    iteration->number = l->newest ? l->newest->number + 1 : 0;
    iteration->children = (loop **)(iteration->slots + l->layout->slot_count);
    iteration->progress = (vd_progress *)(iteration->children + l->layout->child_count);
    if (progress_bytes)
        memcpy(iteration->progress, l->layout->start.items, progress_bytes);
    *(l->newest ? &l->newest->next : &l->oldest) = iteration;
    l->newest = iteration;

    for (size_t i = 0; i < l->constants.count; i++)
        deliver_one(flow, l->constants.items[i].source, iteration,
                    vd_ref(l->constants.items[i].value));
    for (size_t i = 0; i < l->deferred.count; i++)
        deliver_one(flow, l->deferred.items[i].source, iteration, l->deferred.items[i].value);
    l->deferred.count = 0;
    return iteration;
}

static loop *begin_loop(vd_dataflow *flow, const vd_frame_layout *layout, vd_iteration *parent)
{
    loop *l = vd_alloc(1, sizeof *l + layout->exits.count * sizeof(bool));
    l->layout = layout;
    l->parent = parent;
    l->missing_enters = layout->enter_count;
    if (parent) {
        /* Part of rendezvous keys, so it must be the number that TensorFlow computes. */
        l->id = vd_tf_hash_combine(parent->loop->id,
                                   vd_tf_hash_combine((uint64_t)parent->number, layout->name_hash));
        parent->children[layout->child_index] = l;
        parent->unfinished++;
    }
    begin_iteration(flow, l);
    return l;
}

static void free_loop(loop *l);

static void free_oldest_iteration(loop *l)
{
    vd_iteration *iteration = l->oldest;
    l->oldest = iteration->next;
    for (int i = 0; i < l->layout->child_count; i++)
        if (iteration->children[i])
            free_loop(iteration->children[i]);
    for (int i = 0; i < l->layout->slot_count; i++)
        if (iteration->slots[i])
            vd_unref(iteration->slots[i]);
    free(iteration);
}

static void free_values(kept_values *values)
{
    for (size_t i = 0; i < values->count; i++)
        vd_unref(values->items[i].value);
    free(values->items);
}

static void free_loop(loop *l)
{
    while (l->oldest)
        free_oldest_iteration(l);
    free_values(&l->constants);
    free_values(&l->deferred);
    free(l);
}

/* Retires the iterations of `l` that have ended, and says whether all have. */
static bool retire_iterations(vd_dataflow *flow, loop *l)
{
    while (l->missing_enters == 0 && l->oldest->unfinished == 0) {
        if (l->deferred.count)
            begin_iteration(flow, l);
        if (l->oldest == l->newest)
            return true;
        free_oldest_iteration(l);
    }
    return false;
}

/* Ends `l` if it is over, and then any enclosing loop that only waited for it. */
static void settle(vd_dataflow *flow, loop *l)
{
    while (l->parent && retire_iterations(flow, l)) {
        vd_iteration *parent = l->parent;
        for (size_t i = 0; i < l->layout->exits.count; i++)
            if (!l->exited[i])
                deliver_one(flow, l->layout->exits.items[i], parent, NULL);
        parent->children[l->layout->child_index] = NULL;
        parent->unfinished--;
        free_loop(l);
        l = parent->loop;
    }
}

static loop *enter(vd_dataflow *flow, const vd_ready *ready, vd_tensor *value)
{
    const vd_frame_layout *layout = &flow->program->frames[ready->instruction->child_frame];
    loop *child = ready->iteration->children[layout->child_index];
    if (!child)
        child = begin_loop(flow, layout, ready->iteration);
    child->missing_enters--;
    if (ready->instruction->is_constant) {
        VD_PUSH(&child->constants, (kept_value){ready->instruction, value});
        for (vd_iteration *i = child->oldest; i; i = i->next)
            deliver_one(flow, ready->instruction, i, vd_ref(value));
    } else {
        deliver_one(flow, ready->instruction, child->oldest, value);
    }
    return child;
}

static void advance(vd_dataflow *flow, const vd_ready *ready, vd_tensor *value)
{
    loop *l = ready->iteration->loop;
    if (ready->iteration->next) {
        deliver_one(flow, ready->instruction, ready->iteration->next, value);
        return;
    }
    VD_PUSH(&l->deferred, (kept_value){ready->instruction, value});
    if (l->newest->number - l->oldest->number + 1 < l->layout->parallel_iterations)
        begin_iteration(flow, l);
}

static void leave(vd_dataflow *flow, const vd_ready *ready, vd_tensor *value)
{
    loop *l = ready->iteration->loop;
    bool *exited = &l->exited[ready->instruction->exit_index];
    if (*exited)
        vd_unref(value);
    else
        deliver_one(flow, ready->instruction, l->parent, value);
    *exited = true;
}

void vd_dataflow_finish(vd_dataflow *flow, const vd_ready *ready, vd_tensor **out)
{
    loop *innermost = ready->iteration->loop;
    vd_flow role = ready->instruction->flow;
    if (role == VD_FLOW_ENTER || role == VD_FLOW_EXIT || role == VD_FLOW_NEXT_ITERATION) {
        vd_tensor *value = out[0];
        out[0] = NULL;
        if (role == VD_FLOW_ENTER)
            settle(flow, enter(flow, ready, value));
        else if (value)
            (role == VD_FLOW_EXIT ? leave : advance)(flow, ready, value);
    } else {
        deliver(flow, ready->instruction, ready->iteration, out, ready->dead);
    }
    if (--ready->iteration->unfinished == 0)
        settle(flow, innermost);
}

void vd_dataflow_start(vd_dataflow *flow, const vd_program *program)
{
    *flow = (vd_dataflow){.program = program};
    flow->root = begin_loop(flow, &program->frames[0], NULL);
    for (size_t i = 0; i < program->roots.count; i++)
        enqueue(flow, program->roots.items[i], flow->root->oldest, false);
}

void vd_dataflow_end(vd_dataflow *flow)
{
    free_loop(flow->root);
    free(flow->queue.items);
}

vd_key vd_ready_key(const vd_ready *ready)
{
    return (vd_key){ready->instruction->route->edge, ready->iteration->loop->id,
                    (uint64_t)ready->iteration->number};
}
