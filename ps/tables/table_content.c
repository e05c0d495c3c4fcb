/* What a part's spec and rule mean. */
#include "ps/tables/table_content.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/layout.h"
#include "common/memory.h"

static const struct {
    const char *name;
    const vd_rule *forms[2];
} rules[VD_TABLE_RULES] = {
    [VD_TABLE_ADD] = {"add", {&vd_rule_add}},
    [VD_TABLE_SGD] = {"sgd", {&vd_rule_sgd}},
    [VD_TABLE_MOMENTUM] = {"momentum", {&vd_rule_momentum}},
    [VD_TABLE_ADAGRAD] = {"adagrad", {&vd_rule_adagrad, &vd_rule_adagrad_v2}},
    [VD_TABLE_ADAM] = {"adam", {&vd_rule_adam}},
    [VD_TABLE_FTRL] = {"ftrl", {&vd_rule_ftrl, &vd_rule_ftrl_v2}},
};

vd_code vd_table_check_rule(const vd_table_content *content, const vd_rule *rule,
                            vd_table_rule *kind, vd_error *err)
{
    *kind = VD_TABLE_NO_RULE;
    for (int k = VD_TABLE_ADD; rule && k < VD_TABLE_RULES; k++)
        if (rules[k].forms[0] == rule || rules[k].forms[1] == rule)
            *kind = k;
    if (*kind == VD_TABLE_NO_RULE)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "The optimizer must be add, sgd, momentum, adagrad, adam or ftrl");
    if (content && content->rule != VD_TABLE_NO_RULE && content->rule != *kind)
        return vd_fail(err, VD_FAILED_PRECONDITION, "Its optimizer is %s, and cannot become %s",
                       rules[content->rule].name, rules[*kind].name);
    return VD_OK;
}

static vd_code check_range(const char *name, int64_t value, int64_t least, int64_t most,
                           vd_error *err)
{
    if (value >= least && value <= most)
        return VD_OK;
    if (most == INT64_MAX)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A table's %s must not be negative: %" PRId64,
                       name, value);
    return vd_fail(err, VD_INVALID_ARGUMENT,
                   "A table's %s must be from %" PRId64 " to %" PRId64 ", not %" PRId64, name,
                   least, most, value);
}

vd_code vd_table_check_spec(const vd_table_spec *spec, vd_error *err)
{
    VD_TRY(check_range("width", spec->width, 1, VD_TABLE_MAX_WIDTH, err));
    VD_TRY(check_range("number of shards", spec->shards, 1, VD_TABLE_MAX_SHARDS, err));
    VD_TRY(check_range("part", spec->part, 0, spec->shards - 1, err));
    VD_TRY(check_range("distribution", spec->distribution, VD_UNIFORM, VD_TRUNCATED_NORMAL, err));
    VD_TRY(check_range("admit_after", spec->admit_after, 0, INT64_MAX, err));
    VD_TRY(check_range("max_pending", spec->max_pending, 0, INT64_MAX, err));
    VD_TRY(check_range("max_age", spec->max_age, 0, INT64_MAX, err));
    VD_TRY(check_range("capacity", spec->capacity, 0, INT64_MAX, err));
    if (spec->capacity && spec->capacity < spec->shards)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "A table's capacity, %" PRId64 ", must be at least its %" PRId64 " shards",
                       spec->capacity, spec->shards);
    if (!isfinite(spec->offset) || !isfinite(spec->scale) || spec->scale < 0)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "A table's initializer needs a finite offset and a finite scale that is not "
                       "negative, not %g and %g",
                       spec->offset, spec->scale);
    return VD_OK;
}

/* Specs that mean the same become the same. */
static vd_table_spec normalized(vd_table_spec spec)
{
    if (spec.scale == 0) {
        spec.distribution = VD_UNIFORM;
        spec.scale = 0;
    }
    spec.offset += 0.0f; /* Not -0. */
    spec.admit_after = VD_MAX(spec.admit_after, 1);
    if (spec.admit_after == 1)
        spec.max_pending = 0;
    else if (spec.max_pending == 0)
        spec.max_pending = VD_TABLE_DEFAULT_PENDING;
    return spec;
}

