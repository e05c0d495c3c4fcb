#include "common/formats/cells.h"

#include <string.h>
#include <strings.h>

#include "common/memory.h"

#define DIGITS "0123456789"
#define LARGEST 1e100
#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define SPACES " ", "\u00a0", "\u202f"
#define CURRENCIES "$", "€", "£", "¥", "₹"
enum { LONGEST_NUMBER = 64 };

bool vd_cell_plain_number(const char *cell, double *value)
{
    if (!*cell || cell[strspn(cell, DIGITS "+-.eE")])
        return false;
    char *end;
    double number = strtod(cell, &end);
    *value = VD_MAX(-LARGEST, VD_MIN(number, LARGEST)) + 0.0; /* The sum turns -0 into 0. */
    return !*end;
}

/* Moves past one of the marks, if one comes next. */
static bool skip(const char **text, const char *const *marks)
{
    for (; *marks; marks++) {
        if (**text == **marks && !strncmp(*text, *marks, strlen(*marks))) {
            *text += strlen(*marks);
            return true;
        }
    }
    return false;
}

static size_t copy_span(const char **text, const char *accepted, char **to)
{
    size_t count = strspn(*text, accepted);
    memcpy(*to, *text, count);
    *to += count;
    *text += count;
    return count;
}

static void copy_whole_part(const char **text, vd_decimal decimal, char **to)
{
    const char *thousands = decimal == VD_DECIMAL_COMMA ? "." : ",";
    bool starts_with_zero = **text == '0';
    size_t first = copy_span(text, DIGITS, to);
    if (starts_with_zero || first < 1 || first > 3)
        return;
    for (const char *group = *text;
         skip(&group, LIST(thousands, SPACES, "'")) && strspn(group, DIGITS) == 3; *text = group)
        copy_span(&group, DIGITS, to);
}

static bool formatted_number(const char *text, vd_decimal decimal, double *value)
{
    char plain[LONGEST_NUMBER + 1] = {0}, *to = plain;
    bool is_bracketed = skip(&text, LIST("("));
    int minuses = is_bracketed + skip(&text, LIST("-", "−"));
    if (skip(&text, LIST(CURRENCIES, "+"))) {
        skip(&text, LIST(SPACES));
        minuses += skip(&text, LIST("-", "−"));
    }
    copy_whole_part(&text, decimal, &to);
    if (skip(&text, LIST(decimal == VD_DECIMAL_COMMA ? "," : "."))) {
        *to++ = '.';
        copy_span(&text, DIGITS, &to);
    }
    if (*text == 'e' || *text == 'E')
        copy_span(&text, DIGITS "+-eE", &to);
    skip(&text, LIST(SPACES));
    bool is_percent = skip(&text, LIST("%"));
    skip(&text, LIST(CURRENCIES));
    minuses += skip(&text, LIST("-"));
    if (skip(&text, LIST(")")) != is_bracketed || *text || minuses > 1 ||
        !vd_cell_plain_number(plain, value))
        return false;
    *value = (minuses ? 0 - *value : *value) / (is_percent ? 100 : 1);
    return true;
}

bool vd_cell_number(const char *cell, vd_decimal decimal, double *value)
{
    if (decimal != VD_DECIMAL_COMMA && vd_cell_plain_number(cell, value))
        return true;
    if (strlen(cell) > LONGEST_NUMBER || !strpbrk(cell, DIGITS) ||
        !formatted_number(cell, decimal, value))
        return false;
    return decimal != VD_DECIMAL_UNKNOWN || !strchr(cell, ',') ||
           !formatted_number(cell, VD_DECIMAL_COMMA, &(double){0});
}

static bool is_one_of(const char *cell, const char *const *words)
{
    /* This runs for every cell, and the first letter, in either case, rules out nearly all. */
    while (*words && ((*cell | ' ') != (**words | ' ') || strcasecmp(cell, *words) != 0))
        words++;
    return *words;
}

bool vd_cell_is_missing(const char *cell)
{
    return is_one_of(cell, LIST("", "?", "NA", "N/A", "#N/A", "<NA>", "NaN", "null", "\\N"));
}

bool vd_cell_is_missing_number(const char *cell)
{
    return vd_cell_is_missing(cell) ||
           is_one_of(cell, LIST("none", "-", ".", "-nan", "inf", "+inf", "-inf", "infinity",
                                "-infinity", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?"));
}
