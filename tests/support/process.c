#include "tests/support/process.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/memory.h"

/* Only a hang should reach this, even under a sanitizer on a busy machine. */
#define PATIENCE (180 * VD_SECOND)
enum { POLL_MICROSECONDS = 3000 };

static _Noreturn void give_up(test_process *process, const char *why, const char *detail)
{
    fputs(test_process_output(process, TEST_STDERR), stderr); /* Too long for cmocka's buffer. */
    test_fail(__FILE__, __LINE__, "the process that wrote the above %s %s", why, detail);
}

static _Noreturn void become(const test_process *process, pid_t parent, char **words, char **env)
{
    if (!prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() == parent && !setpgid(0, 0) &&
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0 &&
        dup2(process->files[TEST_STDOUT], STDOUT_FILENO) >= 0 &&
        dup2(process->files[TEST_STDERR], STDERR_FILENO) >= 0)
        execve(words[0], words, env);
    _exit(127);
}

void test_process_start(test_process *process, const char *tf_config, const char *const *words)
{
    char *program = getenv("VARDEN");
    if (!program || access(program, X_OK))
        test_fail(__FILE__, __LINE__, "set VARDEN to the built varden program");
    assert_int_equal(process->pid, 0);
    test_process_end(process);
    for (int i = 0; i < 2; i++) {
        process->files[i] = memfd_create("output", MFD_CLOEXEC);
        assert_true(process->files[i] > 0);
        assert_int_equal(fcntl(process->files[i], F_SETFL, O_APPEND), 0);
    }

    VD_VEC(char *) line = {0}, env = {0};
    VD_PUSH(&line, program);
    for (; *words; words++)
        VD_PUSH(&line, (char *)*words);
    VD_PUSH(&line, NULL);
    for (char **setting = environ; *setting; setting++)
        if (strncmp(*setting, "TF_CONFIG=", strlen("TF_CONFIG=")) != 0)
            VD_PUSH(&env, *setting);
    char *config = tf_config ? vd_format("TF_CONFIG=%s", tf_config) : NULL;
    VD_PUSH(&env, config);
    VD_PUSH(&env, NULL);

    pid_t parent = getpid(), pid = fork();
    if (pid == 0)
        become(process, parent, line.items, env.items);
    free(config);
    free(env.items);
    free(line.items);
    assert_true(pid > 0);
    process->pid = pid;
}

const char *test_process_output(test_process *process, test_stream stream)
{
    struct stat file;
    assert_int_equal(fstat(process->files[stream], &file), 0);
    free(process->texts[stream]);
    process->texts[stream] = vd_alloc((size_t)file.st_size + 1, 1);
    assert_int_equal(pread(process->files[stream], process->texts[stream], file.st_size, 0),
                     file.st_size);
    return process->texts[stream];
}

/* Leaves the status to be collected. */
static bool has_ended(const test_process *process)
{
    siginfo_t info = {0};
    return waitid(P_PID, process->pid, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid;
}

void test_process_await(test_process *process, test_stream stream, const char *text)
{
    for (vd_time deadline = vd_now() + PATIENCE;; usleep(POLL_MICROSECONDS)) {
        bool hopeless = has_ended(process) || vd_now() > deadline;
        if (strstr(test_process_output(process, stream), text))
            return;
        if (hopeless)
            give_up(process, "never wrote", text);
    }
}

void test_process_signal(test_process *process, int signal)
{
    assert_true(process->pid > 0);
    assert_int_equal(kill(process->pid, signal), 0);
}

int test_process_wait(test_process *process)
{
    assert_true(process->pid > 0);
    for (vd_time deadline = vd_now() + PATIENCE; !has_ended(process); usleep(POLL_MICROSECONDS))
        if (vd_now() > deadline)
            give_up(process, "did not", "end");
    int status;
    assert_int_equal(waitpid(process->pid, &status, 0), process->pid);
    process->pid = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void test_process_expect(test_process *process, int status)
{
    int actual = test_process_wait(process);
    char detail[32];
    snprintf(detail, sizeof detail, "%d, not %d", actual, status);
    if (actual != status)
        give_up(process, "ended with", detail);
}

void test_process_end(test_process *process)
{
    if (process->pid) {
        kill(process->pid, SIGKILL);
        waitpid(process->pid, NULL, 0);
    }
    for (int i = 0; i < 2; i++) {
        if (process->files[i] > 0)
            close(process->files[i]);
        free(process->texts[i]);
    }
    *process = (test_process){0};
}
