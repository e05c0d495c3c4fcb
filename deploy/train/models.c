#include "deploy/train/models.h"

#include <math.h>
#include <stdio.h>

#include "common/memory.h"

/* A network's layers are run twice over: to train, and to score with the variables' averages. */
typedef struct {
    varden_graph *graph;
    bool is_scoring, has_averages;
    VD_VEC(varden_output *) variables; /* In the order that the layers ask for them. */
    size_t reused;
    varden_output *penalty; /* The weight decay so far, or NULL. */
} network;

static varden_output *parameter(network *net, const char *layer, const char *kind, int rank,
                                const int64_t *dims, varden_initializer *initializer)
{
    if (net->is_scoring) {
        varden_output *variable = net->variables.items[net->reused++];
        return net->has_averages ? varden_moving_average(net->graph, variable) : variable;
    }
    char name[64];
    snprintf(name, sizeof name, "%s/%s", layer, kind);
    varden_output *variable =
        varden_variable(net->graph, name, VARDEN_FLOAT32, rank, dims, initializer, 0);
    VD_PUSH(&net->variables, variable);
    return variable;
}

static varden_output *add_biases(network *net, const char *layer, varden_output *x, int64_t units)
{
    return varden_bias_add(
        net->graph, x,
        parameter(net, layer, "biases", VARDEN_INTS(units), varden_init_zeros(net->graph)));
}

static varden_output *dense(network *net, const char *layer, varden_output *x, int64_t units,
                            double weight_decay)
{
    varden_graph *g = net->graph;
    varden_output *weights = parameter(
        net, layer, "weights", VARDEN_INTS(varden_output_dim(x, -1), units), varden_init_glorot(g));
    if (weight_decay > 0 && !net->is_scoring) {
        varden_output *penalty = varden_scale(g, varden_l2_loss(g, weights), weight_decay);
        net->penalty = net->penalty ? varden_add(g, net->penalty, penalty) : penalty;
    }
    return add_biases(net, layer, varden_matmul(g, x, weights), units);
}

static varden_output *flatten(varden_graph *g, varden_output *x)
{
    int64_t size = varden_output_dim(x, 1) * varden_output_dim(x, 2) * varden_output_dim(x, 3);
    return varden_reshape(g, x, VARDEN_INTS(-1, size));
}

static varden_output *mlp(network *net, varden_output *images, int classes)
{
    varden_graph *g = net->graph;
    return dense(net, "output", varden_relu(g, dense(net, "hidden", flatten(g, images), 256, 0)),
                 classes, 0);
}

static varden_output *convolve(network *net, const char *layer, varden_output *x)
{
    enum { FILTERS = 64 };
    varden_graph *g = net->graph;
    varden_output *filters =
        parameter(net, layer, "weights", VARDEN_INTS(5, 5, varden_output_dim(x, -1), FILTERS),
                  varden_init_truncated_normal(g, 0, 0.05));
    return varden_relu(
        g, add_biases(net, layer, varden_conv2d(g, x, filters, 1, VARDEN_SAME), FILTERS));
}

static varden_output *pool(varden_graph *g, varden_output *x)
{
    return varden_max_pool(g, x, 3, 2, VARDEN_SAME);
}

static varden_output *normalize(varden_graph *g, varden_output *x)
{
    return varden_lrn(g, x, 4, 1.0f, 0.001f / 9, 0.75f);
}

/* The network of TensorFlow's CIFAR-10 tutorial. */
static varden_output *convnet(network *net, varden_output *images, int classes)
{
    const double weight_decay = 0.0004;
    varden_graph *g = net->graph;
    varden_output *x = normalize(g, pool(g, convolve(net, "conv1", images)));
    x = flatten(g, pool(g, normalize(g, convolve(net, "conv2", x))));
    x = varden_relu(g, dense(net, "local3", x, 384, weight_decay));
    x = varden_relu(g, dense(net, "local4", x, 192, weight_decay));
    return dense(net, "softmax_linear", x, classes, 0);
}

