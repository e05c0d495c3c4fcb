/* Making, reading and assigning variables. */
#include "api/parts.h"
#include "common/device_name.h"
#include "common/graph/marks.h"
#include "common/layout.h"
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

vd_variable *vd_dense_variable_of(varden_graph *g, varden_output *output, const char *verb)
{
    vd_variable *variable = vd_variable_of(g, output, verb);
    if (variable && variable->table)
        return vd_build_fail(g, VD_INVALID_ARGUMENT,
                             "Cannot %s '%s': it is a table, whose rows can only be looked up and "
                             "trained",
                             verb, variable->name);
    return variable;
}

vd_variable *vd_sized_variable_of(varden_graph *g, varden_output *output, const char *verb)
{
    vd_variable *variable = vd_dense_variable_of(g, output, verb);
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
    if (vd_op_is(op, "VarHandleOp"))
        share_a_read(g, variable);
}

void varden_place_variables(varden_graph *graph, const char *job, varden_spread spread)
{
    if (job && !vd_is_job_name(job))
        vd_build_fail(graph, VD_INVALID_ARGUMENT, "'%s' is not a job name", job);
    if ((unsigned)spread > VARDEN_BY_NAME)
        vd_build_fail(graph, VD_INVALID_ARGUMENT, "%d is not a way to spread variables",
                      (int)spread);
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

const char *vd_new_variable_name(varden_graph *g, const char *name, unsigned flags)
{
    if (!name)
        return vd_build_fail(g, VD_INVALID_ARGUMENT, "A variable needs a name");
    const char *full = vd_arena_format(g->nodes->arena, "%s%s", g->scope->prefix, name);
    if (vd_graph_find(g->nodes, full))
        return vd_build_fail(g, VD_ALREADY_EXISTS,
                             "Cannot make variable '%s': the graph already has that name", full);
    if (flags & ~(unsigned)(VARDEN_NOT_TRAINABLE | VARDEN_LOCAL | VARDEN_REFERENCE | VARDEN_WHOLE))
        return vd_build_fail(g, VD_INVALID_ARGUMENT, "Variable '%s' has unknown flags %#x", full,
                             flags);
    return full;
}

static varden_op_builder *begin_declaration(varden_graph *g, const char *name, vd_dtype dtype,
                                            const vd_shape *shape, unsigned flags)
{
    const char *full = vd_new_variable_name(g, name, flags);
    varden_op_builder *b =
        varden_build(g, flags & VARDEN_REFERENCE ? "VariableV2" : "VarHandleOp", name);
    varden_attr_type(b, "dtype", (varden_dtype)dtype);
    varden_attr_shape(b, "shape", shape->rank, shape->dims);
    varden_attr_string(b, "shared_name", full);
    return b;
}

static vd_variable *finish_declaration(varden_graph *g, varden_op_builder *b)
{
    varden_output *handle = vd_finish(b);
    if (handle && handle->variable->is_ref)
        share_a_read(g, handle->variable);
    return handle && vd_build_ok(g) ? handle->variable : NULL;
}

static vd_variable *declare_plain(varden_graph *g, const char *name, vd_dtype dtype,
                                  const vd_shape *shape, unsigned flags)
{
    static const char *const policies[] = {[VARDEN_ROUND_ROBIN] = "round_robin",
                                           [VARDEN_BY_SIZE] = "by_size",
                                           [VARDEN_BY_NAME] = "by_name"};
    varden_op_builder *b = begin_declaration(g, name, dtype, shape, flags);
    if (b && !(flags & VARDEN_LOCAL))
        spread(g, b, policies[g->spread]);
    return finish_declaration(g, b);
}

/* The split variable that the scope colocates with, or NULL. */
static const vd_variable *split_host(const varden_graph *g)
{
    const vd_node *node = g->scope->colocation;
    const vd_variable *host =
        node && node->output_count ? g->ops.items[node->id]->outputs[0].variable : NULL;
    return host && !host->table ? host->whole : NULL;
}

static bool is_to_be_split(varden_graph *g, int parts, unsigned flags)
{
    vd_device_name asked;
    if (parts == 1 || flags & (VARDEN_LOCAL | VARDEN_WHOLE))
        return false;
    const vd_variable *host = split_host(g);
    return host ? host->part_count == parts : is_sent_to_job(g, &asked) && asked.task < 0;
}

static vd_variable *declare_part(varden_graph *g, const char *name, vd_variable *whole, int index,
                                 unsigned flags)
{
    const vd_variable *host = split_host(g);
    vd_scope *outer = vd_scope_enter(g);
    if (host)
        vd_scope_colocate(g, host->parts[index]->handle);
    vd_shape shape = vd_part_shape(&whole->shape, whole->part_count, index);
    varden_op_builder *b = begin_declaration(g, vd_part_name(g->nodes->arena, name, index),
                                             whole->dtype, &shape, flags);
    vd_mark_part(g, b, whole->name, index);
    varden_attr_shape(b, VD_MARK_WHOLE_SHAPE, whole->shape.rank, whole->shape.dims);
    vd_variable *part = finish_declaration(g, b);
    g->scope = outer;
    if (part) {
        part->whole = whole;
        part->index = index;
        part->first_row = vd_part_first_row(whole->shape.dims[0], whole->part_count, index);
    }
    return part;
}

static vd_variable *declare_split(varden_graph *g, const char *name, vd_dtype dtype,
                                  const vd_shape *shape, unsigned flags)
{
    int count = vd_part_count(dtype, shape);
    vd_variable *whole = VD_GRAPH_ARRAY(g, vd_variable, 1);
    *whole = (vd_variable){vd_new_variable_name(g, name, flags),
                           dtype,
                           *shape,
                           flags & VARDEN_REFERENCE,
                           .part_count = count,
                           .parts = VD_GRAPH_ARRAY(g, vd_variable *, count)};
    if (!whole->name)
        return NULL;
    varden_output **values = VD_GRAPH_ARRAY(g, varden_output *, count);
    for (int k = 0; k < count; k++) {
        whole->parts[k] = declare_part(g, name, whole, k, flags);
        if (!whole->parts[k])
            return NULL;
        values[k] = whole->parts[k]->value;
    }
    /* The parts meet where the client's steps run, and only in a step that needs them all. */
    vd_scope *outer = vd_scope_enter(g);
    g->scope->colocation = NULL;
    g->scope->device = "";
    whole->value = vd_join_parts(g, name, whole, values);
    g->scope = outer;
    if (!whole->value)
        return NULL;
    whole->value->variable = whole;
    return whole;
}

static bool can_hold(varden_graph *g, const vd_variable *variable, const varden_output *value)
{
    if (vd_usable(g, value) && value->dtype != variable->dtype)
        vd_build_fail(g, VD_INVALID_ARGUMENT, "Cannot assign %s '%s' to %s variable '%s'",
                      vd_dtype_name(value->dtype), varden_output_name(value),
                      vd_dtype_name(variable->dtype), variable->name);
    return vd_build_ok(g);
}

static varden_op *change(varden_graph *g, const vd_variable *variable, const char *type,
                         varden_output *value, bool initializes)
{
    vd_scope *outer = vd_scope_beside(g, variable);
    const char *op =
        variable->is_ref ? type : vd_arena_format(g->nodes->arena, "%sVariableOp", type);
    varden_op_builder *b = vd_begin(g, op, type, VARDEN_OUTPUTS(variable->handle, value));
    if (initializes)
        varden_attr_bool(b, VD_MARK_INITIALIZER, true);
    g->scope = outer;
    return varden_build_finish(b);
}

/* One op, named as it is for a plain variable, for the changes of all the parts. */
static varden_op *all_changed(varden_graph *g, const vd_variable *whole, const char *type,
                              varden_op *const *changes)
{
    vd_scope *outer = vd_scope_enter(g);
    g->scope->prefix = "";
    vd_scope_name(g, whole->name);
    for (int k = 0; k < whole->part_count; k++)
        vd_scope_control(g, changes[k]);
    varden_op *all = varden_build_finish(varden_build(g, "NoOp", type));
    g->scope = outer;
    return all;
}

static void add_initializer(varden_graph *g, vd_variable *variable,
                            const varden_initializer *recipe, varden_output *initial)
{
    vd_scope *outer = vd_scope_beside(g, variable);
    variable->is_initialized = vd_is_initialized(g, variable);
    vd_scope_name(g, "Initializer");
    variable->initial = recipe ? vd_initial_value(g, recipe, variable) : initial;
    variable->initializer = change(g, variable, "Assign", variable->initial, true);
    g->scope = outer;
}

static void add_initializers(varden_graph *g, vd_variable *whole, const varden_initializer *recipe,
                             varden_output *initial)
{
    varden_output **pieces = initial ? vd_joined_pieces(g, whole, initial) : NULL;
    if (initial && !pieces)
        pieces = vd_cut_like(g, whole, initial);
    varden_op **initializers = VD_GRAPH_ARRAY(g, varden_op *, whole->part_count);
    for (int k = 0; k < whole->part_count; k++) {
        add_initializer(g, whole->parts[k], recipe, pieces ? pieces[k] : NULL);
        initializers[k] = whole->parts[k]->initializer;
    }
    whole->initializer = all_changed(g, whole, "Assign", initializers);
}

/* The initial value is `initial`, or else comes from `recipe`. */
static varden_output *create(varden_graph *g, const char *name, vd_dtype dtype,
                             const vd_shape *shape, const varden_initializer *recipe,
                             varden_output *initial, unsigned flags)
{
    vd_scope *outer = vd_scope_enter(g);
    vd_scope_region(g, NULL); /* A variable exists whichever branch runs. */
    bool is_split = is_to_be_split(g, vd_part_count(dtype, shape), flags);
    vd_variable *variable =
        (is_split ? declare_split : declare_plain)(g, name, dtype, shape, flags);
    if (variable)
        (is_split ? add_initializers : add_initializer)(g, variable, recipe, initial);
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

static varden_output *companion_of(varden_graph *g, const vd_variable *variable, const char *suffix,
                                   varden_initializer *fill)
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

varden_output *vd_variable_companion(varden_graph *g, const vd_variable *variable,
                                     const char *suffix, varden_initializer *fill)
{
    const vd_variable *whole = variable->whole;
    varden_output *companion = companion_of(g, whole ? whole : variable, suffix, fill);
    if (!whole || !companion)
        return companion;
    if (companion->variable->part_count != whole->part_count)
        return vd_build_fail(g, VD_INVALID_ARGUMENT, "Variable '%s' must be split as '%s' is",
                             companion->variable->name, whole->name);
    return companion->variable->parts[variable->index]->value;
}

varden_output *varden_read(varden_graph *graph, varden_output *variable)
{
    const vd_variable *v = vd_dense_variable_of(graph, variable, "read");
    if (v && v->part_count)
        return vd_join_each(graph, "read", v, varden_read);
    return v ? read_beside(graph, v) : NULL;
}

static varden_op *assign(varden_graph *g, const char *type, varden_output *target,
                         varden_output *value)
{
    bool was_usable = vd_usable(g, target);
    const vd_variable *variable = vd_dense_variable_of(g, target, "assign");
    if (!variable && was_usable && vd_op_is(target->op, "ConcatV2"))
        vd_error_append(&g->error, ". To set several variables from one vector, use "
                                   "varden_assign_flat");
    if (!variable || !can_hold(g, variable, value))
        return NULL;
    if (!variable->part_count)
        return change(g, variable, type, value, false);
    varden_output **pieces = vd_cut_like(g, variable, value);
    varden_op **changes = VD_GRAPH_ARRAY(g, varden_op *, variable->part_count);
    for (int k = 0; k < variable->part_count; k++)
        changes[k] = change(g, variable->parts[k], type, pieces[k], false);
    return all_changed(g, variable, type, changes);
}

varden_op *varden_assign(varden_graph *graph, varden_output *variable, varden_output *value)
{
    return assign(graph, "Assign", variable, value);
}

varden_op *varden_assign_add(varden_graph *graph, varden_output *variable, varden_output *value)
{
    return assign(graph, "AssignAdd", variable, value);
}
