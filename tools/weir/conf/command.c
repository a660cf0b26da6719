#include "weir/conf/command.h"

#include <stdlib.h>

#include "transport/ofi_loader.h"
#include "weir/common/command.h"

static const char usage[] =
    "Usage: weir conf [FILE]... [OPTION]...\n"
    "Prints the keys that the files set, as one file of Weir's own.\n"
    "A FILE is Weir's own, or the YAML of the Mochi benchmark or of sai3-bench.\n\n"
    "  -c, --conf FILE         the same as FILE\n"
    "  -s, --set KEY=VALUE     set one key; a later file or -s wins\n"
    "      --all               print the keys that are at their defaults too\n"
    "      --ofi-env           print instead the variables that a program needs for ofi\n"
    "      --help-keys         list every key with its default\n\n"
    "Example:\n  weir conf benchmark.yaml >benchmark.conf\n\n"
    "Exit status: 0 done, 1 the output failed, 2 bad usage or configuration.\n";

enum {
    FLAG_ALL = FLAG_OWN,
    FLAG_OFI_ENV,
};

struct request {
    struct conf conf;
    bool with_defaults;
    bool wants_variables;
};

static int take_flag(void *context, int flag, const char *value, struct error *err)
{
    struct request *request = context;
    if (flag == FLAG_ALL)
        request->with_defaults = true;
    else if (flag == FLAG_OFI_ENV)
        request->wants_variables = true;
    else
        return command_take_conf(&request->conf, flag, value, err);
    return 0;
}

static void print_variable(void *context, const char *name, const char *value)
{
    const char *users = getenv(name);
    printf("%s=%s\n", name, users != NULL ? users : value);
}

static int print(struct request *request)
{
    struct error err;
    if (conf_finish(&request->conf, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    if (request->wants_variables)
        ofi_loader_each_variable(print_variable, NULL);
    else
        conf_print(&request->conf, request->with_defaults, stdout);
    return command_flush(EXIT_SUCCESS);
}

int conf_command(int argc, char *argv[])
{
    static const struct option flags[] = {
        { "all", no_argument, NULL, FLAG_ALL },
        { "ofi-env", no_argument, NULL, FLAG_OFI_ENV },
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
