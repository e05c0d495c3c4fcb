/* Gathering and scattering by tensors of indices. Every index is checked before any element is
 * touched. The tensors need not be inputs: one may be a variable's value, under its lock. */
#ifndef VD_WORKER_OPS_INDEXING_H
#define VD_WORKER_OPS_INDEXING_H

#include "worker/op.h"

/* The elements of a tensor of any signed type, uint8 or uint16, valid until the call ends. */
VD_NODISCARD vd_code vd_indices_widen(vd_call *c, const vd_tensor *indices, const int64_t **out);

/* The same, failing with "NAME[1,2] = 7 is not in [0, 5)". */
VD_NODISCARD vd_code vd_indices_within(vd_call *c, const char *name, const vd_tensor *indices,
                                       int64_t limit, const int64_t **out);

/* Starts an error with "NAME[1,2] = ", for element `at` of the first `rank` axes of `shape`. */
void vd_blame_element(vd_call *c, const char *name, const vd_shape *shape, int rank, int64_t at);

/* Sets output `i`, which is int32 or int64, refusing a value that does not fit. */
VD_NODISCARD vd_code vd_output_indices(vd_call *c, int i, const vd_shape *shape,
                                       const int64_t *values);

/* Sets output 0 as GatherV2 does. `axis` and `batch_dims` may be negative, and are checked. */
VD_NODISCARD vd_code vd_gather(vd_call *c, const vd_tensor *params, const vd_tensor *indices,
                               int64_t axis, int64_t batch_dims);

/* Rows of a tensor seen as a matrix with `width` columns. A negative row is an ignored index. */
typedef struct {
    const int64_t *rows;
    int64_t count, width;
} vd_rows;

/* Row i of `to` becomes the i-th chosen row of `from`, or zeros. */
void vd_rows_take(vd_pool *pool, vd_tensor *to, const vd_tensor *from, vd_rows chosen);

/* The same into output 0, for rows that may repeat: fails if their strings would not fit. */
VD_NODISCARD vd_code vd_rows_output(vd_call *c, const vd_tensor *from, vd_rows chosen);

typedef enum {
    VD_SCATTER_UPDATE,
    VD_SCATTER_ADD,
    VD_SCATTER_SUB,
    VD_SCATTER_MIN,
    VD_SCATTER_MAX,
    VD_SCATTER_MUL, /* This and the next do not take bool. */
    VD_SCATTER_DIV,
} vd_scatter_mode;

/* Combines row i of `updates` into the i-th chosen row of `target`, in order. Any type can be
 * updated; the other modes take numbers, halves included, and bool. */
void vd_rows_scatter(vd_scatter_mode mode, vd_tensor *target, const vd_tensor *updates,
                     vd_rows chosen);

/* An attr of the N-d ops, and its meaning. */
#define VD_BAD_INDICES_ATTR "bad_indices_policy: enum(''|DEFAULT|ERROR|IGNORE) = ''"
bool vd_ignores_bad_indices(const vd_attr *policy);

/* The rows of a tensor of `shape` that GatherNd's indices choose. */
VD_NODISCARD vd_code vd_rows_for_gather_nd(vd_call *c, const vd_shape *shape,
                                           const vd_tensor *indices, bool ignore_bad, vd_rows *out);

/* The same for the ScatterNd ops, which also checks the shape of their updates. */
VD_NODISCARD vd_code vd_rows_for_scatter_nd(vd_call *c, const vd_shape *shape,
                                            const vd_tensor *indices, const vd_shape *updates,
                                            bool ignore_bad, vd_rows *out);

#endif
