#include "common/arena.h"

#include <stdalign.h>
#include <stdio.h>
#include <string.h>

enum { ALIGNMENT = 16, FIRST_BLOCK = 896, LARGEST_BLOCK = 64 << 10 };

typedef struct block {
    struct block *next;
    alignas(ALIGNMENT) char bytes[];
} block;

struct vd_arena {
    vd_object base;
    block *blocks;
    char *next;
    size_t left, block_size;
    VD_VEC(void *) kept;
};

static void destroy(vd_object *object)
{
    vd_arena *arena = (vd_arena *)object;
    for (size_t i = 0; i < arena->kept.count; i++)
        vd_unref(arena->kept.items[i]);
    free(arena->kept.items);
    for (block *b = arena->blocks, *next; b; b = next) {
        next = b->next;
        free(b);
    }
    free(arena);
}

static const vd_class arena_class = {"arena", destroy};

vd_arena *vd_arena_new(void)
{
    vd_arena *arena = VD_NEW(vd_arena);
    vd_object_init(&arena->base, &arena_class);
    arena->block_size = FIRST_BLOCK;
    return arena;
}

static char *add_block(vd_arena *arena, size_t size)
{
    block *b = malloc(sizeof *b + size);
    if (!b)
        return NULL;
    b->next = arena->blocks;
    arena->blocks = b;
    return b->bytes;
}

void *vd_arena_try_alloc(vd_arena *arena, size_t size)
{
    if (size > PTRDIFF_MAX / 2)
        return NULL;
#ifdef VD_FUZZING
    /* A sanitizer sees no overflow within a block. */
    return add_block(arena, size);
#endif
    size = (VD_MAX(size, 1) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (size > arena->left) {
        if (size > arena->block_size / 4)
            return add_block(arena, size);
        char *fresh = add_block(arena, arena->block_size);
        if (!fresh)
            return NULL;
        arena->next = fresh;
        arena->left = arena->block_size;
        arena->block_size = VD_MIN(2 * arena->block_size, (size_t)LARGEST_BLOCK);
    }
    void *memory = arena->next;
    arena->next += size;
    arena->left -= size;
    return memory;
}

void *vd_arena_alloc(vd_arena *arena, size_t count, size_t size)
{
    size_t bytes;
    void *memory =
        __builtin_mul_overflow(count, size, &bytes) ? NULL : vd_arena_try_alloc(arena, bytes);
    if (!memory)
        vd_out_of_memory();
    return memset(memory, 0, bytes);
}

void *vd_arena_grow(vd_arena *arena, const void *items, size_t count, size_t capacity, size_t size)
{
    void *grown = vd_arena_alloc(arena, capacity, size);
    return count ? memcpy(grown, items, count * size) : grown;
}

void *vd_arena_copy(vd_arena *arena, const void *data, size_t size)
{
    return vd_arena_grow(arena, data, size, size, 1);
}

char *vd_arena_strndup(vd_arena *arena, const char *text, size_t length)
{
    return vd_arena_grow(arena, text, length, length + 1, 1);
}

char *vd_arena_strdup(vd_arena *arena, const char *text)
{
    return vd_arena_strndup(arena, text, strlen(text));
}

char *vd_arena_format(vd_arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    char *text = vd_arena_alloc(arena, size, 1);
    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

void vd_arena_keep(vd_arena *arena, void *object)
{
    VD_PUSH(&arena->kept, vd_ref(object));
}
