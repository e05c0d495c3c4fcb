#include "worker/gather.h"

typedef struct gathering gathering;

typedef struct {
    vd_receiver receiver;
    gathering *whole;
} part;

struct gathering {
    atomic_size_t missing;
    _Atomic(const vd_error *) failure;
    vd_gathered *gathered;
    void *context;
    size_t count;
    vd_tensor **values;
    part parts[];
};

static void count_one(gathering *g)
{
    if (atomic_fetch_sub(&g->missing, 1) != 1)
        return;
    g->gathered(g->context, g->values, g->failure);
    for (size_t i = 0; i < g->count; i++)
        vd_unref(g->values[i]);
    free(g->values);
    free(g);
}

static void arrived(vd_receiver *receiver, vd_tensor *value, const vd_error *failure)
{
    part *p = (part *)receiver;
    p->whole->values[p - p->whole->parts] = value;
    if (failure)
        p->whole->failure = failure;
    count_one(p->whole);
}

void vd_gather_values(vd_rendezvous *rendezvous, const vd_key *keys, size_t count,
                      vd_gathered *gathered, void *context)
{
    gathering *g = vd_alloc(1, sizeof *g + count * sizeof(part));
    g->missing = count + 1;
    g->gathered = gathered;
    g->context = context;
    g->count = count;
    g->values = vd_alloc(count, sizeof *g->values);
    for (size_t i = 0; i < count; i++) {
        g->parts[i] = (part){{keys[i], arrived, .needs_run = true}, g};
        vd_rendezvous_receive(rendezvous, &g->parts[i].receiver);
    }
    count_one(g);
}
