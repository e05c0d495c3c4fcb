/* Shares the items of a pull or push out among the servers. Payloads point into the caller's
 * memory. */
#include "api/parameters/client.h"

#include <inttypes.h>

#include "api/parameters/rows.h"
#include "common/wire/unpack.h"

typedef struct {
    varden_transfer *transfer;
    const varden_item *item;
    const vd_outline *outline;
    bool is_pull, by_ids;
    vd_dtype wire_type;
    void *lender; /* Of the caller's memory. */
} sharing;

static void destroy_loan(vd_object *object)
{
    free(object);
}

static const vd_class loan_class = {"loan", destroy_loan};

/* Lent memory cannot be taken back from a write that is stuck, so with a timeout it is copied. */
static void *loan_of(varden_transfer *transfer)
{
    if (!transfer->loan && transfer->client->options.timeout_ms <= 0) {
        transfer->loan = VD_NEW(vd_object);
        vd_object_init(transfer->loan, &loan_class);
    }
    return transfer->loan;
}

/* The errand for the server of `part`, with the item as its last. */
static vd_errand *errand_for(const sharing *s, int part)
{
    vd_arena *arena = s->transfer->arena;
    vd_errand *errand = &s->transfer->errands[s->outline->servers[part]];
    if (errand->latest == s->item)
        return errand;
    Varden__V1__Item *message = vd_message_new(arena, &varden__v1__item__descriptor);
    message->ticket = s->item->parameter->message->ticket;
    message->by_ids = s->by_ids;
    message->wire_type = (Varden__V1__ElementType)s->wire_type;
    message->has_rate = !s->is_pull && s->item->rate;
    message->rate = message->has_rate ? *s->item->rate : 0;
    VD_ARENA_PUSH(arena, &errand->items, message);
    errand->latest = s->item;
    errand->is_needed = true;
    return errand;
}

static void add_values(const sharing *s, vd_errand *errand, const void *data, size_t size,
                       void *owner)
{
    vd_payload_add(s->is_pull ? &errand->in : &errand->out, data, size, s->wire_type, owner);
}

static void share_whole(const sharing *s)
{
    const vd_outline *outline = s->outline;
    const char *values = s->is_pull ? s->item->into : s->item->from;
    for (int k = 0; k < outline->parts; k++) {
        size_t begin = (size_t)vd_outline_first_row(outline, k) * outline->row_bytes;
        size_t end = (size_t)vd_outline_first_row(outline, k + 1) * outline->row_bytes;
        vd_errand *errand = errand_for(s, k);
        if (begin < end)
            add_values(s, errand, values + begin, end - begin, s->lender);
    }
}

static void share_rows(const sharing *s, const vd_row_plan *plan)
{
    vd_arena *arena = s->transfer->arena;
    bool tells_all = s->transfer->operation == VD_CLIENT_OPERATION(PUSH);
    for (int k = 0; k < s->outline->parts; k++) {
        size_t begin = k ? plan->part_ends[k - 1] : 0, count = plan->part_ends[k] - begin;
        if (!count && !tells_all)
            continue;
        vd_errand *errand = errand_for(s, k);
        errand->items.items[errand->items.count - 1]->id_count += count;
        vd_payload_add(&errand->out, plan->ids + begin, count * sizeof(int64_t), VD_NO_TYPE, arena);
    }
    for (int k = 0; plan->row_bytes && k < s->outline->parts; k++) {
        vd_errand *errand = &s->transfer->errands[s->outline->servers[k]];
        for (size_t i = k ? plan->part_ends[k - 1] : 0; i < plan->part_ends[k]; i++) {
            bool is_ours =
                (uintptr_t)plan->rows[i] - (uintptr_t)plan->scratch < plan->scratch_bytes;
            add_values(s, errand, plan->rows[i], plan->row_bytes, is_ours ? arena : s->lender);
        }
    }
}