typedef struct {
    varden_output *(*logits)(network *net, varden_output *images, int classes);
    int steps, batch;
    double rate;
    double final_share;   /* Of the rate, which falls exponentially over the run. */
    double average_decay; /* 0: no moving averages. */
} architecture;

static const architecture architectures[] = {
    [VD_MLP] = {mlp, 1200, 128, 0.002, 0.1, 0},
    [VD_CONVNET] = {convnet, 400, 32, 0.001, 0.3, 0.9999},
};

void vd_model_complete(vd_recipe *recipe)
{
    const architecture *model = &architectures[recipe->model];
    if (recipe->steps < 0)
        recipe->steps = model->steps;
    if (recipe->batch < 0)
        recipe->batch = model->batch;
    if (recipe->rate < 0)
        recipe->rate = model->rate;
}

/* Scales pixels to the training set's mean 0 and deviation 1. */
static varden_output *standardize(varden_graph *g, varden_output *images, const vd_tensor *train)
{
    const uint8_t *pixels = train->data;
    uint64_t sum = 0, squares = 0;
    for (int64_t i = 0; i < train->count; i++) {
        sum += pixels[i];
        squares += (uint64_t)pixels[i] * pixels[i];
    }
    double mean = (double)sum / (double)train->count;
    double deviation = sqrt(VD_MAX((double)squares / (double)train->count - mean * mean, 1e-4));
    varden_output *centred = varden_sub(g, varden_cast(g, images, VARDEN_FLOAT32),
                                        varden_scalar(g, VARDEN_FLOAT32, mean));
    return varden_scale(g, centred, 1 / deviation);
}

static void minimize(network *net, varden_trainer *trainer, const vd_recipe *recipe,
                     varden_output *loss)
{
    const architecture *model = &architectures[recipe->model];
    varden_graph *g = net->graph;
    if (net->has_averages)
        varden_trainer_keep_averages(trainer, model->average_decay);
    varden_output *rate =
        varden_exponential_decay(g, recipe->rate, varden_trainer_step(trainer),
                                 VD_MAX(recipe->steps, 1), model->final_share, false);
    varden_trainer_minimize(trainer, varden_adam(g, rate, 0.9, 0.999, 1e-8),
                            net->penalty ? varden_add(g, loss, net->penalty) : loss, VARDEN_NONE);
}

vd_model vd_model_build(varden_graph *graph, varden_trainer *trainer, const vd_recipe *recipe,
                        const vd_image_set *data)
{
    const architecture *layers = &architectures[recipe->model];
    const int64_t *dims = data->train.images->shape.dims;
    vd_model model = {0};
    model.images = varden_placeholder(graph, "images", VARDEN_UINT8,
                                      VARDEN_INTS(-1, dims[1], dims[2], dims[3]));
    model.labels = varden_placeholder(graph, "labels", VARDEN_UINT8, VARDEN_INTS(-1));
    varden_output *images = standardize(graph, model.images, data->train.images);
    varden_output *labels = varden_cast(graph, model.labels, VARDEN_INT64);

    network net = {.graph = graph, .has_averages = layers->average_decay > 0};
    varden_output *logits = layers->logits(&net, images, data->classes);
    model.loss = varden_mean(graph, varden_cross_entropy(graph, logits, labels), VARDEN_NONE);
    minimize(&net, trainer, recipe, model.loss);

    net.is_scoring = true;
    logits = layers->logits(&net, images, data->classes);
    model.test_loss = varden_sum(graph, varden_cross_entropy(graph, logits, labels), VARDEN_NONE);
    varden_output *guesses = varden_argmax(graph, logits, 1);
    model.correct = varden_sum(
        graph, varden_cast(graph, varden_equal(graph, guesses, labels), VARDEN_INT64), VARDEN_NONE);
    free(net.variables.items);
    return model;
}
