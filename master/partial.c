#include "master/partial.h"

#include "worker/gather.h"

/* One of the run's feeds or fetches. */
typedef struct {
    size_t position;
    bool used;
} slot;

typedef struct {
    vd_object base;
    vd_arena *arena;
    vd_plan *plan;
    vd_master_step *step; /* From the first piece on. */
    vd_latch ended;
    vd_error failure;

    /* Under the session's graph_mutex. */
    vd_map feeds, fetches; /* By output. */
    size_t unused;
} partial_run;

static void destroy(vd_object *object)
{
    partial_run *run = (partial_run *)object;
    vd_map_clear(&run->feeds, NULL);
    vd_map_clear(&run->fetches, NULL);
    vd_unref(run->step);
    vd_unref(run->plan);
    vd_unref(run->arena);
    free(run);
}

static const vd_class partial_class = {"partial run", destroy};

static uint64_t key_of(vd_output output)
{
    return (uint64_t)output.node->id << 32 | (uint32_t)output.index;
}

static slot *slot_at(const vd_map *slots, vd_output output)
{
    uint64_t key = key_of(output);
    return vd_map_get(slots, &key, sizeof key);
}

static void add_slots(partial_run *run, const vd_graph *graph, vd_names names, vd_map *slots)
{
    for (size_t i = 0; i < names.count; i++) {
        vd_output output;
        if (!vd_graph_find_output(graph, names.items[i], &output) || slot_at(slots, output))
            continue;
        uint64_t key = key_of(output);
        vd_map_put(slots, &key, sizeof key, vd_arena_copy(run->arena, &(slot){i}, sizeof(slot)));
        run->unused++;
    }
}

vd_code vd_partial_setup(vd_session *session, const vd_step_spec *spec, const vd_patience *patience,
                         int64_t *handle, vd_error *err)
{
    vd_plan *plan;
    VD_TRY(vd_plan_get(session, spec, patience, &plan, err));
    partial_run *run = VD_NEW(partial_run);
    vd_object_init(&run->base, &partial_class);
    run->arena = vd_arena_new();
    run->plan = plan;
    run->ended = VD_CLOSED_LATCH;
    pthread_mutex_lock(&session->graph_mutex);
    add_slots(run, session->graph, spec->feeds, &run->feeds);
    add_slots(run, session->graph, spec->fetches, &run->fetches);
    pthread_mutex_unlock(&session->graph_mutex);
    vd_code rc = vd_session_keep(session, &session->partial_runs, run, handle, err);
    vd_unref(run);
    return rc;
}

/* One call of vd_partial_run. */
typedef struct {
    partial_run *run;
    const vd_step_spec *spec;
    vd_arena *arena;
    VD_VEC(slot *) claimed; /* The feeds, then the fetches. */
    vd_tensor **results;
    vd_latch gathered;
    vd_error failure;
} piece_call;

static vd_code claim(piece_call *call, const vd_graph *graph, bool feeds, vd_error *err)
{
    vd_names names = feeds ? call->spec->feeds : call->spec->fetches;
    for (size_t i = 0; i < names.count; i++) {
        vd_output output;
        slot *s = vd_graph_find_output(graph, names.items[i], &output)
                      ? slot_at(feeds ? &call->run->feeds : &call->run->fetches, output)
                      : NULL;
        if (!s || s->used)
            return vd_fail(err, VD_INVALID_ARGUMENT, "The %s %s %s.", feeds ? "feed" : "fetch",
                           names.items[i],
                           !s      ? "was not specified in partial_run_setup"
                           : feeds ? "has already been fed"
                                   : "has already been fetched");
        s->used = true;
        VD_ARENA_PUSH(call->arena, &call->claimed, s);
    }
    return VD_OK;
}

/* A fetch that needs a feed yet to come would wait for ever. */
static vd_code check_computable(const piece_call *call, const vd_graph *graph, vd_error *err)
{
    bool *seen = vd_arena_alloc(call->arena, graph->nodes.count, sizeof *seen);
    VD_VEC(vd_output) stack = {0};
    for (size_t i = 0; i < call->spec->fetches.count; i++) {
        vd_output output;
        if (vd_graph_find_output(graph, call->spec->fetches.items[i], &output))
            VD_ARENA_PUSH(call->arena, &stack, output);
        while (stack.count) {
            output = stack.items[--stack.count];
            const slot *feed = slot_at(&call->run->feeds, output);
            if (feed && !feed->used)
                return vd_fail(err, VD_INVALID_ARGUMENT,
                               "Fetch %s can't be computed from the feeds that have been fed so "
                               "far: it needs %s.",
                               call->spec->fetches.items[i], output.node->name);
            if (feed || seen[output.node->id])
                continue;
            const vd_node *node = output.node;
            seen[node->id] = true;
            for (size_t k = 0; k < node->inputs.count; k++)
                VD_ARENA_PUSH(call->arena, &stack, node->inputs.items[k]);
            for (size_t k = 0; k < node->controls.count; k++) {
                vd_output first = {node->controls.items[k], 0};
                if (!slot_at(&call->run->feeds, first) || first.node->inputs.count == 0)
                    VD_ARENA_PUSH(call->arena, &stack, first);
            }
        }
    }
    return VD_OK;
}

