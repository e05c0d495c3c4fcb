/* Writes the initial values that a graph gives, as raw float32, for test_values.py to compare. */
#include <stdio.h>

#include <varden.h>

static varden_output *variable(varden_graph *g, const char *name, int64_t rows,
                               varden_initializer *initializer)
{
    return varden_read(
        g, varden_variable(g, name, VARDEN_FLOAT32, VARDEN_INTS(rows, 5), initializer, 0));
}

int main(void)
{
    varden_graph *g = varden_graph_new();
    varden_output *table = varden_table(g, "table", 5, varden_init_normal(g, 0, 1), NULL, 0);
    const int64_t ids[] = {7, -1, INT64_MAX, 0};
    varden_output *fetches[] = {
        variable(g, "uniform", 3, varden_init_uniform(g, -1, 2)),
        variable(g, "normal", 300000, varden_init_normal(g, 1, 0.5)),
        variable(g, "truncated", 3, varden_init_truncated_normal(g, 0, 2)),
        variable(g, "glorot", 3, varden_init_glorot(g)),
        variable(g, "he", 3, varden_init_he(g)),
        varden_table_lookup(g, table, varden_constant(g, VARDEN_INT64, VARDEN_INTS(4), ids)),
    };
    enum { COUNT = sizeof fetches / sizeof *fetches };
    varden_tensor *values[COUNT];

    varden_status *status = varden_status_new();
    varden_session_options *options = varden_session_options_new();
    varden_session_options_set_seed(options, 42);
    varden_session *session = varden_session_new(g, "", options, status);
    bool ok = session && varden_session_initialize(session, NULL, status) == VARDEN_OK &&
              varden_session_run(session, VARDEN_NONE, NULL, COUNT, fetches, values, VARDEN_NONE,
                                 status) == VARDEN_OK;
    for (int i = 0; ok && i < COUNT; i++) {
        fwrite(varden_tensor_data(values[i]), sizeof(float), (size_t)varden_tensor_count(values[i]),
               stdout);
        varden_tensor_free(values[i]);
    }
    if (!ok)
        fprintf(stderr, "%s\n", varden_status_message(status));
    varden_session_free(session);
    varden_session_options_free(options);
    varden_graph_free(g);
    varden_status_free(status);
    return !ok;
}
