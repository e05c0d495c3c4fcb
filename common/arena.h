/* Memory that is freed all at once, by the last vd_unref. One thread allocates at a time. */
#ifndef VD_COMMON_ARENA_H
#define VD_COMMON_ARENA_H

#include "common/memory.h"
#include "common/object.h"

typedef struct vd_arena vd_arena;

VD_NONNULL_RESULT vd_arena *vd_arena_new(void);

/* Zeroed and aligned to 16 bytes. */
VD_NONNULL_RESULT void *vd_arena_alloc(vd_arena *arena, size_t count, size_t size);
VD_NONNULL_RESULT void *vd_arena_copy(vd_arena *arena, const void *data, size_t size);
VD_NONNULL_RESULT char *vd_arena_strndup(vd_arena *arena, const char *text, size_t length);
VD_NONNULL_RESULT char *vd_arena_strdup(vd_arena *arena, const char *text);
VD_NONNULL_RESULT char *vd_arena_format(vd_arena *arena, const char *format, ...) VD_PRINTF(2, 3);

/* Not zeroed, and NULL when memory runs out. */
void *vd_arena_try_alloc(vd_arena *arena, size_t size);

/* Holds a reference to `object`, such as another arena, for as long as this one lives. */
void vd_arena_keep(vd_arena *arena, void *object);

VD_NONNULL_RESULT void *vd_arena_grow(vd_arena *arena, const void *items, size_t count,
                                      size_t capacity, size_t size);

/* VD_PUSH for a VD_VEC whose items live in the arena. */
#define VD_ARENA_PUSH(arena, vec, ...)                                                             \
    do {                                                                                           \
        if ((vec)->count == (vec)->capacity) {                                                     \
            (vec)->capacity = 2 * (vec)->capacity + 2;                                             \
            (vec)->items = vd_arena_grow(arena, (vec)->items, (vec)->count, (vec)->capacity,       \
                                         sizeof *(vec)->items);                                    \
        }                                                                                          \
        (vec)->items[(vec)->count] = (__VA_ARGS__);                                                \
        (vec)->count++;                                                                            \
    } while (0)

#endif
