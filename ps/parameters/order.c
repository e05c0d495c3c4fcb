/* One request of a stream. Its payload is copied once, from gRPC's buffers into tensors of its own,
 * and nothing is applied until all of it is there. Whole parts are sent without a copy. */
#include "ps/parameters/internal.h"

#include <float.h>
#include <inttypes.h>

enum {
    /* Up to here, doing the work takes the I/O thread less time than handing it over would. */
    BRIEF_BYTES = 2 << 20,
    MAX_CACHED_TICKET_BYTES = 4 << 20,
    ROWS_AHEAD = 8,
    PREFETCHED_BYTES = 512,
    CACHE_LINE = 64,
};

typedef struct vd_order_item {
    const Varden__V1__Item *message;
    vd_binding *binding;
    vd_dtype wire_type;
    vd_tensor *ids;     /* NULL for whole parts. */
    vd_tensor **values; /* One for each part, or one for all the ids. */
} item;

typedef struct {
    vd_parameter_service *service;
    vd_order *order;
    vd_error *err;
} context;

/* Gives the reference to the order. */
static void *keep(vd_order *order, void *object)
{
    vd_arena_keep(order->arena, object);
    vd_unref(object);
    return object;
}

/* ---- Preparing ---- */

void vd_order_cache_clear(vd_order_cache *cache)
{
    vd_map_clear(&cache->bindings, vd_unref);
    vd_unref(cache->receipt);
    *cache = (vd_order_cache){0};
}

static vd_code find_binding(const context *c, vd_order_cache *cache, item *it)
{
    ProtobufCBinaryData ticket = it->message->ticket;
    if (c->order->request->operation == VD_OPERATION(OFFER)) {
        VD_TRY(vd_bind(c->service, ticket, VD_BIND_NOTHING, &it->binding, c->err));
        keep(c->order, it->binding);
        return VD_OK;
    }
    it->binding = ticket.len ? vd_map_get(&cache->bindings, ticket.data, ticket.len) : NULL;
    if (!it->binding || !vd_binding_is_current(it->binding)) {
        VD_TRY(vd_bind(c->service, ticket, VD_BIND_EXISTING, &it->binding, c->err));
        if ((cache->ticket_bytes += ticket.len) > MAX_CACHED_TICKET_BYTES) {
            vd_map_clear(&cache->bindings, vd_unref);
            cache->ticket_bytes = ticket.len;
        }
        vd_unref(vd_map_put(&cache->bindings, ticket.data, ticket.len, it->binding));
    }
    vd_arena_keep(c->order->arena, it->binding);
    return VD_OK;
}

static vd_code check_item(const context *c, item *it)
{
    const Varden__V1__Item *message = it->message;
    const vd_outline *outline = &it->binding->outline;
    VD_TRY(vd_outline_check_access(outline, message->by_ids, c->err));
    Varden__V1__Request__Operation operation = c->order->request->operation;
    if (operation == VD_OPERATION(OFFER) && message->by_ids)
        return vd_fail(c->err, VD_INVALID_ARGUMENT, "'%s' must be offered whole", outline->name);
    if (operation == VD_OPERATION(ASSIGN) && outline->is_table)
        return vd_fail(c->err, VD_INVALID_ARGUMENT, "'%s' is a table, and cannot be assigned",
                       outline->name);
    if (message->has_rate && !(message->rate >= 0 && message->rate <= DBL_MAX))
        return vd_fail(c->err, VD_INVALID_ARGUMENT,
                       "The rate for '%s' must be at least 0 and finite, not %g", outline->name,
                       message->rate);
    it->wire_type = (vd_dtype)message->wire_type;
    if (it->wire_type == outline->dtype)
        it->wire_type = VD_NO_TYPE;
    if (it->wire_type &&
        (outline->dtype != VD_F32 || (it->wire_type != VD_F16 && it->wire_type != VD_BF16)))
        return vd_fail(c->err, VD_INVALID_ARGUMENT, "'%s' is of type %s, and cannot travel as %s",
                       outline->name, vd_dtype_name(outline->dtype), vd_dtype_name(it->wire_type));
    return VD_OK;
}

static vd_code wrong_payload_size(const context *c, const char *comparison)
{
    return vd_fail(c->err, VD_INVALID_ARGUMENT, "A payload of %" PRIu64 " bytes is %s its items",
                   c->order->request->payload_size, comparison);
}

