#include "ps/parameters/outline.h"

#include <inttypes.h>
#include <string.h>

#include "ps/tables/table.h"

enum { MAX_NAME_BYTES = 1024 };

static vd_code outline_table(const Varden__V1__Declaration *declaration, vd_outline *out,
                             vd_error *err)
{
    int64_t shards = declaration->table->shards;
    if (out->dtype != VD_F32 || declaration->n_shape != 1 || declaration->shape[0] < 1 ||
        declaration->shape[0] > VD_TABLE_MAX_WIDTH)
        return vd_fail(err, VD_INVALID_ARGUMENT, "a table's rows are 1 to %d float32 values",
                       VD_TABLE_MAX_WIDTH);
    if (shards < 0 || shards > VD_TABLE_MAX_SHARDS)
        return vd_fail(err, VD_INVALID_ARGUMENT, "a table has 1 to %d shards, not %" PRId64,
                       VD_TABLE_MAX_SHARDS, shards);
    out->width = declaration->shape[0];
    out->shape = *VD_SHAPE(-1, out->width);
    out->parts = shards ? (int)shards : VD_DEFAULT_TABLE_SHARDS;
    return VD_OK;
}

static vd_code outline_variable(const Varden__V1__Declaration *declaration, vd_outline *out,
                                vd_error *err)
{
    if (!vd_dtype_size(out->dtype) || !vd_dtype_is_plain(out->dtype))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "pull and push carry numbers and bools, not the type %s (%d)",
                       vd_dtype_name(out->dtype), (int)out->dtype);
    for (size_t i = 0; i < declaration->n_shape; i++)
        VD_TRY(vd_shape_push(&out->shape, declaration->shape[i], err));
    int64_t count;
    VD_TRY(vd_shape_count(&out->shape, &count, err));
    out->rows = out->shape.rank ? out->shape.dims[0] : 1;
    out->width = out->shape.rank ? vd_shape_product(&out->shape, 1, out->shape.rank) : 1;
    out->parts = vd_part_count(out->dtype, &out->shape);
    return VD_OK;
}

vd_code vd_outline_declared(const Varden__V1__Declaration *declaration, vd_outline *out,
                            vd_error *err)
{
    if (!declaration || !declaration->name[0] || strlen(declaration->name) > MAX_NAME_BYTES)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A parameter needs a name of 1 to %d bytes",
                       MAX_NAME_BYTES);
    *out = (vd_outline){declaration->name, (vd_dtype)declaration->type, declaration->table != NULL};
    vd_code rc = (declaration->table ? outline_table : outline_variable)(declaration, out, err);
    out->row_bytes = (size_t)out->width * vd_dtype_size(out->dtype);
    return vd_error_wrap(err, rc, "Parameter '%s'", out->name);
}

vd_code vd_outline_placed(const Varden__V1__Parameter *parameter, int servers, vd_outline *out,
                          vd_error *err)
{
    VD_TRY(vd_outline_declared(parameter ? parameter->declaration : NULL, out, err));
    /* A graph may have kept a large variable whole. */
    if (!out->is_table && parameter->n_servers == 1)
        out->parts = 1;
    bool fits = parameter->n_servers == (size_t)out->parts;
    for (int k = 0; fits && k < out->parts; k++)
        fits = parameter->servers[k] < (uint32_t)servers;
    out->servers = parameter->servers;
    return fits ? VD_OK
                : vd_fail(err, VD_INVALID_ARGUMENT,
                          "The parts of '%s' do not fit its shape and a cluster of %d servers",
                          out->name, servers);
}

vd_shape vd_outline_part_shape(const vd_outline *outline, int part)
{
    return outline->parts == 1 ? outline->shape
                               : vd_part_shape(&outline->shape, outline->parts, part);
}

vd_shape vd_outline_rows_shape(const vd_outline *outline, int64_t count)
{
    vd_shape shape = outline->shape;
    shape.dims[0] = count;
    return shape;
}

vd_code vd_outline_no_such_row(const vd_outline *outline, int64_t id, vd_error *err)
{
    return vd_fail(err, VD_INVALID_ARGUMENT,
                   "Row %" PRId64 " is out of range: '%s' has %" PRId64 " rows", id, outline->name,
                   outline->rows);
}

vd_code vd_outline_check_access(const vd_outline *outline, bool by_ids, vd_error *err)
{
    if (by_ids && outline->shape.rank == 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "'%s' is a scalar, and has no rows",
                       outline->name);
    if (!by_ids && outline->is_table)
        return vd_fail(err, VD_INVALID_ARGUMENT, "'%s' is a table, and needs ids", outline->name);
    return VD_OK;
}
