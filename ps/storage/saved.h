/* The tensors that stand for variables and tables in a checkpoint: see ps/storage/checkpoint.h. */
#ifndef VD_PS_STORAGE_SAVED_H
#define VD_PS_STORAGE_SAVED_H

#include "common/formats/bundle.h"
#include "ps/storage/image_items.h"

/* One tensor of an item of an image that was taken. */
typedef struct {
    const char *name;
    vd_dtype dtype;
    vd_shape shape;
    const vd_bundle_slice *slice; /* NULL unless the item is a part of a variable. */
} vd_saved_tensor;

/* One for a variable, one for each column of a table, and none for a note. */
int vd_saved_count(const vd_image_item *item);

/* `index` is below that count. What it points to lives in `arena` or in the image. */
VD_NODISCARD vd_code vd_saved_describe(vd_arena *arena, const vd_image_item *item, int index,
                                       vd_saved_tensor *out, vd_error *err);

/* Writes every tensor of the image, as a checkpoint of its own. */
VD_NODISCARD vd_code vd_saved_write_bundle(const char *prefix, const vd_image *image,
                                           vd_error *err);

/* The table that `tensor` is the state of a part of, in `arena`, or NULL if it is no such thing. */
const char *vd_saved_table_name(vd_arena *arena, const vd_bundle *bundle, const char *tensor);

/* What the checkpoint says of a table's part, by the part's name, without reading its rows. */
VD_NODISCARD vd_code vd_saved_table_status(const vd_bundle *bundle, const char *part,
                                           vd_table_status *status, vd_error *err);

/* Reads the saved content of the part `table`, for vd_table_install. It must be of this width and
 * number of shards, and agree with the options and rule that the part has, if it has any. */
VD_NODISCARD vd_code vd_saved_table_read(const vd_bundle *bundle, vd_table *table, int64_t width,
                                         int64_t shards, vd_buffers *buffers, vd_table_loader **out,
                                         vd_error *err);

#endif
