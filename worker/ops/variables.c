/* Declaring, reading and assigning variables, in both the reference and the resource form. */
#include <inttypes.h>

#include "common/graph/marks.h"
#include "common/hash.h"
#include "common/layout.h"
#include "ps/round.h"
#include "worker/ops/state.h"

#define PART_ATTRS                                                                                 \
    VD_MARK_PART_OF ": string = '', " VD_MARK_PART_INDEX ": int = 0, " VD_MARK_WHOLE_SHAPE         \
                    ": shape = ?"
#define VARIABLE_ATTRS "shape: shape, dtype: type, " VD_STATE_NAME_ATTRS ", " PART_ATTRS
enum { SHAPE, DTYPE, CONTAINER, SHARED_NAME, PART_OF, PART_INDEX, WHOLE_SHAPE };

/* TensorFlow's shared_name for a variable that is new each time its node runs. */
static const char anonymous[] = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

static void *create_variable(const void *spec, const char *container, const char *name)
{
    const vd_kernel *kernel = spec;
    bool is_ref = kernel->node->output_ports[0].is_ref;
    vd_var *var = vd_var_new(is_ref ? &vd_ref_var_class : &vd_resource_var_class, container, name);
    if (kernel->op->flags & VD_OP_VARIABLE) {
        var->expected_dtype = kernel->attr[DTYPE].type;
        var->expected_shape = *kernel->attr[SHAPE].shape;
    }
    return var;
}

static vd_code declare_part(const void *spec, void *resource, vd_error *err)
{
    const vd_attr *attr = ((const vd_kernel *)spec)->attr;
    if (!attr[PART_OF].count)
        return VD_OK;
    const vd_shape *whole = attr[WHOLE_SHAPE].shape;
    int parts = vd_part_count(attr[DTYPE].type, whole);
    int64_t index = attr[PART_INDEX].i;
    if (parts == 1 || index < 0 || index >= parts)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Variable %s of shape %s has no part %" PRId64,
                       attr[PART_OF].s, VD_SHAPE_TEXT(whole), index);
    return vd_var_set_part(resource, attr[PART_OF].s, whole,
                           vd_part_first_row(whole->dims[0], parts, (int)index), err);
}

static vd_code declare_shape(const void *spec, void *resource, vd_error *err)
{
    VD_TRY(declare_part(spec, resource, err));
    const vd_kernel *kernel = spec;
    vd_var *var = resource;
    pthread_mutex_lock(&var->mutex);
    var->declared = *kernel->attr[SHAPE].shape;
    pthread_mutex_unlock(&var->mutex);
    return VD_OK;
}

static vd_code prepare_variable(vd_kernel *kernel, vd_error *err)
{
    static const vd_state_maker ref = {create_variable, declare_shape},
                                resource = {create_variable, declare_part};
    bool is_ref = kernel->node->output_ports[0].is_ref;
    if (!is_ref && strcmp(kernel->attr[SHARED_NAME].s, anonymous) == 0)
        return VD_OK;
    return vd_declare_state(kernel, is_ref ? &ref : &resource, kernel, &kernel->attr[CONTAINER],
                            true, err);
}

/* Outputs a variable that no store holds: it lives as long as its handle. */
static vd_var *output_unlisted(vd_call *c, const char *name)
{
    vd_var *var = vd_call_hold(c, create_variable(c->kernel, c->kernel->env->job, name));
    c->out[0] = vd_handle_to(c->kernel, var);
    return var;
}

static vd_code variable(vd_call *c)
{
    if (c->kernel->state)
        return vd_output_declared(c);
    char *name = vd_format("_AnonymousVar%" PRIu64, vd_random_id());
    output_unlisted(c, name);
    free(name);
    return VD_OK;
}

static vd_code temporary_variable(vd_call *c)
{
    enum { VAR_NAME = DTYPE + 1 };
    const vd_shape *shape = c->attr[SHAPE].shape;
    vd_tensor *zeros;
    VD_TRY(vd_temporary(c, c->attr[DTYPE].type, shape->rank < 0 ? VD_SCALAR : shape, &zeros));
    vd_elements_zero(zeros->dtype, zeros->data, zeros->count);
    const char *name = c->attr[VAR_NAME].count ? c->attr[VAR_NAME].s : c->kernel->node->name;
    vd_var_assign(output_unlisted(c, name), zeros);
    return VD_OK;
}

static vd_code read_into(vd_call *c, int i, vd_var *var)
{
    pthread_mutex_lock(&var->mutex);
    vd_code rc = vd_var_check(var, vd_output_type(c, i), vd_input_device(c, i), c->err);
    c->out[i] = vd_ref(var->value);
    pthread_mutex_unlock(&var->mutex);
    return rc;
}

