/* A count that callbacks raise and a test waits for. */
#ifndef VD_TESTS_SUPPORT_TALLY_H
#define VD_TESTS_SUPPORT_TALLY_H

#include <semaphore.h>
#include <stdatomic.h>

typedef struct {
    sem_t raised;
    atomic_int count;
} tally;

void tally_init(tally *t);
void tally_raise(tally *t);

/* Waits for the count to reach `wanted`, and fails the test if that takes a minute. */
void tally_await(tally *t, int wanted);

#endif
