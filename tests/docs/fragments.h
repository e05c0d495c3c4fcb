/* What the manual's fragments of C may use without declaring it. */
#include <varden.h>

extern varden_graph *g;
extern varden_status *status;
extern varden_session *session;
extern varden_trainer *trainer;
extern varden_output *x, *y, *ids, *loss, *weights, *initial, *feeds[], *const *found;
extern varden_tensor *values[];
extern size_t count;
extern int64_t step, steps;
extern int replica, replicas, worker, workers;

void make_batch(int64_t batch_step, int batch_replica, varden_tensor **batch);
