/* Making, reading and assigning variables. */
#include "api/parts.h"
#include "common/device_name.h"
#include "common/graph/marks.h"
#include "common/wire/tensor_proto.h"

vd_code vd_api_variable(const varden_output *output, vd_variable **out, vd_error *err)
{
    if (!output)
        return vd_fail(err, VD_INVALID_ARGUMENT, "NULL is not a variable");
    if (!output->variable)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "'%s' is not a variable, but a value that a %s node computes", output->name,
                       output->source.node->op);
    *out = output->variable;
    return VD_OK;
}

vd_variable *vd_variable_of(varden_graph *g, varden_output *output, const char *verb)
{
    if (!vd_usable(g, output))
        return NULL;
    vd_error err;
    vd_variable *variable = NULL;
    vd_code rc = vd_api_variable(output, &variable, &err);
    vd_build_check(g, vd_error_wrap(&err, rc, "Cannot %s", verb), &err);
    return variable;
}

vd_variable *vd_sized_variable_of(varden_graph *g, varden_output *output, const char *verb)
{
    vd_variable *variable = vd_variable_of(g, output, verb);
    if (!variable)
        return NULL;
    vd_error err;
    int64_t count;
    vd_code rc = vd_shape_count(&variable->shape, &count, &err);
    vd_error_wrap(&err, rc, "Cannot %s '%s', whose whole shape must be known", verb,
                  variable->name);
    return vd_build_check(g, rc, &err) ? variable : NULL;
}

static varden_output *read_beside(varden_graph *g, const vd_variable *variable)
{
    vd_scope *outer = vd_scope_beside(g, variable);
    const char *type = variable->is_ref ? "Identity" : "ReadVariableOp";
    varden_output *value = vd_finish(vd_begin(g, type, "read", 1, &variable->handle));
    g->scope = outer;
    return value;
}

static void share_a_read(varden_graph *g, vd_variable *variable)
{
    varden_output *value = read_beside(g, variable);
    if (value) {
        value->variable = variable;
        variable->value = value;
    }
}

void vd_variable_attach(varden_op *op)
{
    varden_graph *g = op->graph;
    varden_output *handle = &op->outputs[0];
    vd_variable *variable = handle->variable = VD_GRAPH_ARRAY(g, vd_variable, 1);
    *variable = (vd_variable){.name = op->node->name,
                              .dtype = vd_node_type(op->node, "dtype", VD_NO_TYPE),
                              .shape.rank = -1,
                              .is_ref = op->node->output_ports[0].is_ref,
                              .handle = handle,
                              .value = handle};
    const Tensorflow__AttrValue *shape = vd_node_attr(op->node, "shape");
    vd_error err;
    if (shape &&
        !vd_build_check(g, vd_shape_from_proto(shape->shape, &variable->shape, &err), &err))
        return;
    /* The first Variable op had no way to tell a scalar from an unknown shape. */
    if (vd_op_is(op, "Variable") && variable->shape.rank == 0)
        variable->shape.rank = -1;
    handle->shape = variable->is_ref ? variable->shape : *VD_SCALAR;
    if (!variable->is_ref)
        share_a_read(g, variable);
}

void varden_place_variables(varden_graph *graph, const char *job, varden_spread spread)
{
    if (job && !vd_is_job_name(job))
        vd_build_fail(graph, VD_INVALID_ARGUMENT, "'%s' is not a job name", job);
    graph->variable_job = job ? vd_arena_strdup(graph->nodes->arena, job) : NULL;
    graph->spread = spread;
}

/* Whether varden_place_variables decides the job of a global variable made now. */
static bool is_sent_to_job(varden_graph *g, vd_device_name *asked)
{
    vd_error err;
    return g->variable_job && !g->scope->colocation &&
           vd_build_check(g, vd_device_parse(g->scope->device, asked, &err), &err) &&
           !asked->job[0];
}

static void spread(varden_graph *g, varden_op_builder *b, const char *policy)
{
    vd_device_name asked;
    if (!is_sent_to_job(g, &asked))
        return;
    varden_build_device(b, vd_arena_format(g->nodes->arena, "/job:%s", g->variable_job));
    if (asked.task < 0)
        varden_attr_string(b, VD_MARK_SPREAD, policy);
}

void vd_mark_part(varden_graph *g, varden_op_builder *b, const char *whole, int index)
{
    varden_attr_string(b, VD_MARK_PART_OF, whole);
    varden_attr_int(b, VD_MARK_PART_INDEX, index);
    spread(g, b, "by_name");
}

static vd_variable *declare(varden_graph *g, const char *name, vd_dtype dtype,
                            const vd_shape *shape, unsigned flags)
{
    if (!name)
        return vd_build_fail(g, VD_INVALID_ARGUMENT, "A variable needs a name");
    const char *full = vd_arena_format(g->nodes->arena, "%s%s", g->scope->prefix, name);
    if (vd_graph_find(g->nodes, full))
        return vd_build_fail(g, VD_ALREADY_EXISTS,
                             "Cannot make variable '%s': the graph already has that name", full);
    if (flags & ~(unsigned)(VARDEN_NOT_TRAINABLE | VARDEN_LOCAL | VARDEN_REFERENCE))
        return vd_build_fail(g, VD_INVALID_ARGUMENT, "Variable '%s' has unknown flags %#x", full,
                             flags);
    bool is_ref = flags & VARDEN_REFERENCE;
    varden_op_builder *b = varden_build(g, is_ref ? "VariableV2" : "VarHandleOp", name);
    varden_attr_type(b, "dtype", (varden_dtype)dtype);
    varden_attr_shape(b, "shape", shape->rank, shape->dims);
    varden_attr_string(b, "shared_name", full);
    if (!(flags & VARDEN_LOCAL))
        spread(g, b, g->spread == VARDEN_BY_SIZE ? "by_size" : "round_robin");
    varden_output *handle = vd_finish(b);
    if (handle && is_ref)
        share_a_read(g, handle->variable);
    return handle && vd_build_ok(g) ? handle->variable : NULL;
}

