#include "deploy/tabular/headers.h"

#include <strings.h>

/* Rows of group names and the like may lie between the first full row and the header. */
enum { HEADER_SLACK = 2, NO_COLUMN = -1, SEVERAL_COLUMNS = -2 };

static int find_by(int (*compare)(const char *, const char *), const vd_row *row, const char *name)
{
    int found = NO_COLUMN;
    for (size_t i = 0; *name && i < row->count; i++) {
        if (!compare(row->cells[i], name))
            found = found == NO_COLUMN ? (int)i : SEVERAL_COLUMNS;
    }
    return found;
}

static int find_name(const vd_row *row, const char *name)
{
    int found = find_by(strcmp, row, name);
    return found == NO_COLUMN ? find_by(strcasecmp, row, name) : found;
}

static bool parse_whole(const char *text, long long *number)
{
    char *end;
    *number = strtoll(text, &end, 10);
    return end != text && !*end;
}

static const vd_row *sample_end(const vd_source *source)
{
    return source->sample.items + source->sample.count;
}

static const vd_row *first_full(const vd_source *source)
{
    return source->sample.items + source->first_full;
}

static const vd_row *search_end(const vd_source *source)
{
    return source->sample.items +
           VD_MIN(source->sample.count, source->first_full + HEADER_SLACK + 1);
}

static bool is_number(const vd_source *source, const char *cell)
{
    return vd_cell_number(cell, source->decimal, &(double){0});
}

static bool is_word(const vd_source *source, const char *cell)
{
    return !is_number(source, cell) && !vd_cell_is_missing_number(cell);
}

/* Whether the cell is seen again further down, as a value may be and a name is not. */
static bool recurs(const vd_source *source, const vd_row *row, size_t at)
{
    for (const vd_row *below = row + 1; *row->cells[at] && below < sample_end(source); below++) {
        if (at < below->count && !strcmp(below->cells[at], row->cells[at]))
            return true;
    }
    return false;
}

static bool is_word_over_numbers(const vd_source *source, const vd_row *row, size_t at)
{
    int numbers = 0, words = 0;
    for (const vd_row *below = row + 1; below < sample_end(source); below++) {
        numbers += at < below->count && is_number(source, below->cells[at]);
        words += at < below->count && is_word(source, below->cells[at]);
    }
    return is_word(source, row->cells[at]) && numbers > 4 * words;
}

static bool looks_like_header(const vd_source *source, const vd_row *row, long long label)
{
    if (label >= 0 && label < (long long)row->count && recurs(source, row, (size_t)label))
        return false;
    bool is_all_names = true;
    for (size_t i = 0; i < row->count; i++) {
        if (is_word_over_numbers(source, row, i))
            return true;
        is_all_names &= !is_number(source, row->cells[i]) && !recurs(source, row, i);
    }
    return is_all_names;
}

static const vd_row *find_row_naming(const vd_source *source, const char *name, bool may_recur)
{
    for (const vd_row *row = source->sample.items; row < search_end(source); row++) {
        int at = find_name(row, name);
        bool is_title = row < first_full(source) && 2 * row->count <= source->width;
        if (!is_title && (at == SEVERAL_COLUMNS ||
                          (at != NO_COLUMN && (may_recur || !recurs(source, row, (size_t)at)))))
            return row;
    }
    return NULL;
}

void vd_find_training_header(vd_source *source, const vd_dialect *dialect, const char *label)
{
    const vd_row *header = NULL, *first = first_full(source);
    long long number = 0;
    if (dialect->header != VD_HEADER_NO) {
        bool is_certain = dialect->header == VD_HEADER_YES;
        if (!parse_whole(label, &number))
            header = find_row_naming(source, label,
                                     is_certain || looks_like_header(source, first, NO_COLUMN));
        if (!header && (is_certain || looks_like_header(source, first, number - 1)))
            header = first;
    }
    vd_source_set_header(source, header);
}

static vd_code refuse_name(const vd_source *source, const char *name, int found,
                           const char *purpose, vd_error *err)
{
    const vd_row *header = source->header;
    if (found == SEVERAL_COLUMNS)
        return vd_fail_at(err, source->path, header->line,
                          "several columns are named '%.80s', %s: give each a name of its own",
                          name, purpose);
    const char *closest = vd_closest_name(name, header->cells, VD_MIN(header->count, 1000));
    return vd_fail_at(err, source->path, header->line,
                      "there is no column '%.80s', %s%s; the header has %s", name, purpose,
                      closest ? vd_arena_format(source->arena, " (is it '%.80s'?)", closest) : "",
                      vd_quoted_list(source->arena, header->cells, header->count));
}

