#include "deploy/tabular/labels.h"

#include <math.h>
#include <strings.h>

typedef struct {
    const char *text;
    int64_t line, rows;
} sighting;

void vd_labels_end(vd_labels *labels)
{
    vd_map_clear(&labels->seen, NULL);
}

static bool is_absent(const char *label)
{
    return !*label || !strcmp(label, "?");
}

static const char *title(const vd_labels *labels)
{
    const vd_schema *schema = labels->schema;
    if (schema->is_libsvm)
        return "the first field";
    return vd_arena_format(labels->source->arena, "%s%s",
                           vd_column_title(labels->source->arena, &schema->label),
                           labels->is_by_number ? " (counting from 1)" : "");
}

vd_code vd_labels_add(vd_labels *labels, const char *label, vd_error *err)
{
    vd_arena *arena = labels->schema->arena;
    int64_t line = vd_source_line(labels->source);
    labels->rows++;
    if (is_absent(label)) {
        labels->first_unlabelled = labels->first_unlabelled ? labels->first_unlabelled : line;
        return VD_OK;
    }
    char buffer[VD_LABEL_KEY_SIZE];
    const char *key = vd_label_key(label, buffer);
    sighting *found = vd_map_get_text(&labels->seen, key);
    if (!found) {
        if (vd_map_count(&labels->seen) == VD_MAX_CLASSES)
            return vd_fail_at(err, labels->source->path, line,
                              "the label, %s, has over %d different values, as '%.80s': it must "
                              "name a class, not a quantity or a row",
                              title(labels), VD_MAX_CLASSES, label);
        found =
            vd_arena_copy(arena, &(sighting){vd_arena_strdup(arena, label), line}, sizeof *found);
        vd_map_put_text(&labels->seen, key, found);
    }
    found->rows++;
    return VD_OK;
}

/* Numbers come first, by value. */
static int by_label(const void *a, const void *b)
{
    const char *left = *(const char *const *)a, *right = *(const char *const *)b;
    double x, y;
    x = vd_cell_plain_number(left, &x) ? x : INFINITY;
    y = vd_cell_plain_number(right, &y) ? y : INFINITY;
    return x != y ? (x > y) - (x < y) : strcmp(left, right);
}

static size_t length_without_stop(const char *text)
{
    size_t length = strlen(text);
    return length - (length && text[length - 1] == '.');
}

/* A class that the label differs from only in case or by a final full stop, or NULL. */
static const char *find_lookalike(const vd_schema *schema, const char *label)
{
    size_t length = length_without_stop(label);
    for (size_t i = 0; i < schema->classes.count; i++) {
        const char *other = schema->classes.items[i];
        if (other != label && length_without_stop(other) == length &&
            !strncasecmp(other, label, length))
            return other;
    }
    return NULL;
}

/* Why this label, one of more than two, is likely not meant as a class; or NULL. */
static const char *suspect(const vd_labels *labels, const sighting *label, bool is_first)
{
    const vd_source *source = labels->source;
    const char *lookalike = find_lookalike(labels->schema, label->text);
    const sighting *twin = lookalike ? vd_map_get_text(&labels->seen, lookalike) : NULL;
    double value;
    if (twin && twin->line < label->line)
        return vd_arena_format(source->arena, "looks like '%.80s' of line %lld: spell them alike",
                               twin->text, (long long)twin->line);
    if (vd_cell_is_missing(label->text))
        return "looks like a missing value: remove such rows";
    if (vd_cell_number(label->text, source->decimal, &value) && value != floor(value))
        return "looks like a quantity, and the models predict classes: choose another --label";
    if (is_first && label->rows == 1 && labels->rows > 2 * (int64_t)labels->schema->classes.count)
        return source->header || source->is_libsvm
                   ? "is on no other row, so this one looks like part of a heading: remove it"
                   : "is on no other row, so this one looks like a header: give --header yes";
    return NULL;
}

static vd_code check_many(const vd_labels *labels, size_t next_values, vd_error *err)
{
    const vd_source *source = labels->source;
    const vd_schema *schema = labels->schema;
    size_t count = schema->classes.count;
    if (labels->is_by_number && next_values > 1 && next_values < count)
        return vd_fail_at(err, source->path, source->first_line,
                          "%s has %zu different values, and the next only %zu: give --label %d if "
                          "you counted from 0, or else --classes %zu",
                          title(labels), count, next_values, schema->label.position + 2, count);
    for (vd_map_entry *entry = labels->seen.first; entry; entry = vd_map_next(entry)) {
        const sighting *label = vd_map_value(entry);
        const char *why = suspect(labels, label, entry == labels->seen.first);
        if (why)
            return vd_fail_at(err, source->path, label->line,
                              "the label '%.80s' in %s %s, or give --classes %zu if it is a class",
                              label->text, title(labels), why, count);
    }
    return VD_OK;
}

vd_code vd_labels_finish(vd_labels *labels, int expected, size_t next_values, vd_error *err)
{
    vd_schema *schema = labels->schema;
    const vd_source *source = labels->source;
    if (!labels->rows)
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s has a header and no rows", source->path);
    for (vd_map_entry *entry = labels->seen.first; entry; entry = vd_map_next(entry))
        VD_ARENA_PUSH(schema->arena, &schema->classes, ((sighting *)vd_map_value(entry))->text);
    size_t count = schema->classes.count;
    if (count)
        qsort(schema->classes.items, count, sizeof *schema->classes.items, by_label);
    vd_schema_index_classes(schema);

    if (count > 2 && !expected)
        VD_TRY(check_many(labels, next_values, err));
    if (labels->first_unlabelled)
        return vd_fail_at(err, source->path, labels->first_unlabelled,
                          "the label, %s, is missing: remove the row or give it one",
                          title(labels));
    if (count < 2 || (expected && count != (size_t)expected))
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s: the label, %s, has %zu class%s (%s), and %s",
                       source->path, title(labels), count, count == 1 ? "" : "es",
                       vd_quoted_list(source->arena, schema->classes.items, count),
                       expected ? "--classes says otherwise" : "training needs at least 2");
    return VD_OK;
}

vd_code vd_known_class(const vd_schema *schema, const vd_source *source, const char *label,
                       int *class, vd_error *err)
{
    *class = vd_schema_class(schema, label);
    if (*class >= 0)
        return VD_OK;
    int64_t line = vd_source_line(source);
    if (is_absent(label))
        return vd_fail_at(err, source->path, line,
                          "the label is missing: remove the row or give it one");
    const char *lookalike = find_lookalike(schema, label), *fix = "correct it or remove the row";
    if (lookalike && strlen(lookalike) < strlen(label))
        fix = "remove the full stop from this file's labels; where they end the line, "
              "zcat -f FILE | sed 's/\\.\\r*$//' > test.csv does that";
    else if (lookalike)
        fix = "spell the labels alike in both files";
    else if (!source->header && line == source->first_line)
        fix = "correct it, or if this row is a header remove it";
    return vd_fail_at(
        err, source->path, line, "the label '%.80s' is not one that training saw (%s): %s", label,
        vd_quoted_list(source->arena, schema->classes.items, schema->classes.count), fix);
}
