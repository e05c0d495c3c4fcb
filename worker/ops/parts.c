/* Shares out indices into a split variable among its parts (common/layout.h). Everything is checked
 * against the whole shape first, so a bad index fails as it would for an unsplit variable, before
 * any part has changed. Each part gets its indices in their original order, which keeps sums of
 * repeated rows the same to the bit. */
#include <inttypes.h>

#include "common/layout.h"
#include "worker/ops/indexing.h"

enum { PARTS, SHAPE, IS_ND, BAD_INDICES_POLICY };

typedef struct {
    vd_rows chosen;  /* Counted over the axes that one index covers. */
    int depth;       /* How many axes that is. */
    int64_t *order;  /* The positions of the indices, part after part. */
    int64_t *starts; /* Where each part's positions begin, and then their end. */
} routing;

static vd_code prepare_routing(vd_kernel *kernel, vd_error *err)
{
    const vd_shape *whole = kernel->attr[SHAPE].shape;
    int64_t count, parts = kernel->attr[PARTS].i;
    VD_TRY(vd_shape_count(whole, &count, err));
    if (whole->rank == 0 || count == 0 || parts < 1 || parts > whole->dims[0])
        return vd_fail(err, VD_INVALID_ARGUMENT, "Shape %s cannot be cut into %" PRId64 " parts",
                       VD_SHAPE_TEXT(whole), parts);
    return VD_OK;
}

static vd_code choose_rows(vd_call *c, routing *r)
{
    const vd_shape *whole = c->attr[SHAPE].shape;
    r->chosen = (vd_rows){NULL, c->in[0]->count, vd_shape_product(whole, 1, whole->rank)};
    r->depth = 1;
    return vd_indices_within(c, "indices", c->in[0], whole->dims[0], &r->chosen.rows);
}

/* Sorts the chosen indices by part, and sets the first PARTS outputs to each part's own. */
static vd_code route(vd_call *c, routing *r)
{
    const vd_shape *whole = c->attr[SHAPE].shape;
    int parts = (int)c->attr[PARTS].i, *owners;
    if (r->depth == 0)
        return vd_invalid(c, "An index into a split variable must name a row");
    int64_t per_row = vd_shape_product(whole, 1, r->depth), *next;
    VD_TRY(vd_scratch(c, r->chosen.count, sizeof *owners, &owners));
    VD_TRY(vd_scratch(c, r->chosen.count, sizeof *r->order, &r->order));
    VD_TRY(vd_scratch(c, parts + 2, sizeof *next, &r->starts));
    memset(r->starts, 0, (size_t)(parts + 2) * sizeof *next);
    next = r->starts + 1;
    for (int64_t i = 0; i < r->chosen.count; i++) {
        int64_t at = r->chosen.rows[i];
        owners[i] = at < 0 ? -1 : vd_part_of_row(whole->dims[0], parts, at / per_row);
        if (at >= 0)
            next[owners[i] + 1]++;
    }
    for (int p = 0; p < parts; p++)
        next[p + 1] += next[p];
    for (int64_t i = 0; i < r->chosen.count; i++)
        if (owners[i] >= 0)
            r->order[next[owners[i]]++] = i;

    for (int p = 0; p < parts; p++) {
        int64_t size = r->starts[p + 1] - r->starts[p];
        int64_t first_row = vd_part_first_row(whole->dims[0], parts, p);
        VD_TRY(vd_output_new(c, p, c->attr[IS_ND].b ? VD_SHAPE(size, r->depth) : VD_SHAPE(size)));
        int64_t *local = c->out[p]->data;
        for (int64_t i = 0; i < size; i++)
            for (int d = 0; d < r->depth; d++)
                *local++ = vd_tensor_index(c->in[0], r->order[r->starts[p] + i] * r->depth + d) -
                           (d ? 0 : first_row);
    }
    return VD_OK;
}

static vd_code route_reads(vd_call *c)
{
    const vd_shape *whole = c->attr[SHAPE].shape;
    vd_shape result = c->in[0]->shape;
    routing r;
    if (c->attr[IS_ND].b) {
        VD_TRY(vd_rows_for_gather_nd(c, whole, c->in[0], false, &r.chosen));
        r.depth = (int)result.dims[--result.rank];
    } else {
        VD_TRY(choose_rows(c, &r));
    }
    VD_TRY(vd_shape_extend(&result, whole, r.depth, whole->rank, c->err));
    VD_TRY(route(c, &r));
    int parts = (int)c->attr[PARTS].i;
    for (int p = 0; p < parts; p++)
        VD_TRY(vd_output_indices(c, parts + p, VD_SHAPE(r.starts[p + 1] - r.starts[p]),
                                 r.order + r.starts[p]));
    return vd_output_indices(c, 2 * parts, VD_SHAPE(result.rank), result.dims);
}

static vd_code choose_updated(vd_call *c, routing *r)
{
    const vd_shape *whole = c->attr[SHAPE].shape, *updates = &c->in[1]->shape;
    vd_shape wanted = c->in[0]->shape;
    if (c->attr[IS_ND].b) {
        VD_TRY(vd_rows_for_scatter_nd(c, whole, c->in[0], updates,
                                      vd_ignores_bad_indices(&c->attr[BAD_INDICES_POLICY]),
                                      &r->chosen));
        r->depth = wanted.rank > 1 ? (int)wanted.dims[wanted.rank - 1] : 1;
        return VD_OK;
    }
    VD_TRY(vd_shape_extend(&wanted, whole, 1, whole->rank, c->err));
    if (updates->rank > 0 && !vd_shape_equal(updates, &wanted))
        return vd_invalid(
            c, "Indices of shape %s into a variable of shape %s need updates of shape %s, not %s",
            VD_SHAPE_TEXT(&c->in[0]->shape), VD_SHAPE_TEXT(whole), VD_SHAPE_TEXT(&wanted),
            VD_SHAPE_TEXT(updates));
    return choose_rows(c, r);
}

static vd_code route_updates(vd_call *c)
{
    const vd_shape *whole = c->attr[SHAPE].shape;
    routing r;
    VD_TRY(choose_updated(c, &r));
    VD_TRY(route(c, &r));
    int parts = (int)c->attr[PARTS].i;
    for (int p = 0; p < parts; p++) {
        if (c->in[1]->shape.rank == 0) {
            VD_TRY(vd_output_share(c, parts + p, c->in[1], NULL));
            continue;
        }
        vd_rows own = {r.order + r.starts[p], r.starts[p + 1] - r.starts[p], r.chosen.width};
        vd_shape shape = {1, {own.count}};
        VD_TRY(vd_shape_extend(&shape, whole, r.depth, whole->rank, c->err));
        VD_TRY(vd_output_new(c, parts + p, &shape));
        vd_rows_take(c->pool, c->out[parts + p], c->in[1], own);
    }
    return VD_OK;
}

/* With `nd`, indices are those of GatherNd and ScatterNd. */
#define ATTRS                                                                                      \
    "N: int, shape: shape, nd: bool = false, " VD_BAD_INDICES_ATTR ", Tindices: type(index)"

const vd_op vd_parts_ops[] = {
    /* DynamicStitch of the positions and what the parts gather, reshaped, is the result. */
    {"VardenRouteReads",
     "indices: Tindices -> local: N*int64, positions: N*int32, result_shape: int64", ATTRS,
     route_reads, .prepare = prepare_routing},
    {"VardenRouteUpdates", "indices: Tindices, updates: T -> local: N*int64, pieces: N*T",
     ATTRS ", T: type", route_updates, .prepare = prepare_routing},
    {0},
};