/* Adds a new tensor to the payload that is expected. */
static vd_code expect(const context *c, vd_dtype dtype, const vd_shape *shape, vd_dtype wire_type,
                      vd_tensor **out)
{
    vd_order *order = c->order;
    int64_t count;
    VD_TRY(vd_shape_count(shape, &count, c->err));
    if ((size_t)count * vd_dtype_size(wire_type ? wire_type : dtype) >
        order->request->payload_size - order->in.size)
        return wrong_payload_size(c, "too short for");
    VD_TRY(vd_tensor_new(c->service->host.buffers, dtype, shape, out, c->err));
    vd_payload_add(&order->in, (*out)->data, vd_tensor_bytes(keep(order, *out)), wire_type, NULL);
    return VD_OK;
}

static void count_bytes(vd_order *order, int64_t rows, size_t row_bytes)
{
    size_t bytes;
    if (__builtin_mul_overflow((size_t)rows, row_bytes, &bytes) ||
        __builtin_add_overflow(order->bytes, bytes, &order->bytes))
        order->bytes = SIZE_MAX;
}

static vd_code prepare_item(const context *c, item *it)
{
    vd_order *order = c->order;
    const vd_binding *binding = it->binding;
    const vd_outline *outline = &binding->outline;
    bool is_pull = order->request->operation == VD_OPERATION(PULL);
    if (it->message->by_ids) {
        int64_t count = (int64_t)VD_MIN(it->message->id_count, (uint64_t)INT64_MAX);
        VD_TRY(expect(c, VD_I64, VD_SHAPE(count), VD_NO_TYPE, &it->ids));
        count_bytes(order, count, outline->row_bytes + sizeof(int64_t));
        it->values = vd_arena_alloc(order->arena, 1, sizeof *it->values);
        vd_shape shape = vd_outline_rows_shape(outline, count);
        return is_pull ? VD_OK : expect(c, outline->dtype, &shape, it->wire_type, it->values);
    }
    it->values = vd_arena_alloc(order->arena, binding->parts.count, sizeof *it->values);
    for (size_t i = 0; i < binding->parts.count; i++) {
        int k = binding->parts.items[i].index;
        count_bytes(order, vd_outline_first_row(outline, k + 1) - vd_outline_first_row(outline, k),
                    outline->row_bytes);
        vd_shape shape = vd_outline_part_shape(outline, k);
        if (!is_pull)
            VD_TRY(expect(c, outline->dtype, &shape, it->wire_type, &it->values[i]));
    }
    return VD_OK;
}

static vd_code find_receipt(const context *c, vd_order_cache *cache)
{
    const Varden__V1__Request *request = c->order->request;
    if (!request->client || !request->sequence)
        return vd_fail(c->err, VD_INVALID_ARGUMENT,
                       "A push or assignment needs a client and a sequence number");
    if (cache->client != request->client) {
        vd_unref(cache->receipt);
        cache->receipt = vd_receipt_of(c->service->receipts, request->client);
        cache->client = request->client;
    }
    c->order->receipt = keep(c->order, vd_ref(cache->receipt));
    return VD_OK;
}

static bool moves_values(const Varden__V1__Request *request)
{
    return (unsigned)request->operation <= VD_OPERATION(OFFER);
}

static vd_code prepare(const context *c, vd_order_cache *cache)
{
    vd_order *order = c->order;
    const Varden__V1__Request *request = order->request;
    if (c->service->self < 0)
        return vd_fail(c->err, VD_FAILED_PRECONDITION,
                       "%s is not one of the servers that Join gives", c->service->task);
    if ((unsigned)request->operation > VD_OPERATION(REACH))
        return vd_fail(c->err, VD_UNIMPLEMENTED, "There is no operation number %d",
                       request->operation);
    VD_TRY(vd_ledger_check_epoch(c->service->ledger, request->epoch, c->err));
    if (request->operation == VD_OPERATION(PUSH) || request->operation == VD_OPERATION(ASSIGN))
        VD_TRY(find_receipt(c, cache));
    order->items = vd_arena_alloc(order->arena, request->n_items, sizeof *order->items);
    for (size_t i = 0; moves_values(request) && i < request->n_items; i++) {
        item *it = &order->items[i];
        it->message = request->items[i];
        VD_TRY(find_binding(c, cache, it));
        VD_TRY(check_item(c, it));
        VD_TRY(prepare_item(c, it));
    }
    return order->in.size == request->payload_size ? VD_OK : wrong_payload_size(c, "too long for");
}

