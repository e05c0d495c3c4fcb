#include "deploy/tabular/profile.h"

#include <math.h>
#include <utf8proc.h>

#include "common/hash.h"

enum { LOWEST_KEPT = 256, LONGEST_CODE = 2 };

void vd_profile_end(vd_profile *profile)
{
    free(profile->first_word);
    free(profile->sample.items);
    free(profile->lowest.items);
}

/* In lower case, with plain letters and spaces for their typographic forms. The caller frees it. */
static char *fold(const char *text)
{
    char *folded = vd_strdup(text), *c = folded;
    for (; *c && (unsigned char)*c < 0x80; c++)
        *c = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
    if (*c) { /* Only now, as this is many times slower. */
        free(folded);
        folded = (char *)utf8proc_NFKC_Casefold((const uint8_t *)text);
    }
    if (!folded)
        vd_out_of_memory();
    return folded;
}

uint64_t vd_text_hash(const char *cell)
{
    if (vd_cell_is_missing(cell))
        return 0;
    size_t length = strlen(cell), digits = strspn(cell, "-0123456789");
    if (digits && !strcmp(cell + digits, ".0"))
        return vd_hash(cell, digits, 0);
    if (length <= LONGEST_CODE) /* Here case is likely to mean something, as in Aa and AA. */
        return vd_hash(cell, length, 0);
    char *folded = fold(cell);
    length = strlen(folded);
    uint64_t hash = vd_hash(folded, length - (length && folded[length - 1] == '.'), 0);
    free(folded);
    return hash;
}

void vd_profile_add_number(vd_profile *profile, double value)
{
    profile->as_numbers = vd_hash(&value, sizeof value, profile->as_numbers);
    if (isnan(value)) {
        profile->missing++;
        return;
    }
    profile->numbers++;
    if (profile->sample.count < profile->sample_limit) {
        VD_PUSH(&profile->sample, value);
        return;
    }
    uint64_t place =
        vd_hash(&profile->numbers, sizeof profile->numbers, 0) % (uint64_t)profile->numbers;
    if (place < profile->sample.count)
        profile->sample.items[place] = value;
}

static void add_text(vd_profile *profile, uint64_t hash)
{
    profile->as_text = vd_hash(&hash, sizeof hash, profile->as_text);
    size_t at = 0;
    for (size_t end = profile->lowest.count; at < end;) {
        size_t middle = (at + end) / 2;
        if (profile->lowest.items[middle] < hash)
            at = middle + 1;
        else
            end = middle;
    }
    if (at < profile->lowest.count && profile->lowest.items[at] == hash) {
        profile->has_repeat = true;
    } else if (at < LOWEST_KEPT) {
        if (profile->lowest.count < LOWEST_KEPT)
            VD_PUSH(&profile->lowest, hash);
        uint64_t *place = profile->lowest.items + at;
        memmove(place + 1, place, (profile->lowest.count - 1 - at) * sizeof *place);
        *place = hash;
    }
}

void vd_profile_add_cell(vd_profile *profile, const char *cell, vd_decimal decimal, int64_t line)
{
    add_text(profile, vd_text_hash(cell));
    double value;
    if (vd_cell_number(cell, decimal, &value)) {
        vd_profile_add_number(profile, value);
    } else if (vd_cell_is_missing_number(cell)) {
        vd_profile_add_number(profile, NAN);
    } else {
        if (profile->other_decimals == profile->words)
            profile->other_decimals += vd_cell_number(cell, VD_DECIMAL_POINT, &value) ||
                                       vd_cell_number(cell, VD_DECIMAL_COMMA, &value);
        if (!profile->words++) {
            profile->first_word = vd_strdup(cell);
            profile->first_word_line = line;
        }
    }
}

static int by_value(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static size_t run_length(const double *sorted, size_t count, size_t first)
{
    size_t end = first + 1;
    while (end < count && sorted[end] == sorted[first])
        end++;
    return end - first;
}

/* Buckets of about equal weight. However common a value is, it weighs no more than one bucket, so
 * a column that is mostly zero still has its other values told apart. */
static void choose_boundaries(const double *sorted, size_t count, vd_arena *arena,
                              vd_column *column)
{
    double buckets = VD_MAX(sqrt((double)count), 2), heaviest = (double)count / buckets, total = 0;
    for (size_t i = 0, run; i < count; i += run) {
        run = run_length(sorted, count, i);
        total += VD_MIN((double)run, heaviest);
    }
    double share = total / buckets, held = 0;
    for (size_t i = 0, run; i < count; i += run) {
        run = run_length(sorted, count, i);
        if (i && (held >= share || (double)run >= share)) {
            double middle = (sorted[i - 1] + sorted[i]) / 2;
            VD_ARENA_PUSH(arena, &column->boundaries, middle > sorted[i - 1] ? middle : sorted[i]);
            held = 0;
        }
        held += (double)run;
    }
}

/* The outermost thousandths count as no further out than their neighbours. */
static void choose_scale(const double *sorted, size_t count, vd_column *column)
{
    double low = sorted[count / 1000], high = sorted[count - 1 - count / 1000], squares = 0;
    column->mean = 0;
    for (size_t i = 0; i < count; i++) {
        double value = VD_MAX(low, VD_MIN(sorted[i], high)), change = value - column->mean;
        column->mean += change / (double)(i + 1);
        squares += change * (value - column->mean);
    }
    column->deviation = sqrt(squares / (double)count);
    if (!(column->deviation > 0))
        column->deviation = 1;
}

bool vd_profile_fit_numbers(vd_profile *profile, vd_arena *arena, vd_column *column)
{
    double *values = profile->sample.items;
    size_t count = profile->sample.count;
    if (!count)
        return false;
    qsort(values, count, sizeof *values, by_value);
    column->is_number = true;
    choose_boundaries(values, count, arena, column);
    choose_scale(values, count, column);
    column->stand_in = profile->missing ? NAN : values[count / 2];
    return column->boundaries.count || profile->missing;
}