static vd_code destroy_temporary_variable(vd_call *c)
{
    enum { T, VAR_NAME };
    vd_var *var;
    VD_TRY(vd_input_var(c, 0, &var));
    vd_resource *listed =
        vd_call_hold(c, vd_store_find(c->kernel->env->shared, var->resource.container,
                                      vd_ref_var_class.name, var->resource.name));
    if (listed == &var->resource || strcmp(var->resource.name, c->attr[VAR_NAME].s) != 0 ||
        !vd_var_is_initialized(var))
        return vd_fail(c->err, VD_NOT_FOUND, "Temporary variable %s does not exist.",
                       c->attr[VAR_NAME].s);
    VD_TRY(read_into(c, 0, var));
    vd_var_assign(var, NULL);
    return VD_OK;
}

static vd_code read_variables(vd_call *c)
{
    if (c->n_in != c->n_out)
        return vd_invalid(c, "Mismatched number of arguments: %d resources and %d dtypes", c->n_in,
                          c->n_out);
    for (int i = 0; i < c->n_in; i++) {
        vd_var *var;
        VD_TRY(vd_input_var(c, i, &var));
        VD_TRY(read_into(c, i, var));
    }
    return VD_OK;
}

static vd_code is_initialized(vd_call *c)
{
    vd_var *var;
    VD_TRY(vd_input_var(c, 0, &var));
    c->out[0] = vd_tensor_scalar(VD_BOOL, &(bool){vd_var_is_initialized(var)});
    return VD_OK;
}

/* Takes no reference to the value, which would make a concurrent update copy it. */
static vd_code input_variable_shape(vd_call *c, vd_shape *shape)
{
    vd_var *var;
    VD_TRY(vd_input_var(c, 0, &var));
    pthread_mutex_lock(&var->mutex);
    *shape = var->value ? var->value->shape : (vd_shape){-1};
    pthread_mutex_unlock(&var->mutex);
    return shape->rank < 0 ? vd_var_uninitialized(var, vd_input_device(c, 0), c->err) : VD_OK;
}

static vd_code variable_shape(vd_call *c)
{
    vd_shape shape;
    VD_TRY(input_variable_shape(c, &shape));
    VD_TRY(vd_output_new(c, 0, VD_SHAPE(shape.rank)));
    for (int d = 0; d < shape.rank; d++) {
        if (c->out[0]->dtype == VD_I32 && shape.dims[d] > INT32_MAX)
            return vd_invalid(c, "Shape %s does not fit int32", VD_SHAPE_TEXT(&shape));
        vd_tensor_set_index(c->out[0], d, shape.dims[d]);
    }
    return VD_OK;
}

/* Reads never copy here, so there is nothing to turn off. */
static vd_code disable_copy_on_read(vd_call *c)
{
    return input_variable_shape(c, &(vd_shape){0});
}

static vd_code assign(vd_call *c)
{
    enum { T, VALIDATE_SHAPE, IS_INITIALIZER };
    vd_var *var;
    VD_TRY(vd_input_var(c, 0, &var));
    if (c->attr[IS_INITIALIZER].b)
        vd_round_end(var);
    VD_TRY(
        vd_var_replace(var, c->in[1], c->attr[VALIDATE_SHAPE].b, c->kernel->env->buffers, c->err));
    return vd_forward_ref(c);
}

static vd_code assign_by_rule(vd_call *c)
{
    vd_update update;
    VD_TRY(vd_input_update(c, c->variant, &update));
    VD_TRY(vd_update_dense(&update, &c->in[1], 1, c->err));
    return vd_forward_ref(c);
}

static vd_code count_locked(vd_call *c, vd_var *var)
{
    enum { LIMIT };
    if (var->value->shape.rank != 0)
        return vd_invalid(c, "input is not a scalar: %s", VD_SHAPE_TEXT(&var->value->shape));
    int64_t count = vd_tensor_index(var->value, 0);
    if (count >= c->attr[LIMIT].i)
        return vd_fail(c->err, VD_OUT_OF_RANGE, "Reached limit of %" PRId64, c->attr[LIMIT].i);
    c->out[0] = vd_ref(var->value);
    VD_TRY(vd_tensor_unshare(NULL, &var->value, c->err));
    vd_tensor_set_index(var->value, 0, count + 1);
    return VD_OK;
}

static vd_code count_up_to(vd_call *c)
{
    return vd_with_variable(c, vd_output_type(c, 0), count_locked);
}

