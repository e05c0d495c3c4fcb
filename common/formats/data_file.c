#include "common/formats/data_file.h"

#include <errno.h>
#include <string.h>

#include "common/memory.h"

enum { FIRST_CAPACITY = 1 << 16 };

static vd_code fail_with_errno(const char *path, vd_error *err)
{
    vd_code code = errno == ENOENT   ? VD_NOT_FOUND
                   : errno == EACCES ? VD_PERMISSION_DENIED
                                     : VD_INVALID_ARGUMENT;
    return vd_fail(err, code, "cannot read %s: %s", path, strerror(errno));
}

static vd_code read_all(gzFile stream, const char *path, size_t limit, vd_data_file *file,
                        vd_error *err)
{
    size_t capacity = 0;
    do {
        capacity = VD_MIN(limit, VD_MAX(2 * capacity, FIRST_CAPACITY));
        uint8_t *grown = realloc(file->bytes, capacity + 1);
        if (!grown)
            return vd_fail(err, VD_RESOURCE_EXHAUSTED, "%s does not fit in memory", path);
        file->bytes = grown;
        file->size += gzfread(grown + file->size, 1, capacity - file->size, stream);
    } while (file->size == capacity && capacity < limit);
    return vd_data_stream_check(stream, path, err);
}

vd_code vd_data_stream_check(gzFile stream, const char *path, vd_error *err)
{
    int problem;
    gzerror(stream, &problem);
    if (problem == Z_ERRNO)
        return fail_with_errno(path, err);
    if (problem != Z_OK)
        return vd_fail(err, VD_DATA_LOSS, "%s is %s", path,
                       problem == Z_BUF_ERROR ? "truncated: its gzip stream ends early"
                                              : "damaged: its gzip stream does not decode");
    return VD_OK;
}

vd_code vd_data_stream_open(const char *path, gzFile *out, vd_error *err)
{
    *out = gzopen(path, "rbe");
    return *out ? VD_OK : fail_with_errno(path, err);
}

vd_code vd_data_file_read(const char *path, size_t limit, vd_data_file *out, vd_error *err)
{
    gzFile stream;
    VD_TRY(vd_data_stream_open(path, &stream, err));
    vd_data_file file = {0};
    vd_code rc = read_all(stream, path, limit, &file, err);
    gzclose(stream);
    if (rc == VD_OK)
        *out = file;
    else
        free(file.bytes);
    return rc;
}
