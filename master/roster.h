/* Which process holds each task's name, and where it listens. The coordinator decides, and every
 * task hears of a change at once: it then dials the new address, and refuses the old process. The
 * coordinator keeps nothing that the tasks do not tell it again after a restart. Any thread. */
#ifndef VD_MASTER_ROSTER_H
#define VD_MASTER_ROSTER_H

#include "worker/worker.h"

typedef struct vd_roster vd_roster;

vd_roster *vd_roster_new(vd_worker *worker);
void vd_add_roster_service(vd_services *services, vd_roster *roster);

/* Often, once the task listens: announces it, and passes news on. */
void vd_roster_tick(vd_roster *roster, vd_time now);

/* After the last tick, and before vd_worker_stop. */
void vd_roster_stop(vd_roster *roster);

/* After vd_worker_stop. */
void vd_roster_free(vd_roster *roster);

/* Whether any process is known to have claimed that member's name. */
bool vd_roster_has_seen(vd_roster *roster, int member);

#endif
