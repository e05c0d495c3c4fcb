#include "common/log.h"

#include <stdio.h>

void vd_log(const char *who, const char *format, ...)
{
    char text[VD_MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    for (char *c = text; *c; c++)
        if ((unsigned char)*c < ' ')
            *c = ' ';
    fprintf(stderr, "varden %s: %s\n", who, text);
}
