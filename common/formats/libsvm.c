#include "common/formats/libsvm.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "common/formats/cells.h"

static bool parse_entry(const char *word, vd_libsvm_entry *entry)
{
    char *colon;
    errno = 0;
    entry->index = strtoll(word, &colon, 10);
    if (errno || colon == word || *colon != ':' || entry->index < 0)
        return false;
    if (vd_cell_plain_number(colon + 1, &entry->value))
        return true;
    entry->value = NAN;
    return colon[1] && vd_cell_is_missing_number(colon + 1);
}

static int by_index(const void *a, const void *b)
{
    int64_t left = ((const vd_libsvm_entry *)a)->index, right = ((const vd_libsvm_entry *)b)->index;
    return (left > right) - (left < right);
}

static vd_code parse_line(const char *path, char *line, vd_libsvm_row *row, vd_error *err)
{
    char *rest, *word = strtok_r(line, " \t", &rest);
    row->label = "";
    if (word && !strpbrk(word, ":,;")) {
        row->label = word;
        word = strtok_r(NULL, " \t", &rest);
    }
    for (; word; word = strtok_r(NULL, " \t", &rest)) {
        vd_libsvm_entry entry;
        if (parse_entry(word, &entry))
            VD_PUSH(&row->entries, entry);
        else if (strncmp(word, "qid:", 4) != 0)
            return vd_fail_at(err, path, row->line, "'%.80s' is not libsvm's INDEX:VALUE", word);
    }
    if (row->entries.count)
        qsort(row->entries.items, row->entries.count, sizeof *row->entries.items, by_index);
    for (size_t i = 1; i < row->entries.count; i++) {
        if (row->entries.items[i].index == row->entries.items[i - 1].index)
            return vd_fail_at(err, path, row->line, "the index %lld comes twice",
                              (long long)row->entries.items[i].index);
    }
    return VD_OK;
}

vd_code vd_libsvm_next(vd_lines *lines, vd_libsvm_row *row, vd_error *err)
{
    row->line = 0;
    row->entries.count = 0;
    for (;;) {
        char *line;
        VD_TRY(vd_lines_next(lines, &line, err));
        if (!line)
            return VD_OK;
        line[strcspn(line, "#")] = '\0';
        if (line[strspn(line, " \t")]) {
            row->line = vd_lines_number(lines);
            return parse_line(vd_lines_path(lines), line, row, err);
        }
    }
}
