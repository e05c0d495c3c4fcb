#include "worker/ops/gemm.h"

#include <dnnl.h>
#include <stdatomic.h>
#include <string.h>

#include "common/cpu.h"
#include "common/memory.h"

/* From libgomp, whose header only GCC can find. */
int omp_get_max_threads(void);
void omp_set_num_threads(int threads);

int vd_onednn_confine(void)
{
    int threads = omp_get_max_threads();
    omp_set_num_threads(1);
    return threads;
}

void vd_onednn_restore(int threads)
{
    omp_set_num_threads(threads);
}

/* The portable product copies a panel of b, DEPTH by WIDTH, and keeps HEIGHT by WIDTH sums in
 * registers. Rows past the end repeat the last one, and columns past the end are zero. */
enum { HEIGHT = 4, WIDTH = 8, DEPTH = 256 };

#define PORTABLE_PRODUCT(name, T)                                                                  \
    VD_VECTORIZED static void name(const vd_gemm *g, int64_t column, int64_t from)                 \
    {                                                                                              \
        int64_t width = VD_MIN(WIDTH, g->n - column), depth = VD_MIN(DEPTH, g->k - from);          \
        int64_t a_row = g->transpose_a ? 1 : g->lda, a_step = g->transpose_a ? g->lda : 1;         \
        int64_t b_row = g->transpose_b ? 1 : g->ldb, b_step = g->transpose_b ? g->ldb : 1;         \
        const T *b = (const T *)g->b + from * b_row + column * b_step;                             \
        T panel[DEPTH][WIDTH];                                                                     \
        for (int64_t p = 0; p < depth; p++)                                                        \
            for (int j = 0; j < WIDTH; j++)                                                        \
                panel[p][j] = j < width ? b[p * b_row + j * b_step] : 0;                           \
        for (int64_t row = 0; row < g->m; row += HEIGHT) {                                         \
            typedef T lanes __attribute__((vector_size(WIDTH / 2 * sizeof(T)), aligned(1)));       \
            lanes sums[HEIGHT][2] = {0};                                                           \
            const T *a[HEIGHT];                                                                    \
            for (int i = 0; i < HEIGHT; i++)                                                       \
                a[i] = (const T *)g->a + VD_MIN(row + i, g->m - 1) * a_row + from * a_step;        \
            for (int64_t p = 0; p < depth; p++)                                                    \
                for (int i = 0; i < HEIGHT; i++)                                                   \
                    for (int half = 0; half < 2; half++)                                           \
                        sums[i][half] += a[i][p * a_step] * ((lanes *)panel[p])[half];             \
            T block[HEIGHT][WIDTH];                                                                \
            memcpy(block, sums, sizeof block);                                                     \
            for (int64_t i = 0; i < VD_MIN(HEIGHT, g->m - row); i++)                               \
                for (int64_t j = 0; j < width; j++)                                                \
                    ((T *)g->c)[(row + i) * g->ldc + column + j] += block[i][j];                   \
        }                                                                                          \
    }

PORTABLE_PRODUCT(add_panel_f32, float)
PORTABLE_PRODUCT(add_panel_f64, double)
PORTABLE_PRODUCT(add_panel_i32, int32_t)
PORTABLE_PRODUCT(add_panel_i64, int64_t)

static void multiply_portably(const vd_gemm *g)
{
    size_t size = vd_dtype_size(g->dtype);
    for (int64_t row = 0; !g->accumulate && row < g->m; row++)
        memset((char *)g->c + row * g->ldc * size, 0, g->n * size);
    void (*add_panel)(const vd_gemm *, int64_t, int64_t) = g->dtype == VD_F32   ? add_panel_f32
                                                           : g->dtype == VD_F64 ? add_panel_f64
                                                           : g->dtype == VD_I32 ? add_panel_i32
                                                                                : add_panel_i64;
    for (int64_t from = 0; from < g->k; from += DEPTH)
        for (int64_t column = 0; column < g->n; column += WIDTH)
            add_panel(g, column, from);
}

/* In multiply-adds. A thin product is bound by memory, so it counts as thicker than it is. */
static double work_of(int64_t m, int64_t n, int64_t k)
{
    return (double)VD_MAX(m, HEIGHT) * (double)VD_MAX(n, WIDTH) * (double)k;
}