static vd_code admit(piece_call *call, const vd_graph *graph, vd_error *err)
{
    vd_code rc = claim(call, graph, true, err);
    if (rc == VD_OK)
        rc = claim(call, graph, false, err);
    if (rc == VD_OK)
        rc = check_computable(call, graph, err);
    if (rc == VD_OK)
        call->run->unused -= call->claimed.count;
    for (size_t i = 0; rc != VD_OK && i < call->claimed.count; i++)
        call->claimed.items[i]->used = false;
    return rc;
}

static void step_ended(void *context, vd_master_step *step, const vd_error *failure)
{
    (void)step;
    partial_run *run = context;
    if (failure)
        run->failure = *failure;
    vd_latch_open(&run->ended);
    vd_unref(run);
}

static void gathered(void *context, vd_tensor **values, const vd_error *failure)
{
    piece_call *call = context;
    if (failure)
        call->failure = *failure;
    for (size_t i = 0; !failure && i < call->spec->fetches.count; i++)
        if (!(call->results[i] = vd_ref(values[i])))
            vd_dead_fetch(call->spec->fetches.items[i], &call->failure);
    vd_latch_open(&call->gathered);
}

/* Giving up aborts the step, which opens the latch. */
static vd_code await(partial_run *run, vd_latch *latch, const vd_error *outcome,
                     const vd_patience *patience, vd_error *err)
{
    vd_patience quiet = {NULL, patience->deadline, patience->gone, .waits = patience->waits};
    if (vd_await(latch, &quiet, "a partial run", err) != VD_OK) {
        vd_master_step_abort(run->step, err);
        vd_latch_wait(latch, VD_NEVER);
    }
    *err = *outcome;
    return err->code;
}

static vd_code run_piece(piece_call *call, vd_tensor *const *feeds, bool is_last,
                         const vd_patience *patience, vd_error *err)
{
    partial_run *run = call->run;
    vd_step *local = vd_master_step_local(run->step);
    size_t feed_count = call->spec->feeds.count, fetch_count = call->spec->fetches.count;
    vd_key *keys = vd_arena_alloc(call->arena, fetch_count, sizeof *keys);
    for (size_t i = 0; i < call->claimed.count; i++) {
        size_t position = call->claimed.items[i]->position;
        if (i < feed_count)
            vd_rendezvous_send(&local->rendezvous, vd_feed_key(position), vd_ref(feeds[i]));
        else
            keys[i - feed_count] = vd_fetch_key(position);
    }
    vd_gather_values(&local->rendezvous, keys, fetch_count, gathered, call);
    vd_step_drive(local, VD_DRIVE_ELSEWHERE);
    VD_TRY(await(run, &call->gathered, &call->failure, patience, err));
    return is_last ? await(run, &run->ended, &run->failure, patience, err) : VD_OK;
}

vd_code vd_partial_run(vd_session *session, int64_t handle, const vd_step_spec *piece,
                       vd_tensor *const *feeds, vd_tensor **results, const vd_patience *patience,
                       vd_error *err)
{
    partial_run *run = vd_session_kept(session, &session->partial_runs, handle, false);
    if (!run)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "Must run PartialRunSetup before performing partial runs");
    piece_call call = {run, piece, vd_arena_new(), .results = results, VD_CLOSED_LATCH};
    pthread_mutex_lock(&session->graph_mutex);
    vd_code rc = admit(&call, session->graph, err);
    bool is_first = rc == VD_OK && !run->step, is_last = run->unused == 0;
    if (is_first)
        run->step = vd_master_step_new(session, run->plan, VD_NEVER, step_ended, vd_ref(run));
    pthread_mutex_unlock(&session->graph_mutex);

    if (is_first)
        vd_master_step_start(run->step, NULL, VD_DRIVE_ELSEWHERE);
    if (rc == VD_OK) {
        rc = run_piece(&call, feeds, is_last, patience, err);
        if (rc != VD_OK)
            vd_master_step_abort(run->step, err);
        if (rc != VD_OK || is_last)
            vd_unref(vd_session_kept(session, &session->partial_runs, handle, true));
    }
    for (size_t i = 0; rc != VD_OK && i < piece->fetches.count; i++) {
        vd_unref(results[i]);
        results[i] = NULL;
    }
    vd_unref(call.arena);
    vd_unref(run);
    return rc;
}
