#include "worker/trace.h"

#include "common/date.h"
#include "common/escape.h"
#include "common/wire/unpack.h"

enum { MOST_INPUTS_LISTED = 32 };

typedef VD_VEC(Tensorflow__NodeExecStats *) node_list;

struct vd_trace {
    vd_object base;
    vd_time date_offset; /* From the monotonic clock. */
    pthread_mutex_t mutex;
    vd_arena *arena;
    vd_map devices; /* A node_list by name. */
    size_t nodes, text_bytes;
};

static void destroy(vd_object *object)
{
    vd_trace *trace = (vd_trace *)object;
    vd_map_clear(&trace->devices, NULL);
    vd_unref(trace->arena);
    pthread_mutex_destroy(&trace->mutex);
    free(trace);
}

static const vd_class trace_class = {"trace", destroy};

vd_trace *vd_trace_new(void)
{
    vd_trace *trace = VD_NEW(vd_trace);
    vd_object_init(&trace->base, &trace_class);
    pthread_mutex_init(&trace->mutex, NULL);
    trace->date_offset = vd_date() - vd_now();
    trace->arena = vd_arena_new();
    return trace;
}

static void add(vd_trace *trace, const char *device, Tensorflow__NodeExecStats *stats)
{
    node_list *list = vd_map_get_text(&trace->devices, device);
    if (!list) {
        list = vd_arena_alloc(trace->arena, 1, sizeof *list);
        vd_map_put_text(&trace->devices, device, list);
    }
    VD_ARENA_PUSH(trace->arena, list, stats);
}

/* "NAME = OP(INPUT, INPUT:1)", from which a timeline reads the op and draws the edges. */
static char *label_of(vd_arena *arena, const vd_node *node)
{
    vd_error inputs;
    vd_error_set(&inputs, VD_OK, "(");
    for (size_t i = 0; i < VD_MIN(node->inputs.count, (size_t)MOST_INPUTS_LISTED); i++) {
        const vd_output *input = &node->inputs.items[i];
        vd_error_append(&inputs, "%s%s", i ? ", " : "", input->node->name);
        if (input->index)
            vd_error_append(&inputs, ":%d", input->index);
    }
    return vd_arena_format(arena, "%s = %s%s)", node->name, node->op, inputs.message);
}

void vd_trace_note(vd_trace *trace, const char *task, const vd_node *node, vd_time began,
                   vd_time ended)
{
    pthread_mutex_lock(&trace->mutex);
    if (trace->nodes < VD_MAX_TRACED_NODES && trace->text_bytes < VD_MAX_TRACED_TEXT) {
        vd_arena *scratch = vd_arena_new();
        Tensorflow__NodeExecStats *stats =
            vd_message_new(trace->arena, &tensorflow__node_exec_stats__descriptor);
        stats->node_name = vd_arena_strdup(trace->arena, vd_valid_utf8(scratch, node->name));
        stats->timeline_label =
            vd_arena_strdup(trace->arena, vd_valid_utf8(scratch, label_of(scratch, node)));
        stats->all_start_micros = (began + trace->date_offset) / VD_MICROSECOND;
        stats->op_end_rel_micros = stats->all_end_rel_micros =
            (ended + trace->date_offset) / VD_MICROSECOND - stats->all_start_micros;
        add(trace, node->device && node->device[0] ? vd_valid_utf8(scratch, node->device) : task,
            stats);
        trace->nodes++;
        trace->text_bytes += strlen(stats->node_name) + strlen(stats->timeline_label);
        vd_unref(scratch);
    }
    pthread_mutex_unlock(&trace->mutex);
}

void vd_trace_merge(vd_trace *trace, const Tensorflow__StepStats *stats, vd_arena *owner)
{
    pthread_mutex_lock(&trace->mutex);
    vd_arena_keep(trace->arena, owner);
    for (size_t d = 0; stats && d < stats->n_dev_stats; d++)
        for (size_t n = 0; n < stats->dev_stats[d]->n_node_stats; n++)
            add(trace, stats->dev_stats[d]->device, stats->dev_stats[d]->node_stats[n]);
    pthread_mutex_unlock(&trace->mutex);
}

Tensorflow__StepStats *vd_trace_stats(vd_trace *trace, vd_arena *arena)
{
    Tensorflow__StepStats *stats = vd_message_new(arena, &tensorflow__step_stats__descriptor);
    vd_arena_keep(arena, trace);
    pthread_mutex_lock(&trace->mutex);
    stats->dev_stats = vd_messages_new(arena, &tensorflow__device_step_stats__descriptor,
                                       vd_map_count(&trace->devices));
    for (vd_map_entry *e = trace->devices.first; e; e = vd_map_next(e)) {
        const node_list *list = vd_map_value(e);
        Tensorflow__DeviceStepStats *device = stats->dev_stats[stats->n_dev_stats++];
        device->device = (char *)vd_map_key(e);
        device->n_node_stats = list->count;
        device->node_stats = list->items;
    }
    pthread_mutex_unlock(&trace->mutex);
    return stats;
}
