/* Ops that take the last axis of a dense or sparse tensor as a set: differences, intersections,
 * unions and the crossing of features. */
#include <inttypes.h>
#include <string.h>

#include "common/hash.h"
#include "worker/ops/indexing.h"
#include "worker/ops/sparse.h"
#include "worker/ops/text.h"

typedef struct {
    int64_t set, number;
    const vd_string *text; /* NULL for a number. */
    const void *element;
} member;

/* The members of all the sets, in order and without repeats. */
typedef struct {
    vd_shape shape; /* Without the last axis. */
    member *members;
    int64_t count;
} set_list;

static int compare_members(const void *a, const void *b)
{
    const member *x = a, *y = b;
    if (x->set != y->set)
        return x->set < y->set ? -1 : 1;
    if (!x->text || !y->text)
        return (x->number > y->number) - (x->number < y->number);
    int order = memcmp(vd_string_text(x->text), vd_string_text(y->text),
                       VD_MIN(x->text->size, y->text->size));
    return order ? order : (x->text->size > y->text->size) - (x->text->size < y->text->size);
}

/* The first attr is validate_indices. */
static vd_code input_sets(vd_call *c, int first, bool is_sparse, set_list *out)
{
    vd_sparse s = {c->in[first]->shape, c->in[first]->count, .values = c->in[first]};
    if (is_sparse)
        VD_TRY(vd_input_sparse(c, first, first + 1, first + 2, &s));
    if (is_sparse && c->attr[0].b)
        VD_TRY(vd_sparse_check_order(c, &s));
    if (s.shape.rank < 2)
        return vd_invalid(c, "Shape %s has rank %d < 2", VD_SHAPE_TEXT(&s.shape), s.shape.rank);
    *out = (set_list){s.shape};
    int64_t width = s.shape.dims[--out->shape.rank];
    const int64_t *numbers = NULL;
    if (s.values->dtype != VD_STRING)
        VD_TRY(vd_indices_widen(c, s.values, &numbers));
    VD_TRY(vd_scratch(c, s.count, sizeof(member), &out->members));
    member *m = out->members;
    for (int64_t i = 0; i < s.count; i++) {
        const void *element = vd_tensor_at(s.values, i);
        m[i] = (member){(is_sparse ? s.offsets[i] : i) / width, numbers ? numbers[i] : 0,
                        numbers ? NULL : element, element};
    }
    qsort(m, (size_t)s.count, sizeof *m, compare_members);
    for (int64_t i = 0; i < s.count; i++)
        if (i == 0 || compare_members(&m[out->count - 1], &m[i]) != 0)
            m[out->count++] = m[i];
    return VD_OK;
}

static vd_code set_size(vd_call *c)
{
    set_list sets;
    VD_TRY(input_sets(c, 0, true, &sets));
    VD_TRY(vd_output_zeros(c, 0, &sets.shape));
    for (int64_t i = 0; i < sets.count; i++)
        ((int32_t *)c->out[0]->data)[sets.members[i].set]++;
    return VD_OK;
}

static vd_code output_sets(vd_call *c, const set_list *sets)
{
    vd_shape shape = sets->shape;
    int64_t *offsets, widest = 0, largest;
    VD_TRY(vd_scratch(c, sets->count, sizeof *offsets, &offsets));
    VD_TRY(vd_output_new(c, 1, VD_SHAPE(sets->count)));
    for (int64_t i = 0; i < sets->count; i++) {
        offsets[i] = i && sets->members[i].set == sets->members[i - 1].set ? offsets[i - 1] + 1 : 0;
        widest = VD_MAX(widest, offsets[i] + 1);
        vd_elements_copy(c->out[1]->dtype, vd_tensor_at(c->out[1], i), sets->members[i].element, 1);
    }
    for (int64_t i = 0; i < sets->count; i++) {
        if (__builtin_mul_overflow(sets->members[i].set + 1, widest, &largest))
            return vd_invalid(c, "The shape of the result is too large");
        offsets[i] += largest - widest;
    }
    shape.dims[shape.rank++] = widest;
    VD_TRY(vd_output_coordinates(c, 0, &shape, offsets, sets->count));
    return vd_output_indices(c, 2, VD_SHAPE(shape.rank), shape.dims);
}

