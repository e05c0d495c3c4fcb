/* A step whose feeds and fetches come in several pieces. These functions block. */
#ifndef VD_MASTER_PARTIAL_H
#define VD_MASTER_PARTIAL_H

#include "master/step.h"

/* `spec` lists all that the pieces will name. */
VD_NODISCARD vd_code vd_partial_setup(vd_session *session, const vd_step_spec *spec,
                                      const vd_patience *patience, int64_t *handle, vd_error *err);

/* Runs one piece. The one that uses up the last feed and fetch also waits for the targets. */
VD_NODISCARD vd_code vd_partial_run(vd_session *session, int64_t handle, const vd_step_spec *piece,
                                    vd_tensor *const *feeds, vd_tensor **results,
                                    const vd_patience *patience, vd_error *err);

#endif