vd_code vd_find_column(const vd_source *source, const char *flag, const char *wanted, int *position,
                       vd_error *err)
{
    *position = source->header ? find_name(source->header, wanted) : NO_COLUMN;
    if (*position >= 0)
        return VD_OK;
    int64_t line = source->header ? source->header->line : source->first_line;
    long long number;
    if (parse_whole(wanted, &number)) {
        if (number < 1 || number > (long long)source->width)
            return vd_fail_at(err, source->path, line,
                              "there is no column %lld, which %s asks for: columns are numbered "
                              "from 1 to %zu",
                              number, flag, source->width);
        *position = (int)number - 1;
        return VD_OK;
    }
    if (!source->header)
        return vd_fail_at(err, source->path, line,
                          "there is no column '%.80s', as the file has no header: give %s a "
                          "number from 1 to %zu",
                          wanted, flag, source->width);
    return refuse_name(source, wanted, *position,
                       vd_arena_format(source->arena, "which %s asks for", flag), err);
}

static size_t count_names(const vd_schema *schema, const vd_row *row)
{
    enum { ENOUGH = 256 };
    size_t count = 0;
    for (size_t i = 0; i < VD_MIN(schema->features.count, ENOUGH); i++)
        count += find_name(row, schema->features.items[i].name) != NO_COLUMN;
    return 2 * count >= VD_MIN(schema->features.count, ENOUGH) ? count : 0;
}

/* Whether the label's column is left out, given the number of columns. */
static bool lacks_label(const vd_source *source, const vd_schema *schema)
{
    return (int)source->width == schema->width - 1;
}

static int position_of(const vd_source *source, const vd_schema *schema, const vd_column *column)
{
    return column->position -
           (lacks_label(source, schema) && column->position > schema->label.position);
}

/* For a header with other names: it has words wherever the model takes numbers. One prediction too
 * few is worse than one too many, so nothing weaker counts. */
static bool has_words_for_numbers(const vd_source *source, const vd_schema *schema,
                                  const vd_row *row)
{
    size_t words = 0;
    for (size_t i = 0; i < schema->features.count; i++) {
        size_t at = (size_t)position_of(source, schema, &schema->features.items[i]);
        if (!schema->features.items[i].is_number || at >= row->count)
            continue;
        if (!is_word(source, row->cells[at]) ||
            !(row + 1 == sample_end(source) || is_word_over_numbers(source, row, at)))
            return false;
        words++;
    }
    size_t label = (size_t)schema->label.position;
    return words && (lacks_label(source, schema) || label >= row->count ||
                     vd_schema_class(schema, row->cells[label]) < 0);
}

static const vd_row *find_header(const vd_source *source, const vd_dialect *dialect,
                                 const vd_schema *schema)
{
    if (dialect->header == VD_HEADER_NO)
        return NULL;
    const vd_row *best = NULL;
    size_t most = 0;
    for (const vd_row *row = source->sample.items; row < search_end(source); row++) {
        size_t names = count_names(schema, row);
        if (names > most) {
            most = names;
            best = row;
        }
    }
    if (!best && (dialect->header == VD_HEADER_YES ||
                  has_words_for_numbers(source, schema, first_full(source))))
        return first_full(source);
    return best;
}

static vd_code match_by_name(const vd_source *source, const vd_column *column, const char *purpose,
                             int *position, vd_error *err)
{
    const vd_row *header = source->header;
    if ((size_t)column->position < header->count &&
        !strcmp(header->cells[column->position], column->name)) {
        *position = column->position; /* This also serves a name that is empty, or used twice. */
        return VD_OK;
    }
    *position = find_name(header, column->name);
    return *position >= 0 ? VD_OK : refuse_name(source, column->name, *position, purpose, err);
}

/* Whether nothing but empty columns follows the first `width`. */
static bool ends_at(const vd_source *source, size_t width)
{
    for (const vd_row *row = first_full(source); row < sample_end(source); row++) {
        for (size_t i = width; i < row->count && row->count == source->width; i++) {
            if (*row->cells[i])
                return false;
        }
    }
    return source->width >= width;
}

vd_code vd_match_columns(vd_source *source, const vd_dialect *dialect, const vd_schema *schema,
                         int *features, int *label, vd_error *err)
{
    vd_source_set_header(source, find_header(source, dialect, schema));
    if (source->header && *schema->label.name) {
        for (size_t i = 0; i < schema->features.count; i++)
            VD_TRY(match_by_name(source, &schema->features.items[i], "which the model needs",
                                 &features[i], err));
        return label ? match_by_name(source, &schema->label, "the label", label, err) : VD_OK;
    }
    if (!ends_at(source, (size_t)schema->width) && (label || !lacks_label(source, schema)))
        return vd_fail_at(err, source->path, first_full(source)->line,
                          "the row has %zu field%s, but those of the training file have %d, of "
                          "which the label is number %d",
                          source->width, source->width == 1 ? "" : "s", schema->width,
                          schema->label.position + 1);
    for (size_t i = 0; i < schema->features.count; i++)
        features[i] = position_of(source, schema, &schema->features.items[i]);
    if (label)
        *label = schema->label.position;
    return VD_OK;
}
