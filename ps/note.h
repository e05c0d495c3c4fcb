/* Immutable bytes under a name in a store, which snapshots keep beside the variables and tables:
 * the declarations of pull and push. Installing a snapshot replaces them all, so whoever caches
 * what a note says watches its `removed` flag. Any thread. */
#ifndef VD_PS_NOTE_H
#define VD_PS_NOTE_H

#include <stdint.h>

#include "ps/store.h"

typedef struct {
    vd_resource resource;
    size_t size;
    uint8_t bytes[];
} vd_note;

extern const vd_class vd_note_class;

/* Copies the names and the bytes. */
vd_note *vd_note_new(const char *container, const char *name, const void *bytes, size_t size);

#endif
