#include "common/buffers.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "common/machine.h"
#include "common/memory.h"
#include "common/object.h"
#include "common/quota.h"

enum { PAGE = 4096, HUGE_PAGE = 2 << 20, MAX_IDLE_BUFFERS = 256 };

/* Idle buffers may add up to this, or to one buffer of any size. */
static const size_t max_idle_bytes = (size_t)512 << 20;

static const size_t no_limit = SIZE_MAX / 4;

typedef struct {
    void *memory;
    size_t size;
    bool stale;
} idle_buffer;

struct vd_buffers {
    vd_object base;
    pthread_mutex_t mutex;
    idle_buffer idle[MAX_IDLE_BUFFERS]; /* Oldest first. */
    size_t count;
    atomic_size_t bytes; /* Of the idle buffers, which give way to what is held. */
    size_t limit;
    atomic_size_t held; /* While it is above zero, it has one reference. */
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
    buffers->limit = no_limit;
    return buffers;
}

void vd_quota_set_limit(vd_buffers *buffers, size_t bytes)
{
    buffers->limit = VD_MIN(bytes, no_limit);
}

size_t vd_quota_held(const vd_buffers *buffers)
{
    return buffers->held;
}

static bool hold(vd_buffers *buffers, size_t bytes, size_t reserve)
{
    if (!buffers)
        return true;
    size_t most = buffers->limit + reserve, held = buffers->held;
    do {
        if (bytes > most || held > most - bytes)
            return false;
    } while (!atomic_compare_exchange_weak(&buffers->held, &held, held + bytes));
    if (held == 0 && bytes > 0)
        vd_ref(buffers);
    return true;
}

void vd_quota_refund(vd_buffers *buffers, size_t bytes)
{
    if (buffers && bytes > 0 && atomic_fetch_sub(&buffers->held, bytes) == bytes)
        vd_unref(buffers);
}

static void keep_within(vd_buffers *buffers, size_t total)
{
    if (!buffers || buffers->bytes == 0 || buffers->held + buffers->bytes <= total)
        return;
    pthread_mutex_lock(&buffers->mutex);
    while (buffers->count && buffers->held + buffers->bytes > total)
        release_oldest(buffers);
    pthread_mutex_unlock(&buffers->mutex);
}

/* For bytes that are held and about to be allocated. */
static bool make_room(vd_buffers *buffers, size_t bytes)
{
    if (buffers)
        keep_within(buffers, buffers->limit);
    if (vd_machine_has_room(bytes))
        return true;
    keep_within(buffers, 0);
    return vd_machine_has_room(bytes);
}

void vd_quota_explain(const vd_buffers *buffers, size_t bytes, vd_error *err)
{
    const double mib = 1 << 20;
    size_t held = buffers ? buffers->held : 0;
    vd_error_append(err, ": it needs %.1f MiB, ", (double)bytes / mib);
    if (buffers && (bytes > buffers->limit || held + rounded(bytes) > buffers->limit))
        vd_error_append(err, "and the task holds %.1f MiB of its memory limit of %.1f MiB",
                        (double)held / mib, (double)buffers->limit / mib);
    else
        vd_error_append(err, "which the machine does not have free");
}

vd_code vd_quota_charge(vd_buffers *buffers, size_t bytes, const char *what, vd_error *err)
{
    if (hold(buffers, bytes, 0)) {
        if (make_room(buffers, bytes))
            return VD_OK;
        vd_quota_refund(buffers, bytes);
    }
    vd_error_set(err, VD_RESOURCE_EXHAUSTED, "OOM when allocating for %s", what);
    vd_quota_explain(buffers, bytes, err);
    return VD_RESOURCE_EXHAUSTED;
}

vd_code vd_quota_check(vd_buffers *buffers, size_t bytes, const char *what, vd_error *err)
{
    VD_TRY(vd_quota_charge(buffers, bytes, what, err));
    vd_quota_refund(buffers, bytes);
    return VD_OK;
}

bool vd_quota_charge_value(vd_buffers *buffers, size_t bytes)
{
    return hold(buffers, bytes, bytes < (size_t)2 * VD_LARGE_BUFFER ? VD_QUOTA_RESERVE : 0);
}

static void *reuse(vd_buffers *buffers, size_t size)
{
    void *memory = NULL;
    pthread_mutex_lock(&buffers->mutex);
    for (size_t i = buffers->count; i-- > 0 && !memory;)
        if (buffers->idle[i].size == size)
            memory = remove_at(buffers, i);
    pthread_mutex_unlock(&buffers->mutex);
    return memory;
}

void *vd_buffers_take(vd_buffers *buffers, size_t size)
{
    if (size > no_limit)
        return NULL;
    size = rounded(size);
    if (!hold(buffers, size, 0))
        return NULL;
    void *memory = buffers ? reuse(buffers, size) : NULL;
    if (!memory && make_room(buffers, size))
        memory = obtain(size);
    if (!memory)
        vd_quota_refund(buffers, size);
    return memory;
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
    vd_quota_refund(buffers, size);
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
