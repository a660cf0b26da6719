#include <string.h>

#include "daemon/flags.h"
#include "weir/log/command.h"
#include "weir/run/command.h"

static const char usage[] =
    "Usage: weir COMMAND [ARGUMENT]...\n"
    "Runs and inspects Weir pipelines. Each command takes --help.\n\n"
    "  run   start a sender, a broker and a receiver on this host, and report\n"
    "  log   list, verify or print the streams in a broker's log folder\n\n"
    "Example:\n  weir run -s pipeline.total_data_bytes=4GiB\n";

static const struct {
    const char *name;
    int (*run)(int argc, char *argv[]);
} commands[] = {
    { "run", run_command },
    { "log", log_command },
};

int main(int argc, char *argv[])
{
    static const struct option flags[] = { COMMON_FLAGS };
    int flag = getopt_long(argc, argv, "+:h", flags, NULL);
    if (flag != -1)
        return flags_finish(flag, argv, usage);
    if (optind == argc)
        return flags_mistake("give a command: run or log");
    int first = optind;
    optind = 0;
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(argv[first], commands[i].name) == 0)
            return commands[i].run(argc - first, argv + first);
    return flags_mistake("unknown command \"%s\"; use run or log", argv[first]);
}
