/* The inside of an image, for the code that writes one out or reads one in. */
#ifndef VD_PS_STORAGE_IMAGE_ITEMS_H
#define VD_PS_STORAGE_IMAGE_ITEMS_H

#include "common/arena.h"
#include "ps/note.h"
#include "ps/storage/image.h"
#include "ps/tables/table_image.h"
#include "ps/var.h"

/* Its names and references belong to the image's arena. */
typedef struct {
    const vd_class *class; /* Of the resource: a variable of either class, a table or a note. */
    const char *container, *name;

    vd_tensor *value; /* A variable's, and so is the next. */
    vd_var_part part;
    vd_table_image *frozen;  /* A table's, in an image that was taken. */
    vd_table_loader *loader; /* A table's, finished, in one that was loaded. */
    vd_note *note;
} vd_image_item;

struct vd_image {
    vd_object base;
    vd_arena *arena;
    vd_buffers *buffers; /* For the tables that installing it makes. */
    VD_VEC(vd_image_item) items;
};

/* Empty, for its maker to fill. `buffers` may be NULL. */
vd_image *vd_image_new(vd_buffers *buffers);

/* Copies the item's names, and takes over its references. */
void vd_image_add(vd_image *image, vd_image_item item);

/* Adds what a variable, table or note holds now. False if it is not initialized. */
bool vd_image_add_resource(vd_image *image, vd_resource *resource);

/* Tables move between memory and files in chunks of this size. */
enum { VD_IMAGE_CHUNK_BYTES = 1 << 20 };

/* Fills `to` with the next bytes of a column. Columns are asked for in order, each in one go or
 * in several. */
typedef vd_code vd_column_reader(void *context, const vd_table_column_info *column, uint64_t offset,
                                 void *to, size_t size, vd_error *err);

/* Reads all columns but the first into `loader`, and finishes it. */
VD_NODISCARD vd_code vd_image_fill_table(vd_table_loader *loader, vd_column_reader *read,
                                         void *context, vd_error *err);

#endif