static void refuse(vd_order *order, const vd_error *err)
{
    order->response.code = err->code;
    order->response.message = vd_arena_strdup(order->arena, err->message);
    vd_payload_clear(&order->out);
}

void vd_order_prepare(vd_parameter_service *service, vd_order_cache *cache, vd_order *order)
{
    vd_error err;
    if (prepare(&(context){service, order, &err}, cache) == VD_OK) {
        order->is_brief = moves_values(order->request) && order->bytes <= BRIEF_BYTES;
        return;
    }
    refuse(order, &err);
    order->is_brief = true;
    vd_payload_clear(&order->in);
    vd_payload_add(&order->in, NULL, order->request->payload_size, VD_NO_TYPE, NULL);
}

/* ---- Ids ---- */

/* Sets ends[i] to where the ids of the binding's part i end. Those of a variable are made to count
 * from the part's first row. */
static vd_code divide_ids(const context *c, const item *it, int64_t **ends)
{
    const vd_binding *binding = it->binding;
    const vd_outline *outline = &binding->outline;
    int64_t *ids = it->ids->data, count = it->ids->count, at = 0;
    *ends = vd_arena_alloc(c->order->arena, binding->parts.count, sizeof **ends);
    for (size_t i = 0; i < binding->parts.count; i++) {
        int k = binding->parts.items[i].index;
        int64_t first = outline->is_table ? 0 : vd_outline_first_row(outline, k);
        int64_t limit = outline->is_table ? 0 : vd_outline_first_row(outline, k + 1);
        for (int64_t begin = at; at < count; at++) {
            int64_t id = ids[at];
            if (outline->is_table ? vd_shard_of_id(id, outline->parts) != k
                                  : id < first || id >= limit)
                break;
            if (at > begin && id - first <= ids[at - 1])
                break;
            ids[at] = id - first;
        }
        (*ends)[i] = at;
    }
    if (at == count)
        return VD_OK;
    if (vd_outline_part_of(outline, ids[at]) < 0)
        return vd_outline_no_such_row(outline, ids[at], c->err);
    return vd_fail(c->err, VD_INVALID_ARGUMENT,
                   "Id %" PRId64 " of '%s', at position %" PRId64
                   ", is repeated, out of order, or not for %s",
                   ids[at], outline->name, at, c->service->task);
}

/* ---- Pulling ---- */

/* With the variable locked. A graph may have given it another shape since it was declared. */
static vd_code check_part(const context *c, const vd_outline *outline, const vd_local_part *part)
{
    const vd_var *var = part->vars[0];
    VD_TRY(vd_var_check(var, outline->dtype, c->service->task, c->err));
    vd_shape shape = vd_outline_part_shape(outline, part->index);
    if (vd_shape_equal(&var->value->shape, &shape))
        return VD_OK;
    return vd_fail(c->err, VD_FAILED_PRECONDITION, "'%s' had the shape %s, but now has %s",
                   var->resource.name, VD_SHAPE_TEXT(&shape), VD_SHAPE_TEXT(&var->value->shape));
}

static void send_tensor(const context *c, const item *it, vd_tensor *tensor)
{
    vd_payload_add(&c->order->out, tensor->data, vd_tensor_bytes(tensor), it->wire_type, tensor);
}

static vd_code pull_whole(const context *c, const item *it)
{
    for (size_t i = 0; i < it->binding->parts.count; i++) {
        const vd_local_part *part = &it->binding->parts.items[i];
        pthread_mutex_lock(&part->vars[0]->mutex);
        vd_code rc = check_part(c, &it->binding->outline, part);
        if (rc == VD_OK)
            send_tensor(c, it, keep(c->order, vd_ref(part->vars[0]->value)));
        pthread_mutex_unlock(&part->vars[0]->mutex);
        VD_TRY(rc);
    }
    return VD_OK;
}

