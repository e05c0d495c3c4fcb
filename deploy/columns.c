#include "deploy/columns.h"

#include <stdio.h>
#include <string.h>

#include "common/device_name.h"
#include "common/escape.h"

static bool is_padded(const vd_text_row *row, const char *alignment, size_t column)
{
    return alignment[column] == 'r' || (alignment[column + 1] && row->cells[column + 1]);
}

void vd_print_columns(const vd_text_rows *rows, const char *alignment)
{
    int widths[VD_MAX_COLUMNS] = {0};
    const vd_text_row *end = rows->items + rows->count;
    for (const vd_text_row *row = rows->items; row < end; row++)
        for (size_t c = 0; alignment[c] && row->cells[c]; c++)
            if (is_padded(row, alignment, c))
                widths[c] = VD_MAX(widths[c], (int)strlen(row->cells[c]));
    for (const vd_text_row *row = rows->items; row < end; row++) {
        for (size_t c = 0; alignment[c] && row->cells[c]; c++) {
            int width = is_padded(row, alignment, c) ? widths[c] : 0;
            printf("%s%*s", c ? "  " : "", alignment[c] == 'r' ? width : -width, row->cells[c]);
        }
        putchar('\n');
    }
}

const char *vd_size_text(vd_arena *arena, double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < VD_COUNT(units); unit++)
        bytes /= 1024;
    return vd_arena_format(arena, "%.*f %s", unit > 0, bytes, units[unit]);
}

const char *vd_short_task_name(vd_arena *arena, const char *task)
{
    vd_device_name name;
    bool is_name = vd_device_parse(task, &name, &(vd_error){0}) == VD_OK;
    return vd_printable(arena,
                        is_name ? vd_arena_format(arena, "%s:%d", name.job, name.task) : task);
}