enum { SPEC_TEXT_SIZE = 320 };

/* Shows all but the key, and exactly. */
static void describe(vd_table_spec given, char text[SPEC_TEXT_SIZE])
{
    static const char *const draws[] = {"uniform", "normal", "truncated normal"};
    vd_table_spec spec = normalized(given);
    snprintf(text, SPEC_TEXT_SIZE,
             "{width %" PRId64 ", part %" PRId64 " of %" PRId64 ", initial values %.9g + %.9g * %s"
             ", admit_after %" PRId64 ", max_pending %" PRId64 ", max_age %" PRId64
             ", capacity %" PRId64 "}",
             spec.width, spec.part, spec.shards, spec.offset, spec.scale, draws[spec.distribution],
             spec.admit_after, spec.max_pending, spec.max_age, spec.capacity);
}

vd_code vd_table_match_specs(const vd_table_spec *held, const vd_table_spec *wanted, vd_error *err)
{
    char is[SPEC_TEXT_SIZE], asked[SPEC_TEXT_SIZE];
    describe(*held, is);
    describe(*wanted, asked);
    if (strcmp(is, asked) == 0)
        return VD_OK;
    return vd_fail(err, VD_FAILED_PRECONDITION, "It exists as %s, but is now declared as %s", is,
                   asked);
}

vd_table_content *vd_table_content_new(vd_buffers *buffers, const vd_table_spec *spec)
{
    vd_table_content *content = VD_NEW(vd_table_content);
    content->spec = normalized(*spec);
    content->memory = vd_table_memory_new(buffers);
    return content;
}

void vd_table_content_free(vd_table_content *content)
{
    if (!content)
        return;
    vd_rows_finish(&content->rows);
    vd_rows_finish(&content->pending);
    vd_unref(content->memory);
    free(content);
}

void vd_table_content_set_rule(vd_table_content *content, vd_table_rule rule)
{
    const vd_table_spec *spec = &content->spec;
    vd_table_exclude(content->memory);
    vd_rows_finish(&content->rows);
    vd_rows_finish(&content->pending);
    content->rule = rule;
    if (rule != VD_TABLE_NO_RULE) {
        size_t floats = (size_t)spec->width * (1 + rules[rule].forms[0]->slots);
        vd_rows_init(&content->rows, content->memory, floats * sizeof(float),
                     spec->max_age || spec->capacity);
        vd_rows_init(&content->pending, content->memory, sizeof(int64_t), true);
    }
    vd_table_readmit(content->memory);
}

vd_table_status vd_table_content_status(const vd_table_content *content)
{
    return (vd_table_status){.is_initialized = true,
                             .spec = content->spec,
                             .rule = rules[content->rule].forms[0],
                             .steps = content->steps,
                             .rows = content->rows.pages.count,
                             .pending = content->pending.pages.count,
                             .bytes = content->memory->bytes};
}

vd_code vd_table_check_ids(const vd_table_content *content, const int64_t *ids, int64_t count,
                           vd_error *err)
{
    const vd_table_spec *spec = &content->spec;
    for (int64_t i = 0; i < count; i++)
        if (vd_shard_of_id(ids[i], (int)spec->shards) != spec->part)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Id %" PRId64 " does not belong to part %" PRId64 " of %" PRId64, ids[i],
                           spec->part, spec->shards);
    return VD_OK;
}

void vd_table_initial_row(const vd_table_spec *spec, int64_t id, float *row)
{
    const int64_t width = spec->width;
    const float scale = spec->scale, offset = spec->offset;
    if (scale == 0) {
        for (int64_t i = 0; i < width; i++)
            row[i] = offset;
        return;
    }
    vd_philox stream = {.key = spec->key, .high = (uint64_t)id};
    vd_random_fill(NULL, stream, spec->distribution, VD_F32, row, 0, width);
    for (int64_t i = 0; i < width; i++)
        row[i] = row[i] * scale + offset;
}

int64_t vd_table_slice(const vd_table_spec *spec)
{
    enum { MOST_ROWS = 1024, MOST_FLOATS = 1 << 17 };
    return VD_MIN(MOST_ROWS, MOST_FLOATS / spec->width);
}