static bool multiply(const vd_gemm *g, int64_t column)
{
    enum { WORTH_ONEDNN = 1024 };
    if (g->dtype == VD_F32 && work_of(g->m, g->n, g->k) > WORTH_ONEDNN) {
        int threads = vd_onednn_confine();
        dnnl_status_t status =
            dnnl_sgemm(g->transpose_a ? 'T' : 'N', g->transpose_b ? 'T' : 'N', g->m, g->n, g->k, 1,
                       g->a, g->lda, g->b, g->ldb, g->accumulate ? 1 : 0, g->c, g->ldc);
        vd_onednn_restore(threads);
        if (status != dnnl_success)
            return false;
    } else {
        multiply_portably(g);
    }
    if (g->finish)
        g->finish(g, column);
    return true;
}

static vd_gemm with_strides(const vd_gemm *product)
{
    vd_gemm g = *product;
    g.lda = g.lda ? g.lda : g.transpose_a ? g.m : g.k;
    g.ldb = g.ldb ? g.ldb : g.transpose_b ? g.k : g.n;
    g.ldc = g.ldc ? g.ldc : g.n;
    return g;
}

bool vd_gemm_tile(const vd_gemm *product)
{
    vd_gemm g = with_strides(product);
    return g.m == 0 || g.n == 0 || multiply(&g, 0);
}

typedef struct {
    vd_gemm whole;
    const int64_t *a_index, *b_index;
    int64_t height, width; /* Of a tile. */
    int64_t down, across;  /* Tiles in one product. */
    atomic_bool failed;
} tiling;

enum { PIECE_WORK = 4 << 20 };

/* Every tile repacks its rows of a and its columns of b, so tiles stay large and near square. The
 * first few cuts may make smaller ones, since they are what lets a mid-sized product be shared. */
static void choose_tiles(tiling *t, int64_t products)
{
    enum { FEW = 4, PLENTY = 64, SMALL_SIDE = 96, LARGE_SIDE = 256, ALIGNMENT = 16 };
    t->height = t->whole.m;
    t->width = t->whole.n;
    for (int64_t tiles = products; tiles < PLENTY; tiles *= 2) {
        int64_t *side = t->height > t->width ? &t->height : &t->width;
        if (*side < 2 * (tiles < FEW ? SMALL_SIDE : LARGE_SIDE) ||
            work_of(t->height, t->width, t->whole.k) < 2 * PIECE_WORK)
            break;
        *side = (*side + 2 * ALIGNMENT - 1) / (2 * ALIGNMENT) * ALIGNMENT;
    }
    t->down = (t->whole.m - 1) / t->height + 1;
    t->across = (t->whole.n - 1) / t->width + 1;
}

static void multiply_tiles(void *context, int64_t begin, int64_t end)
{
    tiling *t = context;
    const vd_gemm *g = &t->whole;
    size_t size = vd_dtype_size(g->dtype);
    for (int64_t i = begin; i < end; i++) {
        int64_t product = i / (t->down * t->across);
        int64_t row = i / t->across % t->down * t->height, column = i % t->across * t->width;
        int64_t a = t->a_index[product] * g->m * g->k + row * (g->transpose_a ? 1 : g->lda);
        int64_t b = t->b_index[product] * g->k * g->n + column * (g->transpose_b ? g->ldb : 1);
        vd_gemm tile = *g;
        tile.m = VD_MIN(t->height, g->m - row);
        tile.n = VD_MIN(t->width, g->n - column);
        tile.a = (const char *)g->a + a * size;
        tile.b = (const char *)g->b + b * size;
        tile.c = (char *)g->c + (product * g->m * g->n + row * g->ldc + column) * size;
        if (!multiply(&tile, column))
            atomic_store(&t->failed, true);
    }
}

vd_code vd_gemm_batch(vd_pool *pool, const vd_gemm *first, int64_t count, const int64_t *a_index,
                      const int64_t *b_index, vd_error *err)
{
    if (count == 0 || first->m == 0 || first->n == 0)
        return VD_OK;
    tiling t = {with_strides(first), a_index, b_index};
    choose_tiles(&t, count);
    double work = work_of(t.height, t.width, VD_MAX(first->k, 1));
    vd_parallel_for(pool, count * t.down * t.across, (int64_t)(PIECE_WORK / work), multiply_tiles,
                    &t);
    if (atomic_load(&t.failed))
        return vd_fail(err, VD_RESOURCE_EXHAUSTED, "oneDNN has no memory for a matrix product");
    return VD_OK;
}

vd_code vd_gemm_run(vd_pool *pool, const vd_gemm *product, vd_error *err)
{
    const int64_t only = 0;
    return vd_gemm_batch(pool, product, 1, &only, &only, err);
}
