/* The whole state of a table part as a few plain tensors, its columns, which are streamed out of a
 * frozen image and into a loader. The first column carries the version of this format. */
#ifndef VD_PS_TABLES_TABLE_IMAGE_H
#define VD_PS_TABLES_TABLE_IMAGE_H

#include "common/digest.h"
#include "ps/tables/table.h"

/* Rows come in no particular order, but in the same one in each column. */
typedef enum {
    VD_TABLE_STATE,          /* int64 [fixed]: the version, spec, rule, step and counts. */
    VD_TABLE_IDS,            /* int64 [rows] */
    VD_TABLE_VALUES,         /* float [rows, width] */
    VD_TABLE_SLOTS,          /* float [rows, slots * width] */
    VD_TABLE_STEPS,          /* int64 [rows, 1 if the part evicts, else 0] */
    VD_TABLE_PENDING_IDS,    /* int64 [pending] */
    VD_TABLE_PENDING_COUNTS, /* int64 [pending, 1] */
    VD_TABLE_PENDING_STEPS,  /* int64 [pending, 1] */
    VD_TABLE_COLUMNS,
} vd_table_column;

typedef struct {
    const char *name; /* A constant, such as "ids". */
    vd_dtype dtype;
    vd_shape shape;
    uint64_t bytes; /* Often zero. */
} vd_table_column_info;

/* Immutable, for any thread, and ended with vd_unref. It outlives its part. */
typedef struct vd_table_image vd_table_image;

/* NULL if the part is not initialized. Copies no rows: updates go on, and copy the pages that they
 * touch while an image holds them. */
vd_table_image *vd_table_freeze(vd_table *table);

vd_table_status vd_table_image_status(const vd_table_image *image);
vd_table_column_info vd_table_image_column(const vd_table_image *image, vd_table_column column);

/* Copies any range of a column's bytes, which must lie inside it. */
void vd_table_image_read(const vd_table_image *image, vd_table_column column, uint64_t offset,
                         size_t size, void *out);

/* Of the rows with their slots, the initial values, and what admission and eviction go by. It does
 * not depend on the order of rows. */
vd_digest vd_table_image_digest(const vd_table_image *image);

/* Builds a part's content aside. For one thread at a time, and ended with vd_unref. Columns may
 * hold anything: what makes no sense is VD_DATA_LOSS. */
typedef struct vd_table_loader vd_table_loader;

/* `state` is the whole of the first column. */
VD_NODISCARD vd_code vd_table_loader_new(vd_buffers *buffers, const void *state, size_t size,
                                         vd_table_loader **out, vd_error *err);

/* What the state says that the part, and each column, must be. */
vd_table_status vd_table_loader_status(const vd_table_loader *loader);
vd_table_column_info vd_table_loader_column(const vd_table_loader *loader, vd_table_column column);

/* Appends bytes to a column other than the first, in pieces of any size and in any order of
 * columns. */
VD_NODISCARD vd_code vd_table_loader_write(vd_table_loader *loader, vd_table_column column,
                                           const void *data, size_t size, vd_error *err);

/* Checks that the columns are whole, and indexes the rows. After a failure, only vd_unref. */
VD_NODISCARD vd_code vd_table_loader_finish(vd_table_loader *loader, vd_error *err);

/* Moves the content of a finished loader into `table`, in place of whatever that held. */
void vd_table_install(vd_table *table, vd_table_loader *loader);

#endif
