#include "tests/support/kernel_bench.h"

#include "common/cpu.h"
#include "worker/kernel.h"

int bench_setup(void **state)
{
    kernel_bench *b = *state = VD_NEW(kernel_bench);
    b->table = vd_op_table_new();
    b->graph = vd_graph_new();
    b->env = (vd_environment){.job = "localhost",
                              .task = "/job:localhost/replica:0/task:0",
                              .shared = vd_store_new(),
                              .private = vd_store_new(),
                              .pool = vd_pool_new(2),
                              .buffers = vd_buffers_new()};
    return 0;
}

int bench_teardown(void **state)
{
    kernel_bench *b = *state;
    for (size_t i = 0; i < b->kernels.count; i++)
        vd_kernel_release(b->kernels.items[i]);
    free(b->kernels.items);
    vd_graph_free(b->graph);
    vd_unref(b->env.shared);
    vd_unref(b->env.private);
    vd_pool_free(b->env.pool);
    vd_unref(b->env.buffers);
    vd_unref(b->table);
    free(b);
    return 0;
}

static vd_tensor *own(kernel_bench *b, vd_tensor *tensor)
{
    vd_arena_keep(b->graph->arena, tensor);
    vd_unref(tensor);
    return tensor;
}

vd_tensor *bench_tensor(kernel_bench *b, vd_dtype dtype, const vd_shape *shape, const void *data)
{
    vd_tensor *tensor;
    assert_ok(vd_tensor_new(NULL, dtype, shape, &tensor, &b->err), &b->err);
    if (data)
        vd_elements_copy(dtype, tensor->data, data, tensor->count);
    else
        vd_elements_zero(dtype, tensor->data, tensor->count);
    return own(b, tensor);
}

vd_node *bench_node(kernel_bench *b, const char *op)
{
    vd_node *node = vd_graph_add(b->graph, op, op);
    node->device = "/job:localhost/replica:0/task:0/device:CPU:0";
    return node;
}

static void infer_types(kernel_bench *b, vd_node *node, const vd_signature *signature,
                        vd_tensor *const *inputs, size_t count)
{
    size_t at = 0;
    for (size_t p = 0; p < signature->inputs.count && at < count; p++) {
        const vd_port_spec *port = &signature->inputs.items[p];
        const vd_attr_spec *attrs = signature->attrs.items;
        const char *type = port->type_attr < 0 ? NULL : attrs[port->type_attr].name;
        if (type && !port->is_ref && !vd_node_attr(node, type))
            vd_node_set_type(b->graph, node, type, inputs[at]->dtype);
        if (type && attrs[port->type_attr].is_list)
            at += vd_node_list(node, type)->n_type;
        else
            at += port->count_attr < 0 ? 1 : vd_node_int(node, attrs[port->count_attr].name, 0);
    }
}

static vd_code kernel_for(kernel_bench *b, vd_node *node, vd_tensor *const *inputs, size_t count,
                          vd_kernel **out)
{
    for (size_t i = 0; i < b->kernels.count; i++) {
        *out = b->kernels.items[i];
        if ((*out)->node == node)
            return VD_OK;
    }
    const vd_signature *signature = vd_map_get_text(&b->table->signatures, node->op);
    assert_non_null(signature);
    infer_types(b, node, signature, inputs, count);
    while (node->inputs.count < count)
        vd_node_add_input(b->graph, node, node, 0);
    VD_TRY(vd_node_bind(b->graph, node, signature, &b->err));
    *out = vd_arena_alloc(b->graph->arena, 1, sizeof **out);
    VD_TRY(vd_kernel_init(*out, node, &b->env, b->graph->arena, &b->err));
    VD_PUSH(&b->kernels, *out);
    return VD_OK;
}

typedef struct {
    vd_call call;
    bool finished;
    vd_code rc;
} bench_call;

static void finished(vd_call *c, vd_code rc)
{
    ((bench_call *)c)->finished = true;
    ((bench_call *)c)->rc = rc;
}

vd_code bench_run_with(kernel_bench *b, vd_node *node, vd_tensor *const *inputs, size_t count)
{
    vd_kernel *kernel;
    VD_TRY(kernel_for(b, node, inputs, count, &kernel));
    vd_tensor **in = vd_arena_alloc(b->graph->arena, count, sizeof *in);
    for (size_t i = 0; i < count; i++)
        in[i] = vd_ref(inputs[i]);
    b->out = vd_arena_alloc(b->graph->arena, (size_t)kernel->n_out, sizeof *b->out);
    bench_call run = {vd_call_begin(kernel, in, b->out, &b->err)};
    run.call.finished = finished;
    unsigned long mode = vd_flush_denormals();
    vd_code rc = vd_call_run(&run.call);
    vd_restore_denormals(mode);
    if (run.call.deferred) {
        assert_true(run.finished);
        rc = run.rc;
    }
    vd_call_end(&run.call, rc);
    for (int i = 0; i < kernel->n_out; i++)
        own(b, b->out[i]);
    return rc;
}
