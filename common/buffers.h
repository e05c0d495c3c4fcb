/* Keeps large buffers for reuse, because a fresh page costs more than filling it. Any thread. */
#ifndef VD_COMMON_BUFFERS_H
#define VD_COMMON_BUFFERS_H

#include <stddef.h>

/* Smaller buffers are left to malloc. */
enum { VD_LARGE_BUFFER = 64 << 10 };

/* Reference-counted: ended with vd_unref. */
typedef struct vd_buffers vd_buffers;

vd_buffers *vd_buffers_new(void);

/* Aligned to a page and not zeroed; NULL when memory runs out. With NULL `buffers`, nothing is
 * kept. A buffer goes back with the size that it was taken with. */
void *vd_buffers_take(vd_buffers *buffers, size_t size);
void vd_buffers_give(vd_buffers *buffers, void *buffer, size_t size);

/* Frees the buffers that have lain unused since the previous call. */
void vd_buffers_trim(vd_buffers *buffers);

#endif
