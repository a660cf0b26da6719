/* What the command lines of all Weir's programs have in common. */
#pragma once

#include <getopt.h>

#include "base/error.h"

enum {
    FLAG_OPERAND = 1, /* as getopt_long() has it, where the short flags start with "-" */
    FLAG_HELP_KEYS = 256,
    FLAG_VERSION,
    FLAG_OWN, /* a program's long flags start here */
};

/* For the end of a getopt_long() table, whose short flags must start with ":h". */
#define COMMON_FLAGS                                                                        \
    { "help", no_argument, NULL, 'h' }, { "help-keys", no_argument, NULL, FLAG_HELP_KEYS }, \
        { "version", no_argument, NULL, FLAG_VERSION },                                     \
    {                                                                                       \
        NULL, 0, NULL, 0                                                                    \
    }

/* Answers a common flag or reports a bad one. Returns the exit status. */
int flags_finish(int flag, char *const argv[], const char *usage);
int flags_count(const char *flag, const char *text, uint64_t min, uint64_t max, uint64_t *count,
                struct error *err);
/* From now on, a mistake refers to the help of this command. */
void flags_enter_command(const char *name);
/* Reports a mistake on the command line. Returns EXIT_USAGE. */
int flags_mistake(const char *format, ...) PRINTF_LIKE(1, 2);
