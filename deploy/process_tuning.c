#include "deploy/process_tuning.h"

#include <dlfcn.h>
#include <malloc.h>

/* Every step allocates and frees the same large buffers. Giving them back to the kernel would cost
 * a page fault for each 4 KB, each time. */
static void keep_freed_pages(void)
{
    mallopt(M_MMAP_THRESHOLD, 32 << 20); /* The most that glibc takes. */
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
    mallopt(M_TOP_PAD, 4 << 20);
}

/* Debian 12 builds Abseil for debugging, so each of gRPC's locks updates a graph of lock orders.
 * The switch is a C++ function, whose symbol other builds spell otherwise and do not need. */
static void stop_tracking_lock_order(void)
{
    enum { IGNORE_CYCLES = 0 };
    void (*set_mode)(int);
    *(void **)&set_mode = dlsym(
        RTLD_DEFAULT, "_ZN4absl7debian329SetMutexDeadlockDetectionModeENS0_15OnDeadlockCycleE");
    if (set_mode)
        set_mode(IGNORE_CYCLES);
}

void vd_tune_process(void)
{
    keep_freed_pages();
    stop_tracking_lock_order();
}
