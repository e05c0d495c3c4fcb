#include "deploy/tabular/schema.h"

#include <math.h>

#include "common/formats/cells.h"
#include "common/formats/csv_rows.h"

enum { LISTED = 20 };

void vd_schema_end(vd_schema *schema)
{
    vd_map_clear(&schema->class_by_key, NULL);
    vd_unref(schema->arena);
}

const char *vd_label_key(const char *label, char buffer[VD_LABEL_KEY_SIZE])
{
    double value;
    if (!vd_cell_plain_number(label, &value) || fabs(value) >= 1e15)
        return label;
    snprintf(buffer, VD_LABEL_KEY_SIZE, "%.15g", value);
    return buffer;
}

void vd_schema_index_classes(vd_schema *schema)
{
    char buffer[VD_LABEL_KEY_SIZE];
    for (size_t i = 0; i < schema->classes.count; i++)
        vd_map_put_text(&schema->class_by_key, vd_label_key(schema->classes.items[i], buffer),
                        &schema->classes.items[i]);
}

int vd_schema_class(const vd_schema *schema, const char *label)
{
    char buffer[VD_LABEL_KEY_SIZE];
    const char **found = vd_map_get_text(&schema->class_by_key, vd_label_key(label, buffer));
    return found ? (int)(found - schema->classes.items) : -1;
}

/* A file's text must not be able to command a terminal. */
static const char *printable(char *text)
{
    for (char *c = text; *c; c++)
        *c = (unsigned char)*c < ' ' ? ' ' : *c;
    return text;
}

const char *vd_column_title(vd_arena *arena, const vd_column *column)
{
    return *column->name ? printable(vd_arena_format(arena, "column %d ('%.80s')",
                                                     column->position + 1, column->name))
                         : vd_arena_format(arena, "column %d", column->position + 1);
}

const char *vd_quoted_list(vd_arena *arena, const char *const *texts, size_t count)
{
    const char *list = "";
    for (size_t i = 0; i < VD_MIN(count, LISTED); i++)
        list = printable(vd_arena_format(arena, "%s%s'%.40s'", list, i ? ", " : "", texts[i]));
    return count > LISTED ? vd_arena_format(arena, "%s and %zu more", list, count - LISTED) : list;
}

static json_t *pack_column(const vd_column *column)
{
    json_t *packed = json_pack("{s:s,s:i}", "name", column->name, "position", column->position);
    if (!column->is_number)
        return packed;
    json_t *boundaries = json_array();
    for (size_t i = 0; i < column->boundaries.count; i++)
        json_array_append_new(boundaries, json_real(column->boundaries.items[i]));
    json_object_set_new(packed, "number",
                        json_pack("{s:f,s:f,s:o*,s:o}", "mean", column->mean, "deviation",
                                  column->deviation, "stand_in", json_real(column->stand_in),
                                  "boundaries", boundaries));
    return packed;
}

json_t *vd_schema_pack(const vd_schema *schema)
{
    json_t *classes = json_array(), *features = json_array();
    for (size_t i = 0; i < schema->classes.count; i++)
        json_array_append_new(classes, json_string(schema->classes.items[i]));
    for (size_t i = 0; i < schema->features.count; i++)
        json_array_append_new(features, pack_column(&schema->features.items[i]));
    return json_pack("{s:b,s:i,s:o,s:o,s:f,s:o}", "libsvm", schema->is_libsvm, "width",
                     schema->width, "label", pack_column(&schema->label), "classes", classes,
                     "sparse_scale", schema->sparse_scale, "features", features);
}

static bool unpack_column(json_t *packed, vd_schema *schema, vd_column *column)
{
    const char *name;
    json_t *number = NULL, *boundaries;
    *column = (vd_column){.stand_in = NAN};
    if (json_unpack(packed, "{s:s,s:i,s?o}", "name", &name, "position", &column->position, "number",
                    &number) ||
        column->position < 0 || column->position >= schema->width)
        return false;
    column->name = vd_arena_strdup(schema->arena, name);
    column->is_number = number;
    if (!number)
        return true;
    if (json_unpack(number, "{s?F,s:F,s:F,s:o}", "stand_in", &column->stand_in, "mean",
                    &column->mean, "deviation", &column->deviation, "boundaries", &boundaries))
        return false;
    double previous = -INFINITY;
    for (size_t i = 0; i < json_array_size(boundaries); i++) {
        json_t *boundary = json_array_get(boundaries, i);
        if (!json_is_number(boundary) || json_number_value(boundary) < previous)
            return false;
        previous = json_number_value(boundary);
        VD_ARENA_PUSH(schema->arena, &column->boundaries, previous);
    }
    return json_is_array(boundaries) && column->deviation > 0;
}

bool vd_schema_unpack(json_t *packed, vd_schema *schema)
{
    json_t *label, *classes, *features;
    int is_libsvm;
    if (json_unpack(packed, "{s:b,s:i,s:o,s:o,s:F,s:o}", "libsvm", &is_libsvm, "width",
                    &schema->width, "label", &label, "classes", &classes, "sparse_scale",
                    &schema->sparse_scale, "features", &features) ||
        schema->width > (is_libsvm ? VD_DENSE_INDICES : VD_MAX_COLUMNS) ||
        !unpack_column(label, schema, &schema->label))
        return false;
    schema->is_libsvm = is_libsvm;
    for (size_t i = 0; i < json_array_size(classes); i++) {
        const char *name = json_string_value(json_array_get(classes, i));
        if (!name)
            return false;
        VD_ARENA_PUSH(schema->arena, &schema->classes, vd_arena_strdup(schema->arena, name));
    }
    vd_schema_index_classes(schema);
    for (size_t i = 0; i < json_array_size(features); i++) {
        vd_column column;
        if (!unpack_column(json_array_get(features, i), schema, &column) ||
            (!is_libsvm && column.position == schema->label.position))
            return false;
        VD_ARENA_PUSH(schema->arena, &schema->features, column);
    }
    return schema->classes.count >= 2 && schema->classes.count <= VD_MAX_CLASSES &&
           (schema->features.count ? schema->sparse_scale == 0
                                   : is_libsvm && schema->sparse_scale > 0);
}
