#include "master/export.h"

#include "common/formats/bundle.h"
#include "common/hash.h"
#include "common/wire/tensor_proto.h"
#include "proto/varden/export.pb-c.h"
#include "ps/storage/checkpoint.h"
#include "worker/export_service.h"

/* Well within the time for which a task holds an image that nobody reads. */
static const vd_time renewal_period = 10 * VD_SECOND;

typedef Varden__V1__ExportedTensor exported_tensor;

typedef struct {
    const vd_export_source *source;
    vd_rpc *rpc;
    vd_arena *arena;
    VD_VEC(vd_callee) tasks;
    uint64_t image;
    vd_time next_renewal;
    size_t tensors;
    vd_bundle_writer *writer;
    vd_error *err;
} exporter;

static vd_code ask(const exporter *e, const vd_callee *task, const char *path, const void *request,
                   vd_arena *arena, const ProtobufCMessageDescriptor *type, void *response)
{
    vd_patience patience = {"export", vd_deadline_in(e->source->timeout_ms)};
    return vd_ask(task, path, request, &patience, arena, type, response, e->err);
}

static vd_callee callee_at(exporter *e, const char *name, const char *address)
{
    vd_channel *channel = vd_channel_new(e->rpc, address);
    vd_arena_keep(e->arena, channel);
    vd_unref(channel);
    return (vd_callee){channel, name, address};
}

static vd_code ask_for_tasks(exporter *e, const vd_callee *callee,
                             Varden__V1__ExportTasksResponse **holders)
{
    vd_code rc = ask(e, callee, VD_EXPORT_METHOD("Tasks"),
                     &(Varden__V1__ExportTasksRequest)VARDEN__V1__EXPORT_TASKS_REQUEST__INIT,
                     e->arena, &varden__v1__export_tasks_response__descriptor, holders);
    if (rc == VD_UNIMPLEMENTED)
        return vd_fail(e->err, rc, "The server at %s is not a varden task that can export",
                       callee->address);
    return rc;
}

static vd_code capture(exporter *e, int64_t *step)
{
    const char *address;
    VD_TRY(vd_target_address(e->source->target, &address, e->err));
    vd_callee target = callee_at(e, "the target", address);
    Varden__V1__ExportTasksResponse *holders, *unused;
    VD_TRY(ask_for_tasks(e, &target, &holders));
    for (size_t i = 0; i < holders->n_tasks; i++) {
        const Varden__V1__ExportedTask *task = holders->tasks[i];
        VD_ARENA_PUSH(e->arena, &e->tasks,
                      callee_at(e, task->name, *task->address ? task->address : address));
        /* One that is down is named at once, where the coordinator would wait for it. */
        VD_TRY(ask_for_tasks(e, &e->tasks.items[i], &unused));
    }
    Varden__V1__CaptureResponse *captured;
    VD_TRY(ask(e, &target, "/varden.v1.Coordinator/Capture",
               &(Varden__V1__CaptureRequest)VARDEN__V1__CAPTURE_REQUEST__INIT, e->arena,
               &varden__v1__capture_response__descriptor, &captured));
    e->image = captured->image;
    e->next_renewal = vd_now() + renewal_period;
    *step = captured->step;
    return VD_OK;
}

/* Keeps the images of the tasks after `current`, whose turn is yet to come. */
static vd_code renew(exporter *e, const vd_callee *current)
{
    if (vd_now() < e->next_renewal)
        return VD_OK;
    e->next_renewal = vd_now() + renewal_period;
    Varden__V1__ExportReadRequest nothing = VARDEN__V1__EXPORT_READ_REQUEST__INIT;
    nothing.image = e->image;
    for (const vd_callee *task = current + 1; task < e->tasks.items + e->tasks.count; task++)
        VD_TRY(ask(e, task, VD_EXPORT_METHOD("Read"), &nothing, e->arena, NULL, NULL));
    return VD_OK;
}

static vd_code read_chunk(exporter *e, const vd_callee *task, const exported_tensor *tensor,
                          uint64_t offset, uint64_t size, vd_arena *arena, vd_piece *chunk)
{
    VD_TRY(renew(e, task));
    Varden__V1__ExportReadRequest request = VARDEN__V1__EXPORT_READ_REQUEST__INIT;
    request.image = e->image;
    request.item = tensor->item;
    request.index = tensor->index;
    request.offset = offset;
    request.size = size;
    Varden__V1__ExportReadResponse *response;
    VD_TRY(ask(e, task, VD_EXPORT_METHOD("Read"), &request, arena,
               &varden__v1__export_read_response__descriptor, &response));
    *chunk = (vd_piece){response->data.data, response->data.len};
    return VD_OK;
}