static void gather(char *to, const char *from, const int64_t *rows, int64_t count, size_t row_bytes)
{
    for (int64_t i = -ROWS_AHEAD; i < count; i++) {
        for (size_t at = 0; i + ROWS_AHEAD < count && at < VD_MIN(row_bytes, PREFETCHED_BYTES);
             at += CACHE_LINE)
            __builtin_prefetch(from + rows[i + ROWS_AHEAD] * row_bytes + at);
        if (i >= 0)
            memcpy(to + i * row_bytes, from + rows[i] * row_bytes, row_bytes);
    }
}

/* Reads under the lock and takes no reference, so that the next update copies nothing. */
static vd_code read_rows(const context *c, const vd_outline *outline, const vd_local_part *part,
                         const int64_t *ids, int64_t count, void *to)
{
    if (part->table)
        return vd_table_lookup(part->table, ids, count, outline->width, to, c->err);
    pthread_mutex_lock(&part->vars[0]->mutex);
    vd_code rc = check_part(c, outline, part);
    if (rc == VD_OK)
        gather(to, part->vars[0]->value->data, ids, count, outline->row_bytes);
    pthread_mutex_unlock(&part->vars[0]->mutex);
    return rc;
}

static vd_code pull_rows(const context *c, const item *it)
{
    const vd_outline *outline = &it->binding->outline;
    int64_t *ends;
    VD_TRY(divide_ids(c, it, &ends));
    vd_shape shape = vd_outline_rows_shape(outline, it->ids->count);
    vd_tensor *rows;
    VD_TRY(vd_tensor_new(c->service->host.buffers, outline->dtype, &shape, &rows, c->err));
    send_tensor(c, it, keep(c->order, rows));
    for (size_t i = 0; i < it->binding->parts.count; i++) {
        int64_t begin = i ? ends[i - 1] : 0;
        if (begin < ends[i])
            VD_TRY(read_rows(c, outline, &it->binding->parts.items[i], vd_tensor_at(it->ids, begin),
                             ends[i] - begin, vd_tensor_at(rows, begin * outline->width)));
    }
    return VD_OK;
}

/* ---- Pushing ---- */

#define COPYING_LOOP(bytes)                                                                        \
    static void copy_##bytes(void *const *state, const void *from, int64_t count,                  \
                             const vd_hyper *hyper)                                                \
    {                                                                                              \
        (void)hyper;                                                                               \
        memcpy(state[0], from, (size_t)count *(bytes));                                            \
    }
COPYING_LOOP(1)
COPYING_LOOP(2)
COPYING_LOOP(4)
COPYING_LOOP(8)

/* As an update, an assignment is fenced by the epoch and kept out of snapshots like any other. */
static const vd_rule assign_rule = {.loop = {[VD_BOOL] = copy_1,
                                             [VD_I8] = copy_1,
                                             [VD_U8] = copy_1,
                                             [VD_I16] = copy_2,
                                             [VD_U16] = copy_2,
                                             [VD_I32] = copy_4,
                                             [VD_U32] = copy_4,
                                             [VD_F32] = copy_4,
                                             [VD_I64] = copy_8,
                                             [VD_U64] = copy_8,
                                             [VD_F64] = copy_8}};

static void count_one(void *const *state, const void *gradient, int64_t count,
                      const vd_hyper *hyper)
{
    (void)gradient, (void)count, (void)hyper;
    ++*(double *)state[0];
}

/* Ignores the gradients, so that a sync step counts once however many replicas push. */
static const vd_rule count_rule = {.loop[VD_F64] = count_one};

typedef VD_VEC(vd_change) change_list;

static vd_update update_of(const context *c, const vd_rule *rule)
{
    const vd_parameter_service *service = c->service;
    return (vd_update){.rule = rule,
                       .device = service->task,
                       .pool = c->order->is_brief ? NULL : service->host.pool,
                       .buffers = service->host.buffers};
}

/* Adds the change that counts one more, and sets *updates to those so far. */
static vd_code count_update(const context *c, vd_var *counter, change_list *changes,
                            double *updates)
{
    vd_change change = {update_of(c, &count_rule)};
    change.update.vars[0] = counter;
    change.gradient = keep(c->order, vd_tensor_scalar(VD_F64, &(double){1}));
    VD_ARENA_PUSH(c->order->arena, changes, change);
    pthread_mutex_lock(&counter->mutex);
    vd_code rc = vd_var_check_like(counter, change.gradient, "a count", c->service->task, c->err);
    if (rc == VD_OK)
        *updates = *(double *)counter->value->data;
    pthread_mutex_unlock(&counter->mutex);
    return rc;
}

