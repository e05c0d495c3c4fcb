#include "tests/support/plan_bench.h"

#include "common/graph/topology.h"

static vd_code describe(void *context, int member, const vd_task_info **info, vd_error *err)
{
    plan_bench *b = context;
    (void)err;
    b->described[member] = true;
    *info = &b->infos[member];
    return VD_OK;
}

int plan_setup(void **state)
{
    static const char *const jobs[] = {"ps", "ps", "stock", "worker", "worker"};
    plan_bench *b = *state = VD_NEW(plan_bench);
    b->graph = vd_graph_new();
    b->table = vd_op_table_new();
    b->cluster = vd_cluster_new();
    for (int m = 0; m < TASK_COUNT; m++) {
        assert_ok(vd_cluster_add(b->cluster, jobs[m], m == PS1 || m == WORKER1, "", &b->err),
                  &b->err);
        for (int d = 0; d < 2; d++) {
            bool is_gpu = m == STOCK && d == 1;
            b->devices[m][d] = b->cluster->members.items[m].name;
            memcpy(b->devices[m][d].type, is_gpu ? "GPU" : "CPU", sizeof "CPU");
            b->devices[m][d].id = is_gpu ? 0 : d;
            b->incarnations[m][d] = 100 + (uint64_t)(10 * m + d);
        }
        b->infos[m] = (vd_task_info){m != STOCK, 2, b->devices[m], b->incarnations[m]};
        b->visible[m] = true;
    }
    b->context = (vd_pass_context){.signatures = &b->table->signatures,
                                   .cluster = b->cluster,
                                   .visible = b->visible,
                                   .local = WORKER0,
                                   .home = WORKER0,
                                   .describe = describe,
                                   .context = b,
                                   .placements = vd_placements_new(),
                                   .name_counter = &b->names};
    return 0;
}

static void forget_plan(plan_bench *b)
{
    for (size_t i = 0; i < b->partitions.count; i++)
        vd_graph_free(b->partitions.items[i].graph);
    free(b->partitions.items);
    b->partitions = (vd_partitions){0};
    memset(b->described, 0, sizeof b->described);
}

int plan_teardown(void **state)
{
    plan_bench *b = *state;
    forget_plan(b);
    vd_placements_free(b->context.placements);
    vd_unref(b->cluster);
    vd_graph_free(b->graph);
    vd_unref(b->table);
    free(b);
    return 0;
}

/* Each end of a transfer toggles its key and frame in `unmatched`. */
static void check_partition(plan_bench *b, vd_graph *graph, vd_map *unmatched)
{
    vd_topology t;
    vd_code rc = vd_topology_build(graph, &t, &b->err);
    for (size_t n = 0; rc == VD_OK && n < graph->nodes.count; n++) {
        vd_node *node = graph->nodes.items[n];
        if ((t.flow[n] != VD_FLOW_SEND && t.flow[n] != VD_FLOW_RECV) ||
            vd_node_attr(node, VD_MARK_SLOT))
            continue;
        const char *key = vd_arena_format(
            t.arena, "%s;%s;%s;%s", vd_node_text(t.arena, node, "send_device", ""),
            vd_node_text(t.arena, node, "recv_device", ""),
            vd_node_text(t.arena, node, "tensor_name", ""), t.frames.items[t.frame[n]].name);
        if (!vd_map_remove_text(unmatched, key))
            vd_map_put_text(unmatched, key, node);
    }
    vd_unref(t.arena);
    assert_ok(rc, &b->err);
}

vd_code plan_step(plan_bench *b, const vd_step_spec *step)
{
    vd_graph *pruned;
    forget_plan(b);
    VD_TRY(vd_prune(b->graph, step, &b->context, &pruned, &b->err));
    VD_TRY(vd_compile(pruned, &b->context, &b->partitions, &b->err));
    vd_map unmatched = {0};
    for (size_t i = 0; i < b->partitions.count; i++)
        check_partition(b, b->partitions.items[i].graph, &unmatched);
    if (unmatched.first)
        test_fail(__FILE__, __LINE__, "%s has only one end", vd_map_key(unmatched.first));
    return VD_OK;
}

static vd_names names_in(plan_bench *b, const char *text)
{
    vd_names names;
    names.items = (const char *const *)split_words(b->graph->arena, text, " ", &names.count);
    return names;
}

vd_code plan(plan_bench *b, const char *feeds, const char *fetches, const char *targets)
{
    return plan_step(
        b, &(vd_step_spec){names_in(b, feeds), names_in(b, fetches), names_in(b, targets)});
}

static const vd_partition *partition_of(const plan_bench *b, const char *name)
{
    for (size_t i = 0; i < b->partitions.count; i++)
        if (vd_graph_find(b->partitions.items[i].graph, name))
            return &b->partitions.items[i];
    return NULL;
}

const vd_node *planned(const plan_bench *b, const char *name)
{
    const vd_partition *partition = partition_of(b, name);
    if (!partition)
        test_fail(__FILE__, __LINE__, "the plan has no node '%s'", name);
    return vd_graph_find(partition->graph, name);
}

int task_of(const plan_bench *b, const char *name)
{
    const vd_partition *partition = partition_of(b, name);
    return partition ? partition->member : NOWHERE;
}

int count_ops(const plan_bench *b, int task, const char *op)
{
    int count = 0;
    for (size_t i = 0; i < b->partitions.count; i++) {
        const vd_graph *graph = b->partitions.items[i].graph;
        for (size_t n = 0; b->partitions.items[i].member == task && n < graph->nodes.count; n++)
            count += strcmp(graph->nodes.items[n]->op, op) == 0;
    }
    return count;
}

const char *input_of(const plan_bench *b, const char *name, size_t i)
{
    assert_true(i < planned(b, name)->inputs.count);
    return planned(b, name)->inputs.items[i].node->name;
}

bool runs_after(const plan_bench *b, const char *later, const char *earlier)
{
    const vd_node *first = planned(b, earlier), *last = planned(b, later);
    const vd_partition *partition = partition_of(b, later);
    assert_non_null(partition);
    vd_topology t;
    vd_error err;
    assert_ok(vd_topology_build(partition->graph, &t, &err), &err);
    bool *follows = vd_arena_alloc(t.arena, partition->graph->nodes.count, sizeof *follows);
    for (size_t n = 0; n < partition->graph->nodes.count; n++) {
        const vd_node *node = t.order[n];
        for (size_t i = 0; i < vd_source_count(node); i++) {
            const vd_node *source = vd_source_at(node, i);
            if (t.flow[source->id] != VD_FLOW_NEXT_ITERATION)
                follows[node->id] |= source == first || follows[source->id];
        }
    }
    bool result = follows[last->id];
    vd_unref(t.arena);
    return result;
}
