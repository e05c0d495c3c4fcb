/* Recipes for the initial values of variables. */
#include <math.h>

#include "api/builder.h"

typedef enum { FIXED_SCALE, BY_FAN_SUM, BY_FAN_IN } scaling;

/* Each element is offset + scale * a standard draw. */
struct varden_initializer {
    const char *distribution; /* NULL for a constant. */
    double offset, scale;
    scaling scaling; /* Divides both by the square root of a fan. */
};

static varden_initializer *make(varden_graph *g, varden_initializer recipe)
{
    if (recipe.distribution && !(isfinite(recipe.offset) && recipe.scale >= 0))
        vd_build_fail(g, VD_INVALID_ARGUMENT,
                      "A %s initializer needs finite bounds, and a range or deviation that is not "
                      "negative",
                      recipe.distribution);
    return vd_build_ok(g) ? vd_arena_copy(g->nodes->arena, &recipe, sizeof recipe) : NULL;
}

varden_initializer *varden_init_zeros(varden_graph *graph)
{
    return varden_init_constant(graph, 0);
}

varden_initializer *varden_init_constant(varden_graph *graph, double value)
{
    return make(graph, (varden_initializer){NULL, value});
}

varden_initializer *varden_init_uniform(varden_graph *graph, double low, double high)
{
    return make(graph, (varden_initializer){"uniform", low, high - low});
}

varden_initializer *varden_init_normal(varden_graph *graph, double mean, double deviation)
{
    return make(graph, (varden_initializer){"normal", mean, deviation});
}

varden_initializer *varden_init_truncated_normal(varden_graph *graph, double mean, double deviation)
{
    return make(graph, (varden_initializer){"truncated_normal", mean, deviation});
}

varden_initializer *varden_init_glorot(varden_graph *graph)
{
    return make(graph, (varden_initializer){"uniform", -sqrt(6), 2 * sqrt(6), BY_FAN_SUM});
}

varden_initializer *varden_init_he(varden_graph *graph)
{
    const double truncated_deviation = 0.87962566103423978;
    return make(graph, (varden_initializer){"truncated_normal", 0, sqrt(2) / truncated_deviation,
                                            BY_FAN_IN});
}

/* The last two axes are the inputs and outputs, and any before them a filter's window. */
static double fan_of(const vd_shape *shape, scaling by)
{
    int rank = shape->rank;
    if (by == FIXED_SCALE)
        return 1;
    double window = rank > 2 ? (double)vd_shape_product(shape, 0, rank - 2) : 1;
    double out = rank > 0 ? (double)shape->dims[rank - 1] : 1;
    double in = rank > 1 ? (double)shape->dims[rank - 2] : out;
    return fmax(1, window * (by == BY_FAN_SUM ? in + out : in));
}

vd_recipe vd_recipe_for(const varden_initializer *initializer, const vd_shape *shape)
{
    double unit = 1 / sqrt(fan_of(shape, initializer->scaling));
    return (vd_recipe){initializer->distribution, initializer->offset * unit,
                       initializer->scale * unit};
}

varden_output *vd_initial_value(varden_graph *g, const varden_initializer *initializer,
                                const vd_variable *variable)
{
    const vd_variable *whole = variable->whole ? variable->whole : variable;
    const vd_shape *shape = &variable->shape;
    varden_dtype dtype = (varden_dtype)variable->dtype;
    vd_recipe recipe = vd_recipe_for(initializer, &whole->shape);
    varden_output *dims = vd_index_vector(g, VD_I64, (size_t)shape->rank, shape->dims);
    if (!recipe.distribution) {
        varden_output *element = recipe.offset == 0 ? varden_constant(g, dtype, VARDEN_NONE, NULL)
                                                    : varden_scalar(g, dtype, recipe.offset);
        return VD_CALL(g, "Fill", dims, element);
    }
    varden_op_builder *b = VD_BEGIN(g, "VardenRandomInit", dims);
    varden_attr_type(b, "dtype", dtype);
    varden_attr_string(b, "distribution", recipe.distribution);
    varden_attr_string(b, "key", whole->name);
    varden_attr_int(b, "offset", variable->first_row * vd_shape_product(shape, 1, shape->rank));
    varden_output *value = varden_scale(g, vd_finish(b), recipe.scale);
    if (recipe.offset != 0)
        value = varden_add(g, value, vd_scalar_like(g, value, recipe.offset));
    return value;
}
