#include "daemon/flags.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/diag.h"
#include "conf/options.h"

static const char *command = "";

void flags_enter_command(const char *name)
{
    command = name;
}

int flags_mistake(const char *format, ...)
{
    char text[ERROR_TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    diag_error("%s; see %s%s%s --help", text, program_invocation_short_name,
               command[0] != '\0' ? " " : "", command);
    return EXIT_USAGE;
}

int flags_count(const char *flag, const char *text, uint64_t min, uint64_t max, uint64_t *count,
                struct error *err)
{
    if (parse_count(text, count, err) < 0)
        return error_prefix(err, "%s", flag);
    if (*count < min || *count > max)
        return error_set(err, -ERANGE, "%s: give %" PRIu64 " to %" PRIu64, flag, min, max);
    return 0;
}

int flags_finish(int flag, char *const argv[], const char *usage)
{
    switch (flag) {
    case 'h':
        fputs(usage, stdout);
        return EXIT_SUCCESS;
    case FLAG_HELP_KEYS:
        options_print_help(stdout);
        return EXIT_SUCCESS;
    case FLAG_VERSION:
        printf("%s (Weir) %s\n", program_invocation_short_name, WEIR_VERSION);
        return EXIT_SUCCESS;
    case ':':
        return flags_mistake("%s needs a value", argv[optind - 1]);
    default:
        if (optopt > 0 && optopt < FLAG_HELP_KEYS)
            return flags_mistake("unknown flag -%c", optopt);
        return flags_mistake("unknown flag %s", argv[optind - 1]);
    }
}