static vd_code check_item(const sharing *s, vd_error *err)
{
    const varden_item *item = s->item;
    const vd_outline *outline = s->outline;
    VD_TRY(vd_outline_check_access(outline, s->by_ids, err));
    if ((item->id_count && !item->ids) || (item->bag_count && !item->offsets))
        return vd_fail(err, VD_INVALID_ARGUMENT, "The ids or offsets for '%s' are NULL",
                       outline->name);
    if (item->offsets && s->transfer->operation == VD_CLIENT_OPERATION(ASSIGN))
        return vd_fail(err, VD_INVALID_ARGUMENT, "Bags of '%s' cannot be assigned", outline->name);
    if (outline->dtype == VD_BOOL && s->transfer->operation == VD_CLIENT_OPERATION(PUSH))
        return vd_fail(err, VD_INVALID_ARGUMENT, "'%s' holds bools, which can only be assigned",
                       outline->name);
    size_t rows = item->offsets ? item->bag_count
                  : s->by_ids   ? item->id_count
                                : (size_t)outline->rows;
    size_t size;
    if (__builtin_mul_overflow(rows, outline->row_bytes, &size) || size != item->size)
        return vd_fail(
            err, VD_INVALID_ARGUMENT,
            "The values for '%s' have %zu bytes, but should be %zu rows of %" PRId64 " %s",
            outline->name, item->size, rows, outline->width, vd_dtype_name(outline->dtype));
    if (size && !(s->is_pull ? item->into : item->from))
        return vd_fail(err, VD_INVALID_ARGUMENT, "The item for '%s' has no `%s`", outline->name,
                       s->is_pull ? "into" : "from");
    return VD_OK;
}

/* A server would take a second push in one step for a repeat, and ignore it. */
static vd_code mark_pushed(varden_transfer *transfer, varden_parameter *parameter, vd_error *err)
{
    const varden_client *client = transfer->client;
    if (transfer->operation != VD_CLIENT_OPERATION(PUSH) || client->options.mode == VARDEN_ASYNC)
        return VD_OK;
    if (parameter->pushed_in == client->turns)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "'%s' has been pushed in step %" PRId64
                       " already: call varden_client_end_step first",
                       parameter->name, client->turn.step);
    parameter->pushed_in = client->turns;
    parameter->pushed_by = transfer;
    VD_ARENA_PUSH(transfer->arena, &transfer->pushed, parameter);
    return VD_OK;
}

vd_code vd_transfer_add_item(varden_transfer *transfer, const varden_item *item, vd_error *err)
{
    const varden_client *client = transfer->client;
    varden_parameter *parameter = item->parameter;
    if (!parameter || parameter->client != client)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "An item's parameter is NULL, or another client's");
    const vd_outline *outline = &parameter->outline;
    sharing s = {transfer, item, outline, transfer->operation == VD_CLIENT_OPERATION(PULL)};
    /* An empty list of ids may well be NULL. */
    s.by_ids = item->ids || item->id_count || item->offsets || (!item->size && outline->shape.rank);
    s.by_ids &= transfer->operation != VD_CLIENT_OPERATION(OFFER);
    if (outline->dtype == VD_F32 && transfer->operation <= VD_CLIENT_OPERATION(PUSH))
        s.wire_type = (vd_dtype)client->options.wire_type;
    VD_TRY(check_item(&s, err));
    VD_TRY(mark_pushed(transfer, parameter, err));
    vd_arena_keep(transfer->arena, parameter->arena);
    s.lender = s.is_pull ? NULL : loan_of(transfer);
    if (!s.by_ids) {
        share_whole(&s);
        return VD_OK;
    }
    vd_row_use use = s.is_pull                                          ? VD_ROWS_PULLED
                     : transfer->operation == VD_CLIENT_OPERATION(PUSH) ? VD_ROWS_SUMMED
                                                                        : VD_ROWS_LAST_COUNTS;
    vd_row_plan *plan;
    VD_TRY(vd_row_plan_new(transfer->arena, outline, item, use, &plan, err));
    share_rows(&s, plan);
    if (s.is_pull)
        VD_ARENA_PUSH(transfer->arena, &transfer->plans, plan);
    return VD_OK;
}
