/* Waits for several values of a step at once, for a caller outside the executor. */
#ifndef VD_WORKER_GATHER_H
#define VD_WORKER_GATHER_H

#include "worker/rendezvous.h"

/* `values` are borrowed, with NULL for a dead one. They are incomplete if `failure` is set. */
typedef void vd_gathered(void *context, vd_tensor **values, const vd_error *failure);

/* Calls back once, perhaps before it returns, from the thread that sends the last value. Fails if
 * the run ends without sending one. The rendezvous must last until then. */
void vd_gather_values(vd_rendezvous *rendezvous, const vd_key *keys, size_t count,
                      vd_gathered *gathered, void *context);

#endif
