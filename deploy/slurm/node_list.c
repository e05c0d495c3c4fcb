#include "deploy/slurm/node_list.h"

#include <string.h>

enum { MAX_DIGITS = 12, MAX_NAME = 255 };

long vd_take_number(const char **text)
{
    size_t digits = strspn(*text, "0123456789");
    long number = digits && digits <= MAX_DIGITS ? strtol(*text, NULL, 10) : -1;
    *text += digits;
    return number;
}

static vd_code malformed(vd_error *err)
{
    return vd_fail(err, VD_INVALID_ARGUMENT, "it is not a list of nodes, like n[01-04,07],gpu1");
}

static vd_code add(vd_arena *arena, vd_node_list *nodes, const char *name, vd_error *err)
{
    if (nodes->count == VD_MAX_SLURM_COUNT)
        return vd_fail(err, VD_INVALID_ARGUMENT, "it has more than %d nodes", VD_MAX_SLURM_COUNT);
    if (strlen(name) > MAX_NAME)
        return vd_fail(err, VD_INVALID_ARGUMENT, "a node's name is over %d bytes", MAX_NAME);
    VD_ARENA_PUSH(arena, nodes, name);
    return VD_OK;
}

/* *text is at a '[', and moves past its ']'. */
static vd_code take_numbers(vd_arena *arena, const char **text, vd_node_list *numbers,
                            vd_error *err)
{
    do {
        const char *start = ++*text;
        long first = vd_take_number(text), last = first;
        int width = (int)(*text - start);
        if (**text == '-') {
            ++*text;
            last = vd_take_number(text);
        }
        if (first < 0 || last < first)
            return malformed(err);
        for (long number = first; number <= last; number++)
            VD_TRY(add(arena, numbers, vd_arena_format(arena, "%0*ld", width, number), err));
    } while (**text == ',');
    return *(*text)++ == ']' ? VD_OK : malformed(err);
}

/* Follows each of `names` with each way to read the piece at *text. */
static vd_code take_piece(vd_arena *arena, const char **text, vd_node_list *names, vd_error *err)
{
    vd_node_list endings = {0}, longer = {0};
    size_t length = strcspn(*text, "[], \t");
    if (length)
        VD_TRY(add(arena, &endings, vd_arena_strndup(arena, *text, length), err));
    else if (**text == '[')
        VD_TRY(take_numbers(arena, text, &endings, err));
    else
        return malformed(err);
    *text += length;
    for (size_t i = 0; i < names->count; i++)
        for (size_t j = 0; j < endings.count; j++)
            VD_TRY(add(arena, &longer,
                       vd_arena_format(arena, "%s%s", names->items[i], endings.items[j]), err));
    *names = longer;
    return VD_OK;
}

vd_code vd_expand_node_list(vd_arena *arena, const char *text, vd_node_list *nodes, vd_error *err)
{
    *nodes = (vd_node_list){0};
    do {
        vd_node_list names = {(const char *[]){""}, 1};
        do
            VD_TRY(take_piece(arena, &text, &names, err));
        while (*text && *text != ',');
        for (size_t i = 0; i < names.count; i++)
            VD_TRY(add(arena, nodes, names.items[i], err));
    } while (*text++);
    return VD_OK;
}

vd_code vd_expand_task_counts(const char *text, int *counts, size_t nodes, vd_error *err)
{
    size_t filled = 0;
    for (;; text++) {
        long count = vd_take_number(&text), times = 1;
        if (!strncmp(text, "(x", 2)) {
            text += 2;
            times = vd_take_number(&text);
            if (*text++ != ')')
                break;
        }
        if (count < 0 || count > VD_MAX_SLURM_COUNT || times < 1 || (size_t)times > nodes - filled)
            break;
        while (times--)
            counts[filled++] = (int)count;
        if (!*text && filled == nodes)
            return VD_OK;
        if (*text != ',')
            break;
    }
    return vd_fail(err, VD_INVALID_ARGUMENT,
                   "it is not a count, like 2(x3),1, for each of the %zu nodes", nodes);
}
