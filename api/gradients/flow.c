/* The gradients of the ops that pass values on, those of conds included. */
#include "api/gradients/rules.h"

static void unchanged(const vd_backward *b)
{
    b->dx[0].values = b->dy;
}

/* Out of a branch: zero if the other one ran. */
static void branch_input(const vd_backward *b)
{
    varden_graph *g = b->g;
    vd_region *branch = b->op->region;
    if (!vd_is_capture(b->op) || !branch->sibling) {
        vd_no_gradient(b, "varden_cond did not make it");
        return;
    }
    vd_scope *outer = vd_scope_enter(g);
    vd_scope_region(g, branch->sibling);
    varden_output *zeros = vd_gradient_dense(g, (vd_gradient){0}, b->x[0]);
    g->scope = outer;
    b->dx[0].values = vd_merge_branches(g, vd_capture(g, branch, b->dys[branch->taken_if]), zeros);
}

/* Into each branch. */
static void cond_result(const vd_backward *b)
{
    for (size_t i = 0; i < b->op->node->inputs.count; i++) {
        vd_region *branch = b->x[i]->op->region;
        if (branch == b->op->region)
            vd_no_gradient(b, "varden_cond did not make it");
        b->dx[i].values = vd_capture(b->g, branch, b->dy);
    }
}

const vd_gradient_rule vd_flow_gradients[] = {
    {"Identity", unchanged},       {"Snapshot", unchanged},
    {"ReadVariableOp", unchanged}, {"StopGradient"},
    {"Switch", branch_input},      {"RefSwitch", branch_input},
    {"Merge", cond_result},        {0},
};
