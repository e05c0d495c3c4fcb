/* Recipes for the initial values of variables. */
#include <math.h>

#include "api/builder.h"
#include "common/initial.h"

/* Each element is offset + scale * a standard draw. */
struct varden_initializer {
    const char *distribution; /* NULL for a constant. */
    double offset, scale;
    vd_affine (*by_shape)(const vd_shape *shape); /* If set, it gives those two. */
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
    return make(graph, (varden_initializer){"uniform", .by_shape = vd_glorot});
}

varden_initializer *varden_init_he(varden_graph *graph)
{
    return make(graph, (varden_initializer){"truncated_normal", .by_shape = vd_he});
}

vd_recipe vd_recipe_for(const varden_initializer *initializer, const vd_shape *shape)
{
    vd_affine affine = initializer->by_shape ? initializer->by_shape(shape)
                                             : (vd_affine){initializer->offset, initializer->scale};
    return (vd_recipe){initializer->distribution, affine.offset, affine.scale};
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
