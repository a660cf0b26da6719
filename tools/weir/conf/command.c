#include "weir/conf/command.h"

#include <stdlib.h>

#include "conf/conf.h"
#include "daemon/flags.h"

static const char usage[] =
    "Usage: weir conf [FILE]... [OPTION]...\n"
    "Prints the keys that the files set, as one file of Weir's own.\n"
    "A FILE is Weir's own, or the Mochi benchmark's YAML.\n\n"
    "  -s, --set KEY=VALUE     set one key; a later file or -s wins\n"
    "      --all               print the keys that are at their defaults too\n"
    "      --help-keys         list every key with its default\n\n"
    "Example:\n  weir conf benchmark.yaml >benchmark.conf\n";

enum {
    FLAG_OPERAND = 1,
    FLAG_ALL = FLAG_OWN,
};

static int parse_and_print(struct conf *conf, int argc, char *argv[])
{
    static const struct option flags[] = {
        { "set", required_argument, NULL, 's' },
        { "all", no_argument, NULL, FLAG_ALL },
        COMMON_FLAGS,
    };
    bool with_defaults = false;
    struct error err;
    if (argc == 1)
        return flags_mistake("give a file, or --all for the defaults");
    for (int flag = 0; (flag = getopt_long(argc, argv, "-:hs:", flags, NULL)) != -1;) {
        if (flag == FLAG_ALL)
            with_defaults = true;
        else if (flag != 's' && flag != FLAG_OPERAND)
            return flags_finish(flag, argv, usage);
        else if ((flag == 's' ? conf_assign : conf_load_file)(conf, optarg, &err) < 0)
            return error_report(&err, EXIT_USAGE);
    }
    for (; optind < argc; optind++)
        if (conf_load_file(conf, argv[optind], &err) < 0)
            return error_report(&err, EXIT_USAGE);
    if (conf_finish(conf, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    conf_print(conf, with_defaults, stdout);
    if (fflush(stdout) == 0 && ferror(stdout) == 0)
        return EXIT_SUCCESS;
    error_format_system(&err, -errno, "cannot write the configuration");
    return error_report(&err, EXIT_FAILURE);
}

int conf_command(int argc, char *argv[])
{
    struct conf conf;
    conf_init(&conf);
    int status = parse_and_print(&conf, argc, argv);
    conf_destroy(&conf);
    return status;
}
