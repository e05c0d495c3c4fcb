/* For test_split_variables.py: `split_step TARGET FROM TO` restores a split variable and its slot,
 * takes one step of Adagrad, and saves them. */
#include <stdio.h>

#include "api/varden.h"

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("Usage: split_step TARGET FROM TO\n", stderr);
        return 2;
    }
    varden_status *status = varden_status_new();
    varden_graph *g = varden_graph_new();
    varden_place_variables(g, "ps", VARDEN_ROUND_ROBIN);
    varden_output *w =
        varden_variable(g, "w", VARDEN_FLOAT32, VARDEN_INTS(1031, 1024), varden_init_zeros(g), 0);
    varden_optimizer *adagrad = varden_adagrad(g, varden_scalar(g, VARDEN_FLOAT32, 0.5), 0.1);
    varden_op *step = varden_minimize(g, adagrad, varden_l2_loss(g, w), VARDEN_NONE);
    varden_session *session = varden_session_new(g, argv[1], NULL, status);
    bool failed = !session || varden_restore(session, argv[2], VARDEN_NONE, status) != VARDEN_OK ||
                  varden_session_run(session, VARDEN_NONE, NULL, VARDEN_NONE, NULL, 1, &step,
                                     status) != VARDEN_OK ||
                  varden_save(session, argv[3], VARDEN_NONE, status) != VARDEN_OK;
    if (failed)
        fprintf(stderr, "%s\n", varden_status_message(status));
    varden_session_free(session);
    varden_graph_free(g);
    varden_status_free(status);
    return failed;
}
