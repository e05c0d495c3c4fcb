#include "master/plan.h"

#include <xxhash.h>

#include "common/graph/graph_def.h"
#include "common/log.h"
#include "worker/services.h"

static void destroy(vd_object *object)
{
    vd_plan *plan = (vd_plan *)object;
    vd_unref(plan->local);
    vd_unref(plan->arena);
    free(plan);
}

static const vd_class plan_class = {"plan", destroy};

enum { SPEC_LISTS = sizeof(vd_step_spec) / sizeof(vd_names) };

static XXH128_hash_t key_of(const vd_step_spec *spec)
{
    const vd_names lists[SPEC_LISTS] = {spec->feeds, spec->fetches, spec->targets,
                                        spec->connect_from, spec->connect_to};
    XXH128_hash_t chain[2] = {0};
    for (size_t l = 0; l < SPEC_LISTS; l++) {
        for (size_t i = 0; i < lists[l].count; i++) {
            chain[1] = XXH3_128bits_withSeed(lists[l].items[i], strlen(lists[l].items[i]), l);
            chain[0] = XXH3_128bits(chain, sizeof chain);
        }
    }
    return chain[0];
}

vd_plan *vd_plan_find(vd_session *session, const vd_step_spec *spec)
{
    XXH128_hash_t key = key_of(spec);
    pthread_mutex_lock(&session->mutex);
    vd_plan *plan = vd_ref(vd_map_get(&session->plans, &key, sizeof key));
    pthread_mutex_unlock(&session->mutex);
    return plan;
}

static vd_names copy_names(vd_arena *arena, vd_names names)
{
    const char **items = vd_arena_alloc(arena, names.count, sizeof *items);
    for (size_t i = 0; i < names.count; i++)
        items[i] = vd_arena_strdup(arena, names.items[i]);
    return (vd_names){items, names.count};
}

typedef struct {
    vd_session *session;
    const vd_patience *patience;
    vd_plan *plan;
} planner;

static vd_code describe(void *context, int member, const vd_task_info **info, vd_error *err)
{
    const planner *p = context;
    const vd_contact *contact;
    VD_TRY(vd_session_contact(p->session, member, p->patience, &contact, err));
    *info = &contact->info;
    return VD_OK;
}

static vd_code register_remote(const planner *p, int member, const vd_graph *graph, vd_error *err)
{
    vd_session *session = p->session;
    const vd_task_info *info;
    VD_TRY(describe((void *)p, member, &info, err));
    VD_TRY(vd_session_join(session, member, p->patience, err));

    vd_arena *arena = vd_arena_new();
    Tensorflow__RegisterGraphRequest request = TENSORFLOW__REGISTER_GRAPH_REQUEST__INIT;
    request.session_handle = session->handle;
    request.create_worker_session_called = true;
    request.graph_def = vd_graph_export(graph, 0, arena);
    if (!info->is_varden)
        request.graph_def->library = vd_graph_export_functions(graph, arena);
    Tensorflow__RegisterGraphResponse *response;
    vd_callee callee = vd_session_callee(session, member);
    vd_code rc =
        vd_ask(&callee, VD_WORKER_METHOD("RegisterGraph"), &request, p->patience, p->plan->arena,
               &tensorflow__register_graph_response__descriptor, &response, err);
    vd_unref(arena);
    if (rc != VD_OK)
        return rc;
    VD_ARENA_PUSH(p->plan->arena, &p->plan->remote,
                  (vd_remote_part){&session->cluster->members.items[member], info->is_varden,
                                   response->graph_handle,
                                   vd_graph_handle_id(response->graph_handle)});
    p->plan->has_stock_task |= !info->is_varden;
    return VD_OK;
}

/* Takes over `graph`. */
static vd_code compile_local(const planner *p, vd_graph *graph, vd_error *err)
{
    vd_worker *worker = p->session->master->worker;
    vd_worker_session *part;
    vd_code rc = vd_worker_find_session(worker, p->session->handle, &part, err);
    if (rc == VD_OK)
        rc = vd_program_new(graph, worker->ops, part, &p->plan->local, err);
    else
        vd_graph_free(graph);
    vd_unref(part);
    return rc;
}

static void log_placement(const vd_session *session, const vd_graph *graph)
{
    for (size_t n = 0; session->logs_placement && n < graph->nodes.count; n++) {
        const vd_node *node = graph->nodes.items[n];
        vd_log(session->master->worker->self->text, "%s: (%s): %s", node->name, node->op,
               node->device);
    }
}

static void deregister(const planner *p)
{
    for (size_t i = 0; i < p->plan->remote.count; i++) {
        Tensorflow__DeregisterGraphRequest request = TENSORFLOW__DEREGISTER_GRAPH_REQUEST__INIT;
        request.session_handle = p->session->handle;
        request.create_worker_session_called = true;
        request.graph_handle = p->plan->remote.items[i].graph_handle;
        vd_transport_tell(p->session->master->worker->transport, p->plan->remote.items[i].member,
                          VD_WORKER_METHOD("DeregisterGraph"), &request);
    }
}

static vd_code compile(planner *p, const vd_step_spec *spec, vd_error *err)
{
    vd_session *session = p->session;
    vd_pass_context context = session->passes;
    context.describe = describe;
    context.context = p;
    vd_graph *pruned;
    pthread_mutex_lock(&session->graph_mutex);
    vd_code rc = vd_prune(session->graph, spec, &context, &pruned, err);
    pthread_mutex_unlock(&session->graph_mutex);
    if (rc != VD_OK)
        return rc;
    vd_partitions partitions;
    VD_TRY(vd_compile(pruned, &context, &partitions, err));
    for (size_t i = 0; i < partitions.count; i++) {
        vd_partition partition = partitions.items[i];
        log_placement(session, partition.graph);
        if (rc == VD_OK && partition.member == context.local) {
            rc = compile_local(p, partition.graph, err);
            continue;
        }
        if (rc == VD_OK)
            rc = register_remote(p, partition.member, partition.graph, err);
        vd_graph_free(partition.graph);
    }
    free(partitions.items);
    return rc;
}

vd_code vd_plan_get(vd_session *session, const vd_step_spec *spec, const vd_patience *patience,
                    vd_plan **out, vd_error *err)
{
    if ((*out = vd_plan_find(session, spec)))
        return VD_OK;
    vd_plan *plan = VD_NEW(vd_plan);
    vd_object_init(&plan->base, &plan_class);
    plan->arena = vd_arena_new();
    plan->spec =
        (vd_step_spec){copy_names(plan->arena, spec->feeds), copy_names(plan->arena, spec->fetches),
                       copy_names(plan->arena, spec->targets)};
    vd_patience limited = vd_while_open(session, patience);
    planner p = {session, &limited, plan};
    vd_code rc = compile(&p, spec, err);
    /* Closing takes away the session's part of each task, which looks like a restart. */
    if (rc != VD_OK && session->closed)
        rc = vd_fail(err, VD_CANCELLED, "%s", vd_session_closed.message);
    if (rc == VD_OK) {
        XXH128_hash_t key = key_of(spec);
        pthread_mutex_lock(&session->mutex);
        if (!vd_map_get(&session->plans, &key, sizeof key))
            vd_map_put(&session->plans, &key, sizeof key, vd_ref(plan));
        *out = vd_ref(vd_map_get(&session->plans, &key, sizeof key));
        pthread_mutex_unlock(&session->mutex);
    }
    /* It failed, or another thread compiled the same plan first. */
    if (*out != plan)
        deregister(&p);
    vd_unref(plan);
    return rc;
}
