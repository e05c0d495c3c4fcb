#include "master/monitor/listing.h"

#include <stdio.h>

#include "common/digest.h"
#include "common/rpc/canvass.h"
#include "master/monitor/service.h"

typedef Varden__V1__StoredPart stored_part;

/* A variable whose parts are being collected. */
typedef struct {
    vd_listed_variable variable;
    int64_t wanted, found; /* Rows of a split variable, or shards of a table. */
} collection;

static vd_listed listed_of(vd_arena *arena, const stored_part *part, const char *owner)
{
    vd_listed listed = {vd_name_of(arena, part->name),
                        owner,
                        {-1},
                        part->digest[0] ? part->digest : NULL,
                        part->initialized,
                        part->bytes};
    if (part->has_rank && part->n_dims <= VD_MAX_RANK)
        for (listed.shape.rank = 0; listed.shape.rank < (int)part->n_dims; listed.shape.rank++)
            listed.shape.dims[listed.shape.rank] = part->dims[listed.shape.rank];
    return listed;
}

static void add_part(vd_arena *arena, collection *c, const stored_part *part, vd_listed listed)
{
    vd_listed *whole = &c->variable.whole;
    bool is_table = !strcmp(part->kind, "table");
    int64_t rows = listed.shape.rank > 0 ? listed.shape.dims[0] : 0;
    int64_t rows_before = whole->shape.rank > 0 ? whole->shape.dims[0] : 0;
    if (listed.is_initialized || whole->shape.rank <= 0)
        whole->shape = listed.shape;
    whole->shape.dims[0] = is_table ? rows_before + rows : part->whole_rows;
    whole->bytes += listed.bytes;
    if (listed.is_initialized) {
        c->wanted = is_table ? part->shards : part->whole_rows;
        c->found += is_table ? 1 : rows;
    }
    VD_ARENA_PUSH(arena, &c->variable.parts, listed);
}

/* Variables of one name on different tasks are separate, unless they are parts. */
static void collect(vd_arena *arena, vd_map *collections, const stored_part *part,
                    const char *owner)
{
    vd_listed listed = listed_of(arena, part, owner);
    const char *key =
        vd_arena_format(arena, "%s %s", part->whole.len ? "" : owner, vd_whole_key(arena, part));
    collection *c = vd_map_get_text(collections, key);
    if (!c) {
        c = vd_arena_alloc(arena, 1, sizeof *c);
        c->variable = (vd_listed_variable){
            part->whole.len ? (vd_listed){vd_name_of(arena, part->whole)} : listed,
            vd_name_of(arena, part->container), part->kind};
        vd_map_put_text(collections, key, c);
    }
    if (part->dtype[0])
        c->variable.dtype = part->dtype;
    if (part->whole.len)
        add_part(arena, c, part, listed);
}

/* So that part_2 comes before part_10. */
static int by_name(const void *a, const void *b)
{
    const vd_listed *x = a, *y = b;
    int order = strverscmp(x->name, y->name);
    return order ? order : strverscmp(x->owner ? x->owner : "", y->owner ? y->owner : "");
}

static vd_digest parse_digest(const char *text)
{
    char high[VD_DIGEST_TEXT_SIZE / 2 + 1];
    snprintf(high, sizeof high, "%.*s", (int)sizeof high - 1, text);
    return (vd_digest){strtoull(high, NULL, 16), strtoull(text + strlen(high), NULL, 16)};
}

static void complete(vd_arena *arena, collection *c)
{
    vd_listed_variable *v = &c->variable;
    qsort(v->parts.items, v->parts.count, sizeof *v->parts.items, by_name);
    v->whole.is_initialized = c->wanted > 0 && c->found >= c->wanted;
    vd_named_digest *digests = vd_arena_alloc(arena, v->parts.count, sizeof *digests);
    for (size_t k = 0; k < v->parts.count; k++) {
        const vd_listed *part = &v->parts.items[k];
        if (!part->digest)
            return;
        digests[k] = (vd_named_digest){part->name, parse_digest(part->digest)};
    }
    if (v->whole.is_initialized)
        v->whole.digest = vd_digest_format(vd_digest_all(digests, v->parts.count),
                                           vd_arena_alloc(arena, VD_DIGEST_TEXT_SIZE, 1));
}

vd_listing vd_census_variables(const vd_census *census, bool with_digests, int64_t timeout_ms,
                               vd_arena *arena)
{
    Varden__V1__InventoryRequest request = VARDEN__V1__INVENTORY_REQUEST__INIT;
    request.skips_digests = !with_digests;
    vd_question question = {VD_MONITOR_METHOD("Inventory"),
                            &request,
                            &varden__v1__inventory_response__descriptor,
                            {vd_deadline_in(timeout_ms)}};
    const vd_answer *answers = vd_canvass(census->callees, census->count, &question, arena);
    vd_listing listing = {0};
    vd_map collections = {0};
    for (size_t t = 0; t < census->count; t++) {
        const Varden__V1__InventoryResponse *inventory = answers[t].response;
        const char *task = census->callees[t].name;
        bool is_stock = answers[t].code == VD_UNIMPLEMENTED;
        if (!inventory)
            VD_ARENA_PUSH(arena, &listing.unlisted,
                          (vd_unlisted_task){task,
                                             is_stock ? "it is stock TensorFlow, or an older varden"
                                                      : answers[t].message,
                                             is_stock});
        for (size_t i = 0; inventory && i < inventory->n_parts; i++)
            collect(arena, &collections, inventory->parts[i], task);
    }
    for (vd_map_entry *e = collections.first; e; e = vd_map_next(e)) {
        collection *c = vd_map_value(e);
        if (c->variable.parts.count)
            complete(arena, c);
        VD_ARENA_PUSH(arena, &listing.variables, c->variable);
    }
    vd_map_clear(&collections, NULL);
    if (listing.variables.count)
        qsort(listing.variables.items, listing.variables.count, sizeof *listing.variables.items,
              by_name);
    return listing;
}
