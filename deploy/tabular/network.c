#include "deploy/tabular/network.h"

#include "api/internal.h"
#include "deploy/task.h"

/* Saved models depend on these. Six shards share out evenly over 1, 2, 3 or 6 tasks. */
enum { SHARDS = 6, EMBEDDING = 32, HIDDEN = 32 };

/* Rows start at zero, so that a value that training never saw counts for nothing. */
static varden_output *table(varden_graph *g, const char *name, int width)
{
    varden_table_options *options = varden_table_defaults(g);
    varden_table_options_set_shards(options, SHARDS);
    return varden_table(g, name, width, varden_init_zeros(g), options, 0);
}

static varden_output *pool(varden_graph *g, const vd_network *network, varden_output *rows)
{
    return varden_table_pool(g, rows, network->ids, network->offsets, network->weights,
                             VARDEN_POOL_SUM);
}

static varden_output *add_biases(varden_graph *g, const char *name, varden_output *x, int units,
                                 varden_initializer *initializer)
{
    return varden_bias_add(
        g, x, varden_variable(g, name, VARDEN_FLOAT32, VARDEN_INTS(units), initializer, 0));
}

static varden_output *multiply(varden_graph *g, const char *name, varden_output *x, int inputs,
                               int units)
{
    return varden_matmul(g, x,
                         varden_variable(g, name, VARDEN_FLOAT32, VARDEN_INTS(inputs, units),
                                         varden_init_glorot(g), 0));
}

static varden_output *deep_logits(varden_graph *g, const vd_network *network, int classes)
{
    /* With rows of zeros, only positive biases let the first gradients through. */
    varden_initializer *positive = varden_init_uniform(g, 0, 0.1);
    varden_output *x = pool(g, network, table(g, "deep", EMBEDDING));
    x = varden_relu(g, add_biases(g, "embedding/biases", x, EMBEDDING, positive));
    x = multiply(g, "hidden/weights", x, EMBEDDING, HIDDEN);
    x = varden_relu(g, add_biases(g, "hidden/biases", x, HIDDEN, positive));
    return multiply(g, "output/weights", x, HIDDEN, classes);
}

vd_network vd_network_build(varden_graph *graph, vd_model_kind kind, int classes)
{
    vd_network network = {0};
    network.ids = varden_placeholder(graph, "ids", VARDEN_INT64, VARDEN_INTS(-1));
    network.weights = varden_placeholder(graph, "weights", VARDEN_FLOAT32, VARDEN_INTS(-1));
    network.offsets = varden_placeholder(graph, "offsets", VARDEN_INT64, VARDEN_INTS(-1));
    network.labels = varden_placeholder(graph, "labels", VARDEN_INT64, VARDEN_INTS(-1));
    network.wide = table(graph, "wide", classes);
    network.logits = add_biases(graph, "output/biases", pool(graph, &network, network.wide),
                                classes, varden_init_zeros(graph));
    if (kind == VD_WIDE_DEEP)
        network.logits = varden_add(graph, network.logits, deep_logits(graph, &network, classes));
    return network;
}

static vd_code add_feed(vd_feeds *feeds, varden_output *output, size_t count, void **data,
                        vd_error *err)
{
    vd_tensor *value;
    VD_TRY(vd_tensor_new(NULL, (vd_dtype)varden_output_dtype(output), VD_SHAPE((int64_t)count),
                         &value, err));
    feeds->outputs[feeds->count] = output;
    feeds->values[feeds->count++] = vd_public_tensor(value);
    *data = value->data;
    return VD_OK;
}

vd_code vd_network_feed(const vd_network *network, const vd_bags *bags, vd_feeds *feeds,
                        vd_error *err)
{
    void *ids, *weights, *offsets, *labels;
    *feeds = (vd_feeds){0};
    VD_TRY(add_feed(feeds, network->ids, bags->terms.count, &ids, err));
    VD_TRY(add_feed(feeds, network->weights, bags->terms.count, &weights, err));
    VD_TRY(add_feed(feeds, network->offsets, bags->bags.count, &offsets, err));
    VD_TRY(add_feed(feeds, network->labels, bags->bags.count, &labels, err));
    for (size_t i = 0; i < bags->terms.count; i++) {
        ((int64_t *)ids)[i] = bags->terms.items[i].id;
        ((float *)weights)[i] = bags->terms.items[i].weight;
    }
    int64_t offset = 0;
    for (size_t i = 0; i < bags->bags.count; offset += bags->bags.items[i++].terms) {
        ((int64_t *)offsets)[i] = offset;
        ((int64_t *)labels)[i] = bags->bags.items[i].class;
    }
    return VD_OK;
}

vd_code vd_network_run(const vd_network *network, varden_session *session, const vd_bags *bags,
                       varden_output *output, varden_tensor **result, vd_error *err)
{
    vd_feeds feeds;
    vd_code rc = vd_network_feed(network, bags, &feeds, err);
    if (rc == VD_OK) {
        varden_status status = {0};
        varden_session_run(session, feeds.count, feeds.outputs, feeds.values, 1, &output, result,
                           VARDEN_NONE, &status);
        rc = vd_status_error(&status, err);
    }
    vd_feeds_end(&feeds);
    return rc;
}