static vd_code set_operation(vd_call *c)
{
    enum { ONLY_A = 1, BOTH = 2, ONLY_B = 4 };
    static const int kept[] = {ONLY_A, ONLY_B, BOTH, ONLY_A | BOTH | ONLY_B};
    set_list a, b;
    VD_TRY(input_sets(c, 0, c->n_in == 6, &a));
    VD_TRY(input_sets(c, c->n_in == 6 ? 3 : 1, c->n_in > 2, &b));
    if (!vd_shape_equal(&a.shape, &b.shape))
        return vd_invalid(c, "Mismatched shapes %s vs %s", VD_SHAPE_TEXT(&a.shape),
                          VD_SHAPE_TEXT(&b.shape));
    set_list result = {a.shape};
    VD_TRY(vd_scratch(c, a.count + b.count, sizeof(member), &result.members));
    for (int64_t i = 0, k = 0; i < a.count || k < b.count;) {
        int order = i == a.count   ? 1
                    : k == b.count ? -1
                                   : compare_members(&a.members[i], &b.members[k]);
        if (kept[c->attr[1].i] & (order < 0 ? ONLY_A : order > 0 ? ONLY_B : BOTH))
            result.members[result.count++] = order < 0 ? a.members[i] : b.members[k];
        i += order <= 0;
        k += order >= 0;
    }
    return output_sets(c, &result);
}

enum { SPARSE_COUNT, HASHED_OUTPUT, NUM_BUCKETS, HASH_KEY, SPARSE_TYPES };

typedef struct {
    const vd_tensor *values;
    int64_t *starts; /* Of each row's values, and their end. */
} feature;

static vd_code input_feature(vd_call *c, int k, int64_t *batch, feature *f)
{
    int n = (int)c->attr[SPARSE_COUNT].i;
    vd_sparse s = {c->in[2 * n + k]->shape, .values = c->in[2 * n + k]};
    if (k < n)
        VD_TRY(vd_input_sparse(c, k, n + k, 2 * n + k, &s));
    if (s.shape.rank != 2 || (k > 0 && s.shape.dims[0] != *batch))
        return vd_invalid(c, "Each input should be a matrix of one batch size, but one is %s",
                          VD_SHAPE_TEXT(&s.shape));
    *batch = s.shape.dims[0];
    f->values = s.values;
    VD_TRY(vd_scratch(c, *batch + 1, sizeof *f->starts, &f->starts));
    for (int64_t row = 0, at = 0; row <= *batch; row++) {
        f->starts[row] = k < n ? at : row * s.shape.dims[1];
        while (at < s.count && s.indices[2 * at] == row)
            at++;
    }
    return VD_OK;
}

/* -1 if there are too many. */
static int64_t count_crosses(const feature *features, int n, int64_t row)
{
    int64_t count = 1;
    for (int k = 0; k < n; k++)
        if (__builtin_mul_overflow(count, features[k].starts[row + 1] - features[k].starts[row],
                                   &count))
            return -1;
    return count;
}

