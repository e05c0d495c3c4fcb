/* How tf.train.batch moves sparse tensors: they wait in a map while their numbers pass through the
 * queue, and are then taken out and stacked. */
#include <inttypes.h>

#include "common/map.h"
#include "worker/ops/indexing.h"
#include "worker/ops/sparse.h"
#include "worker/ops/state.h"

enum { MAX_ROWS = 1 << 20 };

/* Entries [begin, end) of a sparse tensor, seen along its last `shape.rank` axes. */
typedef struct {
    vd_object base;
    vd_tensor *indices, *values;
    int64_t begin, end;
    vd_shape shape;
} parked;

static void destroy_parked(vd_object *object)
{
    vd_unref(((parked *)object)->indices);
    vd_unref(((parked *)object)->values);
    free(object);
}

typedef struct {
    vd_resource resource;
    pthread_mutex_t mutex;
    vd_map by_number;
    int64_t next_number;
} sparse_map;

static void destroy_map(vd_object *object)
{
    sparse_map *map = (sparse_map *)object;
    vd_map_clear(&map->by_number, vd_unref);
    pthread_mutex_destroy(&map->mutex);
    vd_resource_finish(&map->resource);
    free(map);
}

static sparse_map *map_of(vd_call *c)
{
    enum { CONTAINER, SHARED_NAME };
    static const vd_class map_class = {"SparseTensorsMap", destroy_map};
    const vd_attr *attr = c->attr;
    sparse_map *map = VD_NEW(sparse_map);
    vd_resource_init(&map->resource, &map_class,
                     attr[CONTAINER].count ? attr[CONTAINER].s : c->kernel->env->job,
                     attr[SHARED_NAME].count ? attr[SHARED_NAME].s : c->kernel->node->name);
    pthread_mutex_init(&map->mutex, NULL);
    return vd_call_hold(c, vd_store_intern(c->kernel->env->shared, map));
}

/* The variant says whether each row is parked by itself. */
static vd_code park(vd_call *c)
{
    static const vd_class parked_class = {"sparse tensor", destroy_parked};
    bool by_rows = *(const bool *)c->variant;
    vd_sparse s;
    vd_shape each = {0};
    VD_TRY(vd_input_sparse(c, 0, 1, 2, &s));
    if (by_rows && (s.shape.rank < 2 || s.shape.dims[0] > MAX_ROWS))
        return vd_invalid(c, "Rank of input SparseTensor should be > 1, with at most %d rows: %s",
                          MAX_ROWS, VD_SHAPE_TEXT(&s.shape));
    if (by_rows)
        VD_TRY(vd_sparse_check_order(c, &s));
    VD_TRY(vd_shape_extend(&each, &s.shape, by_rows, s.shape.rank, c->err));
    VD_TRY(vd_output_new(c, 0, by_rows ? VD_SHAPE(s.shape.dims[0]) : VD_SCALAR));
    sparse_map *map = map_of(c);
    int64_t *numbers = c->out[0]->data;
    pthread_mutex_lock(&map->mutex);
    for (int64_t row = 0, at = 0; row < c->out[0]->count; row++) {
        parked *p = VD_NEW(parked);
        *p = (parked){.indices = vd_ref(c->in[0]), vd_ref(s.values), at, .shape = each};
        vd_object_init(&p->base, &parked_class);
        while (at < s.count && (!by_rows || s.indices[at * s.shape.rank] == row))
            at++;
        p->end = at;
        numbers[row] = map->next_number++;
        vd_map_put(&map->by_number, &numbers[row], sizeof *numbers, p);
    }
    pthread_mutex_unlock(&map->mutex);
    return VD_OK;
}

/* Also widens `shape`, the stack's, to hold it. */
static vd_code take(vd_call *c, sparse_map *map, int64_t row, vd_shape *shape, parked **out)
{
    int64_t number = vd_tensor_index(c->in[0], row);
    pthread_mutex_lock(&map->mutex);
    parked *p = *out = vd_call_hold(c, vd_map_remove(&map->by_number, &number, sizeof number));
    pthread_mutex_unlock(&map->mutex);
    if (!p)
        return vd_invalid(c, "Unable to find SparseTensor: %" PRId64 " in map: %s", number,
                          map->resource.name);
    if (row == 0)
        VD_TRY(vd_shape_extend(shape, &p->shape, 0, p->shape.rank, c->err));
    if (p->values->dtype != vd_output_type(c, 1) || p->shape.rank != shape->rank - 1)
        return vd_invalid(c, "Inconsistent rank or type across SparseTensors, at %" PRId64, row);
    for (int k = 1; k < shape->rank; k++)
        shape->dims[k] = VD_MAX(shape->dims[k], p->shape.dims[k - 1]);
    return VD_OK;
}

static vd_code take_many(vd_call *c)
{
    int64_t rows = c->in[0]->count, count = 0;
    VD_TRY(vd_input_rank(c, 0, 1, 1));
    if (rows == 0)
        return vd_invalid(c, "Must have at least 1 serialized SparseTensor");
    vd_shape shape = {1, {rows}};
    parked **parts;
    VD_TRY(vd_scratch(c, rows, sizeof(void *), &parts));
    sparse_map *map = map_of(c);
    for (int64_t row = 0; row < rows; row++) {
        VD_TRY(take(c, map, row, &shape, &parts[row]));
        count += parts[row]->end - parts[row]->begin;
    }
    VD_TRY(vd_output_new(c, 0, VD_SHAPE(count, shape.rank)));
    VD_TRY(vd_output_new(c, 1, VD_SHAPE(count)));
    for (int64_t row = 0, at = 0; row < rows; row++) {
        const parked *p = parts[row];
        for (int64_t i = p->begin; i < p->end; i++, at++) {
            int64_t *position = vd_tensor_at(c->out[0], at * shape.rank);
            int64_t first = (i + 1) * p->indices->shape.dims[1] - p->shape.rank;
            position[0] = row;
            vd_elements_copy(VD_I64, position + 1, vd_tensor_at(p->indices, first), p->shape.rank);
            vd_elements_copy(p->values->dtype, vd_tensor_at(c->out[1], at),
                             vd_tensor_at(p->values, i), 1);
        }
    }
    return vd_output_indices(c, 2, VD_SHAPE(shape.rank), shape.dims);
}

#define SPARSE(type) "sparse_indices: int64, sparse_values: " type ", sparse_shape: int64"

const vd_op vd_sparse_batching_ops[] = {
    {"AddSparseToTensorsMap", SPARSE("T") " -> sparse_handle: int64",
     VD_STATE_NAME_ATTRS ", T: type", park, VD_OP_STATEFUL, &(const bool){false}},
    {"AddManySparseToTensorsMap", SPARSE("T") " -> sparse_handles: int64",
     VD_STATE_NAME_ATTRS ", T: type", park, VD_OP_STATEFUL, &(const bool){true}},
    {"TakeManySparseFromTensorsMap", "sparse_handles: int64 -> " SPARSE("dtype"),
     VD_STATE_NAME_ATTRS ", dtype: type", take_many, VD_OP_STATEFUL},
    {0},
};
