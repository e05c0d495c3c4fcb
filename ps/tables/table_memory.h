/* Where the memory of a table part comes from, and the lock under which it may be swapped. */
#ifndef VD_PS_TABLES_TABLE_MEMORY_H
#define VD_PS_TABLES_TABLE_MEMORY_H

#include <pthread.h>
#include <stdint.h>

#include "common/buffers.h"
#include "common/error.h"
#include "common/object.h"

/* Reference-counted: ended with vd_unref. Any thread. */
typedef struct {
    vd_object base;
    vd_buffers *buffers;
    atomic_llong bytes;     /* Taken and not given back. */
    pthread_rwlock_t guard; /* Readers share it. A writer takes it only for a moment. */
} vd_table_memory;

/* A lock that overlapping readers cannot keep from a writer. With one writer, the readers that wait
 * still get in each time that it lets go. */
void vd_table_lock_init(pthread_rwlock_t *lock);

/* `buffers` may be NULL. */
vd_table_memory *vd_table_memory_new(vd_buffers *buffers);

/* Not zeroed, and counted toward the task's limit. `out_pointer` is the address of any pointer. A
 * block, or NULL, goes back with the size that it was taken with. */
VD_NODISCARD vd_code vd_table_take(vd_table_memory *memory, size_t size, void *out_pointer,
                                   vd_error *err);
void vd_table_give(vd_table_memory *memory, void *block, size_t size);

static inline void vd_table_exclude(vd_table_memory *memory)
{
    pthread_rwlock_wrlock(&memory->guard);
}

static inline void vd_table_readmit(vd_table_memory *memory)
{
    pthread_rwlock_unlock(&memory->guard);
}

#endif
