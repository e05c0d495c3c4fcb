#include "tests/support/probe.h"

static void record(vd_waiter *waiter, vd_code rc)
{
    probe *p = waiter->context;
    p->wakes++;
    p->rc = rc;
}

vd_waiter probe_waiter(probe *p)
{
    *p = (probe){.rc = VD_UNKNOWN};
    return (vd_waiter){record, &p->err, p};
}

const char *probe_explain(probe *p, vd_waiter *waiter)
{
    p->err.message[0] = '\0';
    vd_waiter_explain(waiter, &p->err);
    return p->err.message;
}
