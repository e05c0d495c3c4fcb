/* What a declaration means: its initial values, its optimizer, and its stored form. */
#ifndef VD_PS_PARAMETERS_DECLARATION_H
#define VD_PS_PARAMETERS_DECLARATION_H

#include "ps/note.h"
#include "ps/parameters/outline.h"
#include "ps/tables/table.h"

/* Checks all but what the outline has, and gives a copy in `arena` with nothing absent. */
VD_NODISCARD vd_code vd_declaration_complete(vd_arena *arena, const Varden__V1__Declaration *given,
                                             const vd_outline *outline,
                                             Varden__V1__Declaration **out, vd_error *err);

/* As in "a variable of float [2,3], initializer glorot, optimizer sgd(rate=0.1)", leaving out what
 * is absent. Complete declarations mean the same if their texts are the same. */
const char *vd_declaration_text(vd_arena *arena, const Varden__V1__Declaration *declaration);

/* A declaration as it is kept in a store, and so in snapshots. */
vd_note *vd_declaration_to_note(const char *container, const Varden__V1__Declaration *declaration);
VD_NODISCARD vd_code vd_declaration_from_note(vd_arena *arena, const vd_note *note,
                                              Varden__V1__Declaration **out, vd_error *err);

/* The rest takes the pieces of complete declarations. */

typedef struct {
    const vd_rule *rule;
    const char *name;  /* Of its slots, as in graphs. */
    double slot_start; /* Of the first. The others start at zero. */
    bool counts_updates;
} vd_optimizer_traits;

vd_optimizer_traits vd_optimizer_traits_of(const Varden__V1__Optimizer *optimizer);

/* For the update that follows `updates` others. */
vd_hyper vd_optimizer_hyper(const Varden__V1__Optimizer *optimizer, double rate, double updates);

#endif
