/* The inside of a table part, for the files that make it up. */
#ifndef VD_PS_TABLES_TABLE_CONTENT_H
#define VD_PS_TABLES_TABLE_CONTENT_H

#include "ps/tables/table.h"
#include "ps/tables/table_rows.h"

/* The rules that share their slots. Images hold these numbers. */
typedef enum {
    VD_TABLE_NO_RULE,
    VD_TABLE_ADD,
    VD_TABLE_SGD,
    VD_TABLE_MOMENTUM,
    VD_TABLE_ADAGRAD,
    VD_TABLE_ADAM,
    VD_TABLE_FTRL,
    VD_TABLE_RULES,
} vd_table_rule;

typedef struct {
    vd_table_spec spec;
    vd_table_rule rule;
    int64_t steps;   /* A record that is touched takes this as its step. */
    vd_rows rows;    /* Values, then slots. Zeroed until there is a rule. */
    vd_rows pending; /* The count of each id that waits for admission. Likewise. */
    vd_table_memory *memory;
} vd_table_content;

/* A reader holds `placing` and then the content's guard. A writer holds `writing` throughout. */
struct vd_table {
    vd_resource resource;
    vd_buffers *buffers;
    pthread_mutex_t writing;
    pthread_rwlock_t placing;
    vd_table_content *content; /* NULL until initialized. Replaced under both of these. */
};

/* The spec has been checked. vd_table_content_free accepts NULL. */
vd_table_content *vd_table_content_new(vd_buffers *buffers, const vd_table_spec *spec);
void vd_table_content_free(vd_table_content *content);
vd_table_status vd_table_content_status(const vd_table_content *content);

/* Of content that has no records. VD_TABLE_NO_RULE undoes it. */
void vd_table_content_set_rule(vd_table_content *content, vd_table_rule rule);

/* Gives the part this content, or none, and frees what it had. */
void vd_table_replace(vd_table *table, vd_table_content *content);

/* The content, or NULL, holds still for a reader between these two. */
vd_table_content *vd_table_begin_reading(vd_table *table);
void vd_table_end_reading(vd_table *table);

/* Refuses the ids of other parts. */
VD_NODISCARD vd_code vd_table_check_ids(const vd_table_content *content, const int64_t *ids,
                                        int64_t count, vd_error *err);

/* The kind of `rule`, if tables take it and it agrees with what `content`, or NULL, has. */
VD_NODISCARD vd_code vd_table_check_rule(const vd_table_content *content, const vd_rule *rule,
                                         vd_table_rule *kind, vd_error *err);

/* Fails, showing both, unless a part with `held` is what `wanted` asks for. */
VD_NODISCARD vd_code vd_table_match_specs(const vd_table_spec *held, const vd_table_spec *wanted,
                                          vd_error *err);

void vd_table_initial_row(const vd_table_spec *spec, int64_t id, float *row);

/* How many rows are handled under one hold of the guard: about a millisecond's worth. */
int64_t vd_table_slice(const vd_table_spec *spec);

/* Prefixes the part's name to a failure. */
vd_code vd_table_blame(const vd_table *table, vd_code rc, vd_error *err);

#endif
