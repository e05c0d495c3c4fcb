#include "common/formats/records.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "common/formats/checksum.h"
#include "common/formats/files.h"
#include "common/machine.h"

enum { FIRST_RUN = 1 << 16 };

struct vd_records {
    vd_record_format format;
    char *path;
    FILE *stream;
    int64_t file_size, position;
};

static ssize_t read_gzip(void *gzip, char *to, size_t size)
{
    int count = gzread(gzip, to, (unsigned)VD_MIN(size, FIRST_RUN)), problem;
    gzerror(gzip, &problem);
    if (count > 0 || problem == Z_OK)
        return count;
    errno = problem == Z_ERRNO ? errno : EBADMSG;
    return -1;
}

static int seek_gzip(void *gzip, off64_t *offset, int whence)
{
    *offset = gzseek(gzip, *offset, whence);
    return *offset < 0 ? -1 : 0;
}

static int close_gzip(void *gzip)
{
    return gzclose(gzip) == Z_OK ? 0 : EOF;
}

static FILE *open_gzip(int fd)
{
    gzFile gzip = gzdopen(fd, "rb");
    cookie_io_functions_t functions = {read_gzip, NULL, seek_gzip, close_gzip};
    return gzip ? fopencookie(gzip, "rb", functions) : NULL;
}

vd_code vd_records_open(const vd_record_format *format, const char *path, vd_records **out,
                        vd_error *err)
{
    vd_input_file file;
    VD_TRY(vd_input_file_open(path, &file, err));
    FILE *stream = format->is_gzipped ? open_gzip(file.fd) : fdopen(file.fd, "rb");
    if (!stream)
        vd_out_of_memory();
    *out = VD_NEW(vd_records);
    **out = (vd_records){*format, vd_strdup(path), stream, (int64_t)file.size};
    return VD_OK;
}

void vd_records_close(vd_records *records)
{
    if (!records)
        return;
    fclose(records->stream);
    free(records->path);
    free(records);
}

static vd_code ended(const vd_records *r, vd_error *err)
{
    if (!ferror(r->stream))
        return vd_fail(err, VD_OUT_OF_RANGE, "%s has no more records", r->path);
    return errno == EBADMSG ? vd_file_damaged(err, r->path, "its gzip stream does not decode")
                            : vd_file_error(err, "read", r->path);
}

/* Memory grows as the bytes arrive, since `size` may be a lie. */
static vd_code read_bytes(vd_records *r, uint64_t size, vd_string *record, vd_error *err)
{
    record->size = 0;
    do {
        size_t run = VD_MIN(size - record->size, VD_MAX(record->size, FIRST_RUN));
        char *grown =
            vd_machine_has_room(run) ? realloc(record->data, record->size + run + 1) : NULL;
        if (!grown)
            return vd_fail(err, VD_RESOURCE_EXHAUSTED, "A record of %s is too large", r->path);
        record->data = grown;
        size_t count = fread(grown + record->size, 1, run, r->stream);
        record->size += count;
        grown[record->size] = '\0';
        if (count < run)
            return ended(r, err);
    } while (record->size < size);
    return VD_OK;
}

static vd_code next_line(vd_records *r, vd_string *line, int64_t *position, vd_error *err)
{
    size_t capacity = 0;
    ssize_t length;
    do {
        if ((length = getline(&line->data, &capacity, r->stream)) < 0) {
            vd_string_set(line, NULL, 0);
            return feof(r->stream) ? ended(r, err) : vd_file_error(err, "read", r->path);
        }
    } while (++r->position <= r->format.header);
    for (ssize_t i = 0; i < length; i++)
        if (line->data[i] != '\r' && line->data[i] != '\n')
            line->data[line->size++] = line->data[i];
    line->data[line->size] = '\0';
    *position = r->position;
    return VD_OK;
}

static vd_code next_fixed(vd_records *r, vd_string *record, int64_t *position, vd_error *err)
{
    const vd_record_format *f = &r->format;
    int64_t start, room = f->is_gzipped ? INT64_MAX : r->file_size - f->footer;
    if (__builtin_mul_overflow(r->position, f->hop, &start) ||
        __builtin_add_overflow(start, f->header, &start) || start > room || f->size > room - start)
        return ended(r, err);
    if ((r->position == 0 || f->hop != f->size) && fseeko(r->stream, start, SEEK_SET) != 0)
        return vd_file_error(err, "read", r->path);
    *position = r->position++;
    return read_bytes(r, (uint64_t)f->size, record, err);
}

/* `size` bytes and their checksum. As in TensorFlow, a file may end within a record's first piece.
 */
static vd_code read_checked(vd_records *r, uint64_t size, bool is_first, vd_string *piece,
                            vd_error *err)
{
    uint32_t crc;
    vd_code rc = read_bytes(r, size, piece, err);
    if (rc == VD_OK && fread(&crc, sizeof crc, 1, r->stream) != 1)
        rc = ended(r, err);
    if (rc == VD_OUT_OF_RANGE && !is_first)
        return vd_file_damaged(err, r->path, "truncated record");
    VD_TRY(rc);
    if (crc != vd_crc_mask(vd_crc32c(0, piece->data, piece->size)))
        return vd_file_damaged(err, r->path, "corrupted record");
    r->position += (int64_t)(size + sizeof crc);
    return VD_OK;
}

static vd_code next_tf_record(vd_records *r, vd_string *record, int64_t *position, vd_error *err)
{
    uint64_t size;
    *position = r->position;
    VD_TRY(read_checked(r, sizeof size, true, record, err));
    memcpy(&size, record->data, sizeof size);
    return read_checked(r, size, false, record, err);
}

vd_code vd_records_next(vd_records *r, vd_string *record, int64_t *position, vd_error *err)
{
    free(record->data);
    *record = (vd_string){0};
    if (r->format.kind == VD_TEXT_LINES)
        return next_line(r, record, position, err);
    if (r->format.kind == VD_FIXED_RECORDS)
        return next_fixed(r, record, position, err);
    if (r->format.kind == VD_TF_RECORDS)
        return next_tf_record(r, record, position, err);
    *position = r->position++;
    return *position ? ended(r, err) : read_bytes(r, (uint64_t)r->file_size, record, err);
}
