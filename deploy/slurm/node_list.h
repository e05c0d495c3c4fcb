/* Slurm's compressed lists. Results live in the arena. */
#ifndef VD_DEPLOY_SLURM_NODE_LIST_H
#define VD_DEPLOY_SLURM_NODE_LIST_H

#include "common/arena.h"

/* The most nodes, or tasks, of a step. */
enum { VD_MAX_SLURM_COUNT = 1 << 16 };

typedef VD_VEC(const char *) vd_node_list;

/* "login,rack[1-2]n[08-10,15]" gives login, rack1n08, rack1n09 and so on. */
VD_NODISCARD vd_code vd_expand_node_list(vd_arena *arena, const char *text, vd_node_list *nodes,
                                         vd_error *err);

/* "2(x3),1" gives 2, 2, 2 and 1. It must have exactly `nodes` entries. */
VD_NODISCARD vd_code vd_expand_task_counts(const char *text, int *counts, size_t nodes,
                                           vd_error *err);

/* Reads the digits at *text and moves past them. -1 if there are none, or too many. */
long vd_take_number(const char **text);

#endif