static vd_code copy_strings(exporter *e, const vd_callee *task, const exported_tensor *tensor,
                            const vd_bundle_slice *slice)
{
    vd_arena *arena = vd_arena_new();
    vd_piece content;
    vd_tensor *value = NULL;
    vd_code rc = read_chunk(e, task, tensor, 0, VD_EXPORT_CHUNK_BYTES, arena, &content);
    if (rc == VD_OK)
        rc = vd_tensor_from_content(NULL, VD_STRING, &slice->shape, vd_reader_of(&content, 1),
                                    &value, e->err);
    if (rc == VD_OK)
        rc = vd_bundle_add(e->writer, &(vd_bundle_item){tensor->name, value, slice}, e->err);
    vd_unref(value);
    vd_unref(arena);
    return rc;
}

static vd_code copy_tensor(exporter *e, const vd_callee *task, const exported_tensor *tensor)
{
    vd_shape whole;
    int64_t count;
    VD_TRY(vd_shape_from_proto(tensor->shape, &whole, e->err));
    VD_TRY(vd_shape_count(&whole, &count, e->err));
    vd_bundle_slice slice = vd_bundle_slice_all(&whole);
    if (tensor->slice && !vd_bundle_slice_from_proto(tensor->slice, &whole, &slice))
        return vd_fail(e->err, VD_INVALID_ARGUMENT, "Its slice lies outside it");
    vd_dtype dtype = (vd_dtype)tensor->dtype;
    if (dtype == VD_STRING)
        return copy_strings(e, task, tensor, &slice);

    VD_TRY(vd_bundle_begin(e->writer, tensor->name, dtype, &slice.shape, &slice, e->err));
    uint64_t bytes = (uint64_t)vd_shape_product(&slice.shape, 0, whole.rank) * vd_dtype_size(dtype);
    vd_code rc = VD_OK;
    for (uint64_t done = 0, size; done < bytes && rc == VD_OK; done += size) {
        size = VD_MIN(bytes - done, (uint64_t)VD_EXPORT_CHUNK_BYTES);
        vd_arena *arena = vd_arena_new();
        vd_piece chunk;
        rc = read_chunk(e, task, tensor, done, size, arena, &chunk);
        if (rc == VD_OK)
            rc = vd_bundle_append(e->writer, chunk.data, chunk.size, e->err);
        vd_unref(arena);
    }
    return rc;
}

static vd_code copy_task(exporter *e, const vd_callee *task)
{
    Varden__V1__ExportListRequest request = VARDEN__V1__EXPORT_LIST_REQUEST__INIT;
    request.image = e->image;
    Varden__V1__ExportListResponse *list;
    VD_TRY(ask(e, task, VD_EXPORT_METHOD("List"), &request, e->arena,
               &varden__v1__export_list_response__descriptor, &list));
    for (size_t i = 0; i < list->n_tensors; i++)
        VD_TRY(vd_error_wrap(e->err, copy_tensor(e, task, list->tensors[i]), "Exporting %s from %s",
                             list->tensors[i]->name, task->name));
    e->tensors += list->n_tensors;
    return VD_OK;
}

/* A task that does not hear of it lets go by itself, later. */
static void release(const exporter *e, const vd_callee *task)
{
    Varden__V1__ExportEndRequest request = VARDEN__V1__EXPORT_END_REQUEST__INIT;
    request.image = e->image;
    vd_error ignored;
    vd_patience patience = {NULL, vd_now() + VD_SECOND};
    vd_code rc =
        vd_ask(task, VD_EXPORT_METHOD("End"), &request, &patience, e->arena, NULL, NULL, &ignored);
    (void)rc;
}

static vd_code gather(exporter *e, const vd_save *save, int64_t *step)
{
    const char *shard;
    VD_TRY(vd_save_shard_prefix(save, e->arena, 0, &shard, e->err));
    VD_TRY(capture(e, step));
    vd_code rc = vd_bundle_writer_new(shard, &e->writer, e->err);
    for (size_t i = 0; i < e->tasks.count; i++) {
        if (rc == VD_OK)
            rc = copy_task(e, &e->tasks.items[i]);
        release(e, &e->tasks.items[i]);
    }
    VD_TRY(rc);
    if (e->tensors == 0)
        return vd_fail(e->err, VD_FAILED_PRECONDITION,
                       "The cluster at %s has no initialized variable or table", e->source->target);
    VD_TRY(vd_bundle_commit(e->writer, e->err));
    return vd_save_merge(save, 1, e->err);
}

vd_code vd_export_cluster(const vd_export_source *source, const char *prefix, int64_t *step,
                          vd_error *err)
{
    exporter e = {source, .err = err};
    VD_TRY(vd_rpc_open(source->tls, &e.rpc, err));
    e.arena = vd_arena_new();
    vd_save save = {NULL, prefix, vd_random_id()};
    vd_code rc = gather(&e, &save, step);
    vd_bundle_writer_free(e.writer);
    vd_save_abandon(&save);
    vd_unref(e.arena);
    vd_rpc_free(e.rpc);
    return rc;
}
