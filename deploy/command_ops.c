#include <stdio.h>

#include "deploy/command.h"
#include "worker/op_table.h"

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void list_ops(const vd_signatures *signatures)
{
    const char **names = vd_alloc(vd_map_count(signatures), sizeof *names);
    size_t count = 0;
    for (const vd_map_entry *entry = signatures->first; entry; entry = vd_map_next(entry))
        names[count++] = vd_map_key(entry);
    qsort(names, count, sizeof *names, by_text);
    for (size_t i = 0; i < count; i++)
        puts(names[i]);
    free(names);
}

static vd_code run(vd_arguments *arguments, vd_error *err)
{
    (void)err;
    vd_parse_flags(arguments, NULL, 0);
    vd_op_table *table = vd_op_table_new();
    list_ops(&table->signatures);
    vd_unref(table);
    return VD_OK;
}

const vd_command vd_command_ops = {
    .name = "ops",
    .summary = "List the ops that varden has, or check a graph against them",
    .example = "varden ops --check model.ckpt.meta",
    .run = run,
};
