/* Embedding tables in graphs: rows of float32 values by any int64 id. Part of varden.h. */
#ifndef VARDEN_TABLES_H
#define VARDEN_TABLES_H

typedef struct varden_table_options varden_table_options;

/* The options belong to the graph. In each setter, 0 stands for the default. */
varden_table_options *varden_table_defaults(varden_graph *graph);

/* The parts that the table is cut into, and so the most tasks that can share it. Default 24. */
void varden_table_options_set_shards(varden_table_options *options, int shards);
/* An id gets a row in this update of those that name it. Default 1. */
void varden_table_options_set_admission(varden_table_options *options, int64_t updates);
/* A row goes once this many steps have passed without updating it. Default: never. */
void varden_table_options_set_max_age(varden_table_options *options, int64_t steps);
/* Each part holds at most its even share of these rows, and drops its stalest. Default: any. */
void varden_table_options_set_capacity(varden_table_options *options, int64_t rows);

/* A table is a global variable of shape [-1, width]: it is placed, initialized, trained, saved,
 * restored and digested like one, but read only by id. An id with no row has its initial values,
 * which depend only on the cluster's seed, the table's name and the id. Only updates store rows.
 * `options` may be NULL, and the only flag is VARDEN_NOT_TRAINABLE. */
varden_output *varden_table(varden_graph *graph, const char *name, int64_t width,
                            varden_initializer *initializer, const varden_table_options *options,
                            unsigned flags);

/* The row of each id. `ids` is int32 or int64 of any shape, and the result has one more axis. Each
 * distinct id travels once. */
varden_output *varden_table_lookup(varden_graph *graph, varden_output *table, varden_output *ids);

typedef enum { VARDEN_POOL_SUM = 0, VARDEN_POOL_MEAN = 1 } varden_pooling;

/* One row for each bag of ids: their rows added in the order given, or zeros for an empty bag.
 *
 * With `offsets`, both it and `ids` are vectors of int32 or int64: bag i starts at ids[offsets[i]]
 * and runs up to the next, and the first starts at 0. With NULL, `ids` is a matrix with a bag in
 * each row. `weights` is NULL, or float32 with the shape of `ids`, and scales each row. A mean
 * divides by the number of ids, or by the sum of their weights, and is zeros if that is 0. */
varden_output *varden_table_pool(varden_graph *graph, varden_output *table, varden_output *ids,
                                 varden_output *offsets, varden_output *weights,
                                 varden_pooling pooling);

/* The number of rows that are stored, as an int64 scalar. */
varden_output *varden_table_size(varden_graph *graph, varden_output *table);

/* FTRL-Proximal, for tables and other variables. With `l1` above 0, weights that the data does not
 * support become exactly zero. */
varden_optimizer *varden_ftrl(varden_graph *graph, varden_output *rate, double initial_accumulator,
                              double l1, double l2);

#endif
