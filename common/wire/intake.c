#include "common/wire/intake.h"

static const vd_time quiet = VD_SECOND;

static void admit_and_unlock(vd_intake *intake, vd_time now)
{
    size_t arriving = 0;
    for (vd_transfer *t = intake->first; t; t = t->next) {
        if (!t->is_admitted) {
            if (arriving && arriving + t->size > VD_INTAKE_BYTES)
                break;
            t->last_heard = now;
            t->is_admitted = true;
            t->admit(t);
        }
        if (now - t->last_heard < quiet)
            arriving += t->size;
    }
    pthread_mutex_unlock(&intake->mutex);
}

static vd_transfer **link_to(vd_intake *intake, const vd_transfer *transfer)
{
    vd_transfer **link = &intake->first;
    while (*link != transfer)
        link = &(*link)->next;
    return link;
}

void vd_intake_add(vd_intake *intake, vd_transfer *transfer)
{
    pthread_mutex_lock(&intake->mutex);
    *link_to(intake, NULL) = transfer;
    admit_and_unlock(intake, vd_now());
}

void vd_intake_remove(vd_intake *intake, vd_transfer *transfer)
{
    pthread_mutex_lock(&intake->mutex);
    *link_to(intake, transfer) = transfer->next;
    admit_and_unlock(intake, vd_now());
}

void vd_intake_review(vd_intake *intake, vd_time now)
{
    pthread_mutex_lock(&intake->mutex);
    admit_and_unlock(intake, now);
}
