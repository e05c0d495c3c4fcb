/* /job:NAME/replica:R/task:T/device:TYPE:ID, with any part left out. */
#ifndef VD_COMMON_DEVICE_NAME_H
#define VD_COMMON_DEVICE_NAME_H

#include <stdbool.h>

#include "common/error.h"

enum { VD_JOB_SIZE = 64, VD_DEVICE_TYPE_SIZE = 24, VD_DEVICE_TEXT_SIZE = 160 };

/* A missing part is "" or -1. */
typedef struct {
    char job[VD_JOB_SIZE];
    int replica, task;
    char type[VD_DEVICE_TYPE_SIZE];
    int id;
} vd_device_name;

#define VD_ANY_DEVICE ((vd_device_name){.replica = -1, .task = -1, .id = -1})

/* Also takes "", "*" for a part, and the older "/cpu:0" and "/gpu:0". */
VD_NODISCARD vd_code vd_device_parse(const char *text, vd_device_name *name, vd_error *err);

/* Whether `job` can be part of a device name. */
bool vd_is_job_name(const char *job);

/* Whether no part that both names have differs. */
bool vd_device_compatible(const vd_device_name *a, const vd_device_name *b);

/* Gives `name` the parts that it lacks and `defaults` has. */
void vd_device_complete(vd_device_name *name, const vd_device_name *defaults);

/* The name without its device type and id. */
vd_device_name vd_device_task(const vd_device_name *name);

const char *vd_device_format(const vd_device_name *name, char text[VD_DEVICE_TEXT_SIZE]);
#define VD_DEVICE_TEXT(name) vd_device_format(name, (char[VD_DEVICE_TEXT_SIZE]){0})

#endif
