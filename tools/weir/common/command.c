#include "weir/common/command.h"

#include <stdlib.h>

int command_parse(const struct syntax *syntax, void *context, int argc, char *argv[])
{
    char letters[32] = "-:";
    struct error err;
    for (const struct option *flag = syntax->flags; flag->name != NULL; flag++)
        if (flag->val < FLAG_HELP_KEYS)
            text_append(letters, sizeof(letters), "%c%s", flag->val, flag->has_arg ? ":" : "");
    for (int flag = 0; (flag = getopt_long(argc, argv, letters, syntax->flags, NULL)) != -1;) {
        if (flag != FLAG_OPERAND && flag != 'c' && flag != 's' && flag < FLAG_OWN)
            return flags_finish(flag, argv, syntax->usage);
        if (syntax->take(context, flag, optarg, &err) < 0)
            return error_report(&err, EXIT_USAGE);
    }
    for (; optind < argc; optind++) /* those after "--" */
        if (syntax->take(context, FLAG_OPERAND, argv[optind], &err) < 0)
            return error_report(&err, EXIT_USAGE);
    return COMMAND_GOES_ON;
}

int command_take_conf(struct conf *conf, int flag, const char *value, struct error *err)
{
    return flag == 's' ? conf_assign(conf, value, err) : conf_load_file(conf, value, err);
}

int command_flush(int status)
{
    struct error err;
    if (fflush(stdout) == 0 && ferror(stdout) == 0)
        return status;
    error_format_system(&err, errno != 0 ? -errno : -EIO, "cannot write standard output");
    return error_report(&err, EXIT_FAILURE);
}
