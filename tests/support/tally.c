#include "tests/support/tally.h"

#include <time.h>

#include "tests/support/test.h"

void tally_init(tally *t)
{
    sem_init(&t->raised, 0, 0);
    atomic_init(&t->count, 0);
}

void tally_raise(tally *t)
{
    t->count++;
    sem_post(&t->raised);
}

void tally_await(tally *t, int wanted)
{
    struct timespec deadline = {.tv_sec = time(NULL) + 60};
    while (t->count < wanted)
        if (sem_timedwait(&t->raised, &deadline) != 0 && time(NULL) >= deadline.tv_sec)
            fail_msg("Only %d of %d events happened", t->count, wanted);
}
