#include "ps/note.h"

#include <string.h>

#include "common/memory.h"

static void destroy(vd_object *object)
{
    vd_resource_finish((vd_resource *)object);
    free(object);
}

const vd_class vd_note_class = {"VardenNote", destroy};

vd_note *vd_note_new(const char *container, const char *name, const void *bytes, size_t size)
{
    vd_note *note = vd_alloc(1, sizeof *note + size);
    vd_resource_init(&note->resource, &vd_note_class, container, name);
    note->size = size;
    if (size)
        memcpy(note->bytes, bytes, size);
    return note;
}
