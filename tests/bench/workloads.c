/* The graphs that are timed. They use only ops that stock TensorFlow has too. */
#include "tests/bench/bench.h"

#include <stdio.h>

#define NAMED(...) name_with((char[64]){0}, __VA_ARGS__)

enum { BATCH = 128, CLASSES = 10, ROW_WIDTH = 64, ROWS_PER_STEP = 4096 };

static const char *name_with(char name[64], const char *stem, int number)
{
    snprintf(name, 64, "%s%d", stem, number);
    return name;
}

static workload begin(const char *device)
{
    workload work = {varden_graph_new()};
    varden_push_device(work.graph, device);
    return work;
}

static varden_op_builder *random_op(varden_graph *g, const char *op, int rank, const int64_t *dims)
{
    varden_output *shape = varden_constant(g, VARDEN_INT64, 1, (int64_t[]){rank}, dims);
    varden_op_builder *builder = varden_build(g, op, NULL);
    varden_build_input(builder, shape);
    varden_attr_int(builder, "seed", 1);
    return builder;
}

static varden_output *random_variable(varden_graph *g, const char *device, const char *name,
                                      unsigned flags, int rank, const int64_t *dims)
{
    varden_push_device(g, device);
    varden_op_builder *builder = random_op(g, "TruncatedNormal", rank, dims);
    varden_attr_type(builder, "dtype", VARDEN_FLOAT32);
    varden_output *initial =
        varden_scale(g, varden_op_output(varden_build_finish(builder), 0), 0.05);
    varden_output *variable = varden_variable_from(g, name, initial, flags);
    varden_pop(g);
    return variable;
}

static varden_output *random_rows(varden_graph *g, int64_t rows)
{
    varden_output *low = varden_scalar(g, VARDEN_INT64, 0);
    varden_output *high = varden_scalar(g, VARDEN_INT64, (double)rows);
    varden_op_builder *builder = random_op(g, "RandomUniformInt", VARDEN_INTS(ROWS_PER_STEP));
    varden_build_input(builder, low);
    varden_build_input(builder, high);
    return varden_op_output(varden_build_finish(builder), 0);
}

workload exchange_workload(int count, int64_t floats)
{
    workload work = begin(WORKER);
    varden_graph *g = work.graph;
    varden_op **updates = vd_alloc((size_t)count, sizeof *updates);
    for (int i = 0; i < count; i++) {
        varden_output *remote = random_variable(g, PS, NAMED("remote", i), 0, VARDEN_INTS(floats));
        varden_output *local =
            random_variable(g, WORKER, NAMED("local", i), 0, VARDEN_INTS(floats));
        updates[i] =
            varden_assign_add(g, remote, varden_scale(g, varden_sub(g, local, remote), 0.1));
    }
    work.target = varden_group(g, (size_t)count, updates);
    free(updates);
    return work;
}

static workload tiny(void)
{
    return exchange_workload(1, 2);
}

static workload many(void)
{
    return exchange_workload(200, 1024);
}

workload transfer_workload(const char *from, const char *to)
{
    workload work = begin(WORKER);
    varden_output *source =
        random_variable(work.graph, from, "source", 0, VARDEN_INTS(LARGE_FLOATS));
    varden_output *sum = random_variable(work.graph, to, "sum", 0, VARDEN_INTS(LARGE_FLOATS));
    work.target = varden_assign_add(work.graph, sum, source);
    return work;
}

static workload push(void)
{
    return transfer_workload(WORKER, PS);
}

static workload pull(void)
{
    return transfer_workload(PS, WORKER);
}

workload embedding_workload(int64_t rows)
{
    workload work = begin(WORKER);
    varden_graph *g = work.graph;
    varden_output *table =
        random_variable(g, PS, NAMED("table", (int)rows), 0, VARDEN_INTS(rows, ROW_WIDTH));
    varden_output *error = varden_sub(g, varden_gather(g, table, random_rows(g, rows)),
                                      varden_scalar(g, VARDEN_FLOAT32, 1));
    varden_output *loss =
        varden_sum(g, varden_call(g, "Square", VARDEN_OUTPUTS(error)), VARDEN_NONE);
    varden_optimizer *adagrad = varden_adagrad(g, varden_scalar(g, VARDEN_FLOAT32, 0.1), 0.1);
    work.target = varden_minimize(g, adagrad, loss, VARDEN_NONE);
    return work;
}

static workload embedding(void)
{
    return embedding_workload(1000000);
}

static varden_output *biased(varden_graph *g, varden_output *x, int layer)
{
    int64_t units = varden_output_dim(x, -1);
    return varden_bias_add(g, x,
                           random_variable(g, PS, NAMED("biases", layer), 0, VARDEN_INTS(units)));
}

static varden_output *dense(varden_graph *g, varden_output *x, int64_t units, int layer)
{
    varden_output *weights = random_variable(g, PS, NAMED("weights", layer), 0,
                                             VARDEN_INTS(varden_output_dim(x, 1), units));
    return biased(g, varden_matmul(g, x, weights), layer);
}

