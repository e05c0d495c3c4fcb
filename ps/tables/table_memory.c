#include "ps/tables/table_memory.h"

#include <string.h>

#include "common/memory.h"
#include "common/quota.h"

void vd_table_lock_init(pthread_rwlock_t *lock)
{
    pthread_rwlockattr_t kind;
    pthread_rwlockattr_init(&kind);
    pthread_rwlockattr_setkind_np(&kind, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(lock, &kind);
    pthread_rwlockattr_destroy(&kind);
}

static void destroy(vd_object *object)
{
    vd_table_memory *memory = (vd_table_memory *)object;
    pthread_rwlock_destroy(&memory->guard);
    vd_unref(memory->buffers);
    free(memory);
}

vd_table_memory *vd_table_memory_new(vd_buffers *buffers)
{
    static const vd_class memory_class = {"table memory", destroy};
    vd_table_memory *memory = VD_NEW(vd_table_memory);
    vd_object_init(&memory->base, &memory_class);
    memory->buffers = vd_ref(buffers);
    vd_table_lock_init(&memory->guard);
    return memory;
}

vd_code vd_table_take(vd_table_memory *memory, size_t size, void *out_pointer, vd_error *err)
{
    VD_TRY(vd_quota_charge(memory->buffers, size, "a table's rows", err));
    void *block = malloc(size);
    if (!block) {
        vd_quota_refund(memory->buffers, size);
        return vd_fail(err, VD_RESOURCE_EXHAUSTED, "Out of memory for %zu bytes of rows", size);
    }
    memory->bytes += (long long)size;
    memcpy(out_pointer, &block, sizeof block);
    return VD_OK;
}

void vd_table_give(vd_table_memory *memory, void *block, size_t size)
{
    if (!block)
        return;
    free(block);
    memory->bytes -= (long long)size;
    vd_quota_refund(memory->buffers, size);
}
