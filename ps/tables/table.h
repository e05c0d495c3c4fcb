/* One part (virtual shard) of an embedding table: rows of floats by int64 id. Like a variable, it
 * is declared when it exists and initialized once it has a spec. Any thread.
 *
 * A look-up changes nothing: an id with no row reads as its initial value. Only updates store rows,
 * count toward admission and age them. What a part does next depends on nothing but what its image
 * holds (table_image.h). A call that fails leaves the part as it was.
 *
 * Updates take turns. A look-up runs beside one, waiting for at most a short slice of it, and sees
 * every row whole. */
#ifndef VD_PS_TABLES_TABLE_H
#define VD_PS_TABLES_TABLE_H

#include "common/distributions.h"
#include "common/tensor.h"
#include "ps/rules.h"
#include "ps/store.h"

enum {
    VD_TABLE_MAX_WIDTH = 1 << 16,
    VD_TABLE_MAX_SHARDS = 1 << 10,
    VD_TABLE_DEFAULT_PENDING = 1 << 18,
};

/* Zero is the default of every field but the width and the number of shards. */
typedef struct {
    int64_t width;        /* Floats in a row. */
    int64_t shards, part; /* It holds only the ids that common/layout.h gives to this part. */

    /* An initial element is offset + scale * a draw from the Philox stream {key, 0, id}. The key is
     * that of vd_philox_keyed(cluster seed, the whole table's name). A constant has scale 0. */
    uint64_t key;
    vd_distribution distribution;
    float offset, scale;

    int64_t admit_after; /* An id gets a row in the Nth update that names it. */
    int64_t max_pending; /* Ids of this part that are being counted. The stalest are forgotten. */
    int64_t max_age;     /* A row goes once this many steps have passed without updating it. */
    /* Rows of the whole table, at least one for each part. A part keeps to its even share: its
     * stalest rows go first, and among equals those with low ids. */
    int64_t capacity;
} vd_table_spec;

VD_NODISCARD vd_code vd_table_check_spec(const vd_table_spec *spec, vd_error *err);

typedef struct vd_table vd_table;
extern const vd_class vd_table_class;

/* Not initialized. `name` is the part's. Its memory is counted in `buffers`, which may be NULL. */
vd_table *vd_table_new(vd_buffers *buffers, const char *container, const char *name);

/* Makes the part empty, with this spec and no rule, whatever it held. */
VD_NODISCARD vd_code vd_table_initialize(vd_table *table, const vd_table_spec *spec, vd_error *err);

/* Makes the part uninitialized again. */
void vd_table_clear(vd_table *table);

/* Initializes the part unless it is, and fixes its rule unless `rule` is NULL. Another spec or rule
 * than it has is VD_FAILED_PRECONDITION, showing both. Keys are not compared: a restored part keeps
 * the one that it was saved with. */
VD_NODISCARD vd_code vd_table_declare(vd_table *table, const vd_table_spec *spec,
                                      const vd_rule *rule, vd_error *err);

/* Would vd_table_declare accept it? */
VD_NODISCARD vd_code vd_table_check_declaration(vd_table *table, const vd_table_spec *spec,
                                                const vd_rule *rule, vd_error *err);

/* All zero for a part that is not initialized. */
typedef struct {
    bool is_initialized;
    vd_table_spec spec;
    const vd_rule *rule; /* NULL until it is fixed. */
    int64_t steps;       /* One more than the latest step of an update. */
    int64_t rows, pending, bytes;
} vd_table_status;

vd_table_status vd_table_status_of(vd_table *table);

/* The error for using a part that is not initialized. */
vd_code vd_table_uninitialized(const vd_table *table, vd_error *err);

/* Writes `width` floats for each id, which may repeat. Fails unless that is the part's width. */
VD_NODISCARD vd_code vd_table_lookup(vd_table *table, const int64_t *ids, int64_t count,
                                     int64_t width, float *rows, vd_error *err);

/* The rule is add, sgd, momentum, adagrad (either form), adam or ftrl (either form), and the first
 * update fixes it. Only the rows that are named change. Adam's two powers are ignored, and worked
 * out from the step. */
typedef struct {
    const vd_rule *rule;
    vd_hyper hyper;
    double slot_start; /* Of a new row's first slot. Any other starts at zero. */
    int64_t step;      /* From 0, or -1: the part counts its own updates, empty ones too. */
} vd_table_update;

/* `ids` is an int64 vector without repeats, and `gradient` has a row of floats for each. */
VD_NODISCARD vd_code vd_table_apply(vd_table *table, const vd_table_update *update,
                                    const vd_tensor *ids, const vd_tensor *gradient, vd_error *err);

/* Would vd_table_apply accept it, given the memory? Repeated ids pass here. */
VD_NODISCARD vd_code vd_table_check(vd_table *table, const vd_table_update *update,
                                    const vd_tensor *ids, const vd_tensor *gradient, vd_error *err);

#endif
