/* Writes a TensorBoard event file. Each event is in the file when its call returns. One thread at a
 * time. */
#ifndef VD_COMMON_FORMATS_EVENTS_H
#define VD_COMMON_FORMATS_EVENTS_H

#include <stdint.h>

#include "common/error.h"

typedef struct vd_events vd_events;

/* Makes the folder if need be, and in it a new file whose name sorts after those of earlier ones.
 */
VD_NODISCARD vd_code vd_events_open(const char *folder, vd_events **out, vd_error *err);
void vd_events_close(vd_events *events); /* Accepts NULL. */

VD_NODISCARD vd_code vd_events_scalar(vd_events *events, const char *tag, int64_t step,
                                      double value, vd_error *err);

/* Says that training starts at `step`, so that a reader drops what the folder had from there on. */
VD_NODISCARD vd_code vd_events_start_at(vd_events *events, int64_t step, vd_error *err);

#endif
