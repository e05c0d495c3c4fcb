#ifndef VD_COMMON_LOG_H
#define VD_COMMON_LOG_H

#include "common/error.h"

/* Writes "varden WHO: TEXT" to standard error as one line, whatever names the text quotes. */
void vd_log(const char *who, const char *format, ...) VD_PRINTF(2, 3);

#endif
