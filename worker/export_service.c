#include "worker/export_service.h"

#include "common/rpc/service_row.h"
#include "common/wire/tensor_proto.h"
#include "common/wire/unpack.h"
#include "proto/varden/export.pb-c.h"
#include "ps/storage/saved.h"

static vd_code serve_tasks(vd_exchange *x)
{
    const vd_task_config *config = &((vd_keeper *)x->context)->worker->config;
    Varden__V1__ExportTasksResponse *response = x->response;
    int count, first = vd_state_holders(config, &count);
    response->n_tasks = (size_t)count;
    response->tasks =
        vd_messages_new(x->arena, &varden__v1__exported_task__descriptor, (size_t)count);
    for (int i = 0; i < count; i++) {
        const vd_member *member = &config->cluster->members.items[first + i];
        response->tasks[i]->name = member->text;
        if (first + i != config->member)
            response->tasks[i]->address = vd_arena_strdup(x->arena, member->address);
    }
    return VD_OK;
}

/* The exchange's arena holds it. */
static vd_code find_image(vd_exchange *x, uint64_t id, vd_image **image)
{
    VD_TRY(vd_keeper_image(x->context, id, image, NULL, x->err));
    vd_arena_keep(x->arena, *image);
    vd_unref(*image);
    return VD_OK;
}

static vd_code serve_list(vd_exchange *x)
{
    vd_image *image;
    VD_TRY(find_image(x, ((const Varden__V1__ExportListRequest *)x->request)->image, &image));
    VD_VEC(Varden__V1__ExportedTensor *) tensors = {0};
    for (size_t i = 0; i < image->items.count; i++) {
        for (int k = 0; k < vd_saved_count(&image->items.items[i]); k++) {
            vd_saved_tensor saved;
            VD_TRY(vd_saved_describe(x->arena, &image->items.items[i], k, &saved, x->err));
            Varden__V1__ExportedTensor *tensor =
                vd_message_new(x->arena, &varden__v1__exported_tensor__descriptor);
            tensor->item = i;
            tensor->index = (uint32_t)k;
            tensor->name = (char *)saved.name;
            tensor->dtype = (int32_t)saved.dtype;
            tensor->shape =
                vd_shape_to_proto(x->arena, saved.slice ? &saved.slice->whole : &saved.shape);
            tensor->slice = saved.slice ? vd_bundle_slice_to_proto(x->arena, saved.slice) : NULL;
            VD_ARENA_PUSH(x->arena, &tensors, tensor);
        }
    }
    Varden__V1__ExportListResponse *response = x->response;
    response->n_tensors = tensors.count;
    response->tensors = tensors.items;
    return VD_OK;
}

static vd_code read_strings(vd_exchange *x, vd_tensor *value, ProtobufCBinaryData *data)
{
    vd_tensor *content;
    VD_TRY(vd_tensor_to_content(value, &content, x->err));
    vd_arena_keep(x->arena, content);
    vd_unref(content);
    *data = (ProtobufCBinaryData){vd_tensor_bytes(content), content->data};
    return VD_OK;
}

static vd_code serve_read(vd_exchange *x)
{
    const Varden__V1__ExportReadRequest *request = x->request;
    ProtobufCBinaryData *data = &((Varden__V1__ExportReadResponse *)x->response)->data;
    vd_image *image;
    VD_TRY(find_image(x, request->image, &image));
    if (request->size == 0)
        return VD_OK;
    if (request->item >= image->items.count ||
        request->index >= (uint32_t)vd_saved_count(&image->items.items[request->item]))
        return vd_fail(x->err, VD_INVALID_ARGUMENT, "The image has no such tensor");
    const vd_image_item *item = &image->items.items[request->item];
    if (item->value && !vd_dtype_is_plain(item->value->dtype))
        return read_strings(x, item->value, data);

    vd_table_column column = (vd_table_column)request->index;
    uint64_t bytes = item->value ? vd_tensor_bytes(item->value)
                                 : vd_table_image_column(item->frozen, column).bytes;
    if (request->size > VD_EXPORT_CHUNK_BYTES || request->offset > bytes ||
        request->size > bytes - request->offset)
        return vd_fail(x->err, VD_INVALID_ARGUMENT,
                       "A read must lie inside %s, and be of at most %d bytes", item->name,
                       VD_EXPORT_CHUNK_BYTES);
    data->len = request->size;
    if (item->value) {
        data->data = (uint8_t *)item->value->data + request->offset;
    } else {
        data->data = vd_arena_alloc(x->arena, data->len, 1);
        vd_table_image_read(item->frozen, column, request->offset, data->len, data->data);
    }
    return VD_OK;
}

static vd_code serve_end(vd_exchange *x)
{
    vd_keeper_drop(x->context, ((const Varden__V1__ExportEndRequest *)x->request)->image);
    return VD_OK;
}

#define ROW(method, type)                                                                          \
    VD_SERVICE_ROW(VD_EXPORT_METHOD(method), varden__v1__export_##type, serve_##type)

void vd_add_export_service(vd_services *services, vd_keeper *keeper)
{
    static const vd_service_row rows[] = {ROW("Tasks", tasks), ROW("List", list), ROW("Read", read),
                                          ROW("End", end)};
    vd_services_add(services, rows, VD_COUNT(rows), keeper);
}
