#include <pthread.h>

#include "master/stages.h"

struct vd_placements {
    pthread_mutex_t lock;
    vd_map devices; /* Node name to vd_device_name. */
};

vd_placements *vd_placements_new(void)
{
    vd_placements *placements = VD_NEW(vd_placements);
    pthread_mutex_init(&placements->lock, NULL);
    return placements;
}

void vd_placements_free(vd_placements *placements)
{
    if (!placements)
        return;
    vd_map_clear(&placements->devices, free);
    pthread_mutex_destroy(&placements->lock);
    free(placements);
}

bool vd_placements_get(vd_placements *placements, const char *node, vd_device_name *device)
{
    pthread_mutex_lock(&placements->lock);
    const vd_device_name *known = vd_map_get_text(&placements->devices, node);
    if (known)
        *device = *known;
    pthread_mutex_unlock(&placements->lock);
    return known != NULL;
}

bool vd_placements_claim(vd_placements *placements, const char *node, const vd_device_name *device)
{
    pthread_mutex_lock(&placements->lock);
    vd_device_name *known = vd_map_get_text(&placements->devices, node);
    if (!known) {
        known = VD_NEW(vd_device_name);
        *known = *device;
        vd_map_put_text(&placements->devices, node, known);
    }
    vd_device_name task = vd_device_task(known);
    pthread_mutex_unlock(&placements->lock);
    return vd_device_compatible(&task, device);
}
