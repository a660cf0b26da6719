/* What weir's commands share: how they read their arguments, and how they end. */
#pragma once

#include "conf/conf.h"
#include "daemon/flags.h"

#define COMMAND_GOES_ON (-1)

/* clang-format off */
#define CONF_FLAGS { "conf", required_argument, NULL, 'c' }, { "set", required_argument, NULL, 's' }
/* clang-format on */

struct syntax {
    const char *usage;
    const struct option *flags; /* they end with COMMON_FLAGS, which `take` never gets */
    int (*take)(void *context, int flag, const char *value, struct error *err);
};

/*
 * Hands over flags and operands in their order, since a later file or -s wins. Returns
 * COMMAND_GOES_ON, or the exit status once it has answered --help or reported a mistake.
 */
int command_parse(const struct syntax *syntax, void *context, int argc, char *argv[]);
/* Takes -s, or a file as -c or an operand. */
int command_take_conf(struct conf *conf, int flag, const char *value, struct error *err);

/* Returns `status`, or reports that standard output was not all written and returns a failure. */
int command_flush(int status);
