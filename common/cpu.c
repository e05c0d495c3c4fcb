#include "common/cpu.h"

#include <uv.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

enum { FLUSH_BITS = 0x8040 }; /* Flush results, and read denormal inputs as zero. */

static unsigned long current_mode(void)
{
    return _mm_getcsr();
}

void vd_restore_denormals(unsigned long mode)
{
    _mm_setcsr((unsigned)mode);
}
#elif defined(__aarch64__)
enum { FLUSH_BITS = 1 << 24 };

static unsigned long current_mode(void)
{
    unsigned long mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

void vd_restore_denormals(unsigned long mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
#else
#error "varden runs on x86-64 and AArch64"
#endif

unsigned long vd_flush_denormals(void)
{
    unsigned long mode = current_mode();
    vd_restore_denormals(mode | FLUSH_BITS);
    return mode;
}

int vd_cpu_count(void)
{
    return (int)uv_available_parallelism();
}
