#include "weir/conf/command.h"

#include <stdlib.h>

#include "weir/common/command.h"

static const char usage[] =
    "Usage: weir conf [FILE]... [OPTION]...\n"
    "Prints the keys that the files set, as one file of Weir's own.\n"
    "A FILE is Weir's own, or the Mochi benchmark's YAML.\n\n"
    "  -c, --conf FILE         the same as FILE\n"
    "  -s, --set KEY=VALUE     set one key; a later file or -s wins\n"
    "      --all               print the keys that are at their defaults too\n"
    "      --help-keys         list every key with its default\n\n"
    "Example:\n  weir conf benchmark.yaml >benchmark.conf\n\n"
    "Exit status: 0 done, 1 the output failed, 2 bad usage or configuration.\n";

enum {
    FLAG_ALL = FLAG_OWN,
};

struct request {
    struct conf conf;
    bool with_defaults;
};

static int take_flag(void *context, int flag, const char *value, struct error *err)
{
    struct request *request = context;
    if (flag != FLAG_ALL)
        return command_take_conf(&request->conf, flag, value, err);
    request->with_defaults = true;
    return 0;
}

static int print(struct request *request)
{
    struct error err;
    if (conf_finish(&request->conf, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    conf_print(&request->conf, request->with_defaults, stdout);
    return command_flush(EXIT_SUCCESS);
}

int conf_command(int argc, char *argv[])
{
    static const struct option flags[] = {
        { "all", no_argument, NULL, FLAG_ALL },
        CONF_FLAGS,
        COMMON_FLAGS,
    };
    struct request request = { 0 };
    if (argc == 1)
        return flags_mistake("give a file, or --all for the defaults");
    conf_init(&request.conf);
    int status = command_parse(&(struct syntax){ usage, flags, take_flag }, &request, argc, argv);
    if (status == COMMAND_GOES_ON)
        status = print(&request);
    conf_destroy(&request.conf);
    return status;
}
