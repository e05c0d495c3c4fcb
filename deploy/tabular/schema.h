/* What was learnt from a training file, and is needed to turn any row into a model's input. */
#ifndef VD_DEPLOY_TABULAR_SCHEMA_H
#define VD_DEPLOY_TABULAR_SCHEMA_H

#include <jansson.h>

#include "common/arena.h"
#include "common/map.h"

enum {
    VD_MAX_CLASSES = 1000,
    VD_DENSE_INDICES = 256, /* A libsvm file whose indices are all below this has columns. */
};

typedef struct {
    const char *name; /* "" if it has none. */
    int position;     /* In the training file, from 0; or a libsvm index. */
    bool is_number;
    double mean, deviation;
    double
        stand_in; /* For a missing number, if training saw none and so cannot weigh it; or NaN. */
    VD_VEC(double) boundaries; /* Rising. A bucket starts at each. */
} vd_column;

/* Starts zeroed but for its arena, which holds all that it points to, and ends with vd_schema_end.
 */
typedef struct {
    vd_arena *arena;
    bool is_libsvm;
    int width; /* Of the training file, less any empty columns at its end. */
    vd_column label;
    VD_VEC(const char *) classes;
    vd_map class_by_key;        /* Pointers into `classes`. */
    VD_VEC(vd_column) features; /* A feature's place here is hashed into its ids. */
    double sparse_scale;        /* Instead, for a libsvm file without columns: a usual value. */
} vd_schema;

void vd_schema_end(vd_schema *schema);

/* The same for all spellings of a label, as 1, +1 and 1.0 are. Returns `label` or `buffer`. */
enum { VD_LABEL_KEY_SIZE = 32 };
const char *vd_label_key(const char *label, char buffer[VD_LABEL_KEY_SIZE]);

/* Call once the classes are final. After it, a label's class can be found; -1 means none. */
void vd_schema_index_classes(vd_schema *schema);
int vd_schema_class(const vd_schema *schema, const char *label);

/* For messages, in the arena: "column 3" or "column 3 ('age')", and "'no', 'yes'". */
const char *vd_column_title(vd_arena *arena, const vd_column *column);
const char *vd_quoted_list(vd_arena *arena, const char *const *texts, size_t count);

json_t *vd_schema_pack(const vd_schema *schema);

/* False if `packed` is no sound schema. */
bool vd_schema_unpack(json_t *packed, vd_schema *schema);

#endif
