/* varden.v1.Monitor: see proto/varden/monitor.proto. Any thread that may block. */
#ifndef VD_MASTER_MONITOR_SERVICE_H
#define VD_MASTER_MONITOR_SERVICE_H

#include "master/task.h"
#include "proto/varden/monitor.pb-c.h"

#define VD_MONITOR_METHOD(name) "/varden.v1.Monitor/" name

void vd_add_monitor_service(vd_services *services, vd_task *task);

/* What the two methods answer, in `arena`. The task has a socket. */
void vd_task_report(vd_task *task, const Varden__V1__ReportRequest *request, vd_arena *arena,
                    Varden__V1__ReportResponse *report);
void vd_store_inventory(vd_store *store, bool with_digests, vd_arena *arena,
                        Varden__V1__InventoryResponse *inventory);

/* A name from one of its messages, as a string in `arena`. */
static inline char *vd_name_of(vd_arena *arena, ProtobufCBinaryData name)
{
    return vd_arena_strndup(arena, name.len ? (const char *)name.data : "", name.len);
}

/* The same for each part of one variable or table, and different for any other. In `arena`. */
const char *vd_whole_key(vd_arena *arena, const Varden__V1__StoredPart *part);

#endif
