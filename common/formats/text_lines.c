#include "common/formats/text_lines.h"

#include <string.h>
#include <utf8proc.h>

#include "common/formats/data_file.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
enum { CHUNK = 1 << 16, HEAD = 4 << 20 };

struct vd_lines {
    const char *path;
    gzFile stream;
    char *bytes; /* Followed by a NUL. */
    size_t size, capacity, next;
    bool keeps_head, has_ended;
    int64_t number;
    char *line;
};

vd_code vd_lines_open(const char *path, vd_lines **out, vd_error *err)
{
    gzFile stream;
    VD_TRY(vd_data_stream_open(path, &stream, err));
    *out = VD_NEW(vd_lines);
    **out = (vd_lines){path, stream, vd_strdup(""), .keeps_head = true};
    return VD_OK;
}

void vd_lines_free(vd_lines *lines)
{
    if (!lines)
        return;
    gzclose(lines->stream);
    free(lines->bytes);
    free(lines->line);
    free(lines);
}

void vd_lines_rewind(vd_lines *lines, bool for_good)
{
    lines->next = 0;
    lines->number = 0;
    lines->keeps_head = !for_good;
}

static vd_code read_more(vd_lines *lines, vd_error *err)
{
    if (!lines->keeps_head && lines->next) {
        lines->size -= lines->next;
        memmove(lines->bytes, lines->bytes + lines->next, lines->size);
        lines->next = 0;
    }
    if (lines->size + CHUNK >= lines->capacity) {
        lines->capacity = 2 * (lines->size + CHUNK);
        lines->bytes = vd_realloc(lines->bytes, lines->capacity, 1);
    }
    size_t got = gzfread(lines->bytes + lines->size, 1, CHUNK, lines->stream);
    lines->size += got;
    lines->bytes[lines->size] = '\0';
    VD_TRY(vd_data_stream_check(lines->stream, lines->path, err));
    lines->has_ended = got < CHUNK; /* Never after a failure, which a rewind must meet again. */
    return VD_OK;
}

/* Reads until the line's end and the byte after it, which may be the rest of a CRLF, are in. */
static vd_code measure_line(vd_lines *lines, size_t *length, vd_error *err)
{
    for (*length = 0;;) {
        *length += strcspn(lines->bytes + lines->next + *length, "\r\n");
        if (*length > VD_MAX_LINE)
            return vd_fail_at(err, lines->path, lines->number + 1, "the line is longer than %d MiB",
                              VD_MAX_LINE >> 20);
        if (lines->next + *length + 1 < lines->size || lines->has_ended)
            return VD_OK;
        VD_TRY(read_more(lines, err));
    }
}

static vd_code refuse_encoding(const vd_lines *lines, const char *fault, vd_error *err)
{
    return vd_fail_at(err, lines->path, lines->number,
                      "%s: save the file as CSV in UTF-8, or convert it with iconv", fault);
}

static vd_code compose(vd_lines *lines, const char *text, size_t length, vd_error *err)
{
    unsigned char bits = 0;
    for (size_t i = 0; i < length; i++)
        bits |= (unsigned char)text[i];
    free(lines->line);
    lines->line = NULL;
    if (bits < 0x80) {
        lines->line = memcpy(vd_alloc(length + 1, 1), text, length);
        return VD_OK;
    }
    return utf8proc_map((const uint8_t *)text, (utf8proc_ssize_t)length, (uint8_t **)&lines->line,
                        UTF8PROC_STABLE | UTF8PROC_COMPOSE) < 0
               ? refuse_encoding(lines, "this is not UTF-8 text", err)
               : VD_OK;
}

vd_code vd_lines_next(vd_lines *lines, char **line, vd_error *err)
{
    *line = NULL;
    if (lines->keeps_head && lines->next > HEAD)
        return VD_OK;
    size_t length;
    VD_TRY(measure_line(lines, &length, err));
    if (lines->next == lines->size)
        return VD_OK;
    const char *start = lines->bytes + lines->next, *end = start + length;
    lines->number++;
    if (!*end && lines->next + length < lines->size)
        return refuse_encoding(lines, "there is a NUL byte, as in UTF-16 or a workbook", err);
    lines->next += length + (*end != '\0') + (*end == '\r' && end[1] == '\n');

    /* Files that were joined together have a mark at the start of each. */
    if (!strncmp(start, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
        start += strlen(BYTE_ORDER_MARK);
    VD_TRY(compose(lines, start, (size_t)(end - start), err));
    *line = lines->line;
    return VD_OK;
}

int64_t vd_lines_number(const vd_lines *lines)
{
    return lines->number;
}

const char *vd_lines_path(const vd_lines *lines)
{
    return lines->path;
}
