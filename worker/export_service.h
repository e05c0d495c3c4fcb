/* varden.v1.Export: see proto/varden/export.proto. */
#ifndef VD_WORKER_EXPORT_SERVICE_H
#define VD_WORKER_EXPORT_SERVICE_H

#include "worker/keeper.h"

#define VD_EXPORT_METHOD(name) "/varden.v1.Export/" name

enum { VD_EXPORT_CHUNK_BYTES = 4 << 20 };

void vd_add_export_service(vd_services *services, vd_keeper *keeper);

#endif
