#include "deploy/tabular/survey.h"

#include <math.h>

#include "deploy/tabular/headers.h"
#include "deploy/tabular/labels.h"
#include "deploy/tabular/profile.h"

enum {
    COLUMN_SAMPLE = 1 << 14,
    ALL_SAMPLES = 1 << 22,
    NUMBERS_PER_SLIP = 20, /* Words as rare as this among numbers are slips, not categories. */
    FEWEST_UNIQUE = 50,    /* Fewer rows than this may all differ by chance. */
};

typedef enum { AUTOMATIC, TEXT, IGNORED, LABEL } role;

typedef struct {
    vd_column column;
    role role;
    vd_profile profile;
} candidate;

typedef struct {
    const vd_recipe *recipe;
    vd_schema *schema;
    vd_source source;
    vd_labels labels;
    candidate *candidates;
    size_t count;
    bool is_sparse;
    double log_sum; /* Over the magnitudes of a libsvm file's values, other than zeros. */
    int64_t nonzeros;
} surveyor;

static void make_candidates(surveyor *self, size_t count)
{
    const vd_row *header = self->source.header;
    self->count = count;
    self->candidates = vd_alloc(count, sizeof *self->candidates);
    for (size_t i = 0; i < count; i++)
        self->candidates[i] = (candidate){
            {header ? vd_arena_strdup(self->schema->arena, header->cells[i]) : "", (int)i},
            .profile = {VD_MIN(COLUMN_SAMPLE, ALL_SAMPLES / count)}};
}

static vd_code assign_role(surveyor *self, const char *flag, const char *list, role given,
                           vd_error *err)
{
    char *rest = list ? vd_arena_strdup(self->source.arena, list) : NULL;
    for (const char *name; (name = strsep(&rest, ","));) {
        int position;
        VD_TRY(vd_find_column(&self->source, flag, name + strspn(name, " "), &position, err));
        candidate *named = &self->candidates[position];
        if (named->role == LABEL)
            return vd_fail(err, VD_INVALID_ARGUMENT, "%s names %s, which is the label", flag,
                           vd_column_title(self->source.arena, &named->column));
        named->role = given;
    }
    return VD_OK;
}

static vd_code plan_table(surveyor *self, vd_error *err)
{
    const vd_recipe *recipe = self->recipe;
    vd_source *source = &self->source;
    if (source->width < 2)
        return vd_fail_at(err, source->path, source->sample.items[0].line,
                          "there is only one column: fields must be separated by commas, "
                          "semicolons, tabs or bars, or be libsvm's");
    if (!recipe->label)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "give --label the column of %s to predict, by its name or a number from 1 "
                       "to %zu",
                       source->path, source->width);
    vd_find_training_header(source, &recipe->dialect, recipe->label);
    int label;
    VD_TRY(vd_find_column(source, "--label", recipe->label, &label, err));
    make_candidates(self, source->width);
    self->candidates[label].role = LABEL;
    self->schema->label = self->candidates[label].column;
    self->labels.is_by_number = strcasecmp(self->schema->label.name, recipe->label) != 0;
    VD_TRY(assign_role(self, "--text", recipe->text, TEXT, err));
    return assign_role(self, "--ignore", recipe->ignore, IGNORED, err);
}

static vd_code plan_libsvm(surveyor *self, vd_error *err)
{
    const vd_recipe *recipe = self->recipe;
    const char *label = recipe->label;
    if (recipe->text || recipe->ignore ||
        (label && strcmp(label, "1") != 0 && strcmp(label, "label") != 0))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "%s is a libsvm file, whose rows start with their label: leave out --label, "
                       "--text and --ignore",
                       recipe->data);
    self->schema->is_libsvm = true;
    self->schema->label.name = "";
    make_candidates(self, VD_DENSE_INDICES);
    return VD_OK;
}

static vd_code add_table_row(surveyor *self, vd_error *err)
{
    const vd_row *row = &self->source.row;
    for (size_t i = 0; i < self->count; i++) {
        if (self->candidates[i].role != LABEL)
            vd_profile_add_cell(&self->candidates[i].profile, row->cells[i], self->source.decimal,
                                row->line);
    }
    return vd_labels_add(&self->labels, row->cells[self->schema->label.position], err);
}

static vd_code add_libsvm_row(surveyor *self, vd_error *err)
{
    const vd_libsvm_row *row = &self->source.sparse;
    double values[VD_DENSE_INDICES] = {0};
    for (size_t i = 0; i < row->entries.count; i++) {
        vd_libsvm_entry entry = row->entries.items[i];
        if (entry.index < VD_DENSE_INDICES)
            values[entry.index] = entry.value;
        else
            self->is_sparse = true;
        if (fabs(entry.value) > 0) {
            self->log_sum += log(fabs(entry.value));
            self->nonzeros++;
        }
    }
    for (size_t i = 0; i < VD_DENSE_INDICES && !self->is_sparse; i++)
        vd_profile_add_number(&self->candidates[i].profile, values[i]);
    return vd_labels_add(&self->labels, row->label, err);
}