static varden_op *change(varden_graph *g, const vd_variable *variable, const char *type,
                         varden_output *value, bool initializes)
{
    if (vd_usable(g, value) && value->dtype != variable->dtype)
        return vd_build_fail(g, VD_INVALID_ARGUMENT, "Cannot assign %s '%s' to %s variable '%s'",
                             vd_dtype_name(value->dtype), varden_output_name(value),
                             vd_dtype_name(variable->dtype), variable->name);
    vd_scope *outer = vd_scope_beside(g, variable);
    const char *op =
        variable->is_ref ? type : vd_arena_format(g->nodes->arena, "%sVariableOp", type);
    varden_op_builder *b = vd_begin(g, op, type, VARDEN_OUTPUTS(variable->handle, value));
    if (initializes)
        varden_attr_bool(b, VD_MARK_INITIALIZER, true);
    g->scope = outer;
    return varden_build_finish(b);
}

/* The initial value is `initial`, or else comes from `recipe`. */
static varden_output *create(varden_graph *g, const char *name, vd_dtype dtype,
                             const vd_shape *shape, const varden_initializer *recipe,
                             varden_output *initial, unsigned flags)
{
    vd_scope *outer = vd_scope_enter(g);
    vd_scope_region(g, NULL); /* A variable exists whichever branch runs. */
    vd_variable *variable = declare(g, name, dtype, shape, flags);
    if (variable) {
        vd_scope_beside(g, variable);
        variable->is_initialized = vd_is_initialized(g, variable);
        vd_scope_name(g, "Initializer");
        variable->initial = initial ? initial : vd_initial_value(g, recipe, variable);
        variable->initializer = change(g, variable, "Assign", variable->initial, true);
    }
    g->scope = outer;
    if (!variable || !vd_build_ok(g))
        return NULL;
    bool is_local = flags & VARDEN_LOCAL;
    varden_collection_add(g, is_local ? VARDEN_LOCAL_VARIABLES : VARDEN_GLOBAL_VARIABLES,
                          variable->value);
    if (!is_local && !(flags & VARDEN_NOT_TRAINABLE))
        varden_collection_add(g, VARDEN_TRAINABLE_VARIABLES, variable->value);
    return variable->value;
}

varden_output *varden_variable(varden_graph *graph, const char *name, varden_dtype dtype, int rank,
                               const int64_t *dims, varden_initializer *initializer, unsigned flags)
{
    vd_error err;
    vd_shape shape;
    int64_t count;
    vd_code rc = vd_api_shape(rank, dims, &shape, &err);
    if (rc == VD_OK)
        rc = vd_shape_count(&shape, &count, &err);
    if (rc == VD_OK && !initializer)
        rc = vd_fail(&err, VD_INVALID_ARGUMENT, "Its initializer is NULL");
    vd_error_wrap(&err, rc, "Variable '%s'", name ? name : "");
    if (!vd_build_check(graph, rc, &err))
        return NULL;
    return create(graph, name, (vd_dtype)dtype, &shape, initializer, NULL, flags);
}

varden_output *varden_variable_from(varden_graph *graph, const char *name, varden_output *initial,
                                    unsigned flags)
{
    if (!vd_usable(graph, initial))
        return NULL;
    return create(graph, name, initial->dtype, &initial->shape, NULL, initial, flags);
}

varden_output *vd_variable_companion(varden_graph *g, const vd_variable *variable,
                                     const char *suffix, varden_initializer *fill)
{
    varden_output *known =
        varden_find_output(g, vd_arena_format(g->nodes->arena, "%s/%s", variable->name, suffix));
    if (known && known->variable)
        return known;
    if (fill && !vd_sized_variable_of(g, variable->value, "make an optimizer's slot for"))
        return NULL;
    vd_scope *outer = vd_scope_beside(g, variable);
    unsigned flags = VARDEN_NOT_TRAINABLE | (variable->is_ref ? VARDEN_REFERENCE : 0);
    varden_output *companion = create(g, suffix, variable->dtype, &variable->shape, fill,
                                      fill ? NULL : variable->value, flags);
    g->scope = outer;
    return companion;
}

varden_output *varden_read(varden_graph *graph, varden_output *variable)
{
    const vd_variable *v = vd_variable_of(graph, variable, "read");
    return v ? read_beside(graph, v) : NULL;
}

static varden_op *assign(varden_graph *g, const char *type, varden_output *target,
                         varden_output *value)
{
    bool was_usable = vd_usable(g, target);
    const vd_variable *variable = vd_variable_of(g, target, "assign");
    if (!variable && was_usable && vd_op_is(target->op, "ConcatV2"))
        vd_error_append(&g->error, ". To set several variables from one vector, use "
                                   "varden_assign_flat");
    return variable ? change(g, variable, type, value, false) : NULL;
}

varden_op *varden_assign(varden_graph *graph, varden_output *variable, varden_output *value)
{
    return assign(graph, "Assign", variable, value);
}

varden_op *varden_assign_add(varden_graph *graph, varden_output *variable, varden_output *value)
{
    return assign(graph, "AssignAdd", variable, value);
}
