#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/log.h"
#include "common/memory.h"
#include "deploy/command.h"
#include "deploy/process_tuning.h"

#define COMMANDS(X)                                                                                \
    X(server)                                                                                      \
    X(train)                                                                                       \
    X(predict)                                                                                     \
    X(status) X(vars) X(stop) X(probe) X(check) X(ops) X(checkpoint) X(certs) X(hosts) X(agent)

#define DECLARE(name) extern const vd_command vd_command_##name;
#define ADDRESS(name) &vd_command_##name,
#define NAME(name) #name,
COMMANDS(DECLARE)
static const vd_command *const commands[] = {COMMANDS(ADDRESS)};
static const char *const names[] = {COMMANDS(NAME) "--help", "--version"};

static void print_usage(FILE *stream)
{
    fputs("Usage: varden COMMAND [FLAGS]\n\n"
          "A parameter-server system that speaks TensorFlow's distributed protocol.\n\n",
          stream);
    for (size_t i = 0; i < VD_COUNT(commands); i++)
        fprintf(stream, "  %-12s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`varden COMMAND --help` lists its flags. `varden --version` prints the version.\n",
          stream);
}

static int run(const vd_command *command, int count, char **words)
{
    vd_error err = {0};
    vd_tune_process();
    vd_code rc = command->run(&(vd_arguments){command, count, words}, &err);
    if ((fflush(stdout) || ferror(stdout)) && rc == VD_OK)
        rc = vd_fail(&err, VD_UNKNOWN, "cannot write to standard output: %s", strerror(errno));
    if (rc == VD_OK)
        return 0;
    vd_log(command->name, "%s", err.message);
    return VD_EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return VD_EXIT_USAGE;
    }
    if (!strcmp(argv[1], "--version")) {
        puts("varden " VD_VERSION);
        return 0;
    }
    bool wants_help =
        !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help");
    if (wants_help && argc == 2) {
        print_usage(stdout);
        return 0;
    }
    const char *name = argv[wants_help ? 2 : 1];
    for (size_t i = 0; i < VD_COUNT(commands); i++) {
        if (strcmp(name, names[i]) != 0)
            continue;
        return wants_help ? run(commands[i], 2, (char *[]){argv[2], "--help", NULL})
                          : run(commands[i], argc - 1, argv + 1);
    }
    const char *closest = vd_closest_name(name, names, VD_COUNT(names));
    if (closest)
        vd_log(name, "unknown command; did you mean varden %s?", closest);
    else
        vd_log(name, "unknown command (see varden --help)");
    return VD_EXIT_USAGE;
}