static vd_code destroy_resource(vd_call *c)
{
    enum { IGNORE_LOOKUP_ERROR };
    vd_resource *resource;
    vd_code rc = vd_input_resource(c, 0, NULL, &resource);
    if (rc == VD_OK) {
        vd_var *var = vd_as_var(resource);
        if (var && !vd_var_is_initialized(var))
            rc = vd_fail(c->err, VD_NOT_FOUND, "Resource %s/%s does not exist.",
                         resource->container, resource->name);
        else if (var)
            vd_var_assign(var, NULL); /* Handles that remain must not keep the memory. */
        vd_store_remove(c->kernel->env->shared, resource);
        vd_store_remove(c->kernel->env->private, resource);
    }
    return rc == VD_NOT_FOUND && c->attr[IGNORE_LOOKUP_ERROR].b ? VD_OK : rc;
}

#define VARIABLE(name, ports)                                                                      \
    {                                                                                              \
        name, ports, VARIABLE_ATTRS, variable, VD_OP_STATEFUL | VD_OP_VARIABLE | VD_OP_INSTANT,    \
            .prepare = prepare_variable, .release = vd_release_declared                            \
    }
#define READS (VD_OP_STATEFUL | VD_OP_INSTANT)
#define REF_UPDATE "ref: ref T, value: T -> output_ref: ref T"
#define RESOURCE_UPDATE "resource: resource, value: dtype ->"

#define INITIALIZER VD_MARK_INITIALIZER ": bool = false"

const vd_op vd_variables_ops[] = {
    VARIABLE("Variable", "-> ref: ref dtype"),
    VARIABLE("VariableV2", "-> ref: ref dtype"),
    VARIABLE("VarHandleOp", "-> resource: resource"),
    {"TemporaryVariable", "-> ref: ref dtype", "shape: shape, dtype: type, var_name: string = ''",
     temporary_variable, VD_OP_STATEFUL},
    {"DestroyTemporaryVariable", "ref: ref T -> value: T", "T: type, var_name: string",
     destroy_temporary_variable, VD_OP_WRITES | VD_OP_INSTANT},
    {"DestroyResourceOp", "resource: resource ->", "ignore_lookup_error: bool = true",
     destroy_resource, VD_OP_WRITES | VD_OP_HANDLE_ONLY},

    {"IsVariableInitialized", "ref: ref dtype -> is_initialized: bool", "dtype: type",
     is_initialized, VD_OP_INSPECTS},
    {"VarIsInitializedOp", "resource: resource -> is_initialized: bool", "", is_initialized,
     VD_OP_INSPECTS},
    {"ReadVariableOp", "resource: resource -> value: dtype", "dtype: type", read_variables, READS},
    {"_ReadVariablesOp", "resources: N*resource -> values: dtypes", "N: int, dtypes: list(type)",
     read_variables, READS},
    {"VariableShape", "input: resource -> output: out_type", "out_type: type(index) = int32",
     variable_shape, READS},
    {"DisableCopyOnRead", "resource: resource ->", "", disable_copy_on_read, READS},

    {"Assign", REF_UPDATE, "T: type, validate_shape: bool = true, " INITIALIZER, assign,
     VD_OP_WRITES | VD_OP_INITIALIZES},
    {"AssignVariableOp", RESOURCE_UPDATE, "dtype: type, validate_shape: bool = false, " INITIALIZER,
     assign, VD_OP_WRITES | VD_OP_INITIALIZES},
    {"AssignAdd", REF_UPDATE, "T: " VD_NUMBER_TYPES, assign_by_rule, VD_OP_WRITES, &vd_rule_add},
    {"AssignSub", REF_UPDATE, "T: " VD_NUMBER_TYPES, assign_by_rule, VD_OP_WRITES,
     &vd_rule_subtract},
    {"AssignAddVariableOp", RESOURCE_UPDATE, "dtype: " VD_NUMBER_TYPES, assign_by_rule,
     VD_OP_WRITES, &vd_rule_add},
    {"AssignSubVariableOp", RESOURCE_UPDATE, "dtype: " VD_NUMBER_TYPES, assign_by_rule,
     VD_OP_WRITES, &vd_rule_subtract},
    {"CountUpTo", "ref: ref T -> output: T", "limit: int, T: type(index)", count_up_to,
     VD_OP_WRITES | VD_OP_INSTANT},
    {"ResourceCountUpTo", "resource: resource -> output: T", "limit: int, T: type(index)",
     count_up_to, VD_OP_WRITES | VD_OP_INSTANT},
    {0},
};
