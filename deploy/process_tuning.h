#ifndef VD_DEPLOY_PROCESS_TUNING_H
#define VD_DEPLOY_PROCESS_TUNING_H

/* Settings that make steps faster but affect the whole process, so only a `main` may choose them.
 */
void vd_tune_process(void);

#endif
