/* Real `$VARDEN` processes for cmocka tests. Call from the test's main thread. Any trouble fails
 * the test, and a process dies with the test program however that ends. */
#ifndef VD_TESTS_SUPPORT_PROCESS_H
#define VD_TESTS_SUPPORT_PROCESS_H

#include <sys/types.h>

#include "tests/support/test.h"

/* A list of words that ends in NULL: WORDS("--seed", "1"). */
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef enum { TEST_STDOUT, TEST_STDERR } test_stream;

/* Starts zeroed, and can be started again once it has ended. */
typedef struct {
    pid_t pid; /* 0 unless it is running. It leads a process group of its own. */
    int files[2];
    char *texts[2];
} test_process;

/* `tf_config` may be NULL. */
void test_process_start(test_process *process, const char *tf_config, const char *const *words);

/* All that it has written so far; valid until the next call on `process`. */
const char *test_process_output(test_process *process, test_stream stream);

/* Waits until it has written `text`. */
void test_process_await(test_process *process, test_stream stream, const char *text);

void test_process_signal(test_process *process, int signal);

/* Waits for its end, and gives the exit status, or 128 plus the signal. */
int test_process_wait(test_process *process);

/* The same, failing with its standard error unless the result is `status`. */
void test_process_expect(test_process *process, int status);

/* Kills it if it still runs, and releases its output. */
void test_process_end(test_process *process);

#endif
