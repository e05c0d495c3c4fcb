/* Products of row-major matrices. Any thread may call. */
#ifndef VD_WORKER_OPS_GEMM_H
#define VD_WORKER_OPS_GEMM_H

#include "common/dtype.h"
#include "common/error.h"
#include "common/pool.h"

/* c[m,n] = a[m,k] b[k,n]. Any size may be zero. */
typedef struct vd_gemm {
    vd_dtype dtype; /* VD_F32, VD_F64, VD_I32 or VD_I64. */
    int64_t m, n, k;
    const void *a, *b;
    void *c;
    bool transpose_a, transpose_b; /* Stored as [k,m], as [n,k]. */
    int64_t lda, ldb, ldc;         /* Elements from one stored row to the next; 0 for no gaps. */
    bool accumulate;               /* Adds to c. */

    /* Optional: runs on each finished tile while it is in cache. The tile's first column in the
     * whole product is `column`, and its `ldc` is never 0. */
    void (*finish)(const struct vd_gemm *tile, int64_t column);
    const void *context;
} vd_gemm;

/* The whole product as one tile, on the calling thread. False if oneDNN runs out of memory. */
VD_NODISCARD bool vd_gemm_tile(const vd_gemm *product);

/* Spreads tiles that depend only on the shape over `pool`, which may be NULL. */
VD_NODISCARD vd_code vd_gemm_run(vd_pool *pool, const vd_gemm *product, vd_error *err);

/* The same for `count` products of one shape. Product i reads the matrices numbered a_index[i] and
 * b_index[i], and writes matrix i. Matrices follow each other without gaps. */
VD_NODISCARD vd_code vd_gemm_batch(vd_pool *pool, const vd_gemm *first, int64_t count,
                                   const int64_t *a_index, const int64_t *b_index, vd_error *err);

/* Makes oneDNN calls from this thread use no other thread, and returns the setting to restore. */
int vd_onednn_confine(void);
void vd_onednn_restore(int threads);

#endif
