#include "common/formats/csv_rows.h"

#include <csv.h>
#include <string.h>

enum { OPTIONS = CSV_REPALL_NL, PARSER_BLOCK = 1 << 16 };

struct vd_csv {
    vd_lines *lines;
    struct csv_parser parser;
    char *text; /* The row's cells, each followed by a NUL. */
    size_t size, capacity, count;
    bool is_whole;
    VD_VEC(const char *) cells;
};

vd_csv *vd_csv_new(vd_lines *lines, char separator)
{
    vd_csv *csv = VD_NEW(vd_csv);
    csv->lines = lines;
    csv_init(&csv->parser, OPTIONS);
    csv_set_delim(&csv->parser, (unsigned char)separator);
    csv_set_blk_size(&csv->parser, PARSER_BLOCK);
    return csv;
}

void vd_csv_free(vd_csv *csv)
{
    if (!csv)
        return;
    csv_free(&csv->parser);
    free(csv->text);
    free(csv->cells.items);
    free(csv);
}

static bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\n';
}

static void on_cell(void *bytes, size_t size, void *context)
{
    vd_csv *csv = context;
    const char *text = size ? bytes : "";
    for (; size && is_space(*text); size--)
        text++;
    while (size && is_space(text[size - 1]))
        size--;
    if (csv->size + size >= csv->capacity) {
        csv->capacity = 2 * (csv->size + size + 1);
        csv->text = vd_realloc(csv->text, csv->capacity, 1);
    }
    memcpy(csv->text + csv->size, text, size);
    csv->size += size;
    csv->text[csv->size++] = '\0';
    csv->count++;
}

static void on_row(int terminator, void *context)
{
    (void)terminator;
    ((vd_csv *)context)->is_whole = true;
}

static bool feed(vd_csv *csv, const char *text, size_t size)
{
    return csv_parse(&csv->parser, text, size, on_cell, on_row, csv) == size;
}

/* A stray quote, as in 5" disk, is text. But once a cell runs over a line end the quotes must be
 * right, or one that was never closed would swallow the rows after it. */
static vd_code parse_row(vd_csv *csv, int64_t *first_line, vd_error *err)
{
    csv->size = csv->count = 0;
    csv->is_whole = false;
    *first_line = vd_lines_number(csv->lines) + 1;
    for (size_t taken = 0; !csv->is_whole;) {
        char *line;
        VD_TRY(vd_lines_next(csv->lines, &line, err));
        if (!line && !taken)
            return VD_OK;
        csv_set_opts(&csv->parser, taken ? OPTIONS | CSV_STRICT : OPTIONS);
        if (!line || taken > VD_MAX_LINE || !feed(csv, line, strlen(line)) || !feed(csv, "\n", 1))
            return vd_fail_at(err, vd_lines_path(csv->lines), *first_line,
                              "a quoted field is not closed properly (a quote inside one is "
                              "written twice)");
        taken += strlen(line) + 1;
    }
    return VD_OK;
}

vd_code vd_csv_next(vd_csv *csv, vd_row *row, vd_error *err)
{
    *row = (vd_row){0};
    do
        VD_TRY(parse_row(csv, &row->line, err));
    while (csv->is_whole && csv->size == csv->count);
    if (csv->count > VD_MAX_COLUMNS)
        return vd_fail_at(err, vd_lines_path(csv->lines), row->line,
                          "the row has %zu fields, and the limit is %d", csv->count,
                          VD_MAX_COLUMNS);
    csv->cells.count = 0;
    for (size_t at = 0; at < csv->size; at += strlen(csv->text + at) + 1)
        VD_PUSH(&csv->cells, csv->text + at);
    row->count = csv->cells.count;
    row->cells = csv->cells.items;
    return VD_OK;
}
