/* Sessions on a task that has no socket and no peers, a small memory limit, and the scratch folder
 * as its file root. An input never supplies a configuration, so it cannot name a cluster. */
#ifndef VD_TESTS_FUZZ_RUNNING_H
#define VD_TESTS_FUZZ_RUNNING_H

#include "master/session.h"
#include "tests/fuzz/fuzz.h"

/* Puts a store in this epoch, as initializing the cluster would, so that it can be trained. */
enum { FUZZ_EPOCH = 1 };
void fuzz_begin_epoch(fuzz_env *env, vd_store *store);

const vd_signatures *fuzz_signatures(fuzz_env *env);

/* Its state is its own, and ends with it. */
vd_session *fuzz_session_open(fuzz_env *env);
void fuzz_session_close(vd_session *session);

/* Checks what is fetched. A step gets only a short time. */
vd_code fuzz_session_run(fuzz_env *env, vd_session *session, const vd_step_spec *spec,
                         vd_tensor *const *feeds);

/* Whether the step ran, at least until its time was up. */
static inline bool fuzz_has_run(vd_code rc)
{
    return rc == VD_OK || rc == VD_DEADLINE_EXCEEDED;
}

#endif
