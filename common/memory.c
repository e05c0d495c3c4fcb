#include "common/memory.h"

#include <stdio.h>
#include <string.h>

void vd_out_of_memory(void)
{
    fputs("varden: out of memory\n", stderr);
    abort();
}

static void *or_die(void *memory)
{
    if (!memory)
        vd_out_of_memory();
    return memory;
}

void *vd_alloc(size_t count, size_t size)
{
    return or_die(calloc(VD_MAX(count, 1), VD_MAX(size, 1)));
}

void *vd_realloc(void *old, size_t count, size_t size)
{
    return or_die(reallocarray(old, VD_MAX(count, 1), VD_MAX(size, 1)));
}

char *vd_strdup(const char *text)
{
    return or_die(strdup(text));
}

char *vd_format(const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return or_die(length < 0 ? NULL : text);
}
