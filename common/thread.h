#ifndef VD_COMMON_THREAD_H
#define VD_COMMON_THREAD_H

#include <pthread.h>

/* Starts a thread that takes no signals: those are for the program's own threads. */
void vd_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

#endif
