#include "deploy/tabular/source.h"

#include <string.h>

enum { SAMPLE_ROWS = 200 };

static bool looks_like_libsvm(vd_source *source)
{
    vd_error ignored;
    vd_libsvm_row *row = &source->sparse;
    int fitting = 0, others = 0;
    for (int i = 0; i < SAMPLE_ROWS; i++) {
        vd_code rc = vd_libsvm_next(source->lines, row, &ignored);
        if (!row->line)
            break;
        others += rc != VD_OK && !row->entries.count;
        fitting += row->entries.count > 0;
    }
    return fitting > others;
}

/* Stops at a row that cannot be parsed, perhaps only because the separator is wrong. */
static vd_code take_sample(vd_source *source, char separator, vd_rows *sample, vd_error *err)
{
    vd_lines_rewind(source->lines, false);
    vd_csv *csv = vd_csv_new(source->lines, separator);
    vd_code rc = VD_OK;
    vd_row row;
    while (sample->count < SAMPLE_ROWS && (rc = vd_csv_next(csv, &row, err)) == VD_OK &&
           row.count) {
        const char **cells = vd_arena_alloc(source->arena, row.count, sizeof *cells);
        for (size_t i = 0; i < row.count; i++)
            cells[i] = vd_arena_strdup(source->arena, row.cells[i]);
        VD_ARENA_PUSH(source->arena, sample, (vd_row){row.line, row.count, cells});
    }
    vd_csv_free(csv);
    return rc;
}

/* How many rows have the commonest width above 1. */
static size_t count_regular(const vd_rows *sample, size_t *width)
{
    size_t most = 0;
    *width = 1;
    for (size_t i = 0; i < sample->count; i++) {
        size_t own = sample->items[i].count, alike = 0;
        for (size_t j = 0; j < sample->count; j++)
            alike += sample->items[j].count == own;
        if (own > 1 && alike > most) {
            most = alike;
            *width = own;
        }
    }
    return most;
}

static vd_code choose_separator(vd_source *source, const vd_dialect *dialect, char *separator,
                                vd_error *err)
{
    if (dialect->separator) {
        *separator = VD_SEPARATORS[dialect->separator - 1];
    } else {
        *separator = ',';
        size_t most = 0, width;
        for (const char *tried = VD_SEPARATORS; *tried; tried++) {
            vd_rows sample = {0};
            bool is_sound = take_sample(source, *tried, &sample, err) == VD_OK;
            size_t merit = count_regular(&sample, &width) * (is_sound ? 2 : 1);
            if (merit > most) {
                most = merit;
                *separator = *tried;
            }
        }
    }
    /* The end of the head may cut a quoted field. Any real fault is met again when reading. */
    vd_code rc = take_sample(source, *separator, &source->sample, err);
    if (source->sample.count > 1)
        return VD_OK;
    VD_TRY(rc);
    return source->sample.count ? VD_OK
                                : vd_fail(err, VD_INVALID_ARGUMENT, "%s is empty", source->path);
}

static vd_decimal detect_decimal(const vd_rows *sample, char separator)
{
    bool needs_point = false, needs_comma = false;
    for (const vd_row *row = sample->items; row < sample->items + sample->count; row++) {
        for (size_t i = 0; i < row->count; i++) {
            bool point = vd_cell_number(row->cells[i], VD_DECIMAL_POINT, &(double){0});
            bool comma = vd_cell_number(row->cells[i], VD_DECIMAL_COMMA, &(double){0});
            needs_point |= point && !comma;
            needs_comma |= comma && !point;
        }
    }
    if (needs_comma)
        return needs_point ? VD_DECIMAL_UNKNOWN : VD_DECIMAL_COMMA;
    return needs_point || separator == ',' ? VD_DECIMAL_POINT : VD_DECIMAL_UNKNOWN;
}

static size_t count_filled(const vd_row *row)
{
    size_t filled = 0;
    for (size_t i = 0; i < row->count; i++)
        filled += *row->cells[i] != '\0';
    return filled;
}

/* Spreadsheets pad a title with separators, so its width alone does not give it away. */
static size_t find_first_full(const vd_source *source)
{
    const vd_rows *sample = &source->sample;
    size_t fullest = 0;
    for (size_t i = 0; i < sample->count; i++) {
        if (sample->items[i].count == source->width)
            fullest = VD_MAX(fullest, count_filled(&sample->items[i]));
    }
    size_t first = 0;
    while (first + 1 < sample->count && (sample->items[first].count != source->width ||
                                         2 * count_filled(&sample->items[first]) <= fullest))
        first++;
    return first;
}

vd_code vd_source_open(vd_source *source, const char *path, const vd_dialect *dialect,
                       vd_error *err)
{
    *source = (vd_source){.path = path, .arena = vd_arena_new()};
    VD_TRY(vd_lines_open(path, &source->lines, err));
    source->is_libsvm = !dialect->separator && looks_like_libsvm(source);
    if (!source->is_libsvm) {
        char separator;
        VD_TRY(choose_separator(source, dialect, &separator, err));
        count_regular(&source->sample, &source->width);
        source->first_full = find_first_full(source);
        source->decimal = dialect->decimal ? (vd_decimal)dialect->decimal
                                           : detect_decimal(&source->sample, separator);
        source->csv = vd_csv_new(source->lines, separator);
    }
    vd_lines_rewind(source->lines, true);
    return VD_OK;
}

void vd_source_end(vd_source *source)
{
    vd_csv_free(source->csv);
    vd_lines_free(source->lines);
    free(source->sparse.entries.items);
    vd_unref(source->arena);
    *source = (vd_source){0};
}

static bool is_phrase(const vd_source *source, const vd_row *row)
{
    if (row->count == source->width || count_filled(row) > 1)
        return false;
    return !strncmp(row->cells[0], "sep=", 4) ||
           (row->count == 1 && source->width > 2 &&
            !vd_cell_number(row->cells[0], source->decimal, &(double){0}));
}

void vd_source_set_header(vd_source *source, const vd_row *header)
{
    source->header = header;
    if (header) {
        source->width = header->count;
        source->first_line = header->line + 1;
        return;
    }
    size_t first = 0;
    while (first < source->first_full && is_phrase(source, &source->sample.items[first]))
        first++;
    source->first_line = source->sample.items[first].line;
}

vd_code vd_source_next(vd_source *source, bool *more, vd_error *err)
{
    if (source->is_libsvm) {
        VD_TRY(vd_libsvm_next(source->lines, &source->sparse, err));
        *more = source->sparse.line;
        return VD_OK;
    }
    vd_row *row = &source->row;
    do
        VD_TRY(vd_csv_next(source->csv, row, err));
    while (row->count && row->line < source->first_line);
    *more = row->count;
    if (row->count && row->count != source->width)
        return vd_fail_at(err, source->path, row->line, "the row has %zu field%s, but %s %zu",
                          row->count, row->count == 1 ? "" : "s",
                          source->header ? "the header has" : "the other rows have", source->width);
    return VD_OK;
}

int64_t vd_source_line(const vd_source *source)
{
    return source->is_libsvm ? source->sparse.line : source->row.line;
}
