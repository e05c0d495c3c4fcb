/* Allocation for bookkeeping. These never return NULL: running out here ends the process. Memory
 * whose size is a number from a peer or a file must be a tensor or a checked malloc instead. */
#ifndef VD_COMMON_MEMORY_H
#define VD_COMMON_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "common/error.h"

#define VD_NONNULL_RESULT __attribute__((returns_nonnull))
#define VD_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define VD_MIN(a, b) ((a) < (b) ? (a) : (b))
#define VD_MAX(a, b) ((a) > (b) ? (a) : (b))
#define VD_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* All are released with free(). vd_alloc zeroes. */
VD_NONNULL_RESULT void *vd_alloc(size_t count, size_t size);
VD_NONNULL_RESULT void *vd_realloc(void *old, size_t count, size_t size);
VD_NONNULL_RESULT char *vd_strdup(const char *text);
VD_NONNULL_RESULT char *vd_format(const char *format, ...) VD_PRINTF(1, 2);
_Noreturn void vd_out_of_memory(void);
#define VD_NEW(type) ((type *)vd_alloc(1, sizeof(type)))

/* A growable array that starts zeroed. Its owner frees `items`. */
#define VD_VEC(type)                                                                               \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }

#define VD_PUSH(vec, ...)                                                                          \
    do {                                                                                           \
        if ((vec)->count == (vec)->capacity) {                                                     \
            (vec)->capacity = 2 * (vec)->capacity + 4;                                             \
            (vec)->items = vd_realloc((vec)->items, (vec)->capacity, sizeof *(vec)->items);        \
        }                                                                                          \
        (vec)->items[(vec)->count] = (__VA_ARGS__);                                                \
        (vec)->count++;                                                                            \
    } while (0)

#endif
