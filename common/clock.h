#ifndef VD_COMMON_CLOCK_H
#define VD_COMMON_CLOCK_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Nanoseconds: a span, or a moment on the monotonic clock. */
typedef int64_t vd_time;

#define VD_MICROSECOND INT64_C(1000)
#define VD_MILLISECOND INT64_C(1000000)
#define VD_SECOND INT64_C(1000000000)
#define VD_NEVER INT64_MAX

vd_time vd_now(void);

/* The moment `milliseconds` from now; VD_NEVER for zero or less, as in TensorFlow's options. */
vd_time vd_deadline_in(int64_t milliseconds);

/* pthread_cond_wait that returns false once `deadline` has passed. */
bool vd_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, vd_time deadline);

#endif
