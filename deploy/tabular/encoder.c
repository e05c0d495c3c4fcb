#include "deploy/tabular/encoder.h"

#include <math.h>

#include "common/hash.h"
#include "deploy/tabular/headers.h"
#include "deploy/tabular/labels.h"
#include "deploy/tabular/profile.h"

/* Saved models depend on every id and weight made here. */
typedef enum { TEXT, MISSING, BUCKET, COARSE_BUCKET, SCALED } term_kind;
enum { COARSE_BUCKETS = 8, FURTHEST_SCALED = 5, AMPLE_BUCKETS = 64 };

enum { MOST_BAGS = 512, ENOUGH_TERMS = 1 << 16 };

void vd_bags_end(vd_bags *bags)
{
    free(bags->bags.items);
    free(bags->terms.items);
}

vd_code vd_encoder_open(vd_encoder *encoder, const char *path, const vd_dialect *dialect,
                        const vd_schema *schema, bool reads_labels, vd_error *err)
{
    *encoder = (vd_encoder){schema, .reads_labels = reads_labels};
    vd_source *source = &encoder->source;
    VD_TRY(vd_source_open(source, path, dialect, err));
    if (schema->is_libsvm && !source->is_libsvm && source->width == 1)
        source->is_libsvm = true; /* Its first rows have no entries, or are at fault. */
    if (source->is_libsvm != schema->is_libsvm)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "%s is %s libsvm file, and the training file was%s", path,
                       source->is_libsvm ? "a" : "not a", source->is_libsvm ? " not" : "");
    if (source->is_libsvm)
        return VD_OK;
    encoder->positions = vd_alloc(schema->features.count, sizeof *encoder->positions);
    return vd_match_columns(source, dialect, schema, encoder->positions,
                            reads_labels ? &encoder->label : NULL, err);
}

void vd_encoder_end(vd_encoder *encoder)
{
    vd_source_end(&encoder->source);
    free(encoder->positions);
}

static void add_term(vd_bags *bags, size_t feature, term_kind kind, uint64_t which, double weight)
{
    uint64_t key[] = {feature, kind, which};
    VD_PUSH(&bags->terms,
            (vd_term){(int64_t)vd_hash(key, sizeof key, 0), (float)weight, (int32_t)feature});
}

static void add_number(vd_bags *bags, const vd_schema *schema, size_t feature, double value)
{
    const vd_column *column = &schema->features.items[feature];
    value = isnan(value) ? column->stand_in : value;
    if (isnan(value)) {
        add_term(bags, feature, MISSING, 0, 1);
        return;
    }
    size_t bucket = 0, buckets = column->boundaries.count + 1;
    for (size_t end = buckets - 1; bucket < end;) {
        size_t middle = (bucket + end) / 2;
        if (column->boundaries.items[middle] <= value)
            bucket = middle + 1;
        else
            end = middle;
    }
    /* A small file gives fewer buckets, with few rows in each. A lower weight damps their noise. */
    double weight = VD_MAX(0.4, VD_MIN((double)buckets / AMPLE_BUCKETS, 1));
    add_term(bags, feature, BUCKET, bucket, buckets > COARSE_BUCKETS ? weight : 1);
    if (buckets > COARSE_BUCKETS)
        add_term(bags, feature, COARSE_BUCKET, bucket * COARSE_BUCKETS / buckets, weight);
    double scaled = (value - column->mean) / column->deviation;
    if (buckets > 2)
        add_term(bags, feature, SCALED, 0,
                 VD_MAX(-FURTHEST_SCALED, VD_MIN(scaled, FURTHEST_SCALED)));
}

static vd_code refuse_word(const vd_encoder *encoder, size_t feature, const char *cell,
                           vd_error *err)
{
    const vd_source *source = &encoder->source;
    vd_column here = {encoder->schema->features.items[feature].name, encoder->positions[feature]};
    bool is_other_decimal = vd_cell_number(cell, VD_DECIMAL_POINT, &(double){0}) ||
                            vd_cell_number(cell, VD_DECIMAL_COMMA, &(double){0});
    return vd_fail_at(err, source->path, source->row.line,
                      "%s held numbers in training, but '%.80s' is not one: %s",
                      vd_column_title(source->arena, &here), cell,
                      is_other_decimal ? "give --decimal point or --decimal comma"
                                       : "correct it or leave it empty");
}

static vd_code add_table_row(const vd_encoder *encoder, vd_bags *bags, vd_error *err)
{
    const vd_schema *schema = encoder->schema;
    for (size_t i = 0; i < schema->features.count; i++) {
        const char *cell = encoder->source.row.cells[encoder->positions[i]];
        double value;
        if (!schema->features.items[i].is_number)
            add_term(bags, i, TEXT, vd_text_hash(cell), 1);
        else if (vd_cell_number(cell, encoder->source.decimal, &value))
            add_number(bags, schema, i, value);
        else if (vd_cell_is_missing_number(cell))
            add_number(bags, schema, i, NAN);
        else
            return refuse_word(encoder, i, cell, err);
    }
    return VD_OK;
}

static void add_libsvm_row(const vd_schema *schema, const vd_libsvm_row *row, vd_bags *bags)
{
    double values[VD_DENSE_INDICES] = {0};
    for (size_t i = 0; i < row->entries.count; i++) {
        vd_libsvm_entry entry = row->entries.items[i];
        double size = fabs(entry.value);
        if (schema->sparse_scale > 0 && size > 0) {
            double weight = VD_MIN(log2(1 + size / schema->sparse_scale), FURTHEST_SCALED);
            VD_PUSH(&bags->terms, (vd_term){entry.index, (float)copysign(weight, entry.value)});
        } else if (entry.index < VD_DENSE_INDICES) {
            values[entry.index] = entry.value;
        }
    }
    for (size_t i = 0; i < schema->features.count; i++)
        add_number(bags, schema, i, values[schema->features.items[i].position]);
}

vd_code vd_encoder_next(vd_encoder *encoder, vd_bags *bags, vd_error *err)
{
    vd_source *source = &encoder->source;
    bags->bags.count = bags->terms.count = 0;
    while (bags->bags.count < MOST_BAGS && bags->terms.count < ENOUGH_TERMS) {
        bool more;
        VD_TRY(vd_source_next(source, &more, err));
        if (!more)
            break;
        int class = 0;
        if (encoder->reads_labels)
            VD_TRY(vd_known_class(encoder->schema, source,
                                  source->is_libsvm ? source->sparse.label
                                                    : source->row.cells[encoder->label],
                                  &class, err));
        size_t first = bags->terms.count;
        if (source->is_libsvm)
            add_libsvm_row(encoder->schema, &source->sparse, bags);
        else
            VD_TRY(add_table_row(encoder, bags, err));
        VD_PUSH(&bags->bags, (vd_bag){(int32_t)(bags->terms.count - first), class});
    }
    return VD_OK;
}
