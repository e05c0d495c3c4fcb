/* The type, shape and parts of a parameter, checked and ready for arithmetic. For servers and
 * clients. */
#ifndef VD_PS_PARAMETERS_OUTLINE_H
#define VD_PS_PARAMETERS_OUTLINE_H

#include "common/layout.h"
#include "proto/varden/parameters.pb-c.h"

/* Borrows from the message that it is made from. */
typedef struct {
    const char *name;
    vd_dtype dtype;
    bool is_table;
    vd_shape shape; /* [-1, width] for a table. */
    int64_t rows;   /* Of a variable. A scalar has one. */
    int64_t width;  /* Elements in a row. */
    size_t row_bytes;
    int parts;
    const uint32_t *servers; /* Of each part. */
} vd_outline;

/* With the parts that a new one gets, and no servers. */
VD_NODISCARD vd_code vd_outline_declared(const Varden__V1__Declaration *declaration,
                                         vd_outline *out, vd_error *err);
VD_NODISCARD vd_code vd_outline_placed(const Varden__V1__Parameter *parameter, int servers,
                                       vd_outline *out, vd_error *err);

/* Of a variable. `part` may be the number of parts, for the end. */
static inline int64_t vd_outline_first_row(const vd_outline *outline, int part)
{
    return vd_part_first_row(outline->rows, outline->parts, part);
}

vd_shape vd_outline_part_shape(const vd_outline *outline, int part);

/* Of `count` rows. Not for a scalar. */
vd_shape vd_outline_rows_shape(const vd_outline *outline, int64_t count);

/* -1 for a row that a variable lacks. */
static inline int vd_outline_part_of(const vd_outline *outline, int64_t id)
{
    if (outline->is_table)
        return vd_shard_of_id(id, outline->parts);
    return id < 0 || id >= outline->rows ? -1 : vd_part_of_row(outline->rows, outline->parts, id);
}

vd_code vd_outline_no_such_row(const vd_outline *outline, int64_t id, vd_error *err);

/* Refuses a scalar by ids, and a table without. */
VD_NODISCARD vd_code vd_outline_check_access(const vd_outline *outline, bool by_ids, vd_error *err);

#endif
