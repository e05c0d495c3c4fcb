/* A waiter that records how it was woken. */
#ifndef VD_TESTS_SUPPORT_PROBE_H
#define VD_TESTS_SUPPORT_PROBE_H

#include "ps/monitor.h"

typedef struct {
    int wakes;
    vd_code rc;
    vd_error err;
} probe;

/* The first member of a request, reporting to `p`, which this resets. */
vd_waiter probe_waiter(probe *p);

/* What the request says that it waits for, valid until `p` is used again. */
const char *probe_explain(probe *p, vd_waiter *waiter);

#endif
