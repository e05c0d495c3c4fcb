#include "common/formats/idx.h"

#include <string.h>

#include "common/formats/data_file.h"
#include "common/memory.h"

enum { UNSIGNED_BYTES = 0x08, WORD = 4 };

static size_t header_size(int rank)
{
    return WORD * (1 + (size_t)rank);
}

static vd_code parse_header(const char *path, const vd_data_file *file, vd_shape *shape,
                            vd_error *err)
{
    const uint8_t *bytes = file->bytes;
    if (file->size >= WORD && (bytes[0] || bytes[1] || !bytes[3] || bytes[3] > VD_MAX_RANK))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "%s is not an IDX file: it starts with %02x %02x %02x %02x", path, bytes[0],
                       bytes[1], bytes[2], bytes[3]);
    if (file->size < WORD || file->size < header_size(bytes[3]))
        return vd_fail(err, VD_DATA_LOSS, "%s is truncated: it ends inside the IDX header", path);
    if (bytes[2] != UNSIGNED_BYTES)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "%s has the IDX type 0x%02x, and only unsigned bytes (0x08) are read", path,
                       bytes[2]);
    *shape = (vd_shape){.rank = bytes[3]};
    for (size_t i = WORD; i < header_size(shape->rank); i++)
        shape->dims[i / WORD - 1] = shape->dims[i / WORD - 1] << 8 | bytes[i];
    return VD_OK;
}

static vd_code read_shape(const char *path, vd_shape *shape, vd_error *err)
{
    vd_data_file file;
    VD_TRY(vd_data_file_read(path, header_size(VD_MAX_RANK), &file, err));
    vd_code rc = parse_header(path, &file, shape, err);
    free(file.bytes);
    return rc;
}

vd_code vd_idx_read(const char *path, vd_tensor **out, vd_error *err)
{
    vd_shape shape;
    int64_t count;
    VD_TRY(read_shape(path, &shape, err));
    VD_TRY(vd_error_wrap(err, vd_shape_count(&shape, &count, err), "%s", path));

    /* One byte more shows a file that is too long, and takes zlib as far as the checksum. */
    size_t start = header_size(shape.rank), size = start + (size_t)count;
    vd_data_file file;
    VD_TRY(vd_data_file_read(path, size + 1, &file, err));
    vd_code rc;
    if (file.size < size)
        rc = vd_fail(err, VD_DATA_LOSS, "%s is truncated: the shape %s needs %zu bytes, not %zu",
                     path, VD_SHAPE_TEXT(&shape), size, file.size);
    else if (file.size > size)
        rc = vd_fail(err, VD_DATA_LOSS, "%s is longer than the %zu bytes that its shape %s needs",
                     path, size, VD_SHAPE_TEXT(&shape));
    else
        rc = vd_tensor_new(NULL, VD_U8, &shape, out, err);
    if (rc == VD_OK)
        memcpy((*out)->data, file.bytes + start, (size_t)count);
    free(file.bytes);
    return rc;
}
