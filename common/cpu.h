/* What kernels need from the processor. */
#ifndef VD_COMMON_CPU_H
#define VD_COMMON_CPU_H

/* Marks a function whose loops the compiler should vectorize. On x86-64 it is built twice, and
 * the loader picks the AVX2 form where the CPU has it. Neither form fuses or reorders arithmetic,
 * so both give the same bits. Sanitizers cannot run the loader's hook. */
#if defined(VD_SANITIZED) || defined(__clang__)
#define VD_VECTORIZED
#elif defined(__x86_64__)
#define VD_VECTORIZED __attribute__((target_clones("avx2", "default"), optimize("O3")))
#else
#define VD_VECTORIZED __attribute__((optimize("O3")))
#endif

/* For the helpers of a VD_VECTORIZED function, which must become part of each of its forms. */
#define VD_INLINE static inline __attribute__((always_inline))

/* Makes this thread flush denormals to zero, and returns the mode to restore. */
unsigned long vd_flush_denormals(void);
void vd_restore_denormals(unsigned long mode);

int vd_cpu_count(void);

#endif
