#include "tests/support/client_ops.h"

varden_output *text_constant(varden_graph *g, const char *value)
{
    return varden_constant(g, VARDEN_STRING, 0, NULL, (const void *)&value);
}

varden_op_builder *begin_op(varden_graph *g, const char *op, size_t count,
                            varden_output *const *inputs)
{
    varden_op_builder *builder = varden_build(g, op, NULL);
    for (size_t i = 0; i < count; i++)
        varden_build_input(builder, inputs[i]);
    return builder;
}

varden_output *first_output(varden_op_builder *builder)
{
    return varden_op_output(varden_build_finish(builder), 0);
}

varden_output *new_queue(varden_graph *g, varden_dtype dtype)
{
    varden_op_builder *builder = varden_build(g, "FIFOQueueV2", NULL);
    varden_attr_types(builder, "component_types", 1, &dtype);
    return first_output(builder);
}

varden_op *enqueue(varden_graph *g, varden_output *queue, varden_output *value)
{
    varden_op_builder *builder = begin_op(g, "QueueEnqueueV2", 1, &queue);
    varden_build_inputs(builder, 1, &value);
    return varden_build_finish(builder);
}

varden_output *new_lookup_table(varden_graph *g, const char *op, varden_dtype key,
                                varden_dtype value)
{
    varden_op_builder *builder = varden_build(g, op, NULL);
    varden_attr_type(builder, "key_dtype", key);
    varden_attr_type(builder, "value_dtype", value);
    return first_output(builder);
}