/* Combination `which` of a row's `count`, in which the last feature changes fastest. */
static vd_code cross(vd_call *c, const feature *features, int n, int64_t row, int64_t which,
                     int64_t count, void *out)
{
    uint64_t hash = (uint64_t)c->attr[HASH_KEY].i;
    vd_text text = {0};
    for (int k = 0; k < n; k++) {
        const feature *f = &features[k];
        count /= f->starts[row + 1] - f->starts[row];
        const void *element = vd_tensor_at(f->values, f->starts[row] + which / count);
        const vd_string *word = f->values->dtype == VD_STRING ? element : NULL;
        which %= count;
        if (c->attr[HASHED_OUTPUT].b) {
            hash =
                vd_fingerprint_combine(hash, word ? vd_fingerprint(vd_string_text(word), word->size)
                                                  : *(const uint64_t *)element);
            continue;
        }
        vd_text_add(&text, "_X_", k ? 3 : 0);
        if (word)
            vd_text_add(&text, word->data, word->size);
        else
            vd_text_print(&text, "%" PRId64, *(const int64_t *)element);
    }
    if (!c->attr[HASHED_OUTPUT].b)
        return vd_text_finish(c, &text, out);
    int64_t buckets = c->attr[NUM_BUCKETS].i;
    *(uint64_t *)out = hash % (uint64_t)(buckets > 0 ? buckets : INT64_MAX);
    return VD_OK;
}

static vd_code sparse_cross(vd_call *c)
{
    int n = c->n_in - 2 * (int)c->attr[SPARSE_COUNT].i;
    if ((int64_t)c->attr[SPARSE_TYPES].count != c->attr[SPARSE_COUNT].i)
        return vd_invalid(c, "Expected as many input values as input indices");
    if (c->attr[HASHED_OUTPUT].b != (vd_output_type(c, 1) == VD_I64))
        return vd_invalid(c, "out_type must be int64 if hashed_output is set, or else string");
    feature *features;
    int64_t batch = 0, total = 0, widest = 0;
    VD_TRY(vd_scratch(c, n, sizeof *features, &features));
    for (int k = 0; k < n; k++)
        VD_TRY(input_feature(c, k, &batch, &features[k]));
    for (int64_t row = 0; row < batch; row++) {
        int64_t count = count_crosses(features, n, row);
        if (count < 0 || __builtin_add_overflow(total, count, &total))
            return vd_invalid(c, "There are too many crosses");
        widest = VD_MAX(widest, count);
    }
    VD_TRY(vd_output_new(c, 0, VD_SHAPE(total, 2)));
    VD_TRY(vd_output_new(c, 1, VD_SHAPE(total)));
    for (int64_t row = 0, at = 0; row < batch; row++)
        for (int64_t i = 0, count = count_crosses(features, n, row); i < count; i++, at++) {
            vd_elements_copy(VD_I64, vd_tensor_at(c->out[0], 2 * at), (int64_t[]){row, i}, 2);
            VD_TRY(cross(c, features, n, row, i, count, vd_tensor_at(c->out[1], at)));
        }
    return vd_output_indices(c, 2, VD_SHAPE(2), (int64_t[]){batch, widest});
}

#define SPARSE(name) name "_indices: int64, " name "_values: T, " name "_shape: int64"
#define MEMBERS "T: type(index|int8|int16|uint8|uint16|string)"
#define OPERATION(name, inputs)                                                                    \
    {                                                                                              \
        name, inputs " -> " SPARSE("result"),                                                      \
            "validate_indices: bool = true, "                                                      \
            "set_operation: enum(a-b|b-a|intersection|union), " MEMBERS,                           \
            set_operation                                                                          \
    }

const vd_op vd_sets_ops[] = {
    OPERATION("DenseToDenseSetOperation", "set1: T, set2: T"),
    OPERATION("DenseToSparseSetOperation", "set1: T, " SPARSE("set2")),
    OPERATION("SparseToSparseSetOperation", SPARSE("set1") ", " SPARSE("set2")),
    {"SetSize", SPARSE("set") " -> size: int32", "validate_indices: bool = true, " MEMBERS,
     set_size},
    {"SparseCross",
     "indices: N*int64, values: sparse_types, shapes: N*int64, dense_inputs: dense_types -> "
     "output_indices: int64, output_values: out_type, output_shape: int64",
     "N: int, hashed_output: bool, num_buckets: int, hash_key: int, "
     "sparse_types: list(type(int64|string)), dense_types: list(type(int64|string)), "
     "out_type: type(int64|string)",
     sparse_cross},
    {0},
};
