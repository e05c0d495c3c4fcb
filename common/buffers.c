#include "common/buffers.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "common/memory.h"
#include "common/object.h"

enum { PAGE = 4096, HUGE_PAGE = 2 << 20, MAX_IDLE_BUFFERS = 256 };

/* Idle buffers may add up to this, or to one buffer of any size. */
static const size_t max_idle_bytes = (size_t)512 << 20;

typedef struct {
    void *memory;
    size_t size;
    bool stale;
} idle_buffer;

struct vd_buffers {
    vd_object base;
    pthread_mutex_t mutex;
    idle_buffer idle[MAX_IDLE_BUFFERS]; /* Oldest first. */
    size_t count, bytes;
};

/* Sixteen sizes between powers of two, so that a batch that varies a little finds its buffer. */
static size_t rounded(size_t size)
{
    size_t step = VD_MAX((size_t)1 << (63 - __builtin_clzl(size | 1)) >> 4, (size_t)PAGE);
    return (size + step - 1) / step * step;
}

#ifdef VD_SANITIZED
/* Sanitizers only watch the heap. */
static void *obtain(size_t size)
{
    return aligned_alloc(PAGE, size);
}

static void release(void *memory, size_t size)
{
    (void)size;
    free(memory);
}
#else
static void *obtain(size_t size)
{
    size_t slack = size >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *mapped =
        mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    if (!slack)
        return mapped;
    size_t before = -(uintptr_t)mapped % HUGE_PAGE;
    if (before)
        munmap(mapped, before);
    munmap(mapped + before + size, slack - before);
    madvise(mapped + before, size, MADV_HUGEPAGE);
    return mapped + before;
}

static void release(void *memory, size_t size)
{
    munmap(memory, size);
}
#endif

static void *remove_at(vd_buffers *buffers, size_t i)
{
    idle_buffer taken = buffers->idle[i];
    memmove(&buffers->idle[i], &buffers->idle[i + 1], (--buffers->count - i) * sizeof taken);
    buffers->bytes -= taken.size;
    return taken.memory;
}

static void release_oldest(vd_buffers *buffers)
{
    size_t size = buffers->idle[0].size;
    release(remove_at(buffers, 0), size);
}

static void destroy(vd_object *object)
{
    vd_buffers *buffers = (vd_buffers *)object;
    while (buffers->count)
        release_oldest(buffers);
    pthread_mutex_destroy(&buffers->mutex);
    free(buffers);
}

static const vd_class buffers_class = {"buffers", destroy};

vd_buffers *vd_buffers_new(void)
{
    vd_buffers *buffers = VD_NEW(vd_buffers);
    vd_object_init(&buffers->base, &buffers_class);
    pthread_mutex_init(&buffers->mutex, NULL);
    return buffers;
}

void *vd_buffers_take(vd_buffers *buffers, size_t size)
{
    size = rounded(size);
    void *memory = NULL;
    if (buffers) {
        pthread_mutex_lock(&buffers->mutex);
        for (size_t i = buffers->count; i-- > 0 && !memory;)
            if (buffers->idle[i].size == size)
                memory = remove_at(buffers, i);
        pthread_mutex_unlock(&buffers->mutex);
    }
    return memory ? memory : obtain(size);
}

void vd_buffers_give(vd_buffers *buffers, void *buffer, size_t size)
{
    size = rounded(size);
    if (!buffers) {
        release(buffer, size);
        return;
    }
    pthread_mutex_lock(&buffers->mutex);
    while (buffers->count == MAX_IDLE_BUFFERS ||
           (buffers->count && buffers->bytes + size > max_idle_bytes))
        release_oldest(buffers);
    buffers->idle[buffers->count++] = (idle_buffer){buffer, size, false};
    buffers->bytes += size;
    pthread_mutex_unlock(&buffers->mutex);
}

void vd_buffers_trim(vd_buffers *buffers)
{
    pthread_mutex_lock(&buffers->mutex);
    while (buffers->count && buffers->idle[0].stale)
        release_oldest(buffers);
    for (size_t i = 0; i < buffers->count; i++)
        buffers->idle[i].stale = true;
    pthread_mutex_unlock(&buffers->mutex);
}