static vd_code add_change(const context *c, const item *it, const vd_local_part *part,
                          vd_tensor *gradient, vd_tensor *rows, change_list *changes)
{
    const vd_binding *binding = it->binding;
    const Varden__V1__Optimizer *optimizer = binding->declaration->optimizer;
    bool assigns = c->order->request->operation == VD_OPERATION(ASSIGN);
    double updates = 0;
    if (part->updates && !assigns)
        VD_TRY(count_update(c, part->updates, changes, &updates));
    if (rows && rows->count == 0 && !part->table)
        return VD_OK;
    vd_change change = {update_of(c, assigns ? &assign_rule : binding->optimizer.rule), part->table,
                        binding->optimizer.slot_start, gradient, rows};
    memcpy(change.update.vars, part->vars, sizeof part->vars);
    change.update.hyper = vd_optimizer_hyper(
        optimizer, it->message->has_rate ? it->message->rate : optimizer->rate, updates);
    VD_ARENA_PUSH(c->order->arena, changes, change);
    return VD_OK;
}

static vd_code add_changes(const context *c, const item *it, change_list *changes)
{
    const vd_outline *outline = &it->binding->outline;
    int64_t *ends = NULL;
    if (it->ids)
        VD_TRY(divide_ids(c, it, &ends));
    for (size_t i = 0; i < it->binding->parts.count; i++) {
        vd_tensor *gradient = it->values[ends ? 0 : i], *rows = NULL;
        if (ends) {
            int64_t begin = i ? ends[i - 1] : 0, count = ends[i] - begin;
            vd_shape shape = vd_outline_rows_shape(outline, count);
            rows = keep(c->order, vd_tensor_view(it->ids, begin, VD_SHAPE(count)));
            gradient = keep(c->order, vd_tensor_view(gradient, begin * outline->width, &shape));
        }
        VD_TRY(add_change(c, it, &it->binding->parts.items[i], gradient, rows, changes));
    }
    return VD_OK;
}

static vd_code submit(void *argument, vd_error *err)
{
    const context *c = argument;
    vd_turn turn;
    VD_TRY(vd_turn_of(c->order->request, &turn, err));
    change_list changes = {0};
    for (size_t i = 0; i < c->order->request->n_items; i++)
        VD_TRY(add_changes(c, &c->order->items[i], &changes));
    return vd_ledger_submit(c->service->ledger, &turn, changes.items, changes.count, err);
}

/* Any byte but 0 and 1 in a bool would mislead the kernels that read it. */
static void normalize_bools(const item *it)
{
    size_t tensors = it->ids ? 1 : it->binding->parts.count;
    for (size_t i = 0; it->binding->outline.dtype == VD_BOOL && i < tensors; i++)
        for (uint8_t *x = it->values[i]->data, *end = x + it->values[i]->count; x < end; x++)
            *x = *x != 0;
}

static vd_code run(context *c, const atomic_bool *gone)
{
    vd_order *order = c->order;
    const Varden__V1__Request *request = order->request;
    if (!moves_values(request))
        return vd_serve_step(c->service, request, gone, order->arena, &order->response, c->err);
    for (const item *it = order->items; it < order->items + request->n_items; it++) {
        if (request->operation == VD_OPERATION(PULL))
            VD_TRY((it->ids ? pull_rows : pull_whole)(c, it));
        else
            normalize_bools(it);
        if (request->operation == VD_OPERATION(OFFER))
            vd_offer(c->service, order->stream, request->client, it->binding, it->values);
    }
    /* Again, and after reading: the state may have gone back to a snapshot in the meantime. */
    VD_TRY(vd_ledger_check_epoch(c->service->ledger, request->epoch, c->err));
    if (!order->receipt)
        return VD_OK;
    return vd_receipt_once(order->receipt, request->sequence, request->is_retry, submit, c, c->err);
}

void vd_order_run(vd_parameter_service *service, vd_order *order, const atomic_bool *gone)
{
    vd_error err;
    if (order->response.code == VD_OK && run(&(context){service, order, &err}, gone) != VD_OK)
        refuse(order, &err);
    order->response.payload_size = order->out.size;
}
