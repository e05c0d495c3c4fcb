/* Releases the sessions of masters and clients that have vanished. Their steps need no help: those
 * end with the link or call that started them. */
#ifndef VD_MASTER_ORPHANS_H
#define VD_MASTER_ORPHANS_H

#include "master/master.h"

typedef struct vd_orphans vd_orphans;

vd_orphans *vd_orphans_new(vd_master *master);

/* After vd_worker_stop. */
void vd_orphans_free(vd_orphans *orphans);

/* About once a second, from one thread. */
void vd_orphans_tidy(vd_orphans *orphans, vd_time now);

#endif
