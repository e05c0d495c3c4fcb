/* One look at a cluster, and the two ways in which `varden status` shows it. */
#ifndef VD_DEPLOY_STATUS_VIEW_H
#define VD_DEPLOY_STATUS_VIEW_H

#include "common/rpc/canvass.h"
#include "proto/varden/monitor.pb-c.h"

typedef struct {
    const char *name, *address;
    const char *health; /* "ok", "stock", "down", "silent", "refusing" or "misplaced". */
    bool is_healthy;
    const char *detail;                       /* Or NULL. */
    const Varden__V1__ReportResponse *report; /* Or NULL. */
    /* An earlier one of the same process, from which rates follow. Or NULL. */
    const Varden__V1__ReportResponse *before;
} vd_task_view;

typedef struct {
    vd_arena *arena; /* Holds all of it but each `before`. */
    vd_task_view *tasks;
    size_t count, unhealthy;
} vd_status_view;

/* Both write to standard output. The second writes one line. */
void vd_status_print(const vd_status_view *view);
void vd_status_print_json(const vd_status_view *view);

#endif
