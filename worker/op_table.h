/* Every op that varden has. A table is immutable, and ended with vd_unref. */
#ifndef VD_WORKER_OP_TABLE_H
#define VD_WORKER_OP_TABLE_H

#include "worker/op.h"

typedef struct {
    vd_object base;
    vd_arena *arena;
    vd_signatures signatures;
} vd_op_table;

vd_op_table *vd_op_table_new(void);

/* The row behind a signature of the table. */
const vd_op *vd_op_of(const vd_signature *signature);

#endif