static vd_code check_numbers(const surveyor *self, const candidate *c, vd_error *err)
{
    const vd_profile *p = &c->profile;
    bool is_other_decimal = p->other_decimals == p->words;
    if (!p->words || !(is_other_decimal || p->numbers >= NUMBERS_PER_SLIP * p->words ||
                       (p->words == 1 && p->numbers > 1)))
        return VD_OK;
    return vd_fail_at(err, self->source.path, p->first_word_line,
                      "%s holds numbers, but '%.80s' is not one: %s, or give --text %d to read the "
                      "column as text",
                      vd_column_title(self->source.arena, &c->column), p->first_word,
                      is_other_decimal ? "give --decimal point or --decimal comma"
                                       : "correct it, leave it empty",
                      c->column.position + 1);
}

/* Whether the column can tell anything about a row that training has not seen. */
static bool fit(const surveyor *self, candidate *c)
{
    vd_profile *p = &c->profile;
    if (c->role == AUTOMATIC && p->numbers && !p->words)
        return vd_profile_fit_numbers(p, self->schema->arena, &c->column);
    return p->lowest.count > 1 &&
           (p->has_repeat || c->role == TEXT || self->labels.rows < FEWEST_UNIQUE);
}

static int by_content(const void *a, const void *b)
{
    const candidate *left = *(candidate *const *)a, *right = *(candidate *const *)b;
    uint64_t x = left->column.is_number ? left->profile.as_numbers : left->profile.as_text;
    uint64_t y = right->column.is_number ? right->profile.as_numbers : right->profile.as_text;
    return x != y ? (x > y) - (x < y) : left->column.position - right->column.position;
}

static bool is_empty(const surveyor *self, const candidate *c)
{
    return c->profile.missing == self->labels.rows && c->profile.lowest.count == 1;
}

static vd_code choose_features(surveyor *self, vd_error *err)
{
    vd_schema *schema = self->schema;
    candidate **chosen = vd_arena_alloc(self->source.arena, self->count, sizeof *chosen);
    size_t count = 0;
    for (candidate *c = self->candidates; c < self->candidates + self->count; c++) {
        if (!is_empty(self, c))
            schema->width = c->column.position + 1;
        if (c->role == AUTOMATIC)
            VD_TRY(check_numbers(self, c, err));
        if (c->role == LABEL || c->role == IGNORED)
            continue;
        if (!self->is_sparse && fit(self, c))
            chosen[count++] = c;
        else
            c->role = IGNORED;
    }
    qsort(chosen, count, sizeof *chosen, by_content);
    for (size_t i = 0; i < count; i++)
        VD_ARENA_PUSH(schema->arena, &schema->features, chosen[i]->column);
    if (self->is_sparse && self->nonzeros)
        schema->sparse_scale = VD_MAX(exp(self->log_sum / (double)self->nonzeros), 1e-100);
    else if (!count)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "%s has no column to learn from: each is ignored, holds one value, or holds "
                       "a different text on every row",
                       self->source.path);
    return VD_OK;
}

static const char *list_columns(const surveyor *self, const char *heading, bool is_used,
                                bool is_number)
{
    vd_arena *arena = self->source.arena;
    VD_VEC(const char *) names = {0};
    for (const candidate *c = self->candidates; c < self->candidates + self->count; c++) {
        if (c->role == LABEL || (c->role != IGNORED) != is_used ||
            (is_used && c->column.is_number != is_number))
            continue;
        VD_ARENA_PUSH(arena, &names,
                      *c->column.name ? c->column.name
                                      : vd_arena_format(arena, "%d", c->column.position + 1));
    }
    return names.count ? vd_arena_format(arena, "%s%s\n", heading,
                                         vd_quoted_list(arena, names.items, names.count))
                       : "";
}

static const char *summarize(const surveyor *self)
{
    const vd_schema *schema = self->schema;
    vd_arena *arena = self->source.arena;
    const char *classes = vd_quoted_list(arena, schema->classes.items, schema->classes.count);
    if (schema->is_libsvm)
        return vd_arena_format(schema->arena, "Classes  %s\n", classes);
    return vd_arena_format(
        schema->arena, "Label    %s: %s\n%s%s%s", vd_column_title(arena, &schema->label), classes,
        list_columns(self, "Numbers  ", true, true), list_columns(self, "Text     ", true, false),
        list_columns(self, "Unused   ", false, false));
}

static vd_code run(surveyor *self, vd_survey *survey, vd_error *err)
{
    VD_TRY(vd_source_open(&self->source, self->recipe->data, &self->recipe->dialect, err));
    bool is_libsvm = self->source.is_libsvm;
    VD_TRY(is_libsvm ? plan_libsvm(self, err) : plan_table(self, err));
    for (bool more;;) {
        VD_TRY(vd_source_next(&self->source, &more, err));
        if (!more)
            break;
        VD_TRY(is_libsvm ? add_libsvm_row(self, err) : add_table_row(self, err));
    }
    size_t next = (size_t)self->schema->label.position + 1;
    VD_TRY(vd_labels_finish(&self->labels, self->recipe->classes,
                            next < self->count ? self->candidates[next].profile.lowest.count : 0,
                            err));
    VD_TRY(choose_features(self, err));
    *survey = (vd_survey){self->labels.rows, summarize(self)};
    return VD_OK;
}

vd_code vd_survey_file(const vd_recipe *recipe, vd_schema *schema, vd_survey *survey, vd_error *err)
{
    surveyor self = {recipe, schema, .labels = {&self.source, schema}};
    vd_code rc = run(&self, survey, err);
    for (size_t i = 0; i < self.count; i++)
        vd_profile_end(&self.candidates[i].profile);
    free(self.candidates);
    vd_labels_end(&self.labels);
    vd_source_end(&self.source);
    return rc;
}
