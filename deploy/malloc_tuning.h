#ifndef VD_DEPLOY_MALLOC_TUNING_H
#define VD_DEPLOY_MALLOC_TUNING_H

#include <malloc.h>

/* Every step allocates and frees the same large buffers. Giving them back to the kernel would cost
 * a page fault for each 4 KB, each time. It changes the whole process, so it is for `main`. */
static inline void vd_keep_freed_pages(void)
{
    mallopt(M_MMAP_THRESHOLD, 32 << 20); /* The most that glibc takes. */
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
    mallopt(M_TOP_PAD, 4 << 20);
}

#endif