static varden_output *convolution(varden_graph *g, varden_output *x, int layer)
{
    varden_output *filters = random_variable(g, PS, NAMED("filters", layer), 0,
                                             VARDEN_INTS(5, 5, varden_output_dim(x, 3), 64));
    return varden_relu(g, biased(g, varden_conv2d(g, x, filters, 1, VARDEN_SAME), layer));
}

static workload classifier(int rank, const int64_t *dims)
{
    workload work = begin(WORKER);
    work.feed_count = 2;
    work.feeds[0] = varden_placeholder(work.graph, "images", VARDEN_FLOAT32, rank, dims);
    work.feeds[1] = varden_placeholder(work.graph, "labels", VARDEN_INT64, 1, dims);
    work.values[0] = varden_tensor_new(VARDEN_FLOAT32, rank, dims, NULL, NULL);
    work.values[1] = varden_tensor_new(VARDEN_INT64, 1, dims, NULL, NULL);
    float *pixels = varden_tensor_edit(&work.values[0]);
    int64_t *labels = varden_tensor_edit(&work.values[1]);
    unsigned short seed[3] = {1};
    for (int64_t i = 0; i < varden_tensor_count(work.values[0]); i++)
        pixels[i] = (float)erand48(seed);
    for (int i = 0; i < BATCH; i++)
        labels[i] = i % CLASSES;
    return work;
}

static void train(workload *work, varden_output *logits, varden_optimizer *optimizer)
{
    varden_graph *g = work->graph;
    varden_output *loss =
        varden_mean(g, varden_cross_entropy(g, logits, work->feeds[1]), VARDEN_NONE);
    work->target = varden_minimize(g, optimizer, loss, VARDEN_NONE);
}

static workload mlp(void)
{
    workload work = classifier(VARDEN_INTS(BATCH, 784));
    varden_graph *g = work.graph;
    train(&work, dense(g, varden_relu(g, dense(g, work.feeds[0], 256, 0)), CLASSES, 1),
          varden_momentum(g, varden_scalar(g, VARDEN_FLOAT32, 0.01), 0.9));
    return work;
}

static workload convnet(void)
{
    workload work = classifier(VARDEN_INTS(BATCH, 24, 24, 3));
    varden_graph *g = work.graph;
    varden_output *x = varden_max_pool(g, convolution(g, work.feeds[0], 0), 3, 2, VARDEN_SAME);
    x = convolution(g, varden_lrn(g, x, 4, 1, 0.001f / 9, 0.75f), 1);
    x = varden_max_pool(g, varden_lrn(g, x, 4, 1, 0.001f / 9, 0.75f), 3, 2, VARDEN_SAME);
    x = varden_relu(g, dense(g, varden_reshape(g, x, VARDEN_INTS(BATCH, 6 * 6 * 64)), 384, 2));
    train(&work, dense(g, varden_relu(g, dense(g, x, 192, 3)), CLASSES, 4),
          varden_sgd(g, varden_scalar(g, VARDEN_FLOAT32, 0.01)));
    return work;
}

static workload init(void)
{
    workload work = begin(WORKER);
    work.target = varden_variable_initializer(
        work.graph, random_variable(work.graph, PS, "big", 0, VARDEN_INTS(1000000, ROW_WIDTH)));
    return work;
}

const named_workload workloads[] = {
    {"tiny", tiny},       {"many", many},           {"push", push},
    {"pull", pull},       {"embedding", embedding}, {"mlp", mlp},
    {"convnet", convnet}, {"init", init},           {0},
};

workload chain_workload(int nodes)
{
    workload work = begin(WORKER);
    varden_graph *g = work.graph;
    varden_output *variable = random_variable(g, PS, NAMED("chain", nodes), 0, VARDEN_INTS(2));
    varden_output *x = variable;
    for (int i = 0; i < nodes; i++)
        x = varden_call(g, "Neg", VARDEN_OUTPUTS(x));
    work.target = varden_assign(g, variable, x);
    return work;
}

workload traffic_workload(int count, int worker)
{
    char *device = vd_format("/job:worker/task:%d", worker);
    workload work = begin(device);
    varden_graph *g = work.graph;
    const int64_t dims[] = {LARGE_FLOATS / ROW_WIDTH, ROW_WIDTH};
    varden_output *own = random_variable(g, device, "own", VARDEN_LOCAL, 2, dims);
    varden_output *rows = random_rows(g, dims[0]);
    for (int i = 0; i < count; i++) {
        varden_output *shared = random_variable(g, PS, NAMED("shared", i), 0, 2, dims);
        varden_op *dense_push = varden_assign_add(g, shared, own);
        varden_output *change = varden_scale(g, varden_gather(g, shared, rows), -0.01);
        varden_op_builder *sparse = varden_build(g, "ResourceScatterAdd", NAMED("sparse", i));
        varden_build_input(sparse, shared);
        varden_build_input(sparse, rows);
        varden_build_input(sparse, change);
        varden_build_finish(sparse);
        varden_op_builder *named = varden_build(g, "NoOp", NAMED("dense", i));
        varden_build_control(named, dense_push);
        varden_build_finish(named);
    }
    free(device);
    return work;
}
