#include "daemon/console.h"

#include <errno.h>
#include <stdio.h>

#include "base/diag.h"

static void print(struct diag_sink *sink, enum diag_level level, const char *line)
{
    static const char *const labels[] = {
        [DIAG_INFO] = "",
        [DIAG_WARNING] = "warning: ",
        [DIAG_ERROR] = "error: ",
    };
    fprintf(stderr, "%s: %s%s\n", program_invocation_short_name, labels[level], line);
}

void console_start(void)
{
    static struct diag_sink console = { print };
    diag_set_sink(&console);
}
