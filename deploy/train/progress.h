/* Shows on standard error how far training is: as a bar on a terminal, else as a line for each
 * tenth. */
#ifndef VD_DEPLOY_TRAIN_PROGRESS_H
#define VD_DEPLOY_TRAIN_PROGRESS_H

#include "common/clock.h"

/* Starts zeroed, but for `steps`. */
typedef struct {
    int64_t steps;
    int64_t first_step, shown_step;
    vd_time began;
    bool is_mid_line;
} vd_progress;

void vd_progress_show(vd_progress *progress, int64_t step, double loss);

/* Ends the bar's line, if one is showing. */
void vd_progress_end(vd_progress *progress);

#endif
