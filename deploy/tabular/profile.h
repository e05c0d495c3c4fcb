/* What one column of a training file holds, in memory that does not grow with the file. */
#ifndef VD_DEPLOY_TABULAR_PROFILE_H
#define VD_DEPLOY_TABULAR_PROFILE_H

#include "common/formats/cells.h"
#include "deploy/tabular/schema.h"

/* Starts zeroed but for `sample_limit`, and ends with vd_profile_end. */
typedef struct {
    size_t sample_limit;
    int64_t numbers, words, missing; /* The cells of each kind. */
    int64_t other_decimals;          /* Words that another decimal mark would make numbers. */
    char *first_word;
    int64_t first_word_line;
    uint64_t as_numbers, as_text; /* Hashes of all its cells. */
    VD_VEC(double) sample;        /* A uniform one, of its numbers. */
    VD_VEC(uint64_t) lowest;      /* The lowest hashes of its texts, rising: a sample of those. */
    bool has_repeat;              /* Whether one of that sample came twice. */
} vd_profile;

void vd_profile_end(vd_profile *profile);

void vd_profile_add_cell(vd_profile *profile, const char *cell, vd_decimal decimal, int64_t line);

/* NaN is a missing number. */
void vd_profile_add_number(vd_profile *profile, double value);

/* Sets the column's scale and buckets. False if it holds a single value, and so tells nothing. */
bool vd_profile_fit_numbers(vd_profile *profile, vd_arena *arena, vd_column *column);

/* The same for all ways to write a missing value, for "12" and "12.0", and for "Rome" and "ROME.".
 */
uint64_t vd_text_hash(const char *cell);

#endif
